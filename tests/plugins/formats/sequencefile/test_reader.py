import random
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill import BadInput
from shardmill.kernels.sequencefile import find_syncs
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.formats.sequencefile.codecs import CODECS
from shardmill.plugins.formats.sequencefile.damage import Malformed
from shardmill.plugins.formats.sequencefile.header import read_header
from shardmill.plugins.formats.sequencefile.labels import parse_java_float
from shardmill.plugins.formats.sequencefile.listing import list_files
from shardmill.plugins.formats.sequencefile.reader import read_batches
from tests.fuzz.sequencefile import LAYOUTS, MARKER, check, read_ranges, write_file

SYNC = b"\xff" * 4 + MARKER
RECORDS = [(b"%d" % number, bytes([number]) * 30) for number in range(12)]
THREE_LAYOUTS = [("plain", None), ("record", "zlib"), ("block", "snappy")]


@settings(max_examples=200)
@given(
    layout=st.sampled_from(LAYOUTS),
    sizes=st.lists(st.integers(0, 200) | st.integers(0, 40_000), max_size=25),
    sync_bytes=st.integers(1, 3000),
    data=st.data(),
)
def test_ranges_cut_anywhere_yield_each_record_once(
    tmp_path_factory, layout, sizes, sync_bytes, data
):
    chance = random.Random(0)
    records = [(b"%d" % index, chance.randbytes(size)) for index, size in enumerate(sizes)]
    path = write_file(tmp_path_factory.getbasetemp() / "ranges.seq", *layout, records, sync_bytes)
    cuts = data.draw(st.lists(st.integers(0, Path(path).stat().st_size + 5), max_size=8))

    assert read_ranges(path, cuts, skip=False) == (records, [])


@pytest.mark.parametrize("layout", THREE_LAYOUTS)
def test_a_range_per_byte_yields_each_record_once(tmp_path, layout):
    path = write_file(tmp_path / "a.seq", *layout, RECORDS, 80)
    assert read_ranges(path, range(Path(path).stat().st_size), skip=False) == (RECORDS, [])


@given(
    st.lists(
        st.sampled_from([SYNC, SYNC[:19], SYNC[1:], b"\xff", b"x" * 7, b"x" * 1001]), max_size=30
    )
)
def test_the_sync_search_agrees_with_a_plain_one(pieces):
    content = b"".join(pieces)
    found = find_syncs(np.frombuffer(bytearray(content), np.uint8), np.frombuffer(SYNC, np.uint8))
    assert found.tolist() == [at for at in range(len(content)) if content.startswith(SYNC, at)]


@pytest.mark.parametrize("layout", THREE_LAYOUTS)
def test_a_cut_is_an_error_unless_it_falls_between_records(tmp_path, layout):
    path = Path(write_file(tmp_path / "a.seq", *layout, RECORDS, 80))
    content = path.read_bytes()
    clean = 0
    for size in range(len(content)):
        path.write_bytes(content[:size])
        try:
            records = list(shardmill.read_sequence_file(path))
        except BadInput as error:
            assert f"{path}, byte " in str(error)  # noqa: PT017
        else:
            clean += 1
            assert records == RECORDS[: len(records)]
    assert clean == content.count(SYNC) + (0 if layout[0] == "block" else len(RECORDS))


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_compressed_stream_is_never_a_shorter_value(codec):
    stream = CODECS[codec].compress(random.Random(0).randbytes(50) * 9)
    for size in range(1, len(stream)):
        with pytest.raises(Malformed):
            CODECS[codec].decompress(memoryview(stream[:size]), 1000)


@pytest.mark.parametrize("layout", THREE_LAYOUTS)
def test_skipping_resumes_at_the_next_sync_and_counts_the_bytes(tmp_path, layout):
    path = Path(write_file(tmp_path / "a.seq", *layout, RECORDS, 1))
    content = bytearray(path.read_bytes())
    syncs = [at for at in range(len(content)) if content.startswith(SYNC, at)]
    index = 3 if layout[0] == "block" else 2  # only a block file has a sync before record 0
    content[syncs[index] + 20 : syncs[index] + 24] = b"\x80\0\0\0"
    path.write_bytes(content)
    offset = syncs[index] + (0 if layout[0] == "block" else 20)

    records, damage = read_ranges(str(path), [])

    assert records == RECORDS[:3] + RECORDS[4:]
    assert damage == [(offset, syncs[index + 1] - offset)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_size_past_the_limit_is_refused_without_allocating_it(tmp_path, layout):
    path = write_file(tmp_path / "a.seq", *layout, [("1", bytes(20_000_000))], None)
    list(read_batches(write_file(tmp_path / "warm.seq", *layout, RECORDS, None)))
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"byte \d+: .* over the limit of 1,000,000 bytes"):
            list(shardmill.read_sequence_file(path, max_record_bytes=1_000_000))
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert list(shardmill.read_sequence_file(path)) == [(b"1", bytes(20_000_000))]


