import json
import threading
import time
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput
from shardmill.core.blocks import parse_blocks
from shardmill.core.manifest import read_manifest
from shardmill.dataset.shards import first_rows_of
from shardmill.plugins.jobs.bag.published import dataset_shards
from shardmill.tables.format import WRITERS
from tests.published import edited, publish, without_blocks

pytestmark = pytest.mark.usefixtures("small_sizes")
FORMATS = list(WRITERS.built_in)
ROWS = 3001
SHARDS = np.split(np.arange(ROWS), [700, 701, 1900])


def numbers(rows):
    """Features that follow from a row's number, with varints of every length."""
    wide = (rows[:, None] * 7919 + 1) << np.arange(0, 63, 9)
    return {
        "row": rows,
        "wide": pa.FixedSizeListArray.from_arrays(wide.ravel(), 7),
        "half": (rows / 2).astype(np.float32),
    }


def varying(rows):
    return {
        "row": rows,
        "ids": [[int(row)] * (row % 4) for row in rows],
        "text": [f"é{row}" * (row % 3) for row in rows],
        "words": [["a", "", "ü"][: row % 4] for row in rows],
        "raw": [bytes([row % 256, 0]) * (row % 3) for row in rows],
    }


@pytest.fixture
def dataset(tmp_path):
    return publish(tmp_path, list(map(numbers, SHARDS)), batch_rows=300)


def rows_in(batches):
    return [row for batch in batches for row in np.asarray(batch["row"]).tolist()]


def in_step(loaders, steps=None):
    """The batches of all ranks, step by step."""
    return [batch for step in islice(zip(*loaders, strict=True), steps) for batch in step]


def by_step(rows, size):
    """Each step's rows, in no order. The last two count as one, as they may be evened out."""
    return [sorted(each) for each in np.split(rows, range(size, len(rows) - size, size))]


def ranks_of(dataset, world_size, batch_size, **options):
    return [
        dataset.loader(None, batch_size, True, 5, rank, world_size, **options)
        for rank in range(world_size)
    ]


@pytest.mark.parametrize("is_old", [False, True], ids=["indexed", "version 1"])
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.filterwarnings("ignore:The manifest of")
def test_every_format_gives_one_order_to_any_ranks_and_resumes(tmp_path, format_name, is_old):
    dataset = publish(tmp_path, list(map(numbers, SHARDS)), format_name, batch_rows=300)
    dataset = edited(tmp_path, without_blocks) if is_old else dataset

    order = rows_in(dataset.loader(batch_size=500, shuffle=True, seed=5))
    two, three = ranks_of(dataset, 2, 64), ranks_of(dataset, 3, 50)
    before = in_step(two, 11)
    for loader in three:
        loader.load_state_dict(json.loads(json.dumps(two[1].state_dict())))
    batches = before + in_step(three)

    assert rows_in(dataset.loader(batch_size=77)) == sorted(order) == list(range(ROWS))
    assert abs(np.corrcoef(order, range(ROWS))[0, 1]) < 0.6
    assert by_step(rows_in(before), 128) == by_step(order[: 11 * 128], 128)
    assert by_step(rows_in(batches[22:]), 150) == by_step(order[11 * 128 :], 150)
    for batch in batches:
        for name, values in numbers(batch["row"]).items():
            assert batch[name].tolist() == values.tolist()
            assert batch[name].flags.writeable


def test_the_order_follows_the_seed_and_the_epoch(dataset):
    def order(seed, epoch):
        loader = dataset.loader(shuffle=True, seed=seed)
        loader.set_epoch(epoch)
        return tuple(rows_in(loader))

    assert len({order(0, 0), order(0, 0), order(1, 0), order(0, 1), order(1, 1)}) == 4


def test_ranks_take_equally_many_steps_and_none_is_empty(dataset):
    whole, cut = ranks_of(dataset, 3, 100), ranks_of(dataset, 3, 100, drop_last=True)

    assert [len(batch["row"]) for batch in in_step(whole)] == [100] * 27 + [99, 99, 100, 1, 1, 1]
    assert [len(batch["row"]) for batch in in_step(cut)] == [100] * 30
    assert [len(loader) for loader in whole + cut] == [11] * 3 + [10] * 3


def test_a_state_resumes_once_and_survives_set_epoch(dataset):
    first, second = (dataset.loader(batch_size=100, shuffle=True) for _ in range(2))
    first.set_epoch(3)
    order = rows_in(first)
    at_the_end = first.state_dict()
    list(islice(first, 4))

    second.load_state_dict(first.state_dict())
    second.set_epoch(3)

    assert second.state_dict() == first.state_dict() == first.state_dict(steps=31 + 4)
    assert rows_in(second) == order[400:]
    assert rows_in(second) == order
    second.load_state_dict(at_the_end)
    assert rows_in(second) == []
    second.load_state_dict(first.state_dict())
    second.set_epoch(4)
    assert len(rows_in(second)) == ROWS


