"""Many small files share blocks, and give what each would in a block of its own."""

import gzip
import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.engine import small_files
from tests.serverless import rows_in, run_job

FILES = 66
TOKENS = {"columns": ["u", "v"], "ops": {"categorify": {"shared": "tokens", "order": "first_seen"}}}
RECIPE = {"label": "y", "features": [{"columns": "n", "ops": "standardize"}, TOKENS]}
RULES = {
    "plain": {},
    "filter": {"filter": [{"expr": "n % 4 > 0 and n not between 20 and 29"}]},
    "split": {"split": {"fractions": {"train": 0.6, "test": 0.4}}, "output": {"format": "parquet"}},
    "sampled": {"downsample": {"keep_negatives": 0.5}, "filter": [{"expr": "n % 4 > 0"}]},
    "shuffle": {"shuffle": {"seed": 1}},
    "time": {"time": {"column": "t", "format": "unix"}, "output": {"format": "tfrecord-gzip"}},
    "partition": {"features": [{"columns": "day", "ops": "categorify"}]},
}


def rows_of(file):
    """From one to five rows. The third row of every tenth file has a bad label."""
    for n in range(10 * file, 10 * file + 1 + (file + 2) % 5):
        label = 7 if n % 100 == 2 else n % 2
        yield {"y": label, "n": n, "u": f"a{n % 37}", "v": f"a{n % 53}", "t": 10**9 + 999 * n}


def write(folder, suffix):
    for file in range(FILES):
        rows, path = list(rows_of(file)), folder / f"day={file // 20}/part{file:03}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        # With a blank line, and none at the end.
        text = "y,n,u,v,t\n\n" + "\n".join(",".join(map(str, row.values())) for row in rows)
        if suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif suffix == ".jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            path.write_bytes(gzip.compress(text.encode()) if ".gz" in suffix else text.encode())
    return folder


@pytest.mark.parametrize(
    ("rule", "suffix"),
    [
        *((rule, ".csv") for rule in RULES),
        *(("filter", s) for s in (".csv.gz", ".jsonl", ".parquet")),
    ],
)
def test_joined_files_give_the_dataset_of_separate_ones(rule, suffix, tmp_path, monkeypatch):
    inputs, joins, join = write(tmp_path / "in", suffix), [], small_files.joined
    given = {"recipe": RECIPE | RULES[rule], "on_bad_row": "skip", "workers": 2}

    def recording(shards):
        joins.append(join(shards))
        return joins[-1]

    monkeypatch.setattr(small_files, "joined", recording)
    together = run_job(inputs, tmp_path / "together", **given).manifest
    monkeypatch.setattr(small_files, "joined", lambda shards: None)
    apart = run_job(inputs, tmp_path / "apart", **given).manifest

    assert {len(each.parts) for each in joins} == {FILES}
    assert together.dropped["bad"] == 7
    # The profile has a sample of each block.
    files = [
        tuple(f for f in each.files if f.role != "report" and "profile" not in f.name)
        for each in (together, apart)
    ]
    assert together.model_copy(update={"files": files[0]}) == apart.model_copy(
        update={"files": files[1]}
    )


def test_a_shared_vocabulary_has_its_tokens_in_the_order_of_all_files_rows(tmp_path):
    inputs = write(tmp_path / "in", ".csv")
    # Another layout, so that the task's files are not joined.
    (inputs / "day=0/part000.csv").write_text("n,y,u,v,t\n0,0,a0,a0,0\n1,1,a1,a1,0\n")

    run_job(inputs, tmp_path / "out", recipe=RECIPE, on_bad_row="skip")

    ids = [row[name] for row in rows_in(tmp_path / "out") for name in "uv"]
    assert list(dict.fromkeys(ids)) == sorted(set(ids))


def test_a_bad_row_stops_the_run_with_its_own_file_and_line(tmp_path):
    inputs = write(tmp_path / "in", ".csv")
    (inputs / "day=0/part000.csv").unlink()

    with pytest.raises(BadInput, match="part010.csv, line 5, column y: "):
        run_job(inputs, tmp_path / "out", recipe=RECIPE)


def test_shards_are_listed_in_the_order_of_their_inputs_not_of_their_names(tmp_path):
    (inputs := tmp_path / "in").mkdir()
    for file in range(FILES):
        (inputs / f"part{file}.csv").write_text(f"y,n\n{file % 2},{file}\n")

    run_job(inputs, tmp_path / "out", recipe={"label": "y", "features": [{"columns": "n"}]})

    assert [row["n"] for row in rows_in(tmp_path / "out")] == list(range(FILES))
