"""Another package's op, reader and writer, in every job that reads tables."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardmill
from tests.outside_package import environment, install, python

PAGE = {"word": ["Tea", "tea", "jam", "TEA"] * 2, "n": list(range(8))}
SUITES = f"""
import sys
sys.modules.update(dict.fromkeys(["prefect", "pytest", "hypothesis"]))  # importing one now fails

from ledgers.formats import LedgerReader, RowsWriter
from ledgers.ops import Share
from shardmill.testing import check_op, check_reader, check_writer

check_op(Share())
check_reader(LedgerReader, "../book", {PAGE}, options={{"page": 1}})
check_writer(RowsWriter)
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "book").write_text("LEDGER\n" + json.dumps([{"other": [1]}, PAGE]))
    return install(tmp_path)


@pytest.fixture
def run(cli, site):
    def run_job(job, *args):
        done = cli(job, "book", "--out", "out", "--settle-seconds", 0, *args, env=environment(site))
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_job


def test_it_passes_the_shipped_suites_with_no_server_or_test_library(site):
    python(SUITES, site)


def test_ctr_uses_all_three_and_runs_again_after_a_helper_is_edited(run, site, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "input: {options: {page: 1}}\nfeatures: [{columns: word, ops: [share]}]"
    )

    def shares():
        run("ctr", "--recipe", "recipe.yaml", "--format", "rows")
        return [json.loads(row)["word"] for row in (tmp_path / "out/book_01.rows").open()]

    assert shares() == [0.75, 0.75, 0.25, 0.75] * 2
    (site / "ledgers/folding.py").write_text("def folded(text):\n    return text\n")
    assert shares() == [0.25] * 8


def test_tokenize_reads_it_by_name_with_an_option(run, tmp_path):
    run("tokenize", "--input-format", "ledger", "--input-options", "page=1")

    ids = np.fromfile(next(tmp_path.glob("out/*.bin")), np.uint16).tolist()
    text = shardmill.TabularTokenizer(str(tmp_path / "out/coder.json")).ids_to_text(ids)
    rows = [f"{word},{n}" for word, n in zip(*PAGE.values(), strict=True)]
    assert text.replace("<|endoftext|>", " ").split() == rows


def test_bag_writes_its_rows_as_parquet(run, tmp_path):
    run("bag", "--input-options", "page=1", "--bags", 1, "--write-files", "--rows-per-shard", 5)

    sides = [pq.read_table(path).to_pylist() for path in tmp_path.glob("out/**/*.parquet")]
    rows = sorted((row for side in sides for row in side), key=lambda row: row["n"])
    assert rows == [{"word": word, "n": n} for word, n in zip(*PAGE.values(), strict=True)]
