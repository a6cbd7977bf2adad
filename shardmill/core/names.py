"""Lists of column names and values as people write them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import xxhash
from pydantic import BeforeValidator

# In bytes, on the usual file systems.
MAX_FILE_NAME = 255
_TYPE = r":((?:token|float)(?:_seq)?)$"
_DECORATION = re.compile(rf"^#\s*|{_TYPE}")
_RANGE = re.compile(r"(.*?)(\d{1,4})\.\.\1(\d{1,4})")


def _as_texts(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else [given]
    return [str(item) if isinstance(item, int | float) else item for item in items]


def _expand_ranges(given: Any) -> Any:
    names = []
    for name in _as_texts(given):
        match = _RANGE.fullmatch(name) if isinstance(name, str) else None
        if match and int(match[2]) <= int(match[3]):
            numbers = range(int(match[2]), int(match[3]) + 1)
            names += [f"{match[1]}{number:0{len(match[2])}}" for number in numbers]
        else:
            names.append(name)
    return names


# One value or a list. Numbers count as their text.
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
# The same, with `C1..C26` standing for 26 names.
Names = Annotated[tuple[str, ...], BeforeValidator(_expand_ranges)]


def as_one_name(column: str) -> str:
    """How a recipe writes a column's name, so that `C1..C3` is not taken for three."""
    return column.replace("..", " .. ") if _RANGE.fullmatch(column) else column


def without_spelling(text: str) -> str:
    """A text without the differences that typing or a spreadsheet brings."""
    return "".join(text.casefold().split()).replace("_", "").replace("-", "")


@lru_cache(maxsize=1 << 14)
def folded(name: str) -> str:
    """A name as it is compared with others."""
    return without_spelling(name)


@lru_cache(maxsize=1 << 14)
def bare(name: str) -> str:
    """A header's name without NumPy's `# ` before it, or RecBole's type, as `:float`, after it."""
    return _DECORATION.sub("", name) or name


def declared_type(name: str) -> str | None:
    """The type that a header gives its column, as RecBole's do."""
    return match[1] if (match := re.search(_TYPE, name)) else None


def positions(wanted: Iterable[str], columns: Iterable[str]) -> dict[str, list[int]]:
    """Where each wanted name is among the columns: spelt exactly, or else nearly, or else bare."""
    exact, near = _places_by_name(tuple(columns))
    return {name: exact.get(name) or near.get(folded(name), []) for name in wanted}


@lru_cache(maxsize=32)
def _places_by_name(columns: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Cached, since a run's files tend to have the same columns."""
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    plain: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        exact.setdefault(column, []).append(index)
        near.setdefault(folded(column), []).append(index)
        plain.setdefault(folded(bare(column)), []).append(index)
    return exact, plain | near


def names_a_file(name_or_path: str) -> bool:
    """Whether a name is a file's. That of something built in has no dot or slash."""
    return any(mark in name_or_path for mark in "./\\")


def shortened(name: str, most_bytes: int) -> str:
    """A part of a file name. One that is too long is cut, and ends in a digest of the whole."""
    if len(name.encode()) <= most_bytes:
        return name
    start = name.encode()[: most_bytes - 17].decode(errors="ignore")
    return f"{start}~{xxhash.xxh3_64_hexdigest(name.encode())}"
