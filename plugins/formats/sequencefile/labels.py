"""BigDL's rule for the label and the name in a key: `<label>` or `<name>\\n<label>`."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.kernels import sequencefile as kernels
from shardmill.kernels.buffers import strings_of
from shardmill.plugins.formats.sequencefile.damage import Damage
from shardmill.plugins.formats.sequencefile.header import Header
from shardmill.plugins.formats.sequencefile.reader import RawRecords, packed
from shardmill.plugins.formats.sequencefile.writables import BYTES, TEXT

_JAVA_FLOAT = re.compile(
    rb"(?P<decimal>[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)[fFdD]?"
    rb"|(?P<hex>[+-]?0[xX](?P<digits>[\da-fA-F]+(?:\.[\da-fA-F]*)?|\.[\da-fA-F]+)"
    rb"[pP](?P<power>[+-]?\d+))[fFdD]?"
    rb"|(?P<word>[+-]?(?:NaN|Infinity))"
)
_JAVA_BLANKS = bytes(range(33))
_MAX_LABEL_BYTES = 1000


@dataclass(frozen=True)
class Labels:
    """Each record's label, and the length of its name or -1. `bad` is by position."""

    values: NDArray[np.float32]
    name_lengths: NDArray[np.int64]
    bad: dict[int, Damage]


def can_hold_labels(header: Header) -> bool:
    """Whether a file's class of keys is one that BigDL's rule applies to."""
    return bool(header.key.number) or header.key in (TEXT, BYTES)


def require_label_keys(uri: str, header: Header) -> None:
    """Refuse a file whose class of keys cannot hold labels."""
    if not can_hold_labels(header):
        raise BadInput(
            f"{uri}, byte 4: keys of class {header.key.java_class[:200]!r} hold no label. "
            "Read such a file with --columns pairs, or `shardmill.read_sequence_file`."
        )


def read_labels(batch: RawRecords) -> Labels:
    """The records' labels: a number key itself, or what BigDL's rule finds in a text key."""
    require_label_keys(batch.uri, batch.header)
    kind = batch.header.key
    offsets, data = strings_of(batch.keys)
    if kind.number:
        numbers = data[offsets[0] : offsets[-1]].view(kind.number)
        return Labels(numbers.astype(np.float32), np.full(len(batch), -1), {})
    labels, name_lengths = kernels.plain_labels(data, offsets)
    bad = {}
    for index in np.flatnonzero(np.isnan(labels)).tolist():
        key = batch.keys[index].as_py()
        # Java's split drops empty parts from the end, and BigDL takes the second of those left.
        parts = key.rstrip(b"\n").split(b"\n", 2)
        if len(parts) == 1:
            name_lengths[index] = -1
        if (label := parse_java_float(parts[min(1, len(parts) - 1)])) is None:
            shown = key[:80].decode(errors="replace")
            problem = f"the key {shown!r} is not a number, or a name, a newline and a number"
            bad[index] = Damage(batch.uri, int(batch.offsets[index]), problem)
        else:
            labels[index] = label
    return Labels(labels, name_lengths, bad)


def read_names(batch: RawRecords, labels: Labels) -> pa.Array:
    """The name in each key, or empty. A number key is spelt out, as float32 may round it."""
    if batch.header.key.number:
        numbers = batch.header.key.decode(batch.keys.to_pylist())
        return pa.array([str(number) for number in numbers], pa.string())
    offsets, data = strings_of(batch.keys)
    names = packed(data, offsets[:-1], offsets[:-1] + labels.name_lengths.clip(min=0))
    try:
        return names.cast(pa.string())
    except pa.ArrowInvalid:  # Java, too, reads bytes that are not UTF-8 as U+FFFD
        return pa.array([name.decode(errors="replace") for name in names.to_pylist()], pa.string())


def parse_java_float(text: bytes) -> float | None:
    """What `Float.parseFloat` returns, or None where it throws."""
    text = text.strip(_JAVA_BLANKS)
    if len(text) > _MAX_LABEL_BYTES or not (match := _JAVA_FLOAT.fullmatch(text)):
        return None
    if match["hex"]:
        try:
            double = float.fromhex(match["hex"].decode())
        except OverflowError:
            double = -math.inf if text.startswith(b"-") else math.inf
    else:
        double = float(match["decimal"] or match["word"])
    with np.errstate(over="ignore"):
        below, above = (np.float32(math.nextafter(double, way)) for way in (-math.inf, math.inf))
        # Rounding twice goes wrong only where the double is halfway between two float32s.
        if below < above and (exact := _exact_value(match)) != double:
            return float(below if exact < double else above)
        return float(np.float32(double))


def _exact_value(match: re.Match[bytes]) -> Fraction:
    if match["decimal"]:
        return Fraction(Decimal(match["decimal"].decode()))
    whole, _, fraction = match["digits"].partition(b".")
    size = int(whole + fraction, 16) * Fraction(2) ** (int(match["power"]) - 4 * len(fraction))
    return -size if match["hex"].startswith(b"-") else size
