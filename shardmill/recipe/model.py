"""A recipe as plain, validated data."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from shardmill.core.base import Model, mistake_at, mistakes
from shardmill.core.names import Names
from shardmill.core.table import TableInput
from shardmill.core.yaml_file import dump_yaml
from shardmill.errors import nearest_name
from shardmill.recipe.op import OPS, BaseOp, FittedOp
from shardmill.recipe.paths import RecipePath
from shardmill.recipe.row_rules import (
    Downsample,
    Explode,
    Filter,
    Join,
    Label,
    Shuffle,
    Sql,
    columns_read,
    require_one_source,
)
from shardmill.recipe.splits import Split
from shardmill.recipe.time_rules import (
    Group,
    History,
    Negatives,
    Sessions,
    Time,
    Window,
    single_windows,
)
from shardmill.tables.format import WRITERS

# Version 2 brought `expr`, and 3 brought `logs`, `lateness`, more of `take`, and a join's `within`.
# A recipe is written with the lowest version that can say it.
RECIPE_VERSION = 3
# What `negatives` calls the label that it adds to a recipe that has none.
ADDED_LABEL = "label"
BLOCK_VALUES = 5_000_000
USUAL_EXPLODED_ITEMS = 50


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


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | dict) else given


def _parse_labels(given: Any) -> Label | tuple[Label, ...] | None:
    """Read one label or a list of them. A union would report each mistake twice."""
    if isinstance(given, list | tuple):
        return _LABELS.validate_python(given) or None
    return None if given is None else Label.model_validate(given)


_LABELS = TypeAdapter(tuple[Label, ...])
WrittenOp = Annotated[NamedOp, PlainValidator(_parse_op), PlainSerializer(NamedOp.as_written)]


class Feature(Model):
    """Features made by `ops` from each of `columns`, from a `cross`, or from an SQL `expr`.

    Example: `{columns: genres, ops: [split, categorify], pad_to: 8}`.

    - `columns` names input columns, or earlier features that have `names`. `C1..C26` stands for 26.
      Letter case, spaces and hyphens need not match. With no op, a column is kept as a number.
    - `cross` joins its columns' values as text with `_X_`, as `tf.sparse.cross` does.
    - `names` are the features' names, by default the columns'. Features with one `pack` name are
      written side by side, as one list.
    - `pad_to` pads a list at `pad_at`, or cuts it to the items that `keep` says. A history keeps
      its latest. The schema gives the padding's value.
    - Numbers are float32 unless `type` says otherwise.
    """

    columns: Names = ()
    cross: Names = ()
    expr: Sql | None = None
    names: Names = ()
    ops: tuple[WrittenOp, ...] = Field((), max_length=32)
    pack: str | None = None
    pad_to: Annotated[int, Field(ge=1, le=10_000)] | None = None
    pad_at: Literal["start", "end"] = "end"
    keep: Literal["first", "last"] = "first"
    history: History | None = None
    window: Window | None = None
    type: Literal["int64", "float64", "float32"] | None = None

    _one_or_many = field_validator("ops", mode="before")(_as_list)

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if sum(map(bool, (self.columns, self.cross, self.expr))) != 1 or len(self.cross) == 1:
            raise ValueError("give either `columns`, `expr`, or two or more columns under `cross`")
        if self.expr and not self.names:
            raise ValueError("a feature with `expr` needs a name, under `names`")
        if self.names and len(self.names) != (len(self.columns) or 1):
            raise mistake_at(("names",), f"expected {len(self.columns) or 1}, one for each feature")
        if self.window and (self.history or self.cross):
            raise ValueError("a `window` goes with neither `history` nor `cross`")
        if self.fills_with_nan and self.type == "int64":
            raise ValueError("int64 has no NaN. Fill with a number, or use `type: float64`")
        if self.cross and not self.ops:
            raise ValueError("a cross needs an op, such as `hash` or `categorify`")
        return self

    @property
    def log(self) -> str | None:
        """The second log that it is made from, if any."""
        rule = self.history or self.window
        return rule.log if rule else None

    @property
    def fills_with_nan(self) -> bool:
        """Whether the last op is `fill: nan`."""
        return any(step.as_written() == {"fill": {"value": "nan"}} for step in self.ops[-1:])

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names or self.columns or ("_X_".join(self.cross),)


class Derive(Model):
    """A column made from a `column` or an SQL `expr`, by `ops` that learn nothing.

    Example: `{column: country, ops: lower}`.

    Without a `name`, it takes its column's place. One that reads a joined column is made after that
    join.
    """

    column: str | None = None
    expr: Sql | None = None
    name: str | None = None
    ops: tuple[WrittenOp, ...] = Field((), max_length=32)

    _one_or_many = field_validator("ops", mode="before")(_as_list)

    @model_validator(mode="after")
    def _learns_nothing(self) -> Self:
        require_one_source(self.column, self.expr)
        if not self.name and (self.expr or "ops" not in self.model_fields_set):
            raise ValueError("a column with `expr` needs a `name`" if self.expr else "give `ops`")
        for at, step in enumerate(self.ops):
            if isinstance(step.op, FittedOp):
                raise mistake_at(("ops", at), "an op that is fitted belongs under `features`")
        return self

    @property
    def result(self) -> str:
        return self.name or self.column or ""

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns that it is made from."""
        return columns_read(self.column, self.expr)


