import io
import json
import struct
import subprocess

import pytest
from PIL import Image

import shardmill
from shardmill import BadInput
from shardmill.cli import inspect_seqfile
from shardmill.flows.seqfile import seqfile
from shardmill.flows.seqfile_pack import seqfile_pack as pack
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.formats.sequencefile.header import read_header
from shardmill.plugins.jobs.seqfile.classes import read_classes
from shardmill.plugins.jobs.seqfile.images import BadImage, decode_to_bgr, resized_file
from shardmill.plugins.jobs.seqfile.tree import list_tree
from tests.hadoop import compile_reader, digest

pytestmark = pytest.mark.usefixtures("inline")


def make_images(root, *names):
    for red, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 1), (red, 20, 30)).save(root / name)
    return root


@pytest.fixture
def splits(tmp_path):
    train = [f"train/{name}/1.png" for name in ("cat", "dog", "eel")]
    return make_images(tmp_path / "zoo", *train, "val/cat/2.png", "val/eel/2.png")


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
        result = pack(tree, tmp_path / layout, layout=layout)
        paths.append(tmp_path / layout / "images_0.seq")
        records = list(shardmill.read_sequence_file(tmp_path / layout))
        assert dict(records) == wanted
        assert (result.rows, result.manifest.dropped) == (3, {"not images": 2})
        lines.append(f"3 {digest(records)} 3")

    command = [*compile_reader(tmp_path), "digest", *paths]
    assert subprocess.check_output(command, text=True).splitlines() == lines


@pytest.mark.usefixtures("server")
def test_packing_again_gives_the_same_bytes_and_leaves_no_stale_file(tree, tmp_path):
    out = tmp_path / "pets-seq"
    pack(tree)
    first = (out / "images_0.seq").read_bytes()
    assert len(pack(tree, rows_per_shard=1).manifest.shards) == 3

    pack(tree)

    assert [path.name for path in out.glob("[!._]*")] == ["images_0.seq"]
    assert (out / "images_0.seq").read_bytes() == first
    manifest = json.loads((out / "_manifest.json").read_text())
    assert manifest["details"]["labels"] == {"cat": 1, "dog": 2}


@pytest.mark.usefixtures("server")
def test_only_the_file_of_a_changed_image_is_packed_again(tree):
    pack(tree, rows_per_shard=1)
    Image.new("RGB", (1, 1), (7, 8, 9)).save(tree / "dog/b.PNG")

    again = pack(tree, rows_per_shard=1)

    assert (len(again.ran), len(again.cached)) == (1, 2)
    assert (struct.pack(">ii", 1, 1) + b"\11\10\7", 2) in shardmill.read_labelled_records(again.out)


def test_the_command_packs_files_as_they_are_in_bytes_writable(cli, tree):
    done = cli("seqfile-pack", "pets/", "--values", "file", "--codec", "snappy", "--json")

    result = json.loads(done.stdout)
    assert (result["rows"], result["classes"], result["files"]) == (3, 2, ["images_0.seq"])
    assert (result["out"], result["dropped"]) == (f"{tree}-seq", {"not images": 2})
    assert "'notes.txt' is not an image in a class's folder." in result["notes"]
    assert read_header(f"{tree}-seq/images_0.seq").value.name == "BytesWritable"
    assert ((tree / "dog/b.PNG").read_bytes(), 2) in shardmill.read_labelled_records(result["out"])


def test_splits_share_their_labels_packed_apart_or_together(splits, tmp_path):
    whole, val = pack(splits), pack(splits / "val", tmp_path / "val")

    labels = {"cat": 1, "dog": 2, "eel": 3}
    assert dict(shardmill.read_sequence_file(val.out)).keys() == {b"cat/2.png\n1", b"eel/2.png\n3"}
    assert (tmp_path / "zoo-seq/val/images_0.seq").read_bytes() == (
        tmp_path / "val/images_0.seq"
    ).read_bytes()
    assert whole.manifest.details["labels"] == val.manifest.details["labels"] == labels

    both = seqfile(whole.out, tmp_path / "both", settle_seconds=0)
    one = seqfile(whole.out, tmp_path / "one", split="val", settle_seconds=0)

    assert both.manifest.details["labels"] == one.manifest.details["labels"] == labels
    assert shardmill.load(both.out).splits == {"train": 3, "val": 2}
    for batches in (shardmill.load(both.out).batches("val"), shardmill.load(one.out).batches()):
        assert sorted(next(batches)["label"]) == [1, 3]
    with pytest.raises(BadInput, match="has no split 'test'"):
        seqfile(whole.out, tmp_path / "none", split="test")


