"""Each parser's cases, by its name. A seed gives one case."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import shutil
import struct
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, TableInput
from shardmill.engine.clock import read_times
from shardmill.kernels import example, requests, times
from shardmill.kernels.buffers import text_column
from shardmill.plugins.formats.tfrecord import TFRecord
from shardmill.plugins.sources.table_files import table_files
from shardmill.storage import store
from shardmill.tables import scanning, sharding
from shardmill.tables.copies import InputCopies
from shardmill.tables.format import RawRows, Wanted
from shardmill.tables.rows import Rows
from shardmill.tables.source import Selection
from shardmill.tables.values import PLAIN, as_text, each_item
from tests import table_writers
from tests.fuzz import delimited, json_values, numbers, parquet, sequencefile

PIECES = [
    *(bytes([byte]) for byte in b',;|\t\n\r "\\:#.-e{}[]\0\xff'),
    *(b"\r\n", b"\xef\xbb\xbf", b"\xc2\xa0", b"::", b"null", b"NaN", b"1e999", b"9" * 30, b"qid:"),
    *(b"\\ud800", b"sep=;\n", b"1,234", b"\xff\xff\xff\x7f", b"\x80" * 9 + b"\1", b"\xd9\xa3"),
]
TABLE = pa.table({"n": [1, None, -3], "x": [0.5, 2.0, None], "t": ["a", "é", "b c"]})
NESTED = TABLE.append_column("items", pa.array([[1, 2], [], [3]]))
TEXTS = {
    "sniffer": [
        b'y,price,name\n1,2.5,"a, b"\n0,3,c\n1,,"d ""e"""\n',
        b"Sales\n\ny;price;name\r\n1;2,5;a\r\n0;1.234,5;b\r\n",
        b"1\t2\t\tab\n0\t\t3\tcd\n1\t5\t6\t\n",
        b"1::2::a\n3::4::b\n",
        b"# y  x\n 1   2.5\n 0  -3\n",
    ],
    "jsonl": [
        b'{"y":1,"t":"a","n":[1,2],"o":{"k":2.5}}\n{"y":0,"t":null,"n":3,"o":{"k":1}}\n',
        b'{"e":[{"i":"a"},{"j":true}],"a.b":1}\r\n\r\n{"e":[],"a":{"b":"\\u00e9"}}',
    ],
    "libffm": [b"1 0:3:1 1:70:0.5\n0 0:4:1 0:5:1e-3 2:9:1\r\n-1\t1:0:.5\n"],
    "letor": [b"2 qid:1 1:0.5 2:1e3 # doc a\n0 qid:1 1:0 2:-1\n1 qid:7 1:nan 3:2\n"],
}


def mutate(chance, content):
    content = bytearray(content)
    for _ in range(chance.choice([0, 1, 1, 2, 3, 8])):
        at, other = (chance.randrange(len(content) + 1) for _ in "12")
        span = chance.choice([1, 1, 4, 20])
        match chance.randrange(8):
            case 0:
                del content[at : at + chance.choice([span, span, len(content)])]
            case 1:
                content[at:at] = content[other : other + span] * chance.choice([1, 1, 40])
            case 2 | 3:
                content[at : at + 1] = chance.randbytes(1)
            case 4 | 5:
                piece = chance.choice(PIECES)
                content[at : at + len(piece)] = piece
            case _:
                content[at:at] = chance.choice(PIECES)
    return bytes(content)


def read(file, options, rows_per_shard):
    """A file's rows as text by column, with None for a bad row."""
    layout = scanning.describe(file, options, Wanted())
    if not layout.columns:
        return []
    scan = scanning.scan(file, layout, options, rows_per_shard, WorkerPool())
    places, rows = {name: at for at, name in enumerate(layout.columns)}, []
    for shard in sharding.cut_into_shards("case", file, layout, scan, rows_per_shard, 0):
        for call in scanning.reader_of(layout.format, options).read(shard, places):
            raw = call()
            assert {len(column) for column in raw.columns.values()} == {raw.block.rows}
            columns = {name: plain(column, layout) for name, column in raw.columns.items()}
            rows += [
                None if row in raw.faults else {n: each[row].as_py() for n, each in columns.items()}
                for row in range(raw.block.rows)
            ]
    return rows


def plain(column, layout):
    if layout.format == "letor":  # whose query ids are compared as bytes, in any encoding
        return as_text(column).cast(pa.large_binary())
    if "binary" in str(column.type) or "map" in str(column.type):
        return column
    return each_item(column, as_text)