class Log(Model):
    """A second log, such as orders beside impressions, which others name in `from`.

    Example: `orders: {path: orders/, time: paid_at}`.

    `path` is any input that a run accepts, or a list of them, and is appended to like the main one.
    `derive` can give a key the name that it has in the main log. `member`, `snapshot`, `query` and
    `split` are as the flags of those names.
    """

    path: Annotated[tuple[RecipePath, ...], BeforeValidator(_as_list)] = Field(min_length=1)
    time: Time
    input: TableInput = TableInput()
    derive: tuple[Derive, ...] = ()
    filter: tuple[Filter, ...] = ()
    member: str | None = None
    snapshot: str | None = None
    query: str | None = None
    split: str | None = None


LogName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]\w{0,39}$")]


class Output(Model):
    """How the shards are written.

    Example: `{format: parquet, id_type: int32}`.

    - With `shared_ids`, all features count in one range of ids, for one embedding table. Each
      feature's slot starts where the previous one ends.
    - `slot_sizes` pins the sizes of slots by feature. A feature that needs more ids is refused.
    - `whole_files` writes one shard for each input file, under that file's name.
    - `sidecar: merlin` writes `schema.pbtxt`, with each feature's type, ids and tags.
    - `sidecar: fuxictr` writes `feature_map.json`, whose `dataset_id` is the output folder's name.
      It leaves out text, packs of ids and lists without `pad_to`, with a warning, and refuses a
      list whose padding id is not 0. The weight is `meta`, since it gives away the label. Sequences
      have no `feature_encoder`, which suits DIN: to pool them, add one.
    """

    format: str = "tfrecord"
    id_type: Literal["int32", "int64"] = "int64"
    shared_ids: bool = False
    slot_sizes: dict[str, PositiveInt] = {}
    whole_files: bool = False
    sidecar: Literal["fuxictr", "merlin"] | None = None

    @field_validator("format")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return WRITERS.checked(name)


