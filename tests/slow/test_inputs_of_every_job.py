"""Tables, archives and queries through the real commands of the jobs that read tables."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from prefect.blocks.system import Secret
from pyarrow import dataset

from shardmill.tasks.connection import connected
from tests.postgres import PASSWORD

ROWS = [{"n": n, "style": {"size": "SL"[n % 2]}, "day": f"d{n // 2}"} for n in range(20)]
TABLE = pa.Table.from_pylist(ROWS)


def delta(folder):
    write_deltalake(folder / "table", TABLE, partition_by=["day"])
    return ["table"]


def archive(folder):
    partitioning = {"partitioning": ["day"], "partitioning_flavor": "hive"}
    dataset.write_dataset(TABLE, folder / "log", format="parquet", **partitioning)
    return [shutil.make_archive(folder / "log", "gztar", folder / "log"), "--member", "*.parquet"]


def succeed(cli, *args):
    done = cli(*args, "--settle-seconds", 0)
    assert done.returncode == 0, done.stderr


def bagged(folder):
    rows = [row for file in folder.glob("*/*.parquet") for row in pq.read_table(file).to_pylist()]
    return sorted(rows, key=lambda row: row["n"])


@pytest.mark.parametrize("write", [delta, archive])
def test_tokenize_and_bag_see_partitions_and_structs(cli, tmp_path, write):
    given = write(tmp_path)

    succeed(cli, "tokenize", *given, "--out", "tokens")
    succeed(cli, "bag", *given, "--group", "day", "--bags", 1, "--write-files", "--out", "bags")

    coder = json.dumps(json.loads((tmp_path / "tokens/coder.json").read_text()))
    assert all(f'"name": "{name}"' in coder for name in ("n", "style.size", "day"))
    assert bagged(tmp_path / "bags") == ROWS


def test_a_query_runs_with_the_password_of_a_secret_block(cli, tmp_path, postgres):
    with connected():
        Secret(value={"postgresql": {"password": PASSWORD}}).save("shop", overwrite=True)
    query = "SELECT n FROM generate_series(0, 19) AS n ORDER BY n;"
    given = [postgres, "--query", query, "--credentials", "shop"]

    succeed(cli, "tokenize", *given, "--out", "tokens")
    succeed(cli, "bag", *given, "--bags", 1, "--write-files", "--out", "bags")

    assert json.loads((tmp_path / "tokens/manifest.json").read_text())["rows"] == 20
    assert bagged(tmp_path / "bags") == [{"n": n} for n in range(20)]
