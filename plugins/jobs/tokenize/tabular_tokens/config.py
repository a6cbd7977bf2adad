"""NeMo's column configuration: a list of `{name, code_type, args}`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MAX_PLACES, Mark
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import INT64, MAX_BASE, Unit
from shardmill.plugins.jobs.tokenize.tabular_tokens.errors import BadArguments, UnknownKey

Kind = Literal["int", "float", "category", "decimal", "double", "money", "time"]
# The kinds whose values are read by a `FormatCounts`.
SPELT_KINDS = ("decimal", "money", "time")
_DIGIT_ARGS = ("code_len", "base", "fillall", "hasnan")
_ARGS = {
    "int": _DIGIT_ARGS,
    "float": (*_DIGIT_ARGS, "transform"),
    "category": ("min_count",),
    "decimal": (*_DIGIT_ARGS, "places"),
    "double": _DIGIT_ARGS,
    "money": (*_DIGIT_ARGS, "places", "symbol"),
    "time": (*_DIGIT_ARGS, "format", "unit"),
}
# NeMo writes these into the caller's `args`, so configurations saved after a fit hold them.
_LEFT_BY_NEMO = ("col_name", "start_id")


class ColumnConfig(BaseModel):
    """How to fit one column. A kind or length of None is to be chosen from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: str
    code_type: Kind | None = None
    code_len: int | None = Field(None, ge=1, le=63)
    base: int = Field(100, ge=2, le=MAX_BASE)
    fillall: bool = True
    hasnan: bool = True
    transform: Literal["quantile", "robust", "yeo-johnson"] = "quantile"
    min_count: int | None = Field(None, ge=1)
    places: int | None = Field(None, ge=0, le=MAX_PLACES)
    symbol: str | None = None
    mark: Mark | None = None
    format: str | None = None
    unit: Unit | None = None
    has_zone: bool | None = None
    floor: int | None = None

    @classmethod
    def parse(cls, entry: object) -> Self:
        """Read one column in NeMo's layout."""
        if not isinstance(entry, Mapping) or "name" not in entry:
            raise BadInput(f"A column is a mapping of name, code_type and args, not {entry!r}.")
        column = f"Column {entry['name']!r}"
        _require_known(entry, ("name", "code_type", "args"), f"{column} has no setting")
        kind, args = entry.get("code_type"), entry.get("args") or {}
        if kind not in (None, *get_args(Kind)):
            raise UnknownKey(f"{column}: no code_type {kind!r}. {nearest_name(str(kind), _ARGS)}")
        if not isinstance(args, Mapping):
            raise BadArguments(f"{column}: args must be a mapping, such as {{code_len: 3}}.")
        args = {key: value for key, value in args.items() if key not in _LEFT_BY_NEMO}
        if args and kind is None:
            raise BadArguments(f"{column}: args need a code_type.")
        _require_known(args, _ARGS[kind or "category"], f"{column} ({kind}) takes no argument")
        try:
            config = cls(name=entry["name"], code_type=kind, **args)
        except ValidationError as error:
            raise BadInput(f"{column}: {first_problem(error)}.") from None
        if config.base ** (config.code_len or 1) not in INT64:
            raise BadInput(
                f"{column}: {config.base}**{config.code_len} does not fit in 64 bits. "
                "Lower base or code_len."
            )
        return config


def parse_configs(entries: Iterable[object]) -> list[ColumnConfig]:
    """Read a list of columns in NeMo's layout."""
    configs = [ColumnConfig.parse(entry) for entry in entries]
    if not configs:
        raise BadInput("No columns are configured. List at least one.")
    name, times = Counter(config.name for config in configs).most_common(1)[0]
    if times > 1:
        raise BadInput(f"Column {name!r} is configured {times} times. Keep one entry.")
    return configs


def first_problem(error: ValidationError) -> str:
    """The first mistake that pydantic found, as a phrase."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message


def _require_known(given: Mapping[Any, Any], known: tuple[str, ...], complaint: str) -> None:
    for key in given:
        if key not in known:
            raise BadArguments(f"{complaint} {key!r}. {nearest_name(str(key), known)}")
