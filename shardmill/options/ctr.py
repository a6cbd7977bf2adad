from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, ValidationInfo

from shardmill.core.names import names_a_file
from shardmill.options.base import TableOptions
from shardmill.options.locations import Location, anchored, as_text
from shardmill.plugins.formats.registry import WRITERS
from shardmill.plugins.recipe.built_in import built_in_recipe

Format = Annotated[
    str,
    AfterValidator(WRITERS.checked),
    # Plugins add choices, so they are listed only when the form is made.
    GetPydanticSchema(
        get_pydantic_json_schema=lambda *_: {"type": "string", "enum": WRITERS.names()}
    ),
]


def _name_or_location(recipe: str, info: ValidationInfo) -> str:
    if names_a_file(recipe):
        return anchored(recipe, info)
    built_in_recipe(recipe)
    return recipe


class CtrOptions(TableOptions):
    """Fit a recipe on click logs or any other table, and write the rows as training shards."""

    demo_data: ClassVar[str] = "shardmill.plugins.demo.click_log:write_click_log"
    warm_up: ClassVar[str] = "shardmill.plugins.recipe.warm_up:warm_up"
    script_flags: ClassVar[dict[str, str]] = {"data_path": "inputs", "output_path": "out"}
    script_parameters: ClassVar[dict[str, Any]] = {"recipe": "criteo-kaggle", "fea_map": True}

    recipe: Annotated[str, BeforeValidator(as_text), AfterValidator(_name_or_location)] | None = (
        Field(None, description="A built-in recipe's name, or a YAML file. Default: criteo.")
    )
    format: Format | None = Field(
        None,
        description=f"{', '.join(WRITERS.built_in)} or a plugin's format. Default: the recipe's.",
    )
    fitted: Location | None = Field(
        None, description="Encode with the state of an earlier output, or of a fea_map.pkl."
    )
    append: bool = Field(
        False,
        description="Add only new files to the output. Published ids and shards never change.",
    )
    spare_share: float = Field(
        0.25,
        ge=0,
        le=100,
        description="With append: ids kept for later tokens, as a share of each vocabulary.",
    )
    fea_map: bool = Field(False, description="Also write fea_map.pkl, as the pandas script does.")
