"""A published bag folder: `bags.json`, and for each bag one bit per row."""

import json
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from shardmill.core.base import Model, require_readable
from shardmill.errors import BadInput, nearest_name
from shardmill.storage import store

Counts = NDArray[np.uint8]
Side = Literal["train", "out_of_bag"]
SIDES: tuple[Side, ...] = get_args(Side)
DESCRIPTION_FILE = "bags.json"
# Bags that version 1 can describe are written as version 1.
VERSION = 2


class Bags(Model):
    """The content of `bags.json`."""

    format_version: int = 1
    seed: int
    fraction: float
    bags: int
    rows: int
    queries: int | None = None
    group: str | None = None
    split: str | None = None
    index_base: int | None = None
    features: int | None = None
    # From version 2.
    stratify: str | None = None
    replace: bool | None = None
    folds: int | None = None
    # The runs of rows with one query, if some query has several.
    runs: int | None = None

    @property
    def has_adjacent_queries(self) -> bool:
        """Whether there are queries, and each one's rows follow each other."""
        return bool(self.queries) and not self.runs

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def membership_name(bag: int) -> str:
    """Bit i % 8 of byte i // 8, counting from the lowest, is set if row i trains."""
    return f"bag-{bag}.bits"


def counts_name(bag: int) -> str:
    """With replacement, byte i says how often row i was drawn."""
    return f"bag-{bag}.counts"


def read_description(folder: str) -> Bags:
    uri = store.join(folder, DESCRIPTION_FILE)
    if not store.exists(uri):
        raise BadInput(f"{folder} has no {DESCRIPTION_FILE}. Give the --out of `shardmill bag`.")
    try:
        content = json.loads(store.read_bytes(uri))
        require_readable(uri, content["format_version"], VERSION)
        return Bags.model_validate(content)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
        raise BadInput(f"{uri} is damaged. Run `shardmill bag` again.") from None


def read_membership(
    folder: str, bag: int, side: str, start: int, stop: int, *, rows: int
) -> Counts:
    """How often rows `start` to `stop` - 1 are on one side of a bag, for data of `rows` rows."""
    bags = read_description(folder)
    if side not in SIDES:
        raise BadInput(f"A bag has no side {side!r}. {nearest_name(side, SIDES)}")
    if bag not in range(bags.bags):
        raise BadInput(f"{folder} holds bags 0 to {bags.bags - 1}, not {bag!r}.")
    if rows != bags.rows:
        raise BadInput(
            f"The bags in {folder} were drawn over {bags.rows:,} rows, but this data has "
            f"{rows:,}. Run `shardmill bag` on this data."
        )
    name = counts_name(bag) if bags.replace else membership_name(bag)
    return on_side(read_counts(store.join(folder, name), start, stop), side)


def read_counts(uri: str, start: int, stop: int) -> Counts:
    """How often each of some rows trains, from either of a bag's files."""
    rows_per_byte = 8 if uri.endswith(".bits") else 1
    first = start // rows_per_byte
    stored = np.empty(-(-stop // rows_per_byte) - first, np.uint8)
    if not store.exists(uri) or store.read_into(uri, first, stored.data) != len(stored):
        raise BadInput(f"{uri} is missing or cut short. Run `shardmill bag` again.")
    if rows_per_byte == 1:
        return stored
    return np.unpackbits(stored, bitorder="little")[start % 8 :][: stop - start]


def on_side(counts: Counts, side: str) -> Counts:
    """How often each row is on one side, given how often it trains."""
    return counts if side == "train" else np.asarray(counts == 0).view(np.uint8)
