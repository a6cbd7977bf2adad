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
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe, built_in_recipes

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
    common: ClassVar[tuple[str, ...]] = ("label", "recipe", "format", "append", "rows_per_shard")
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "vocabularies": ("fitted", "fea_map"),
        "appending": ("spare_share", "grow", "keep", "reuse_ids", "final"),
        "correcting the past": ("restate", "keep_publications"),
        "checking each new day": ("max_unseen", "max_drift", "max_label_change", "accept", "skip"),
    }
    paths: ClassVar[tuple[str, ...]] = ("inputs", "out", "recipe", "fitted", "trace")
    script_flags: ClassVar[dict[str, str]] = {"data_path": "inputs", "output_path": "out"}
    script_parameters: ClassVar[dict[str, Any]] = {"recipe": "criteo-kaggle", "fea_map": True}

    label: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="The column to predict, or several. A recipe is then proposed from the first "
        "rows, run, and saved in the output as recipe.yaml to edit.",
    )
    recipe: Annotated[str, BeforeValidator(as_text), AfterValidator(_name_or_location)] | None = (
        Field(
            None,
            description="Which columns to read and how to encode them: a YAML file, or one of "
            f"{', '.join(built_in_recipes())}. Default: criteo, unless a label is given.",
        )
    )
    format: Format | None = Field(
        None,
        description=f"The shards' format: {', '.join(WRITERS.built_in)} or a plugin's. "
        "Default: the recipe's.",
    )
    fitted: Location | None = Field(
        None,
        description="An earlier output folder, or a fea_map.pkl, whose vocabularies and statistics "
        "encode these rows, as for a test set. Default: fit new ones.",
    )
    append: bool = Field(
        False,
        description="Add only new files to the output. Published ids never change.",
    )
    spare_share: float = Field(
        0.25,
        ge=0,
        le=100,
        description="With append: room in each vocabulary for values that first appear in later "
        "files. 0.25 adds a quarter to its ids.",
    )
    grow: bool = Field(
        False,
        description="With append: enlarge a vocabulary whose spare ids have run out. No published "
        "id moves, and the embedding table gets larger.",
    )
    keep: Annotated[str, AfterValidator(_window)] | None = Field(
        None,
        description="With append: keep only the last inputs, as in 30, or those of the last days "
        "by the recipe's time, as in 30d. Older shards leave the dataset. Default: keep all.",
    )
    reuse_ids: bool = Field(
        False,
        description="With keep: once spare ids have run out, give new tokens the ids of tokens "
        "that occur in none of the days kept.",
    )
    final: bool = Field(
        False,
        description="For a label from a second log: both logs are complete, so no row need wait.",
    )
    restate: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="With append: corrected inputs, which replace the published ones of the same "
        "name. Later rows that saw them are written again.",
    )
    keep_publications: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        None,
        description="How many versions of the dataset stay readable, to load or roll back to. "
        "Default: as last given, or 7.",
    )
    max_unseen: Share | None = Field(
        None,
        description="With append: hold back a day in which more than this share of a column's "
        "values get the unseen id, as in 0.1. Default: hold it if the spare ids run out.",
    )
    max_drift: Share | None = Field(
        None,
        description="With append: hold back a day in which more than this share of a column's "
        "values lie elsewhere than in the days kept, as in 0.25. Default: only a broken day.",
    )
    max_label_change: Annotated[float, Field(ge=0)] | None = Field(
        None,
        description="With append: hold back a day whose label rate differs from that of the days "
        "kept by more than this share of it, as in 0.5. Default: if its odds change threefold.",
    )
    accept: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="With append: inputs to publish though they fail a check, by file name."
    )
    skip: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="With append: inputs to leave out, by file name. Later runs leave them out "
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
