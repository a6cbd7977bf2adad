"""The stated limits that take a large file to reach, each under a cap on memory."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.table_writers import write_edited_sheet

MEMORY_CAP = 2 << 30
CAPPED = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP}, {MEMORY_CAP}))
from shardmill import ShardmillError
from tests.serverless import run_forget, run_job
folder, given = sys.argv[1], json.loads(sys.argv[2])
keys = given.pop("forget", None)
try:
    run_job(folder + "/input", folder + "/out", **given)
    if keys:
        run_forget(folder + "/out", "n", keys)
except ShardmillError as error:
    print(error)
"""
RECIPE = {"features": [{"columns": "n", "ops": "categorify"}]}
WIDE = [f"c{n}" for n in range(10_000)]


def magnitude(path):
    path.write_text("n,y\n1,1\n1e151,0\n")
    return {"recipe": {"features": [{"columns": "n"}]}}


def json_line(path):
    path.write_bytes(gzip.compress(b'{"n": 1}\n{"n": "') + gzip.compress(b"x" * (1 << 22)) * 1000)


def json_columns(path):
    path.write_text(json.dumps(dict.fromkeys(["n", *WIDE], 1)))


def parquet_columns(path):
    pq.write_table(pa.table({name: [1] for name in ["n", *WIDE]}), path)


def libffm_columns(path):
    path.write_text("".join(f"1 {n}:1:1\n" for n in range(200_000)))


def shards(path):
    path.write_text("n,y\n" + "1,1\n" * 2_000_000)
    return {"rows_per_shard": 1}


def parquet_shards(path):
    pq.write_table(pa.table({"n": np.zeros(20_000_000, np.int8)}), path)
    return {"rows_per_shard": 1}


def side_table(path):
    path.write_text("n,y\n1,1\n")
    with pq.ParquetWriter(side := f"{path}.parquet", pa.schema({"n": "int8", "x": "int8"})) as out:
        for _ in range(51):
            out.write_table(pa.table(dict.fromkeys("nx", np.zeros(10**6, np.int8))))
    join = [{"path": side, "on": "n", "columns": ["x"]}]
    return {"recipe": {"join": join, "features": [{"columns": "x"}]}}


def expansion(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out, out.open("a.csv", "w") as member:
        for _ in range(300):
            member.write(b"1\n" * (1 << 19))


def members(path):
    with zipfile.ZipFile(path, "w") as out:
        for n in range(100_001):
            out.writestr(f"{n}.csv", "n\n1\n")


def cells(path):
    rows = "".join(f'<row r="{n}"><c r="XFD{n}"><v>1</v></c></row>' for n in range(2, 1300))
    write_edited_sheet(path, [["n"]], b"</sheetData>", f"{rows}</sheetData>".encode())


def forgotten_keys(path):
    path.write_text("n,y\n1,1\n2,0\n")
    Path(keys := f"{path}.keys").write_text("\n".join(map(str, range(10_000_001))))
    return {"forget": keys}


def history(path):
    path.write_text("n,y\n1,1\n")
    Path(recipe := f"{path}.yaml").write_text(
        "features: [{columns: n, history: {by: n, last: 10001}}]"
    )
    return {"recipe": recipe}


LIMITS = {
    magnitude: "1e151",
    json_line: "16 MiB",
    json_columns: "10,000",
    parquet_columns: "10,000",
    libffm_columns: "10,000",
    shards: "100,000 shards",
    parquet_shards: "100,000 shards",
    side_table: "50,000,000",
    expansion: "expands to more than",
    members: "100,000 members",
    cells: "20,000,000 cells",
    forgotten_keys: "10,000,000",
    history: "10000",
}


@pytest.mark.parametrize("write", LIMITS, ids=lambda write: write.__name__)
def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, write):
    given = {"recipe": RECIPE} | (write(tmp_path / "input") or {})

    command = [sys.executable, "-c", CAPPED, tmp_path, json.dumps(given)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    assert done.returncode == 0, done.stderr
    assert LIMITS[write] in done.stdout
