"""The options of `ctr`."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidationInfo,
    model_validator,
)

from shardmill.core.base import mistake_at
from shardmill.core.names import names_a_file
from shardmill.core.registries import WRITERS
from shardmill.options.base import TableOptions
from shardmill.options.locations import Location, anchored, as_list, as_text
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe

Format = Annotated[
    str,
    AfterValidator(WRITERS.checked),
    # Plugins add choices, so they are listed only when the form is made.
    GetPydanticSchema(
        get_pydantic_json_schema=lambda *_: {"type": "string", "enum": WRITERS.names()}
    ),
]
_MOST_UNITS = 5000
Share = Annotated[float, Field(ge=0, le=1)]
_NEED_APPEND = (
    "grow", "keep", "reuse_ids", "max_unseen", "max_drift", "max_label_change", "accept", "skip",
    "restate",
)  # fmt: skip


def _window(keep: str) -> str:
    if not (
        match := re.fullmatch(
            r"0*([1-9][0-9]{0,8}) ?(?:([hdw])|(hour|day|week)s?)?", keep.strip().lower()
        )
    ):
        raise ValueError("give a number of inputs, such as 30, or of days or hours, such as 30d")
    if (unit := (match[2] or match[3] or "")[:1]) and int(match[1]) > _MOST_UNITS:
        raise ValueError(f"give at most {_MOST_UNITS}{unit}")
    return match[1] + unit


def _name_or_location(recipe: str, info: ValidationInfo) -> str:
    if names_a_file(recipe):
        return anchored(recipe, info)
    built_in_recipe(recipe)
    return recipe


class CtrOptions(TableOptions):
    """Fit a recipe on click logs or any other table, and write the rows as training shards."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.ctr.demo:write_click_log"
    warm_up: ClassVar[str] = "shardmill.plugins.jobs.ctr.warm_up:warm_up"
    head_start: ClassVar[str] = "shardmill.stages.ctr.head_start:head_start"
    common: ClassVar[tuple[str, ...]] = ("label", "recipe", "format", "append")
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "appending": ("grow", "keep", "reuse_ids", "spare_share", "final"),
        "checking each new day": ("accept", "skip", "max_unseen", "max_drift", "max_label_change"),
        "correcting the past": ("restate", "keep_publications"),
        "vocabularies": ("fitted", "fea_map"),
    }
    paths: ClassVar[tuple[str, ...]] = ("inputs", "out", "recipe", "fitted", "trace")
    script_flags: ClassVar[dict[str, str]] = {"data_path": "inputs", "output_path": "out"}
    script_parameters: ClassVar[dict[str, Any]] = {"recipe": "criteo-kaggle", "fea_map": True}

    label: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="The column to predict, or several. shardmill then chooses the features, and "
        "saves its choices in the output as recipe.yaml, which you can edit.",
    )
    recipe: Annotated[str, BeforeValidator(as_text), AfterValidator(_name_or_location)] | None = (
        Field(
            None,
            description="A YAML file that says which columns become which features. Or a built-in "
            "recipe for a public dataset: criteo, avazu, movielens, or one in a trainer's layout, "
            "such as criteo-torchrec. `shardmill recipe list` describes them. Default: the one "
            "that `label` proposes, or with append the dataset's own, or else criteo.",
        )
    )
    format: Format | None = Field(
        None,
        description=f"The shards' format: {', '.join(WRITERS.built_in)} or a plugin's. "
        "Default: the recipe's.",
    )
    fitted: Location | None = Field(
        None,
        description="Encode these rows with the vocabularies and statistics of an earlier output "
        "folder or a fea_map.pkl, as for a test set. Default: fit new ones.",
    )
    append: bool = Field(
        False,
        description="Add the input files that are new to the output, and keep its shards and ids. "
        "Each file counts as one day.",
    )
    spare_share: float = Field(
        0.25,
        ge=0,
        le=100,
        description="With append: how many ids to set aside for values that first appear on later "
        "days. With 0.25, a column of 1,000 values gets 250 spare ids.",
    )
    grow: bool = Field(
        False,
        description="With append: when a column's spare ids have run out, add more. No value "
        "changes its id, but the model's embedding table must grow.",
    )
    keep: Annotated[str, AfterValidator(_window)] | None = Field(
        None,
        description="With append: keep only the last 30 input files with 30, or the last 30 days "
        "by the recipe's time with 30d. Older shards leave the dataset. Default: keep all.",
    )
    reuse_ids: bool = Field(
        False,
        description="With keep: give a new value the id of an old one that no kept day has, such "
        "as a discontinued item, so that the embedding table need not grow. The model must then "
        "reset that row of the table.",
    )
    final: bool = Field(
        False,
        description="If labels come from a second log, such as orders, the newest rows wait for "
        "theirs. This says that no more will come, and publishes every row.",
    )
    restate: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="With append: corrected files, which replace the published ones of the same "
        "name. Later rows whose histories, windows or labels used them are written again.",
    )
    keep_publications: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        None,
        description="How many versions of the dataset stay readable, to load or roll back to. "
        "Default: as last given, or 7.",
    )
    max_unseen: Share | None = Field(
        None,
        description="With append: a value that has no id of its own is written as unseen. With "
        "0.1, the run stops if that happens to over 10% of a column on a new day. Default: it "
        "stops when the spare ids run out.",
    )
    max_drift: Share | None = Field(
        None,
        description="With append: drift compares a column's histogram on a new day with that of "
        "earlier days, where 0 means the same and 1 no overlap. The run stops at a drift above "
        "this. Default: it warns above 0.25.",
    )
    max_label_change: Annotated[float, Field(ge=0)] | None = Field(
        None,
        description="With append: how far a new day's label rate may move before the run stops. "
        "With 0.5, a usual rate of 4% may go from 2% to 6%. Default: about threefold.",
    )
    accept: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="With append: the names of input files to publish though a check stopped them.",
    )
    skip: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="With append: the names of input files to leave out. Later runs leave them out "
        "too, until their content changes.",
    )
    fea_map: bool = Field(
        False,
        description="Also write fea_map.pkl: a pickled dict of each column's values and their ids.",
    )

    @model_validator(mode="after")
    def _has_one_source_of_labels(self) -> Self:
        if self.label and (self.recipe or self.fitted):
            other = "recipe" if self.recipe else "fitted"
            raise mistake_at(("label",), f"`{other}` names its own label. Give only one of the two")
        return self

    @model_validator(mode="after")
    def _suits_appending(self) -> Self:
        for name in _NEED_APPEND:
            if getattr(self, name) != type(self).model_fields[name].default and not self.append:
                raise mistake_at((name,), "this goes with `append`")
        if self.reuse_ids and not self.keep:
            raise mistake_at(("reuse_ids",), "this goes with `keep`")
        for name in ("grow", "reuse_ids"):
            if getattr(self, name) and (self.fitted or self.fea_map):
                other = "fitted" if self.fitted else "fea_map"
                raise mistake_at((name,), f"this changes the ids' layout, which `{other}` fixes")
        return self
