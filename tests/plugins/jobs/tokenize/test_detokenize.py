import argparse
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.cli import detokenize as command
from shardmill.plugins.formats import megatron

EOT = "<|endoftext|>"
CONFIGS = [
    {"name": "n", "code_type": "int", "args": {"code_len": 2, "base": 10}},
    {"name": "city", "code_type": "category"},
]
CODES = ColumnCodes.get_column_codes(CONFIGS, {"n": [0, 99], "city": ["Bonn", 'O"slo']})
IDS = [
    TabularTokenizer(CODES).encode(t) for t in (f'1,Bonn\n2,O"slo{EOT}', f"nan,Bonn{EOT}4,Bonn\n")
]
TABLE = '"n","city"\n1,"Bonn"\n2,"O""slo"\n,"Bonn"\n4,"Bonn"\n'


@pytest.fixture
def detokenize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CODES.save("coder.json")
    command.add_arguments(parser := argparse.ArgumentParser())
    return lambda *args: command.run(
        parser.parse_args(["--coder", "coder.json", "--out", "t.csv", *args])
    )


def as_lines(spell, end="\n"):
    return "".join(spell(ids) + end for ids in IDS).encode()


def write_megatron(path):
    path.with_suffix(".bin").write_bytes(np.array(IDS, "<u2").tobytes())
    with open(path, "wb") as file:
        megatron.write_index(file, np.dtype("<u2"), 2, lambda: [np.array([8, 8])])


SAVERS = {
    "spaces.txt": lambda path: path.write_bytes(as_lines(lambda ids: " ".join(map(str, ids)))),
    "excel.csv": lambda path: path.write_bytes(
        b"\xef\xbb\xbf" + as_lines(lambda ids: ";".join(map(str, ids)), ";;\r\n")
    ),
    "lists.jsonl.gz": lambda path: path.write_bytes(gzip.compress(as_lines(json.dumps, "\n\n"))),
    "objects.jsonl": lambda path: path.write_bytes(
        as_lines(lambda ids: json.dumps({"input_ids": ids})).strip()
    ),
    "indented.json": lambda path: path.write_text(json.dumps(IDS, indent=2)),
    "batch.json": lambda path: path.write_text(json.dumps({"input_ids": IDS})),
    "savetxt.txt": lambda path: np.savetxt(path, IDS),
    "samples.npy": lambda path: np.save(path, IDS),
    "samples.parquet": lambda path: pq.write_table(pa.table({"ids": IDS}), path),
    "samples.idx": write_megatron,
}


@pytest.mark.parametrize("name", SAVERS)
def test_ids_are_read_as_samplers_save_them(detokenize, tmp_path, name):
    SAVERS[name](tmp_path / name)

    result = detokenize(name)

    assert (tmp_path / "t.csv").read_text() == TABLE
    assert (result["rows"], result["documents"], result["invalid_rows"]) == (4, 3, 0)


def test_invalid_rows_are_counted_and_listed(detokenize, tmp_path):
    (tmp_path / "ids").write_text(f"{IDS[0]}\n\n{[*IDS[1][:4], 0, *IDS[1][5:], 11]}\n")

    result = detokenize("ids", "--out", "t.parquet", "--document-column", "doc")

    table = pq.read_table(tmp_path / "t.parquet").to_pydict()
    assert (table["doc"], table["n"]) == ([0, 0, 1], [1, 2, None])
    assert result["invalid_by_reason"] == {"cut off": 1, "misplaced id": 1}
    listed = list(map(json.loads, (tmp_path / "t.parquet.invalid.jsonl").read_text().splitlines()))
    assert [(row["sequence"], row["position"]) for row in listed] == [(3, 5), (3, 9)]
    assert "column 'n' takes 10 to 20 here, not 0" in result["first_invalid"][0]


def test_ids_of_another_coder_are_a_problem(detokenize, tmp_path):
    (tmp_path / "ids").write_text("900 901 902")

    assert "Check that the coder" in detokenize("ids")["problems"][0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"1 2\n3 x\n", r"a\.txt, line 2: expected ids"),
        ("a.txt", b"1 2.5\n", "line 1: expected ids"),
        ("a.txt", b"[" * 100_000, "line 1: expected ids"),
        ("a.txt", b"9" * 30, "line 1: expected ids"),
        ("a.txt", "1 2".encode("utf-16"), "line 1: expected ids"),
        ("a.txt", b"1 " * (9 << 20), "line 1: past the limit of 16 MiB"),
        ("a.jsonl", b'{"text": "a"}', "has no ids"),
        ("a.npy", b"\x93NUMPY", "not a whole NumPy array"),
        ("a.parquet", b"PAR1", "not a whole Parquet"),
        ("a.tfrecord", b"\1" * 40, "checksum"),
        ("a.tfrecord.gz", b"\x1f\x8b\x08", r"a\.tfrecord\.gz"),
        ("a.bin", b"\0\0", r"a\.idx does not exist"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_holds_no_ids_leaves_no_table(detokenize, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(BadInput, match=message):
        detokenize(name)
    assert {path.name for path in tmp_path.iterdir()} == {name, "coder.json"}


def test_no_file_is_replaced_unasked_and_an_input_never(detokenize, tmp_path):
    SAVERS["excel.csv"](tmp_path / "ids.csv")
    (tmp_path / "t.csv").write_text("mine")

    with pytest.raises(BadInput, match="--overwrite"):
        detokenize("ids.csv")
    with pytest.raises(BadInput, match="is an input"):
        detokenize("ids.csv", "--out", "ids.csv", "--overwrite")
    detokenize("ids.csv", "--overwrite")
    assert (tmp_path / "t.csv").read_text() == TABLE


def test_a_value_past_the_fitted_range_is_counted_and_located(detokenize, tmp_path):
    config = {"name": "month", "code_type": "int", "args": {"code_len": 1}}
    codes = ColumnCodes.get_column_codes([config], {"month": [1, 12]})
    codes.save("coder.json")
    (tmp_path / "ids").write_text(str(TabularTokenizer(codes).encode("12\n87\n")))

    result = detokenize("ids")

    assert (result["rows"], result["invalid_by_reason"]) == (1, {"outside the fitted range": 1})
    assert "position 3: column 'month' was fitted up to 12" in result["first_invalid"][0]
    assert detokenize("ids", "--keep-out-of-range", "--overwrite")["rows"] == 2
    saved = json.loads((tmp_path / "coder.json").read_text())
    del saved["columns"][0]["fitted_steps"]
    (tmp_path / "coder.json").write_text(json.dumps(saved | {"version": 1}))
    assert "range of month" in detokenize("ids", "--overwrite")["warnings"][0]


@pytest.mark.parametrize("pad", [0, 10, -100, 99, CODES.vocab_size])
def test_padding_is_ignored(detokenize, tmp_path, pad):
    eod = CODES.vocab_size
    np.save(tmp_path / "ids.npy", [[*IDS[0], pad, pad, pad], [pad, pad, eod, *IDS[0]]])

    result = detokenize("ids.npy")

    assert (result["rows"], result["documents"], result["invalid_rows"]) == (4, 2, 0)


def test_the_ids_of_a_record_are_found_by_name(detokenize, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.io.TFRecordWriter(str(tmp_path / "ids.tfrecord")) as writer:
        for ids in IDS:
            record = tf.train.Example()
            record.features.feature["attention_mask"].int64_list.value.extend([1] * len(ids))
            record.features.feature["ids"].int64_list.value.extend(ids)
            writer.write(record.SerializeToString(deterministic=True))

    detokenize("ids.tfrecord")

    assert (tmp_path / "t.csv").read_text() == TABLE