@pytest.mark.parametrize(("steps", "sets_epoch"), [(4, False), (4, True), (30, True)])
def test_a_look_at_the_first_batch_keeps_a_loaded_position(dataset, steps, sets_epoch):
    loader = dataset.loader(batch_size=100)
    loader.load_state_dict(loader.state_dict(steps))

    next(iter(loader))
    if sets_epoch:
        loader.set_epoch(0)

    assert rows_in(loader) == list(range(100 * steps, ROWS))
    loader.set_epoch(0)
    assert rows_in(loader) == list(range(ROWS))


def test_a_state_is_refused_on_other_rows_or_in_another_order(dataset, tmp_path):
    state = dataset.loader(shuffle=True).state_dict()
    fewer = edited(tmp_path, lambda manifest: manifest["files"].pop(0))

    assert sorted(rows_in(fewer.loader(shuffle=True))) == list(range(700, ROWS))
    for loader, given, message in [
        (fewer.loader(shuffle=True), state, "saved on other shards"),
        (dataset.loader(shuffle=True, seed=1), state, "shuffle=True and seed=0, not"),
        (dataset.loader(), state, "not shuffle=False"),
        (dataset.loader(), state | {"format_version": 2}, "Upgrade shardmill"),
        (dataset.loader(), state | {"position": -1}, "not a loader's state. position"),
        (dataset.loader(), {"step": 3}, "has no format version"),
    ]:
        with pytest.raises(BadInput, match=message):
            loader.load_state_dict(given)


def test_a_shard_follows_its_entry_into_another_split(dataset, tmp_path):
    def move(manifest):
        for file, split in zip(manifest["files"], ["test", "train"] * 2, strict=True):
            file["split"] = split

    assert rows_in(edited(tmp_path, move).loader("test")) == [*SHARDS[0], *SHARDS[2]]