class Recipe(Model):
    """Which columns become which features.

    Its arguments are the keys of a YAML recipe, which docs/recipe-reference.md describes.

    Example:
        ```python
        features = [{"columns": "item", "ops": "categorify"}]
        ctr("log.csv", "shards", recipe=shardmill.Recipe(label="click", features=features))
        ```
    """

    # Always 1 once it is read, so that recipes that say the same are equal.
    version: int = 1
    name: str = "recipe"
    input: TableInput = TableInput()
    logs: dict[LogName, Log] = {}
    label: Annotated[Label | tuple[Label, ...] | None, BeforeValidator(_parse_labels)] = None
    explode: Explode | None = None
    derive: tuple[Derive, ...] = ()
    join: tuple[Join, ...] = ()
    filter: tuple[Filter, ...] = ()
    time: Time | None = None
    order: Literal["input"] | None = Field(
        None, description="`order: input` stands in place of `time`: the rows come oldest first."
    )
    core: dict[str, PositiveInt] = Field(
        {},
        description="`{user: 5, item: 5}` drops the rows of users and items that have fewer than "
        "five, until none is left. It gives up after 200 rounds.",
    )
    sessions: Sessions | None = None
    split: Split | None = None
    group: Group | None = None
    negatives: Negatives | None = None
    downsample: Downsample | None = None
    shuffle: Shuffle | None = None
    features: tuple[Feature, ...]
    output: Output = Output()

    @model_validator(mode="before")
    @classmethod
    def _is_readable(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "version" not in given:
            return given
        if str(given["version"]) not in map(str, range(1, RECIPE_VERSION + 1)):
            message = f"this release reads up to version {RECIPE_VERSION}. Upgrade shardmill"
            raise mistake_at(("version",), message)
        return given | {"version": 1}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        # Not a bound on the field, which would also speak up when the only feature has a mistake.
        if not self.features:
            raise mistake_at(("features",), "give at least one feature")
        if self.downsample and not self.label:
            raise mistake_at(("downsample",), "this needs a `label`")
        names = {label.output_name for label in self.labels}
        if len(names) < len(self.labels):
            raise mistake_at(("label",), "two labels have one name. Give one a `name`")
        names |= {ADDED_LABEL} if self.negatives and not self.labels else set()
        names |= {self.downsample.weight} if self.downsample else set()
        packs = {feature.pack for feature in self.features} - {None}
        shared: dict[str, BaseOp] = {}
        for index, feature in enumerate(self.features):
            for name in feature.output_names:
                if name in names | packs or feature.pack in names:
                    raise mistake_at(
                        ("features", index), f"{name!r} or its pack's name is taken. Give `names`"
                    )
                names.add(name)
            for at, step in enumerate(feature.ops):
                if problem := self._problem_with(step.op, shared):
                    raise mistake_at(("features", index, "ops", at), problem)
        for name in self.output.slot_sizes.keys() - names:
            hint = nearest_name(name, names)
            raise mistake_at(("output", "slot_sizes", name), f"no such feature. {hint}")
        return self

    @model_validator(mode="after")
    def _suits_its_rules_over_time(self) -> Self:
        for index, feature in enumerate(self.features):
            history, window = feature.history, feature.window
            durations = [history.within, history.delay] if history else []
            durations += [window.over, window.delay, window.half_life] if window else []
            is_timed = any(durations) or (window and window.take == "since_last")
            if is_timed and not self.time:
                raise mistake_at(("features", index), "a duration needs the recipe's `time`")
            if history and self.group:
                raise mistake_at(("features", index), "under `group`, every feature is a history")
            if (history or self.group) and any(needs_labels(step.op) for step in feature.ops):
                message = "in a list of earlier rows, this op would leak labels. Use a `window`"
                raise mistake_at(("features", index, "ops"), message)
        if self.time and self.order:
            raise mistake_at(("order",), "give either this or `time`")
        if not self.time and (self.sessions or any(join.as_of for join in self.join)):
            raise mistake_at(("time",), "`sessions` and `as_of` need the column of times")
        if self.split and self.split.latest and (self.group or not self.time):
            raise mistake_at(("split", "latest"), "this needs the recipe's `time`, and no `group`")
        if self.group and (self.negatives or self.downsample):
            raise mistake_at(("group",), "this goes with neither `negatives` nor `downsample`")
        return self

    @model_validator(mode="after")
    def _uses_its_logs(self) -> Self:
        used: dict[tuple[str | int, ...], str | None] = {
            ("features", index): feature.log for index, feature in enumerate(self.features)
        }
        used |= {("label", at): label.log for at, label in enumerate(self.labels)}
        for place, name in used.items():
            if name and name not in self.logs:
                hint = nearest_name(name, self.logs) if self.logs else "Name it under `logs`."
                raise mistake_at(place, f"there is no log {name!r}. {hint}")
        for name in self.logs.keys() - set(used.values()):
            raise mistake_at(("logs", name), "no label or feature is `from` this log")
        if self.logs and not self.time:
            raise mistake_at(("time",), "`logs` need the main log's column of times")
        if self.downsample and self.labels[0].take == "delay":
            raise mistake_at(("downsample",), "put the label that is 0 or 1 first")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _with_single_windows(cls, given: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """Make a feature of each window in a list. A mistake keeps its place as written."""
        written = given.get("features") if isinstance(given, dict) else None
        entries = enumerate(written) if isinstance(written, list | tuple) else enumerate([])
        pairs = [(index, own) for index, entry in entries for own in single_windows(entry)]
        if not written or all(own is written[index] for index, own in pairs):
            return handler(given)
        try:
            return handler(given | {"features": [own for _, own in pairs]})
        except ValidationError as error:
            place, message = mistakes(error)[0]
            if place[:1] == ("features",) and place[1:]:
                place = ("features", pairs[int(place[1])][0], *place[2:])
            raise mistake_at(place, message) from None

    @property
    def labels_from_logs(self) -> list[Label]:
        """The labels that a second log gives, and that rows must wait for."""
        return [label for label in self.labels if label.log]

    def of_log(self, name: str) -> "Recipe":
        """The recipe by which a second log's rows become events. Each label reads as a window."""
        log, features = self.logs[name], [each for each in self.features if each.log == name]
        for label in (each for each in self.labels if each.log == name):
            take = "sum" if label.column else "count"
            window = Window.model_validate({"from": name, "by": label.on, "take": take})
            column = label.column or label.columns[0]
            features.append(Feature(columns=(column,), names=(label.output_name,), window=window))
        rules = {key: getattr(log, key) for key in ("input", "time", "derive", "filter")}
        return Recipe.model_construct(name=name, features=tuple(features), **rules)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels, however many. The first is the one that rules and ops use by default."""
        return (self.label,) if isinstance(self.label, Label) else self.label or ()

    @property
    def label_name(self) -> str | None:
        """The name of the first label."""
        return self.labels[0].output_name if self.labels else None

    @property
    def tests_over_time(self) -> list[Filter]:
        """The tests under the `where` of histories and windows over this log's own rows."""
        rules = (rule for each in self.features for rule in (each.history, each.window) if rule)
        return [test for rule in rules if rule.log not in self.logs for test in rule.where]

    @property
    def expressions(self) -> list[str]:
        """Every `expr`, in the order in which they are computed."""
        rules: list[Derive | Filter | Label | Feature] = [*self.derive, *self.filter, *self.labels]
        return [rule.expr for rule in (*rules, *self.tests_over_time, *self.features) if rule.expr]

    @property
    def draws_by_row(self) -> bool:
        """Whether a row's result depends on its place among the inputs."""
        by_fraction = self.split and self.split.fractions and not self.split.key
        ops = (step.op for feature in self.features for step in feature.ops)
        draws = by_fraction or self.downsample or self.shuffle or any(map(needs_labels, ops))
        return bool(draws or looks_across_rows(self))

    def to_yaml(self) -> str:
        """The recipe as YAML. Side tables' paths are absolute, so it holds in any folder."""
        takes = {each.window.take for each in self.features if each.window}
        is_newest = (
            self.logs
            or (self.time and self.time.lateness is not None)
            or takes & {"last", "distinct", "std", "decayed_sum"}
            or any(join.within for join in self.join)
        )
        version = 3 if is_newest else 2 if self.expressions else 1
        return dump_yaml(self.model_dump(mode="json", exclude_defaults=True) | {"version": version})

    def with_format(self, name: str | None) -> "Recipe":
        if name is None:
            return self
        return self.model_copy(update={"output": self.output.model_copy(update={"format": name})})

    def _problem_with(self, op: BaseOp, shared: dict[str, BaseOp]) -> str | None:
        if needs_labels(op) and not (self.label or op.label_name):
            return "this needs a `label`"
        name = op.shared_name if isinstance(op, FittedOp) else None
        if name and shared.setdefault(name, op) != op:
            return f"all ops that share {name!r} need the same settings"
        return None


def needs_labels(op: BaseOp) -> bool:
    """Whether an op learns from the labels."""
    statistic = op.statistic() if isinstance(op, FittedOp) else None
    return bool(statistic and statistic.needs_labels)


def looks_across_rows(recipe: Recipe) -> bool:
    """Whether a row's result depends on the other rows of some key."""
    looks_back = any(feature.history or feature.window for feature in recipe.features)
    return bool(looks_back or recipe.sessions or recipe.logs or rule_over_all_rows(recipe))


def rule_over_all_rows(recipe: Recipe) -> str | None:
    """A rule of the recipe under which later rows would change earlier ones, if it has any."""
    rules: dict[str, object] = {
        "core": recipe.core,
        "split: last": recipe.split and recipe.split.last,
    }
    rules |= {"group": recipe.group, "negatives": recipe.negatives}
    return next((name for name, rule in rules.items() if rule), None)


def most_block_rows(recipe: Recipe) -> int | None:
    """A bound on the rows of a block, for a recipe under which a row grows into many values."""
    values = 0
    for feature in recipe.features:
        if rule := feature.history or recipe.group:
            values += rule.last * len(feature.output_names)
    if recipe.negatives:
        values = (values + 4 * len(recipe.features)) * (recipe.negatives.count + 1)
    if recipe.explode:
        values = (values + 100) * USUAL_EXPLODED_ITEMS
    return max(BLOCK_VALUES // values, 1) if values else None
