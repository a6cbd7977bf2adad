"""Which reader gets a file, with what settings, and in blocks of what size."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

from shardmill import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Layout, Scan, TableInput
from shardmill.formats import RawRows, Reader, Wanted
from shardmill.options.bag import BagOptions
from shardmill.storage import store
from shardmill.tables import scanning, sharding
from shardmill.tables.format import READERS
from tests.direct import encode


class Words(Reader):
    """Uses only what the first release offered."""

    def describe(self, file, wanted):
        return Layout(format="words", columns=("words",))

    def scan(self, file, layout, rows_per_shard, pool):
        return Scan(checksum=file.fingerprint, blocks=[Block(0, 1, 0, 1, 0)])

    def read(self, shard, columns):
        words = store.read_bytes(shard.file.uri).decode().split()
        yield lambda: RawRows(shard.blocks[0], {"words": pa.array([words])})


class Zipped(Words):
    @classmethod
    def detects(cls, file, head, options):
        return head.startswith(b"PK")


@pytest.fixture
def add_readers(tmp_path, monkeypatch):
    def add(**classes):
        (folder := tmp_path / "site/readers-1.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text("Name: readers\n")
        entries = "".join(f"{name} = {__name__}:{kind}\n" for name, kind in classes.items())
        (folder / "entry_points.txt").write_text(f"[shardmill.readers]\n{entries}")
        monkeypatch.syspath_prepend(folder.parent)

    return add


@pytest.fixture
def file(tmp_path):
    (tmp_path / "table").write_bytes(b"PK\x03\x04 b")
    return store.stat(str(tmp_path / "table"))


def test_a_reader_of_the_first_release_works_and_gets_its_shapes(add_readers, file):
    add_readers(words="Words")
    recipe = {"features": [{"columns": "words", "ops": ["text"]}]}

    assert scanning.describe(file, TableInput(format="words"), Wanted()).shapes == {"words": "list"}
    assert encode("a b", recipe, format="words").columns == {"words": [["a", "b"]]}


def test_a_plugin_may_claim_a_file_that_the_text_readers_refuse(add_readers, file):
    add_readers(zipped="Zipped")

    assert scanning.detect_format(file, TableInput()) == "zipped"


@pytest.mark.parametrize(
    ("other", "message"),
    [("Zipped", "may be other or zipped. Choose"), ("Absent", "'other' cannot be loaded")],
)
def test_a_doubt_about_the_reader_is_refused(add_readers, file, other, message):
    add_readers(zipped="Zipped", other=other)

    with pytest.raises(BadInput, match=message):
        scanning.detect_format(file, TableInput())


class OwnOrc(Words):
    @classmethod
    def detects(cls, file, head, options):
        return head.startswith(b"ORC")


@pytest.mark.parametrize("name", ["orc", "stripes"])
def test_a_built_in_reader_gives_way_to_a_plugin(add_readers, tmp_path, name):
    add_readers(**{name: "OwnOrc"})
    orc.write_table(pa.table({"n": [1]}), tmp_path / "table")

    assert scanning.detect_format(store.stat(str(tmp_path / "table")), TableInput()) == name
    assert READERS.find(name) is OwnOrc


def test_a_setting_that_the_reader_lacks_is_refused():
    with pytest.raises(BadInput, match="DelimitedReader.*unknown name 'sheet'"):
        encode("x\n1\n", {"features": [{"columns": "x"}]}, options={"sheet": 2})


@pytest.mark.parametrize("given", [{"a": "x=y"}, ["a=x=y"], "a=x=y"])
def test_a_runs_settings_go_over_the_recipes(given):
    options = BagOptions.parse({"inputs": "/in", "out": "/out", "input_options": given})

    table = options.table_input(TableInput(format="jsonl", options={"a": 1, "b": 2}))

    assert (table.format, table.options) == ("jsonl", {"a": "x=y", "b": 2})


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_blocks_of_long_lists_are_bounded_in_bytes(tmp_path, write):
    rows, width = 8000, 1000
    lists = pa.FixedSizeListArray.from_arrays(np.arange(rows * width) % 7, width)
    write(pa.table({"n": range(rows), "items": lists}), tmp_path / "table")
    file, options = store.stat(str(tmp_path / "table")), TableInput()
    layout = scanning.describe(file, options, Wanted())
    scan = scanning.scan(file, layout, options, 5000, WorkerPool())

    blocks = [
        read().columns
        for shard in sharding.cut_into_shards("t", file, layout, scan, 5000, 0)
        for read in scanning.reader_of(layout.format, options).read(shard, {"n": 0, "items": 1})
    ]

    assert max(block["items"].nbytes for block in blocks) < 17 << 20 < lists.nbytes / 3
    assert [n for block in blocks for n in block["n"].to_pylist()] == list(range(rows))