def test_ranks_come_from_the_environment_except_for_batches(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")

    assert rows_in(islice(dataset.loader(batch_size=2), 2)) == [2, 3, 10, 11]
    assert rows_in(dataset.tf_dataset(batch_size=2).take(2)) == [2, 3, 10, 11]
    assert len(rows_in(dataset.loader(world_size=1))) == len(rows_in(dataset.batches())) == ROWS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "`batch_size` must be at least 1"),
        ({"batch_size": 2.5}, "`batch_size` must be a whole number"),
        ({"rank": 2, "world_size": 2}, "must be below 2"),
        ({"world_size": 2}, "both `rank` and `world_size`"),
        ({"lists": "jaged"}, "Did you mean 'jagged'"),
        ({"window": 8}, "is for the output of `tokenize`"),
        ({"split": "test"}, "no rows in a split 'test'"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(dataset, options, message):
    with pytest.raises(BadInput, match=message):
        dataset.loader(**options)


@pytest.mark.parametrize("format_name", ["tfrecord", "tfrecord-gzip", "parquet"])
def test_lists_and_text_never_come_as_objects(tmp_path, format_name):
    slots = {"ids": {"size": 4000, "offset": 5, "padding": 2}}
    dataset = publish(tmp_path, list(map(varying, SHARDS)), format_name, 300, slots=slots)

    padded = in_step(ranks_of(dataset, 2, 200))
    jagged = in_step(ranks_of(dataset, 2, 200, lists="jagged"))

    assert sorted(rows_in(padded)) == list(range(ROWS))
    for one, other in zip(padded, jagged, strict=True):
        assert object not in [values.dtype for values in (*one.values(), *other.values())]
        expected = varying(one["row"])
        assert one["text"].tolist() == other["text"].tolist() == expected["text"]
        for name, padding in [("ids", 7), ("words", ""), ("raw", 0)]:
            lists = list(map(list, expected[name]))
            lengths = list(map(len, lists))
            assert one[name].tolist() == [x + [padding] * (max(lengths) - len(x)) for x in lists]
            assert one[f"{name}__lengths"].tolist() == lengths
            assert other[f"{name}__values"].tolist() == [item for x in lists for item in x]
            assert other[f"{name}__offsets"].tolist() == np.cumsum([0, *lengths]).tolist()


def test_a_rank_with_no_rows_left_gets_an_empty_batch(tmp_path):
    dataset = publish(tmp_path, [varying(np.arange(1, 3))])

    batches = in_step(ranks_of(dataset, 3, 4))

    assert [batch["ids"].shape[0] for batch in batches] == [0, 1, 1]
    assert {n: v.dtype for n, v in batches[0].items()} == {
        n: v.dtype for n, v in batches[1].items()
    }


@pytest.mark.parametrize("is_old", [False, True], ids=["indexed", "version 1"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_damage_names_its_shard_and_no_wrong_row_is_given(tmp_path, format_name, is_old):
    dataset = publish(tmp_path, list(map(numbers, SHARDS)), format_name, batch_rows=300)
    dataset = edited(tmp_path, without_blocks) if is_old else dataset
    path = sorted(tmp_path.glob("files/part_003*"))[-1]
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    loader, given = dataset.loader(batch_size=50), []

    with pytest.raises(BadInput, match=f"{path} is not as the manifest says: bytes"):
        given.extend(loader)
    assert len(rows_in(given)) > 1000
    assert all(b["wide"].tolist() == numbers(b["row"])["wide"].tolist() for b in given)
    assert loader.state_dict()["position"] == len(rows_in(given))
    path.unlink()
    with pytest.raises(BadInput, match=str(path)):
        list(loader)
    with pytest.raises(BadInput, match=str(path)):
        dataset.loader()


@pytest.mark.parametrize("is_old", [False, True], ids=["indexed", "version 1"])
@pytest.mark.parametrize("more", [1, -1])
def test_a_manifest_with_wrong_rows_is_refused(dataset, tmp_path, more, is_old):
    def miscount(manifest):
        manifest["files"][0]["rows"] += more
        if is_old:
            without_blocks(manifest)

    with pytest.raises(BadInput, match="part_000.tfrecord (do not add up|has other rows)"):
        list(edited(tmp_path, miscount).loader())


def test_few_large_shards_without_offsets_get_a_warning(dataset, tmp_path):
    with pytest.warns(UserWarning, match="only 4 of its places"):
        edited(tmp_path, without_blocks).loader(shuffle=True)


@pytest.mark.parametrize("format_name", ["tfrecord", "tsv", "npy"])
def test_blocks_do_not_depend_on_how_rows_were_batched(tmp_path, format_name):
    columns = (varying if format_name == "tfrecord" else numbers)(np.arange(900))
    for rows in (7, 900):
        publish(tmp_path / str(rows), [columns], format_name, batch_rows=rows)

    first, second = (read_manifest(str(tmp_path / rows)) for rows in ("7", "900"))

    assert first == second
    assert len(parse_blocks(first.files[0].blocks)) > 5


@pytest.mark.parametrize("columns", [numbers, varying])
def test_a_block_of_parquet_is_a_whole_row_group(tmp_path, columns):
    publish(tmp_path, [columns(np.arange(2000))], "parquet", batch_rows=300)
    [file] = read_manifest(str(tmp_path)).files
    index, footer = parse_blocks(file.blocks), pq.read_metadata(file.uri(str(tmp_path)))

    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    lasts = [group.column(group.num_columns - 1) for group in groups]

    assert index["rows"].tolist() == [*(group.num_rows for group in groups), 0]
    ends = [last.data_page_offset + last.total_compressed_size for last in lasts]
    assert np.cumsum(index["bytes"]).tolist() == [*ends, file.bytes]


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_reader_fills_in_a_feature_that_older_shards_lack(tmp_path, format_name):
    def columns(rows):
        lists = {} if WRITERS.find(format_name).fixed_numbers_only else varying(rows)
        return {"first": rows * 2, **numbers(rows), **lists}

    fills = {"first": 9, "wide": 3, "half": 0.5, "ids": 0, "text": "none", "words": ""}
    shown = fills | {"wide": [3] * 7, "ids": [], "words": []}
    old, new = pa.table(columns(np.arange(300))), pa.table(columns(np.arange(300, 600)))
    fills = {name: fill for name, fill in fills.items() if name in old.column_names}
    shards = [old.drop_columns(list(fills)), new]
    publish(
        tmp_path, [{n: t[n].combine_chunks() for n in t.column_names} for t in shards], format_name
    )

    def mark(manifest):
        names = [file["name"] for file in manifest["files"] if "part_000" in file["name"]]
        manifest["details"]["absent"] = dict.fromkeys(names, fills)

    dataset, manifest = edited(tmp_path, mark), read_manifest(str(tmp_path))
    expected = [row | {name: shown[name] for name in fills} for row in old.to_pylist()]
    expected = pa.Table.from_pylist(expected + new.to_pylist()).to_pydict()

    [batch], [tensors] = dataset.batches(), dataset.tf_dataset()
    assert {n: pa.array(list(v), new[n].type).to_pylist() for n, v in batch.items()} == expected
    for name in fills:
        values = tensors[name].numpy()
        assert pa.array(list(values), new[name].type).to_pylist() == expected[name]
    for shuffled in in_step(ranks_of(dataset, 2, 100)):
        assert shuffled["wide"].tolist() == [expected["wide"][row] for row in shuffled["row"]]
    bagged = (b for s in dataset_shards(str(tmp_path), manifest, None) for b in s.read_batches())
    assert pa.Table.from_batches(bagged).to_pydict() == expected
    assert first_rows_of(str(tmp_path), manifest, 1)[0]["first"] == 9


def test_a_dropped_pass_leaves_no_thread(dataset):
    before = set(threading.enumerate())

    next(iter(dataset.loader(batch_size=10, shuffle=True)))

    deadline = time.monotonic() + 30
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert set(threading.enumerate()) <= before


def test_tf_data_has_the_loaders_order_epochs_and_states(dataset):
    def order(epoch):
        loader = dataset.loader(shuffle=True, seed=5)
        loader.set_epoch(epoch)
        return rows_in(loader)

    def ranks(world_size, **options):
        options |= {"shuffle": True, "seed": 5, "world_size": world_size}
        return [dataset.tf_dataset(None, 100, rank=rank, **options) for rank in range(world_size)]

    two = ranks(2, epoch=1)

    assert len(two[0]) == 16
    for epoch in (1, 2):
        assert by_step(rows_in(in_step(two)), 200) == by_step(order(epoch), 200)
    three = ranks(3, state=two[0].state_dict(16 + 4))
    for rest in (order(2)[800:], order(3)):
        assert by_step(rows_in(in_step(three)), 300) == by_step(rest, 300)
    assert rows_in(ranks(1, state=two[0].state_dict(16))[0]) == order(2)
    assert len(list(ranks(2, drop_last=True)[0])) == 15


@pytest.mark.parametrize("steps", [0, 7])
def test_keras_trains_on_whole_epochs_after_a_resumed_one(dataset, steps):
    import keras
    import tensorflow as tf

    seen, expected, loader = [], [], dataset.loader(batch_size=300, shuffle=True)
    state = loader.state_dict(steps)
    for epoch in range(3):
        loader.set_epoch(epoch)
        expected += rows_in(loader)

    class Recorder(keras.Model):
        def train_step(self, rows):
            tf.numpy_function(lambda rows: seen.extend(rows.tolist()), [rows], [])
            return {}

    model = Recorder()
    model.compile(jit_compile=False)
    batches = dataset.tf_dataset(None, 300, shuffle=True, state=state)
    model.fit(batches.map(lambda batch: batch["row"]), epochs=3, shuffle=False, verbose=0)

    assert seen == expected[300 * steps :]


class TestRemote:
    @pytest.fixture(params=["tfrecord", "parquet", "npy"])
    def remote(self, request, storage, tmp_path):
        local = publish(tmp_path / "d", list(map(numbers, SHARDS)), request.param, batch_rows=300)
        for path in filter(lambda path: path.is_file(), tmp_path.glob("d/**/*")):
            storage.objects[f"bucket/{path.relative_to(tmp_path)}"] = path.read_bytes()
        return shardmill.load("s3://bucket/d"), rows_in(local.loader(shuffle=True))

    def test_it_is_retried_and_then_read_from_the_cache(self, remote, storage, tmp_path):
        dataset, expected = remote
        failures = iter([503, 500])
        storage.intercept = lambda request: next(failures, None)
        loader = dataset.loader(shuffle=True, cache_dir=tmp_path)

        assert rows_in(loader) == expected
        storage.requests.clear()
        assert rows_in(loader) == expected
        assert not storage.requests
        next(tmp_path.glob("block-cache/copies/*")).write_bytes(b"spoilt")
        assert rows_in(loader) == expected

    @pytest.mark.parametrize("limit", [0, 20_000])
    def test_the_cache_keeps_its_bound(self, remote, storage, tmp_path, limit):
        dataset, expected = remote

        assert (
            rows_in(dataset.loader(shuffle=True, cache_dir=tmp_path, cache_bytes=limit)) == expected
        )

        sizes = [int(path.name.split("-")[0]) for path in tmp_path.glob("block-cache/copies/*")]
        assert bool(sizes) == bool(limit)
        assert sum(sizes) <= limit

    def test_damage_names_the_object(self, remote, storage, tmp_path):
        key = max(key for key in storage.objects if "part_002" in key)
        storage.objects[key] = storage.objects[key][:-9] + bytes(9)

        with pytest.raises(BadInput, match=f"s3://{key} is not as the manifest says"):
            list(remote[0].loader(cache_dir=tmp_path))
