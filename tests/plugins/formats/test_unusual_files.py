"""Valid files that common writers do not make."""

import gzip
import struct

import cramjam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from shardmill import BadInput
from tests.direct import encode

TEXT = b"x,y\n1,0\n2,0\n3,0\n4,0\n5,0\n6,0\n"
TABLE = pa.table({"x": [1, 2, 3, 4, 5, 6]})


def read(data, **reading):
    return encode(data, {"features": [{"columns": "x", "ops": [{"clip": {"min": 0}}]}]}, **reading)


def xs(data, **reading):
    return read(data, **reading).columns["x"]


def test_zstd_frames_may_follow_skippable_ones_as_pzstd_writes_them():
    frames = [bytes(cramjam.zstd.compress(part)) for part in (TEXT[:9], TEXT[9:])]
    content = b"".join(struct.pack("<3I", 0x184D2A50, 4, len(frame)) + frame for frame in frames)

    assert xs(content) == TABLE["x"].to_pylist()


@pytest.mark.parametrize("zeros", [1, 512, 1 << 20])
def test_gzip_may_be_padded_with_zeros(zeros):
    content = gzip.compress(TEXT[:9]) + gzip.compress(TEXT[9:]) + bytes(zeros)

    assert xs(content) == TABLE["x"].to_pylist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-9],
        lambda whole: whole[:-9] + bytes(512),
        lambda whole: whole + bytes(512) + b"7,0\n",
        lambda whole: whole[:10] + b"\xff" + whole[11:],
    ],
    ids=["cut", "cut and padded", "text after the padding", "bad block"],
)
def test_padding_hides_no_damage(damage):
    with pytest.raises(BadInput, match="cut short or damaged"):
        read(damage(gzip.compress(TEXT)))


@pytest.mark.filterwarnings("ignore:Feather V1:DeprecationWarning")
def test_feather_version_1_is_read(tmp_path):
    feather.write_feather(TABLE, tmp_path / "table", version=1)

    assert xs(tmp_path / "table") == TABLE["x"].to_pylist()


def test_parquet_rows_are_counted_by_their_groups(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "table", row_group_size=3)
    # In Thrift: the footer's field 3, an i64 of 6, and then the start of its list of groups.
    path.write_bytes(path.read_bytes().replace(b"\x16\x0c\x19\x2c", b"\x16\x00\x19\x2c"))
    assert pq.read_metadata(path).num_rows == 0

    assert xs(path) == TABLE["x"].to_pylist()
