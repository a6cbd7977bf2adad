import io
import json
import struct
import subprocess
from argparse import ArgumentParser

import pytest
from PIL import Image

import shardmill
from shardmill import BadInput
from shardmill.cli import inspect_seqfile, seqfile_pack
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.jobs.seqfile.images import decode_to_bgr
from tests.hadoop import compile_reader, digest


def pack(*arguments):
    parser = ArgumentParser()
    seqfile_pack.add_arguments(parser)
    return seqfile_pack.run(parser.parse_args(map(str, arguments)))


@pytest.fixture
def tree(tmp_path):
    """Three images, and what desktops leave among them."""
    root = tmp_path / "pets"
    for name, red in [("dog/b.PNG", 1), ("cat/a.png", 2), ("cat/größer/c.bmp", 3)]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 1), (red, 20, 30)).save(root / name)
    (root / "__MACOSX").mkdir()
    for name in ("cat/._a.png", ".DS_Store", "dog/Thumbs.db", "notes.txt"):
        (root / name).write_text("x")
    return root


def test_hadoop_reads_a_packed_tree_in_every_layout(tree, tmp_path):
    wanted = {
        key.encode(): struct.pack(">ii", 2, 1) + bytes([30, 20, red] * 2)
        for key, red in [("dog/b.PNG\n2", 1), ("cat/a.png\n1", 2), ("cat/größer/c.bmp\n1", 3)]
    }
    paths, lines = [], []
    for layout in ("plain", "record", "block"):
        result = pack(tree, "--out", tmp_path / layout, "--layout", layout)
        paths.append(tmp_path / layout / "images_0.seq")
        records = list(shardmill.read_sequence_file(tmp_path / layout))
        assert dict(records) == wanted
        assert (result["rows"], result["dropped"]) == (3, {"not images": 2})
        lines.append(f"3 {digest(records)} 3")

    command = [*compile_reader(tmp_path), "digest", *paths]
    assert subprocess.check_output(command, text=True).splitlines() == lines


def test_packing_again_gives_the_same_bytes_and_leaves_no_stale_file(tree, tmp_path):
    out = tmp_path / "pets-seq"
    pack(tree)
    first = (out / "images_0.seq").read_bytes()
    assert len(pack(tree, "--rows-per-shard", 1)["files"]) == 3

    pack(tree)

    assert [path.name for path in out.glob("[!._]*")] == ["images_0.seq"]
    assert (out / "images_0.seq").read_bytes() == first
    manifest = json.loads((out / "_manifest.json").read_text())
    assert manifest["details"]["labels"] == {"cat": 1, "dog": 2}


def test_files_can_be_packed_as_they_are(tree):
    out = pack(tree, "--values", "file", "--codec", "snappy")["out"]
    assert ((tree / "dog/b.PNG").read_bytes(), 2.0) in shardmill.read_labelled_records(out)


def test_a_damaged_image_stops_the_packing_or_is_counted(tree, tmp_path):
    (tree / "dog/cut.png").write_bytes((tree / "cat/a.png").read_bytes()[:45])
    with pytest.raises(BadInput, match=r"dog/cut\.png: the image cannot be decoded"):
        pack(tree)
    assert not list((tmp_path / "pets-seq").rglob("*.seq"))

    result = pack(tree, "--on-bad-row", "skip")

    assert (result["rows"], result["dropped"]["bad"]) == (3, 1)


def test_wrong_folders_and_names_are_refused(tree, tmp_path):
    with pytest.raises(BadInput, match="would become a class"):
        pack(tree, "--out", tree / "out")
    with pytest.raises(BadInput, match="No rows"):
        pack(tree / "dog", "--out", tmp_path / "out")
    (tree / "dog/b.PNG").rename(tree / "dog/b\n7.png")
    with pytest.raises(BadInput, match="has a line break"):
        pack(tree)


@pytest.mark.parametrize(
    ("mode", "colour", "image_format"),
    [("L", 128, "png"), ("I;16", 0x8000, "png"), ("CMYK", (127, 127, 127, 0), "tiff")],
)
def test_other_colour_modes_become_bgr(mode, colour, image_format):
    Image.new(mode, (1, 1), colour).save(file := io.BytesIO(), image_format)
    assert decode_to_bgr(file.getvalue()) == struct.pack(">ii", 1, 1) + b"\x80" * 3


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(file := io.BytesIO(), "jpeg", exif=exif)
    assert struct.unpack_from(">ii", decode_to_bgr(file.getvalue())) == (2, 4)


def test_inspect_shows_the_header_and_first_records(tmp_path):
    image = struct.pack(">ii", 2, 1) + bytes(6)
    records = [("a\n1", image), ("2", b"\xff\xd8\x1b"), ("3", "ä" * 200), ("4", b"")]
    write_sequence_file(tmp_path / "a.seq", records, codec="lz4", metadata={"by": "us"})

    found = inspect_seqfile.describe(str(tmp_path / "a.seq"), 3)

    assert (found["layout"], found["codec"], found["metadata"]) == ("record", "lz4", {"by": "us"})
    assert [(record["key"], record["value"]) for record in found["first_records"]] == [
        ("a\n1", "raw BGR image, 2 x 1"),
        ("2", "3 bytes: ff d8 1b"),
        ("3", "ä" * 80 + "... (400 bytes)"),
    ]