@pytest.mark.parametrize("threads", [1, 3])
def test_values_that_inflate_a_lot_come_in_bounded_batches(tmp_path, threads):
    noise = random.Random(0).randbytes(20_000)
    records = [(b"%d" % number, noise + bytes(2_000_000)) for number in range(60)]
    path = write_file(tmp_path / "a.seq", "record", "zlib", records, None)
    keys = []
    for batch in read_batches(path, threads=threads):
        assert batch.values.nbytes < 35_000_000
        keys += batch.keys.to_pylist()
    assert keys == [key for key, _ in records]


def test_an_unknown_codec_or_version_is_named_even_when_skipping(tmp_path):
    path = Path(write_file(tmp_path / "a.seq", "record", "lz4", RECORDS, None))
    content = path.read_bytes()
    path.write_bytes(content.replace(b"Lz4Codec", b"LzoCodec"))
    with pytest.raises(BadInput, match="LzoCodec"):
        read_ranges(str(path), [])
    path.write_bytes(b"SEQ\7" + content[4:])
    with pytest.raises(BadInput, match="version 7"):
        read_ranges(str(path), [])


def test_a_short_fuzz_run_finds_nothing(tmp_path):
    outcomes = Counter(check(random.Random(seed), tmp_path) for seed in range(1000))
    assert min(outcomes["read"], outcomes["damaged"], outcomes["refused"]) > 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.00000005960464477539062500000001", 1 + 2**-23),  # a double would round it to a tie
        ("1.000000059604644775390625", 1.0),
        ("0x1.00000100000000000001p0", 1 + 2**-23),
        ("-1e999999999999", -np.inf),
        ("0x1p99999", np.inf),
        ("1e-999999999999", 0.0),
        ("-Infinity", -np.inf),
        ("Infinityf", None),
        ("0x10", None),
        (".", None),
    ],
)
def test_labels_parse_as_java_floats(text, value):
    assert parse_java_float(text.encode()) == value


def test_a_bad_key_is_an_error_at_its_offset_after_the_good_ones(tmp_path):
    path = write_file(tmp_path / "a.seq", "plain", None, [("7", b"x"), ("cat", b"y")], None)
    records = shardmill.read_labelled_records(path)
    assert next(records) == (b"x", 7.0)
    with pytest.raises(BadInput, match=f"byte {read_header(path).size + 12}: the key 'cat'"):
        next(records)


def test_a_folder_is_read_as_hadoop_left_it(tmp_path):
    for name, records in {"part-10": RECORDS[:1], "part-2": RECORDS[1:2], "part-3": []}.items():
        write_sequence_file(tmp_path / name, records)
    write_sequence_file(tmp_path / "part-5" / "data", RECORDS[2:3])
    for name in ("_SUCCESS", ".part-2.crc", "part-2.crc", "part-4", "README"):
        (tmp_path / name).touch()

    assert [label for _, label in shardmill.read_labelled_records(tmp_path)] == [0, 1, 2]
    assert [Path(uri).name for uri in list_files([tmp_path]).passed_over] == ["README", "part-4"]
    assert list(shardmill.read_sequence_file(tmp_path / "part-[12]*")) == RECORDS[:2]


def test_files_are_read_and_written_by_url():
    write_sequence_file("memory://sequence-files/a.seq", RECORDS, layout="block")
    assert list(shardmill.read_sequence_file("memory://sequence-files")) == RECORDS


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(BadInput, match="Record 1: 5 cannot be written as Text"):
        write_sequence_file(tmp_path / "a.seq", [("1", b""), ("2", 5)])
    assert list(tmp_path.iterdir()) == []


def test_reading_loads_neither_prefect_nor_tensorflow(tmp_path):
    path = write_file(tmp_path / "a.seq", "plain", None, RECORDS, None)
    code = (
        "import sys, shardmill; list(shardmill.read_labelled_records(sys.argv[1]));"
        "assert not {'prefect', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
