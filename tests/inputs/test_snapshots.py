"""Delta and Iceberg tables, as deltalake and pyiceberg write them."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType

from shardmill import BadInput
from tests.inputs import RECIPE, numbers, run, table_of, with_column
from tests.serverless import rows_in


def texts_of(*names):
    return RECIPE | {"features": [{"columns": name, "ops": "text"} for name in names]}


class Delta:
    def __init__(self, folder):
        self.root = self.input = folder / "table"

    def append(self, rows):
        write_deltalake(self.root, rows, mode="append", schema_mode="merge")
        return DeltaTable(self.root).version()

    def delete(self, condition):
        DeltaTable(self.root).delete(condition)

    def compact(self):
        DeltaTable(self.root).optimize.compact()


class Iceberg:
    def __init__(self, folder):
        catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/c.db", warehouse=f"file://{folder}")
        catalog.create_namespace("db")
        self.table = catalog.create_table("db.table", table_of(1).schema)
        self.root = folder / "db/table"

    @property
    def input(self):
        return self.table.metadata_location

    def append(self, rows):
        with self.table.update_schema() as update:
            update.union_by_name(rows.schema)
        self.table.append(rows)
        return self.table.current_snapshot().snapshot_id

    def delete(self, condition):
        self.table.delete(condition)

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    return request.param(tmp_path)


def test_erased_rows_are_gone_and_an_earlier_snapshot_has_them(table, out):
    before = table.append(table_of(1, 2, 3))
    table.delete("n = 2")

    run(table.input, out)
    assert numbers(out) == [1, 3]
    assert not run(table.input, out).ran
    run(table.input, out, snapshot=before)
    assert numbers(out) == [1, 2, 3]
    with pytest.raises(BadInput, match=f"{table.root} .*snapshot"):
        run(table.input, out, snapshot=99)


def test_append_adds_new_files_even_with_equal_bytes(table, out):
    table.append(table_of(1, 2))
    run(table.input, out)
    table.append(table_of(1, 2))

    for _ in range(2):
        run(table.input, out, append=True)

    assert numbers(out) == [1, 2, 1, 2]


@pytest.mark.parametrize("change", [lambda t: t.compact(), lambda t: t.delete("n = 1")])
def test_append_is_refused_once_published_rows_are_rewritten(table, out, change):
    table.append(table_of(1, 2))
    table.append(table_of(3))
    run(table.input, out)
    change(table)

    with pytest.raises(BadInput, match="no longer lists .* whose rows are published"):
        run(table.input, out, append=True)
    assert sorted(numbers(out)) == [1, 2, 3]


def test_an_added_column_is_missing_in_older_rows(table, out):
    table.append(table_of(1))
    table.append(table_of(2, age=40))

    run(table.input, out, with_column("age"))

    assert sorted(zip(numbers(out), numbers(out, "more"), strict=True)) == [(1, -1), (2, 40)]


def test_a_cut_or_missing_data_file_is_named(table, out):
    table.append(table_of(1))
    [file] = table.root.rglob("*.parquet")

    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(BadInput, match=f"{file} has .* bytes"):
        run(table.input, out)
    file.unlink()
    with pytest.raises(BadInput, match=f"{file} is missing"):
        run(table.input, out)


def test_a_glob_inside_a_table_is_refused(table, out):
    table.append(table_of(1))

    with pytest.raises(BadInput, match="Give that folder itself"):
        run(table.root / "**/*.parquet", out)


def test_delta_partitions_are_columns_that_prune(tmp_path, out):
    for n, city in enumerate(["a b:c%20", "x"]):
        rows = table_of(n, city=city, day=date(2024, 1, 2), hour=n + 5)
        write_deltalake(tmp_path / "t", rows, mode="append", partition_by=["day", "city", "hour"])
    tests = [{"column": "city", "one_of": ["a b:c%20"]}, {"column": "day", "one_of": "2024-01-02"}]

    result = run(tmp_path / "t", out, with_column("hour", filter=tests))

    assert numbers(out, "more") == [5]
    assert len(result.manifest.inputs) == 1


def change_delta_schema(root, change):
    """Commit a change of columns, which deltalake does not write."""
    actions = map(json.loads, (root / f"_delta_log/{0:020}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    change({field["name"]: field for field in schema["fields"]})
    commit = {"metaData": metadata | {"schemaString": json.dumps(schema)}}
    (root / f"_delta_log/{1:020}.json").write_text(json.dumps(commit))


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_follow_their_mapping(tmp_path, out, mode):
    root, events = tmp_path / "t", [{"item": 8}, {"item": 9}]
    rows = table_of(1, 2, a="A", b="B", old="x", city="Oslo", ad={"size": "L"}, events=events)
    configuration = {"delta.columnMapping.mode": mode}
    write_deltalake(root, rows, partition_by=["city"], configuration=configuration)
    recipe = texts_of("a", "b", "old", "city", "ad.size")
    recipe["features"].append({"columns": "events.item", "type": "int64"})
    first = {"y": 1, "a": "A", "b": "B", "old": "x", "city": "Oslo", "ad.size": "L"}
    first["events.item"] = [8, 9]
    run(root, out, recipe)
    assert rows_in(out) == [first, first | {"y": 0}]

    def swap_two_and_replace_one(fields):
        fields["a"]["name"], fields["b"]["name"] = "b", "a"
        fields["old"]["metadata"] = {
            "delta.columnMapping.id": 99,
            "delta.columnMapping.physicalName": "col-99",
        }

    change_delta_schema(root, swap_two_and_replace_one)
    with pytest.raises(BadInput, match="has changed since its rows were published"):
        run(root, out, recipe, append=True)
    run(root, out, recipe)
    assert rows_in(out)[0] == first | {"a": "B", "b": "A", "old": ""}


def test_a_delta_time_is_one_token_in_int96_int64_and_a_partition(tmp_path, out):
    root, time = tmp_path / "t", datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)
    for n in (1, 2):
        rows = table_of(n, at=time, hour=time, ad={"seen": time})
        write_deltalake(root, rows, mode="append", partition_by=["hour"])
    file = next(root.rglob("*.parquet"))
    size, rows = file.stat().st_size, pq.ParquetFile(file).read()
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    for log in root.glob("_delta_log/*.json"):
        if file.name in (text := log.read_text()):
            log.write_text(text.replace(f'"size":{size}', f'"size":{file.stat().st_size}'))

    run(root, out, texts_of("at", "hour", "ad.seen"))

    tokens = [row[name] for row in rows_in(out) for name in ("at", "hour", "ad.seen")]
    assert tokens == ["2031-05-06 07:08:09Z"] * 6


def test_delta_deletion_vectors_are_applied_but_not_appended(tmp_path, out):
    root = tmp_path / "t"
    write_deltalake(
        root, table_of(*range(40)), configuration={"delta.enableDeletionVectors": "true"}
    )
    assert run(root, out).rows == 40

    add_deletion_vector(root, row=3)

    assert DeltaTable(root).scan().read_all().num_rows == 39
    with pytest.raises(BadInput, match="has changed since its rows were published"):
        run(root, out, append=True)
    run(root, out)
    assert numbers(out) == [n for n in range(40) if n != 3]


def test_only_some_files_of_a_mapped_delta_table_may_have_a_deletion_vector(tmp_path, out):
    root = tmp_path / "t"
    configuration = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "id"}
    write_deltalake(root, table_of(1, 2, 3), configuration=configuration)
    add_deletion_vector(root, row=1)
    write_deltalake(root, table_of(4), mode="append")

    run(root, out)

    assert numbers(out) == [1, 3, 4]


def add_deletion_vector(root, row):
    """Commit an inline deletion vector, which deltalake reads but does not write."""
    from pyroaring import BitMap64

    content = (1681511377).to_bytes(4, "little") + BitMap64([row]).serialize()
    padded = content + bytes(-len(content) % 4)
    z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = [int.from_bytes(padded[at : at + 4]) for at in range(0, len(padded), 4)]
    text = "".join(z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    actions = map(json.loads, (root / f"_delta_log/{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(content)}
    commit = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"cardinality": 1}}},
    ]
    (root / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


def test_iceberg_columns_follow_their_ids(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1, age=40, score=7))
    with iceberg.table.update_schema() as update:
        update.rename_column("age", "years").delete_column("score")
    with iceberg.table.update_schema() as update:
        update.add_column("score", LongType())

    for column, expected in (("years", [40]), ("score", [-1])):
        run(iceberg.input, out, with_column(column))
        assert numbers(out, "more") == expected


def test_iceberg_finds_escaped_names_by_id_also_after_a_rename(tmp_path, out):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    rows = table_of(1, **{"user id": "u", "1st": {"a/b": "v"}})
    table = catalog.create_table("db.t", rows.schema)
    table.append(rows)

    run(table.metadata_location, out, texts_of("user id", "1st.a/b"))
    assert rows_in(out) == [{"y": 1, "user id": "u", "1st.a/b": "v"}]

    with table.update_schema() as update:
        update.rename_column("user id", "user-id")
    run(table.metadata_location, out, texts_of("user-id", "1st.a/b"))
    assert rows_in(out) == [{"y": 1, "user-id": "u", "1st.a/b": "v"}]


def test_an_iceberg_float_that_became_a_double_is_read_as_pyiceberg_reads_it(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1).append_column("bid", pa.array([0.1], pa.float32())))
    run(iceberg.input, out, texts_of("bid"))
    with iceberg.table.update_schema() as update:
        update.update_column("bid", DoubleType())
    [bid] = iceberg.table.scan().to_arrow()["bid"].to_pylist()
    iceberg.append(table_of(2, bid=bid))

    run(iceberg.input, out, texts_of("bid"))

    assert numbers(out, "bid") == ["0.10000000149011612"] * 2 == [repr(bid)] * 2


def test_an_int96_time_that_pyiceberg_would_wrap_around_is_refused(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1, until=datetime(2024, 1, 2)))

    def add_sparks_file(year):
        rows, path = table_of(2, until=datetime(year, 1, 2)), tmp_path / f"{year}.parquet"
        add_file(iceberg.table, path, DataFileContent.DATA, rows, int96=True)

    with iceberg.table.transaction() as migrate:
        names = iceberg.table.schema().name_mapping.model_dump_json()
        migrate.set_properties({"schema.name-mapping.default": names})
    add_sparks_file(2200)
    run(iceberg.input, out, texts_of("until"))
    assert sorted(numbers(out, "until")) == ["2024-01-02 00:00:00", "2200-01-02 00:00:00"]
    add_sparks_file(9999)
    with pytest.raises(BadInput, match="9999.parquet has a time outside the years 1677 to 2262"):
        run(iceberg.input, out, texts_of("until"))


def test_append_goes_on_when_only_some_iceberg_files_are_copied(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1, age=40))
    with iceberg.table.update_schema() as update:
        update.rename_column("age", "years")
    run(iceberg.input, out, with_column("years"))
    iceberg.append(table_of(2, years=50))

    run(iceberg.input, out, with_column("years"), append=True)

    assert numbers(out, "more") == [40, 50]


def test_iceberg_takes_a_tag_or_a_metadata_file(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    first = iceberg.append(table_of(1))
    metadata = iceberg.table.metadata_location
    iceberg.table.manage_snapshots().create_tag(first, "launch").commit()
    iceberg.append(table_of(2))

    assert run(iceberg.input, out, snapshot="launch").rows == 1
    assert run(metadata, out, RECIPE).rows == 1
    assert run(iceberg.input, out).rows == 2


def test_an_iceberg_commit_that_its_catalog_never_took_is_not_read(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1))
    committed = iceberg.input
    iceberg.append(table_of(2))
    with closing(sqlite3.connect(tmp_path / "c.db")) as catalog, catalog:
        catalog.execute("UPDATE iceberg_tables SET metadata_location = ?", [committed])
    iceberg.table.refresh()

    with pytest.raises(BadInput, match="Only its catalog knows .* `metadata_location`"):
        run(iceberg.root, out)
    run(iceberg.input, out)

    assert numbers(out) == iceberg.table.scan().to_arrow()["n"].to_pylist() == [1]


def test_an_iceberg_folder_is_read_until_a_catalog_takes_it_over(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1))
    iceberg.append(table_of(2))
    for version, file in enumerate(sorted(iceberg.root.glob("metadata/*.json")), 8):
        newest = file.rename(file.with_name(f"v{version}.metadata.json"))

    run(iceberg.root, out)
    assert sorted(numbers(out)) == [1, 2]

    shutil.copy(newest, newest.with_name("00000-5f0c.metadata.json"))
    with pytest.raises(BadInput, match="Only its catalog knows"):
        run(iceberg.root, out)


def add_file(table, path, content, rows, *, int96=False, **facts):
    """Commit a file of a kind that pyiceberg does not write by itself."""
    pq.write_table(rows, path, use_deprecated_int96_timestamps=int96)
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **facts,
    )
    file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
        commit.append_data_file(file)


def test_iceberg_position_deletes_are_applied_and_equality_deletes_refused(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1, 2, 3))
    run(iceberg.input, out)
    [task] = iceberg.table.scan().plan_files()
    places = pa.table({"file_path": [task.file.file_path], "pos": [1]})
    add_file(iceberg.table, tmp_path / "p.parquet", DataFileContent.POSITION_DELETES, places)

    with pytest.raises(BadInput, match="has changed since its rows were published"):
        run(iceberg.input, out, append=True)
    run(iceberg.input, out)
    assert numbers(out) == [1, 3]

    kind, keys = DataFileContent.EQUALITY_DELETES, pa.table({"n": [3]})
    add_file(iceberg.table, tmp_path / "e.parquet", kind, keys, equality_ids=[1])
    with pytest.raises(BadInput, match="equality deletes"):
        run(iceberg.input, out)


def test_a_moved_iceberg_table_is_refused_with_its_old_place(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    iceberg.append(table_of(1))

    with pytest.raises(BadInput, match=f"where it was written: file://{iceberg.root}"):
        run(iceberg.root.rename(tmp_path / "moved") / "metadata" / Path(iceberg.input).name, out)


def test_uuids_are_tokens_in_their_usual_spelling(tmp_path, out):
    iceberg = Iceberg(tmp_path)
    users = pa.array([bytes(15) + b"\xff", None], pa.uuid())
    iceberg.append(table_of(1, 2).append_column("user", users))

    run(iceberg.input, out, RECIPE | {"features": [{"columns": "user", "ops": "text"}]})

    assert numbers(out, "user") == ["00000000-0000-0000-0000-0000000000ff", ""]
