import csv
import json
import os
import subprocess
from itertools import groupby

import pyarrow.parquet as pq
import pytest

from shardmill import BadInput, TabularTokenizer
from shardmill.flows.tokenize import tokenize

OPEN_WITH_MEGATRON = """
import json, sys
from megatron.core.datasets.indexed_dataset import IndexedDataset
data = IndexedDataset(sys.argv[1])
print(json.dumps([data.document_indices.tolist(), [data[i].tolist() for i in range(len(data))]]))
"""
EOT = "<|endoftext|>"


@pytest.fixture(scope="module")
def adult(server, shared, tmp_path_factory):
    """The census sample's rows, and its run. Adjacent rows of one sex are a document."""
    sample, out = shared / "data/adult_test.csv", tmp_path_factory.mktemp("adult")
    with open(sample) as file:
        rows = [row for row in csv.reader(file, skipinitialspace=True) if row]
    return rows, tokenize(
        sample, out, document_by="column_10", gather=False, rows_per_shard=6000, settle_seconds=0
    )


def test_adult_goes_to_ids_and_back(adult, cli, tmp_path):
    rows, summary = adult

    done = cli("detokenize", summary.out, "--out", "back.csv", "--json")

    assert json.loads(done.stdout)["invalid_rows"] == 0
    with open(tmp_path / "back.csv") as file:
        assert list(csv.reader(file))[1:] == rows
    assert summary.rows == len(rows) == 16_281
    assert {column["worst_error"] for column in summary.manifest.details["columns"]} == {0, None}


@pytest.mark.long
def test_megatrons_own_reader_opens_the_pair(adult):
    rows, summary = adult
    if not (python := os.environ.get("MEGATRON_PYTHON")):
        pytest.skip("needs MEGATRON_PYTHON, a Python that has megatron-core")

    command = [python, "-c", OPEN_WITH_MEGATRON, f"{summary.out}/table_text_document"]
    starts, documents = json.loads(subprocess.check_output(command).splitlines()[-1])

    runs = groupby(rows, lambda row: row[9])
    texts = ["\n".join(map(",".join, run)) + EOT for _, run in runs]
    assert documents == list(map(TabularTokenizer(summary.out).encode, texts))
    assert starts == list(range(len(texts) + 1))


def test_a_rerun_redoes_only_what_changed(server, tmp_path):
    first, second, out = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out"
    first.write_text("x,c\n1.25,<b>u</b>\n2.5,v\n")
    second.write_text("x,c\n2,v\n")
    options = {"format": "parquet", "settle_seconds": 0}
    fitted = tokenize([first, second], out, **options)

    assert not tokenize([first, second], out, **options).ran
    assert "worst round-trip error" in (out / "report.html").read_text()
    assert pq.read_table(out / "b_01.parquet")["ids"][0].as_py() == TabularTokenizer(out).encode(
        f"2,v{EOT}"
    )
    assert fitted.manifest.details["documents"] == 3

    second.write_text("x,c\n2,w\n")
    with pytest.raises(BadInput, match=r"b\.csv, line 2, column c: .*'w'"):
        tokenize([first, second], tmp_path / "later", coder=out, **options)
    second.write_text("x,c\n9,v\n")
    mended = tokenize([first, second], tmp_path / "later", coder=out, **options)
    assert [name for name in mended.ran if name.startswith("encode")] == ["encode b_01"]
    ids = pq.read_table(tmp_path / "later/b_01.parquet")["ids"][0].as_py()
    assert TabularTokenizer(out).decode(ids) == f"9.00,v{EOT}"
