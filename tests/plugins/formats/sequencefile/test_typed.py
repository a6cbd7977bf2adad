"""Writables as typed columns. tests/slow/test_spark.py has the files that Spark itself writes."""

import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.plugins.formats.sequencefile.reader import read_batches
from shardmill.plugins.formats.sequencefile.typed import typed_column
from shardmill.plugins.formats.sequencefile.writables import PACKAGE, writable

HBASE = "org.apache.hadoop.hbase.io.ImmutableBytesWritable"
CLASSES = ["Boolean", "Byte", "Short", "Int", "Long", "Float", "Double", "VInt", "VLong", "Map"]


def decoded(name, payloads):
    kind = writable(name if "." in name else f"{PACKAGE}{name}Writable")
    column, bad = typed_column(kind, pa.array(payloads, pa.binary_view()))
    assert len(column) == len(payloads)
    return [None if at in bad else item for at, item in enumerate(column.to_pylist())]


def vlong(number):
    if -112 <= number < 128:
        return struct.pack(">b", number)
    size = ~number if number < 0 else number
    digits = size.to_bytes(8, "big").lstrip(b"\0")
    return struct.pack(">b", (-120 if number < 0 else -112) - len(digits)) + digits


def in_map(class_id, payload):
    """A map from "k" to one item."""
    return struct.pack(">bib", 0, 1, -116) + b"\1k" + struct.pack(">b", class_id) + payload


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-300, 300), max_size=20))
def test_variable_integers_come_back(numbers):
    assert decoded("VLong", list(map(vlong, numbers))) == numbers
    maps = [in_map(-113, vlong(number)) for number in numbers]
    assert decoded("Map", maps) == [f'{{"k": {number}}}' for number in numbers]


def test_hadoops_own_variable_integers_are_read(shared):
    (batch,) = read_batches(str(shared / "seqfile/vint_vlong_plain.seq"))
    for kind, payloads in [(batch.header.key, batch.keys), (batch.header.value, batch.values)]:
        column, bad = typed_column(kind, payloads)
        assert (list(map(vlong, column.to_pylist())), bad) == (payloads.to_pylist(), {})


@pytest.mark.parametrize(
    ("name", "payloads", "items"),
    [
        ("Boolean", [b"\1", b"", b"\0", b"\2"], [True, None, False, True]),
        ("Byte", [b"\xff"], [-1]),
        ("Short", [b"\xff\xfe", b"\1"], [-2, None]),
        ("VInt", [b"", b"\x8f", b"\5"], [None, None, 5]),
        (HBASE, [b"\0\0\0\2ab", b"\0\0\0\3ab", b""], [b"ab", None, None]),
        ("Map", [in_map(-125, b"\0\0\0\1a"), in_map(-127, b"")], ['{"k": "YQ=="}', None]),
        ("com.example.Own", [b"\xff"], [b"\xff"]),
    ],
)
def test_each_class_has_its_values_and_a_misfit_is_bad(name, payloads, items):
    assert decoded(name, payloads) == items


@given(st.sampled_from([*CLASSES, HBASE]), st.lists(st.binary(max_size=12), max_size=5))
def test_any_bytes_give_a_value_or_a_bad_row_whatever_their_neighbours(name, payloads):
    alone = [decoded(name, [payload])[0] for payload in payloads]
    assert repr(decoded(name, payloads)) == repr(alone)
