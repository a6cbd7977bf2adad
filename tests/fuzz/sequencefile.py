"""Cases for the reader of SequenceFiles: whole files of every layout and codec, then damaged."""

import itertools
import os
import random
import tempfile
from functools import cache
from pathlib import Path

from shardmill import BadInput
from shardmill.plugins.formats.sequencefile import writables
from shardmill.plugins.formats.sequencefile.codecs import CODECS
from shardmill.plugins.formats.sequencefile.header import Header
from shardmill.plugins.formats.sequencefile.labels import read_labels, read_names
from shardmill.plugins.formats.sequencefile.reader import read_batches
from shardmill.plugins.formats.sequencefile.writer import write_records

LAYOUTS = [("plain", None), *itertools.product(["record", "block"], CODECS)]
MARKER = bytes(range(100, 116))
LENGTHS = [
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\x80\0\0\0",
    b"\0\0\0\0",
    b"\x07\xff\xff\xff",
]
VINTS = [b"\x8c\x7f\xff\xff\xff", b"\x8c\x07\xff\xff\xff", b"\x88" + b"\xff" * 8, b"\x87\1"]


def write_file(path, layout, codec, records, sync_bytes, value=writables.TEXT):
    header = Header(writables.TEXT, value, layout, CODECS.get(codec), {"a": "b"}, MARKER)
    with open(path, "wb") as file:
        write_records(file, header, records, sync_bytes=sync_bytes)
    return str(path)


@cache
def starting_files():
    chance = random.Random(0)
    records = [(f"{n}.jpg\n{n}", chance.randbytes(n % 7) * n) for n in range(30)]
    values = writables.TEXT, writables.BYTES, writables.writable("org.example.Raw")
    with tempfile.TemporaryDirectory() as folder:
        return [
            Path(write_file(Path(folder, "file"), layout, codec, records, 200, value)).read_bytes()
            for layout, codec in LAYOUTS
            for value in values
        ]


def mutate(chance, content):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(content) + 1)
        other, span = chance.randrange(len(content) + 1), chance.choice([1, 4, 20, 300])
        match chance.randrange(8):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + span]
            case 2:
                content[at:at] = content[other : other + span]
            case 3:
                content[at : at + span] = bytes(span)
            case 4:
                length = chance.choice(LENGTHS + VINTS)
                content[at : at + len(length)] = length
            case 5:
                content[at:at] = b"\xff" * 4 + MARKER
            case _:
                content[at : at + 1] = chance.randbytes(1)
    return content


def read_ranges(path, cuts, *, skip=True):
    """The records, and the (offset, bytes lost) of each damage, over the ranges between cuts."""
    records, damage = [], []
    on_damage = damage.append if skip else None
    for start, end in itertools.pairwise([0, *sorted(cuts), None]):
        for batch in read_batches(path, start, end, on_damage=on_damage):
            batch.values.validate(full=True)
            records += zip(batch.keys.to_pylist(), batch.values.to_pylist(), strict=True)
            if batch.header.key == writables.TEXT:
                read_names(batch, read_labels(batch)).validate(full=True)
    return records, [(place.offset, place.lost_bytes) for place in damage]


def check(chance, folder):
    """Strict and skipping reads agree, and cutting into ranges changes nothing."""
    size = (folder / "case.seq").write_bytes(mutate(chance, chance.choice(starting_files())))
    path, cuts = str(folder / "case.seq"), [chance.randrange(size + 1) for _ in range(2)]
    try:
        records, damage = read_ranges(path, [])
    except BadInput as error:
        assert "is not supported" in str(error), error  # noqa: PT017
        return "refused"
    assert read_ranges(path, cuts) == (records, damage)
    assert sum(lost for _, lost in damage) <= os.path.getsize(path)
    try:
        assert read_ranges(path, [], skip=False) == (records, damage)
    except BadInput as error:
        assert f"{path}, byte {damage[0][0]}:" in str(error)  # noqa: PT017
    return "damaged" if damage else "read"