def rows_of(folder, content, format_name=None):
    """The rows of some bytes, which must be the same for any size of shard."""
    (path := folder / "case").write_bytes(content)
    file, options = store.stat(str(path)), TableInput(format=format_name)
    rows = read(file, options, 1000)
    assert read(file, options, 2) == rows
    return rows


def text(name, chance, folder):
    content = mutate(chance, chance.choice(TEXTS[name]) * chance.choice([1, 1, 3]))
    pack = chance.choice([bytes] * 12 + [gzip.compress, bz2.compress, lzma.compress])
    rows = rows_of(folder, pack(content), None if name == "sniffer" else name)
    lines = [line for line in content.removeprefix(b"\xef\xbb\xbf").split(b"\n") if line.strip()]
    if name == "sniffer" or b"\r" in content.replace(b"\r\n", b"") or len(lines) != len(rows):
        return
    for line, row in zip(lines, rows, strict=True):
        if row and name == "jsonl":
            for key, value in json.loads(line, parse_int=str).items():
                if isinstance(value, str) and isinstance(row.get(key), str):
                    assert row[key].strip() == value.strip()
        if row and name == "libffm":
            label, *items = line.decode().split()
            found = {key: values for key, values in row.items() if values}
            expected = {"label": label}
            for field, index, value in (item.split(":") for item in items):
                expected.setdefault(f"field_{int(field)}", []).append(index)
                expected.setdefault(f"field_{int(field)}_value", []).append(value)
            assert found == expected


@cache
def written(write, table_name, *settings):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "file"), globals()[table_name], *settings)
        return path.read_bytes()


def framed(payload):
    """A record with right checksums, so that damage reaches the parser behind them."""
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def masked_crc(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc = int(CRC_TABLE[(crc ^ byte) & 0xFF]) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


CRC_TABLE = example._crc_tables()[0]


def tfrecord(chance, folder):
    """Another program's records, by the reader of inputs. Then our own, by the loader's kernel."""
    ids = [chance.getrandbits(chance.randint(1, 63)) for _ in range(chance.choice([2, 9, 90]))]
    columns = {"n": [ids], "x": [[0.5, 2.0]], "t": [["a", "é" * chance.randrange(99)]]}
    types = {"n": pa.int64(), "x": pa.float32(), "t": pa.large_string()}
    features = {n: [pa.array(v, pa.large_list(types[n]))] for n, v in columns.items()}
    payload = TFRecord().encode(features).tobytes()[12:-4]
    assert rows_of(folder, framed(payload))[0]["n"] == list(map(str, ids))
    content = b"".join(framed(mutate(chance, payload)) for _ in range(chance.randint(1, 3)))
    (path := folder / "own").write_bytes(content)
    # Only forged checksums let such records through, so staying in bounds is all it must do.
    with suppress(ValueError):
        list(TFRecord().read([str(path)], pa.schema({n: f[0].type for n, f in features.items()})))
    rows_of(folder, chance.choice([bytes, partial(mutate, chance)])(content), "tfrecord")


def avro(chance, folder):
    content = written(table_writers.write_avro, "NESTED", chance.choice(["null", "deflate"]))
    rows_of(folder, mutate(chance, content), "avro")


def excel(chance, folder):
    """The damage goes into one part of the workbook, behind the zip file's checksums."""
    out = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(written(table_writers.write_excel, "TABLE"))) as book,
        zipfile.ZipFile(out, "w") as copy,
    ):
        chosen = chance.choice([*book.namelist(), *["xl/worksheets/sheet1.xml"] * 9])
        for name in book.namelist():
            part = book.read(name)
            if name == chosen and chance.random() < 0.5:
                part = mutate(chance, part)
            elif name == chosen:  # one value, so that the XML stays well formed
                start, end = chance.choice(
                    [*re.finditer(rb'(?<=[">])[^"<>]+(?=["<])', part)]
                ).span()
                part = part[:start] + mutate(chance, part[start:end]) + part[end:]
            copy.writestr(name, part)
    rows_of(folder, out.getvalue())