def test_a_class_that_train_lacks_comes_last_in_every_split(splits):
    make_images(splits, "test/ant/1.png", "val/bee/1.png", "extras/cat/1.png")
    notes = []

    trees = [list_tree(str(splits / name), 0, (), notes.append) for name in ("", "train", "test")]

    assert [tree.classes for tree in trees] == [["cat", "dog", "eel", "ant", "bee"]] * 3
    assert trees[0].passed_over == ["extras"]
    assert "lacks 'ant', 'bee'" in notes[0]


def test_a_class_named_train_is_no_split(tmp_path):
    make_images(tmp_path, "bus/1.png", "train/steam/1.png")
    assert list_tree(str(tmp_path), 0, (), print).classes == ["bus", "train"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_classes_sets_the_labels(tree, tmp_path, encoding):
    (path := tmp_path / "classes.txt").write_bytes("dog \r\n\r\nöl\r\ncat".encode(encoding))

    listed = list_tree(str(tree), 0, read_classes(str(path)), print)

    assert {(name[:3], label) for name, label in listed.images[None]} == {("dog", 1), ("cat", 3)}
    with pytest.raises(BadInput, match="pets/cat is not in --classes"):
        list_tree(str(tree), 0, ["dog"], print)
    path.write_text("dog\ncat\ndog\n")
    with pytest.raises(BadInput, match="'dog' 2 times"):
        read_classes(str(path))


def test_inputs_packed_with_other_classes_are_refused(tree, splits, tmp_path):
    (tmp_path / "classes.txt").write_text("dog\ncat\n")
    pets = pack(tree, classes=tmp_path / "classes.txt")

    with pytest.raises(BadInput, match="different lists of classes"):
        seqfile([pets.out, pack(splits / "val").out], tmp_path / "out", settle_seconds=0)

    assert read_classes(pets.out) == ("dog", "cat")


def test_splits_are_neither_mixed_nor_converted_in_part(splits, tmp_path):
    packed = pack(splits).out
    shardmill.write_sequence_file(loose := tmp_path / "loose.seq", [("x.png\n1", b"...")])

    with pytest.raises(BadInput, match="would mix the splits train, val"):
        seqfile([packed, loose], tmp_path / "out", settle_seconds=0)
    (tmp_path / "zoo-seq/val/images_0.seq").unlink()
    with pytest.raises(BadInput, match="was packed and is missing"):
        seqfile(packed, tmp_path / "out", settle_seconds=0)


def test_datasets_opens_the_images_with_their_classes(splits, tmp_path):
    import datasets

    packed = pack(splits, values="file", resize="4x3")
    out = seqfile(packed.out, tmp_path / "out", columns="image", format="parquet", settle_seconds=0)

    opened = datasets.load_dataset(out.out)
    validation = opened["validation"].sort("label")
    assert opened.num_rows == {"train": 3, "validation": 2}
    assert validation.features["image"] == datasets.Image()
    assert validation.features["label"].int2str(list(validation["label"])) == ["cat", "eel"]
    assert [(i.size, i.getpixel((0, 0))) for i in validation["image"]] == [
        ((4, 3), (3, 20, 30)),
        ((4, 3), (4, 20, 30)),
    ]
    ours = next(shardmill.load(out.out).batches("val"))["image"]
    assert list(ours) == [
        value for value, _ in shardmill.read_labelled_records(f"{packed.out}/val")
    ]


def test_resizing_sets_the_shorter_side_and_keeps_a_jpeg_one():
    Image.new("RGB", (40, 10)).save(file := io.BytesIO(), "jpeg")

    resized = Image.open(io.BytesIO(resized_file(file.getvalue(), 5, quality=90)))

    assert (resized.format, resized.size) == ("JPEG", (20, 5))
    assert struct.unpack_from(">ii", decode_to_bgr(file.getvalue(), 20)) == (80, 20)
    with pytest.raises(BadImage, match="would have over 40,000,000 pixels"):
        decode_to_bgr(file.getvalue(), 9999)


@pytest.mark.usefixtures("server")
def test_a_damaged_image_stops_the_packing_or_is_counted(tree, tmp_path):
    (tree / "dog/cut.png").write_bytes((tree / "cat/a.png").read_bytes()[:45])
    with pytest.raises(BadInput, match=r"dog/cut\.png: the image cannot be decoded"):
        pack(tree)
    assert not list((tmp_path / "pets-seq").rglob("*.seq"))

    result = pack(tree, on_bad_row="skip")

    assert (result.rows, result.manifest.dropped["bad"]) == (3, 1)


def test_wrong_folders_and_names_are_refused(tree, tmp_path):
    with pytest.raises(BadInput, match="would become a class"):
        pack(tree, tree / "out")
    with pytest.raises(BadInput, match="such as 224x224"):
        pack(tree, resize="50%")
    with pytest.raises(BadInput, match="No rows"):
        pack(tree / "dog", tmp_path / "out")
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
