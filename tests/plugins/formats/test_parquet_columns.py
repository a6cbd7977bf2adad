"""Runs on Parquet files that are large enough for our own decoder. `tests/fuzz` has its pages."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.plugins.formats import parquet, parquet_columns
from tests.serverless import run_job

ROWS = 50_000
FEATURES = [{"columns": ["n", "x"]}, {"columns": ["few", "many", "flag"], "ops": "categorify"}]
RECIPE = {"label": "y", "features": FEATURES}
WRITERS = {
    "arrow": lambda table, path: pq.write_table(
        table, path, row_group_size=30_000, dictionary_pagesize_limit=9000
    ),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
}


@pytest.fixture(scope="module")
def table():
    rows = range(ROWS)
    return pa.table(
        {
            "y": [7 if n == 40_001 else n % 2 for n in rows],
            "n": pa.array([n if n % 7 else None for n in rows], pa.int32()),
            "x": [n / 4 if n % 5 else None for n in rows],
            "few": [[" a", "a ", "a token that is long", None][n // 3 % 4] for n in rows],
            "many": [f"{'long ' * (n % 4)}{n % 20_000}" if n % 11 else None for n in rows],
            "flag": [n % 3 == 0 for n in rows],
        }
    )


@pytest.mark.parametrize("writer", WRITERS)
def test_shards_state_and_rejects_are_those_of_arrows_rows(table, writer, tmp_path, monkeypatch):
    WRITERS[writer](table, path := tmp_path / "log.parquet")
    given = {"recipe": RECIPE, "rows_per_shard": 25_000, "on_bad_row": "skip", "workers": 2}
    decoded, decode = [], parquet_columns._decoded

    def counting(*arguments):
        decoded.append(len(column := decode(*arguments)))
        return column

    monkeypatch.setattr(parquet_columns, "_decoded", counting)
    ours = run_job(path, tmp_path / "ours", **given).manifest
    assert sum(decoded) == 5 * ROWS

    monkeypatch.setattr(parquet.ParquetReader, "read_views", parquet.ParquetReader.read)
    arrows = run_job(path, tmp_path / "arrows", **given).manifest
    assert (ours.rows, ours.dropped) == (ROWS - 1, {"bad": 1})
    assert [f for f in ours.files if f.role != "report"] == [
        f for f in arrows.files if f.role != "report"
    ]


def test_a_damaged_page_is_refused_with_its_files_name(table, tmp_path):
    pq.write_table(table.slice(0, 40_000), path := tmp_path / "log.parquet")
    start = pq.read_metadata(path).row_group(0).column(4).dictionary_page_offset
    with path.open("r+b") as file:
        file.seek(start + 100)
        file.write(b"\xff" * 100)

    with pytest.raises(BadInput, match="log.parquet is not a whole parquet file"):
        run_job(path, tmp_path / "out", recipe=RECIPE)