def archive(chance, folder):
    members, out = {"a/x.csv": b"y,n\n1,2\n" * 9, "day=1/b.csv": b"y\n0\n"}, io.BytesIO()
    if is_zip := chance.random() < 0.6:
        with zipfile.ZipFile(out, "w", chance.choice([0, 8, 12, 14])) as packed:
            for name, content in members.items():
                packed.writestr(name, content)
    else:
        with tarfile.open(fileobj=out, mode=chance.choice(["w", "w:gz", "w:xz"])) as packed:
            for name, content in members.items():
                (entry := tarfile.TarInfo(name)).size = len(content)
                packed.addfile(entry, io.BytesIO(content))
    (path := folder / "case").write_bytes(mutate(chance, out.getvalue()))
    copies = InputCopies(str(folder / "copies"))
    files = table_files([str(path)], TableInput(), Selection("*.csv"), copies).files
    if is_zip:  # which has a checksum for each member
        assert {Path(file.uri).read_bytes() for file in files} <= set(members.values())


TIMES = {
    "iso": [b"2026-01-31T10:20:30.5+02:00", b"2024-02-29", b"25 Dec 2026 3:04 PM GMT+0200"],
    "unix": [b"1711111200", b"-1.5e3"],
    "unix_ms": [b"1711111200123"],
    "%d/%m/%Y %H:%M": [b"28/02/2026 23:59"],
    "%y%m%d%H": [b"14102100"],
    "excel": [b"45292.75"],
}
YEAR_2200 = 7_258_118_400 * 10**9


def time_column(chance, folder):
    """A column, which Arrow parses where it can, against each value alone in Python."""
    pattern = chance.choice(list(TIMES))
    texts = []
    for _ in range(chance.choice([1, 1, 4])):
        value = mutate(chance, chance.choice(TIMES[pattern])).decode(errors="ignore")
        texts.append(re.sub(r"\d", lambda m: chance.choice([m[0]] * 9 + ["0", "3", "9"]), value))
    expected = [times.second_of(each, pattern) for each in texts]
    found = times.seconds_of(pa.array(texts), pattern)
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-6, err_msg=repr(texts))
    exact = nanoseconds_of(texts, pattern)
    assert exact == [nanoseconds_of([each], pattern)[0] for each in texts], texts
    for each, time in zip(texts, exact, strict=True):
        if pattern in times.UNIX_UNITS and re.fullmatch("[0-9]+", each):
            whole = int(each) * 10**9 // times.UNIX_UNITS[pattern]
            assert time == (whole if whole < YEAR_2200 else None), each


def nanoseconds_of(texts, pattern):
    """Times as histories and windows read them, with None for a refused one."""
    raw = RawRows(Block(0, len(texts), 0, len(texts), 0), {"t": pa.array(texts)})
    found = read_times(rows := Rows("case", raw, PLAIN), "t", pattern).tolist()
    return [None if row in rows.refused else time for row, time in enumerate(found)]


def request(chance, folder):
    """The kernel that cuts a request's values apart, against `str.split`."""
    columns, rows, trim = chance.randint(1, 5), chance.randint(1, 9), chance.random() < 0.5
    alphabet = chance.choice(["ab é", " ", "abcdefgh  1\0"])
    sizes = [chance.choice([0, 1, 4, 12, 13, 64, 130]) for _ in range(columns * rows)]
    joined = "\0".join("".join(chance.choices(alphabet, k=size)) for size in sizes)
    fields = [field.strip(" ") if trim else field for field in joined.split("\0")]
    data = np.frombuffer((joined + requests.TAIL).encode(), np.uint8)
    views = np.empty(2 * len(sizes), np.uint64)
    is_whole = requests.cut_fields(data, columns, trim, views)
    assert is_whole == (len(fields) == len(sizes))
    if is_whole:
        by_column = [field for at in range(columns) for field in fields[at::columns]]
        assert text_column(views, data).to_pylist() == by_column


PARSERS = {name: partial(text, name) for name in TEXTS} | {
    "delimited": delimited.check,
    "numbers": numbers.check,
    "parquet": partial(parquet.check, mutate),
    "snappy": partial(parquet.check_snappy, mutate),
    "json": json_values.check,
    "sequencefile": sequencefile.check,
    "tfrecord": tfrecord,
    "avro": avro,
    "excel": excel,
    "archive": archive,
    "times": time_column,
    "request": request,
}


def check(name, seed):
    """Run one case, and say how it ended: read, refused, or in its parser's own words."""
    folder = Path(tempfile.mkdtemp())
    try:
        return PARSERS[name](random.Random(seed), folder) or "read"
    except BadInput:
        return "refused"
    finally:
        shutil.rmtree(folder)
