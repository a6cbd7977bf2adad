"""A recipe as plain, validated data."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from shardmill.core import store
from shardmill.core.base import Model, mistake_at, mistakes
from shardmill.core.errors import nearest_name
from shardmill.core.names import Names
from shardmill.core.table import TableInput
from shardmill.core.yaml_file import dump_yaml
from shardmill.engine.format import WRITERS
from shardmill.engine.op import OPS, BaseOp, FittedOp
from shardmill.engine.recipe.row_rules import Downsample, Filter, Join, Label, Shuffle, Split

RECIPE_VERSION = 1


class NamedOp(Model):
    """An op with the name that the recipe gave it."""

    name: str
    op: BaseOp

    def as_written(self) -> dict[str, Any]:
        return {self.name: self.op.model_dump(mode="json", exclude_none=True)}


def _parse_op(given: Any) -> NamedOp:
    """Read an op as written: `log`, `fill: 0` or `clip: {min: 0}`."""
    if isinstance(given, NamedOp):
        return given
    written = {given: None} if isinstance(given, str) else given
    if not isinstance(written, dict) or len(written) != 1:
        raise ValueError("expected an op's name, or one name with its settings")
    [(name, settings)] = written.items()
    kind = OPS.find(str(name))
    if settings is not None and not isinstance(settings, dict):
        if not kind.shorthand:
            raise ValueError(f"give the settings of {name} by name: {', '.join(kind.model_fields)}")
        settings = {kind.shorthand: settings}
    try:
        return NamedOp.model_construct(name=name, op=kind.model_validate(settings or {}))
    except ValidationError as error:
        place, message = mistakes(error)[0]
        raise mistake_at((name, *place), message) from None


WrittenOp = Annotated[NamedOp, PlainValidator(_parse_op), PlainSerializer(NamedOp.as_written)]


class Feature(Model):
    """Ops to apply to each of `columns`, or to the one text that joins the values in `cross`."""

    columns: Names = ()
    cross: Names = ()
    names: Names = ()
    ops: tuple[WrittenOp, ...] = Field((), max_length=32)
    pack: str | None = None
    pad_to: Annotated[int, Field(ge=1, le=10_000)] | None = None
    keep: Literal["first", "last"] = "first"
    # How numbers are written. Without it they are float32, with a warning if that rounds any.
    type: Literal["int64", "float64", "float32"] | None = None

    @field_validator("ops", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | dict) else given

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if bool(self.columns) == bool(self.cross) or len(self.cross) == 1:
            raise ValueError("give either `columns`, or two or more columns under `cross`")
        if self.names and len(self.names) != (len(self.columns) or 1):
            raise mistake_at(("names",), f"expected {len(self.columns) or 1}, one for each feature")
        if self.cross and not self.ops:
            raise ValueError("a cross needs an op, such as `hash` or `categorify`")
        return self

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names or self.columns or ("_X_".join(self.cross),)


class Output(Model):
    """How the shards are written."""

    format: str = "tfrecord"
    id_type: Literal["int32", "int64"] = "int64"
    # All features count in one range of ids: each adds the sizes of the slots before it.
    shared_ids: bool = False
    slot_sizes: dict[str, PositiveInt] = {}
    # One shard for each input file, under that file's name.
    whole_files: bool = False
    sidecar: Literal["fuxictr", "merlin"] | None = None

    @field_validator("format")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return WRITERS.checked(name)


class Recipe(Model):
    """Which columns become which features. Build one with the keys of a YAML recipe."""

    version: int = RECIPE_VERSION
    name: str = "recipe"
    input: TableInput = TableInput()
    label: Label | None = None
    join: tuple[Join, ...] = ()
    filter: tuple[Filter, ...] = ()
    split: Split | None = None
    downsample: Downsample | None = None
    shuffle: Shuffle | None = None
    features: tuple[Feature, ...]
    output: Output = Output()

    @model_validator(mode="before")
    @classmethod
    def _is_readable(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("version", 1) not in (RECIPE_VERSION, "1"):
            message = (
                f"this release reads version {RECIPE_VERSION}. For a later one, upgrade shardmill"
            )
            raise mistake_at(("version",), message)
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        # Not a bound on the field, which would also speak up when the only feature has a mistake.
        if not self.features:
            raise mistake_at(("features",), "give at least one feature")
        if self.downsample and not self.label:
            raise mistake_at(("downsample",), "this needs a `label`")
        names = {self.label_name, self.downsample.weight if self.downsample else None}
        packs = {feature.pack for feature in self.features} - {None}
        shared: dict[str, BaseOp] = {}
        for index, feature in enumerate(self.features):
            for name in feature.output_names:
                if name in names | packs or feature.pack in names - {None}:
                    raise mistake_at(
                        ("features", index), f"{name!r} or its pack's name is taken. Give `names`"
                    )
                names.add(name)
            for at, step in enumerate(feature.ops):
                if problem := self._problem_with(step.op, shared):
                    raise mistake_at(("features", index, "ops", at), problem)
        for name in self.output.slot_sizes.keys() - names:
            hint = nearest_name(name, filter(None, names))
            raise mistake_at(("output", "slot_sizes", name), f"no such feature. {hint}")
        return self

    @property
    def label_name(self) -> str | None:
        return self.label.name or self.label.column if self.label else None

    @property
    def draws_by_row(self) -> bool:
        """Whether a row's result depends on its place among the inputs."""
        by_fraction = self.split and self.split.fractions and not self.split.key
        ops = (step.op for feature in self.features for step in feature.ops)
        return bool(by_fraction or self.downsample or self.shuffle or any(map(_needs_labels, ops)))

    def to_yaml(self) -> str:
        """The recipe as YAML. Side tables' paths are absolute, so it holds in any folder."""
        joins = [join.model_copy(update={"path": store.absolute(join.path)}) for join in self.join]
        written = self.model_copy(update={"join": tuple(joins)})
        return dump_yaml(written.model_dump(mode="json", exclude_defaults=True) | {"version": 1})

    def with_format(self, name: str | None) -> "Recipe":
        if name is None:
            return self
        return self.model_copy(update={"output": self.output.model_copy(update={"format": name})})

    def _problem_with(self, op: BaseOp, shared: dict[str, BaseOp]) -> str | None:
        if _needs_labels(op) and not self.label:
            return "this needs a `label`"
        name = op.shared_name if isinstance(op, FittedOp) else None
        if name and shared.setdefault(name, op) != op:
            return f"all ops that share {name!r} need the same settings"
        return None


def _needs_labels(op: BaseOp) -> bool:
    statistic = op.statistic() if isinstance(op, FittedOp) else None
    return bool(statistic and statistic.needs_labels)
