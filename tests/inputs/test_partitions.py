"""Hive's `key=value` folders as columns."""

import shutil

import pyarrow.parquet as pq
import pytest
from pyarrow import csv, dataset

from shardmill import BadInput
from shardmill.core.contents import ContentIndex
from shardmill.core.manifest import InputFile
from tests.inputs import RECIPE, numbers, run, table_of, with_column
from tests.serverless import rows_in


def write(root, table, key="day", kind="parquet"):
    options = {"partitioning_flavor": "hive", "existing_data_behavior": "overwrite_or_ignore"}
    dataset.write_dataset(table, root, format=kind, partitioning=[key], **options)


def test_the_shared_folder_splits_by_day_and_its_shards_sort_by_day(shared, out):
    folder = shared / "inputs/partition-folders"

    run(folder / "log", out, folder / "recipe.yaml")
    assert [len(rows_in(out, split)) for split in ("train", "test")] == [2, 2]

    shards = run(folder / "log", out, folder / "plain.yaml").manifest.shards
    assert [shard.name for shard in shards] == [
        f"day=2024-01-0{day}-part-0_01.parquet" for day in (1, 2)
    ]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_partitions_with_equal_bytes_are_different_inputs(tmp_path, out, kind):
    log, recipe = tmp_path / "log", with_column("day")
    for day in (1, 2):
        write(log, table_of(7, day=day), kind=kind)
    run(log, out, recipe)
    write(log, table_of(7, day=3), kind=kind)
    run(log, out, recipe, append=True)
    run(log.rename(tmp_path / "moved"), out, recipe, append=True)

    assert numbers(out, "more") == [1, 2, 3]


def test_an_input_that_was_published_without_its_partition_is_still_known():
    published = ContentIndex([InputFile(uri="/log/day=1/a", checksum="xxh3:1")])

    assert published.find(InputFile(uri="/log/day=1/a", checksum="xxh3:1@day=1"))
    assert not published.find(InputFile(uri="/log/day=2/a", checksum="xxh3:1@day=2"))


def test_only_folders_below_the_named_one_or_under_a_wildcard_are_columns(tmp_path, out):
    write(log := tmp_path / "run=5/log", table_of(7, day=1))

    run(log / "day=*/*.parquet", out, with_column("day"))
    assert numbers(out, "more") == [1]
    with pytest.raises(BadInput, match="has no column 'run'"):
        run(log, out, with_column("run"))


def test_escaped_and_null_values_are_read(tmp_path, out):
    write(tmp_path / "log", table_of(1, city="a/b c"), "city")
    write(tmp_path / "log", table_of(2, 3, city="x").set_column(2, "city", [["x", None]]), "city")

    for test, kept in (({"one_of": ["a/b c"]}, [1]), ({"present": True}, [1, 2])):
        run(tmp_path / "log", out, RECIPE | {"filter": [{"column": "city"} | test]})
        assert numbers(out) == kept


def test_a_filter_prunes_partitions_unread_and_says_so(tmp_path, out):
    for day in (1, 2, 10):
        write(tmp_path / "log", table_of(day, day=day))
    (tmp_path / "log/day=1/part-0.parquet").write_bytes(b"PAR1 and damage")

    result = run(tmp_path / "log", out, RECIPE | {"filter": [{"column": "day", "at_least": 2}]})

    assert numbers(out) == [2, 10]
    assert any("Not read" in note and "day=1/part-0" in note for note in result.notes)


def test_a_filter_that_prunes_everything_is_refused(tmp_path, out):
    write(tmp_path / "log", table_of(1, day=1))

    with pytest.raises(BadInput, match="leaves out every partition"):
        run(tmp_path / "log", out, RECIPE | {"filter": [{"column": "day", "above": 1}]})


@pytest.mark.parametrize("save", [pq.write_table, csv.write_csv])
def test_a_files_own_column_wins_over_its_folder_and_is_not_pruned(tmp_path, out, save):
    (tmp_path / "log/day=1").mkdir(parents=True)
    save(table_of(7, day=2), tmp_path / "log/day=1/a")

    run(tmp_path / "log", out, with_column("day", filter=[{"column": "day", "at_least": 2}]))

    assert numbers(out, "more") == [2]


def test_a_filter_on_a_derived_column_sees_the_derived_value(tmp_path, out):
    write(tmp_path / "log", table_of(1, city="OSLO"), "city")
    rules = {
        "derive": [{"column": "city", "ops": ["lower"]}],
        "filter": [{"column": "city", "one_of": ["oslo"]}],
    }

    run(tmp_path / "log", out, RECIPE | rules)

    assert numbers(out) == [1]


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_partition_key_may_start_with_an_underscore(tmp_path, out, is_packed):
    for folder, n in (("_shard=3", 1), ("_shard=4", 2), ("_temporary/_shard=5", 3)):
        (tmp_path / "log" / folder).mkdir(parents=True)
        (tmp_path / "log" / folder / "part.csv").write_text(f"n,y\n{n},{n % 2}\n")
    log = tmp_path / "log"

    if is_packed:
        run(shutil.make_archive(log, "zip", log), out, with_column("_shard"), member="*.csv")
    else:
        run(log, out, with_column("_shard"))

    assert (numbers(out), numbers(out, "more")) == ([1, 2], [3, 4])
