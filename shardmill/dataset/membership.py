"""A published bag folder: `bags.json`, and for each bag one bit per row."""

import json
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from shardmill.core import store
from shardmill.core.base import Model, require_readable
from shardmill.core.errors import BadInput, nearest_name

Side = Literal["train", "out_of_bag"]
SIDES: tuple[Side, ...] = get_args(Side)
DESCRIPTION_FILE = "bags.json"
_VERSION = 1


class Bags(Model):
    """The content of `bags.json`."""

    format_version: int = _VERSION
    seed: int
    fraction: float
    bags: int
    rows: int
    queries: int | None = None
    group: str | None = None
    split: str | None = None
    index_base: int | None = None
    features: int | None = None

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def membership_name(bag: int) -> str:
    """Bit i % 8 of byte i // 8, counting from the lowest, is set if row i trains."""
    return f"bag-{bag}.bits"


def read_description(folder: str) -> Bags:
    uri = store.join(folder, DESCRIPTION_FILE)
    if not store.exists(uri):
        raise BadInput(f"{folder} has no {DESCRIPTION_FILE}. Give the --out of `shardmill bag`.")
    try:
        content = json.loads(store.read_bytes(uri))
        require_readable(uri, content["format_version"], _VERSION)
        return Bags.model_validate(content)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
        raise BadInput(f"{uri} is damaged. Run `shardmill bag` again.") from None


def read_membership(
    folder: str, bag: int, side: str, start: int, stop: int, *, rows: int
) -> NDArray[np.bool_]:
    """Which of rows `start` to `stop` - 1 are on one side of a bag, for data of `rows` rows."""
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
    uri = store.join(folder, membership_name(bag))
    packed = np.empty(-(-stop // 8) - start // 8, np.uint8)
    if not store.exists(uri) or store.read_into(uri, start // 8, packed.data) != len(packed):
        raise BadInput(f"{uri} is missing or cut short. Run `shardmill bag` again.")
    trains = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start].view(np.bool_)
    return trains if side == "train" else ~trains
