import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shardmill.flows.seqfile import seqfile
from shardmill.flows.tokenize import tokenize
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.report.drawing import as_svg
from shardmill.report.model import Bars
from shardmill.report.outcome import totals
from tests.clicks import write_log
from tests.serverless import run_job


def texts_of(bars):
    return [each.text for each in ElementTree.fromstring(as_svg(bars)).findall(".//{*}text")]


def test_every_named_bar_has_its_name_and_value():
    names = [f"column {number}" for number in range(200)]

    texts = texts_of(Bars("Ids", names, range(200)))

    assert (texts[::2], texts[1::2]) == (names, [str(number) for number in range(200)])


def test_a_histogram_has_labels_along_its_axis():
    peak, *axis = texts_of(Bars("Ids", range(0, 960, 30), [7] * 32, is_histogram=True))

    assert peak == "peak 7"
    assert axis[0] == "0"
    assert len(axis) >= 8


def test_tokenize_tells_documents_from_rows(inline, tmp_path):
    page = Path(tokenize("demo:400", tmp_path, document_by="card").report).read_text()

    assert "400 rows as 10 documents in 1 shard" in page
    assert "<th>shard</th><th>documents</th>" in page


def test_a_damaged_stretch_is_counted_in_records(inline, tmp_path):
    path = tmp_path / "part-0"
    write_sequence_file(path, [("1", b"x" * 100)] * 3000, layout="plain")
    content = path.read_bytes()
    path.write_bytes(content[:50_000] + b"\xff" * 55_000 + content[105_000:])

    summary = seqfile(path, tmp_path / "out", on_bad_row="skip", settle_seconds=0)

    lost = re.search(r"Lost: about ([\d,]+) records", Path(summary.report).read_text())
    assert summary.rows < 2600
    assert int(lost[1].replace(",", "")) == pytest.approx(3000 - summary.rows, rel=0.02)


def test_a_shard_of_several_files_counts_once(tmp_path):
    log = write_log(tmp_path / "train.txt", 40)

    manifest = run_job(log, tmp_path / "out", format="npy", rows_per_shard=10).manifest

    assert len(manifest.shards) > 4
    assert totals(manifest).startswith("40 rows in 4 shards")
