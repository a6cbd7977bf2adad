import gzip
import json
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.plugins.formats.huggingface import arrow_files, read_batches
from tests.hub import MockHub


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def texts(dataset, **options):
    files = arrow_files(str(dataset), **options)
    return [text for f in files for b in read_batches(f.uri) for text in b["text"].to_pylist()]


def rows(*values):
    return datasets.Dataset.from_dict({"text": list(values)})


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_a_saved_folder_gives_the_files_that_datasets_loads(shared):
    folder = str(shared / "ood/wikipedia_sample")
    loaded = datasets.load_from_disk(folder).cache_files
    assert [file.uri for file in arrow_files(folder)] == [file["filename"] for file in loaded]


def test_rows_follow_the_state_file_and_strays_are_ignored(tmp_path):
    folder = tmp_path / "saved"
    rows("a", "b", "c").save_to_disk(folder, num_shards=3)
    state = json.loads((folder / "state.json").read_text())
    state["_data_files"].reverse()
    (folder / "state.json").write_text(json.dumps(state))
    shutil.copy(folder / "data-00000-of-00003.arrow", folder / "cache-1.arrow")
    before = snapshot(folder)

    assert texts(folder) == ["c", "b", "a"]
    assert snapshot(folder) == before


def test_a_dataset_dict_gives_train_or_the_named_split(tmp_path):
    datasets.DatasetDict(test=rows("t"), train=rows("a")).save_to_disk(tmp_path)
    assert (texts(tmp_path), texts(tmp_path, split="test")) == (["a"], ["t"])
    with pytest.raises(BadInput, match=r"no split 'tset'.*Did you mean 'test'"):
        texts(tmp_path, split="tset")


def test_a_split_that_was_saved_alone_keeps_its_name(tmp_path):
    datasets.Dataset.from_dict({"text": ["t"]}, split=datasets.Split.TEST).save_to_disk(tmp_path)

    assert texts(tmp_path, split="test") == ["t"]
    with pytest.raises(BadInput, match="single dataset"):
        texts(tmp_path, split="validation")


def test_rows_are_found_where_datasets_is_set_to_load_into_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "IN_MEMORY_MAX_SIZE", 10**9)
    rows("a").to_parquet(tmp_path / "rows.parquet")

    assert texts(tmp_path / "rows.parquet") == ["a"]


def test_parquet_and_json_lines_load_by_file_folder_or_pattern(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    for name in "ba":
        pq.write_table(pa.table({"text": [name]}), folder / f"{name}.parquet")
    lines = tmp_path / "rows.JSONL.gz"
    lines.write_bytes(gzip.compress('{"text": "ä"}\r\n\r\n{"text": "b"}'.encode()))
    before = snapshot(folder)

    assert texts(folder) == texts(folder / "*.parquet") == ["a", "b"]
    assert texts(lines) == ["ä", "b"]
    assert snapshot(folder) == before


def test_an_edited_file_is_converted_again(tmp_path):
    path = tmp_path / "rows [1].jsonl"
    for text in "ab":
        path.write_text(json.dumps({"text": text}))
        assert texts(path) == [text]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"text": "a"}\n{"te'), ("a.jsonl", ""), ("a.parquet", "x"), ("a.doc", "x")],
)
def test_a_bad_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(BadInput, match=name):
        texts(tmp_path / name)


def test_a_cut_or_missing_shard_is_named(tmp_path):
    rows(*["a"] * 3000).save_to_disk(tmp_path)
    shard = Path(arrow_files(str(tmp_path))[0].uri)
    content = shard.read_bytes()
    first_batch_end = (
        len(content) - 8 - 2 * pa.ipc.get_record_batch_size(next(iter(pa.ipc.open_stream(content))))
    )
    for size in (len(content) - 100, first_batch_end, 0):
        shard.write_bytes(content[:size])
        with pytest.raises(BadInput, match=f"{shard.name} is not a whole Arrow stream"):
            texts(tmp_path)
    shard.unlink()
    with pytest.raises(BadInput, match=f"{shard.name} is missing"):
        texts(tmp_path)


def test_a_hub_name_loads_by_config_split_and_revision(tmp_path):
    with MockHub(tmp_path) as hub:
        found = hub.run(
            """
            from shardmill import BadInput
            from shardmill.plugins.formats.huggingface import arrow_files
            from shardmill.plugins.formats.huggingface import read_batches
            for options in [{}, {"config": "fr"}, {"split": "test"}, {"revision": "v1"},
                            {"config": "xx"}, {"revision": "v9"}]:
                try:
                    (file,) = arrow_files("hf://datasets/acme/wiki", **options)
                    print(next(read_batches(file.uri))["text"][0])
                except BadInput as error:
                    print(error)
            """
        ).splitlines()

    assert found[:4] == ["main de train", "main fr train", "main de test", "v1 de train"]
    assert "'xx' not found" in found[4]
    assert "'v9' doesn't exist" in found[5]


# The clock leaps, so that the waits of retries take no time.
READ_REVISIONS = """
    import time
    from shardmill import ShardmillError
    from shardmill.plugins.formats.huggingface import arrow_files
    from shardmill.plugins.formats.huggingface import read_batches
    waits, clock = [], time.monotonic
    time.sleep, time.monotonic = waits.append, lambda: clock() + sum(waits)
    for revision in {}:
        try:
            (file,) = arrow_files("hf://datasets/acme/wiki", revision=revision)
            print(next(read_batches(file.uri))["text"][0])
        except ShardmillError as error:
            print(error)
"""


def test_without_the_hub_another_cached_revision_is_never_read(tmp_path):
    with MockHub(tmp_path) as hub:
        assert hub.run(READ_REVISIONS.format(["v1", "main"])) == "v1 de train\nmain de train\n"
        offline = hub.run(READ_REVISIONS.format(["v1"]), HF_HUB_OFFLINE="1")
        hub.throttle_after(1)  # the first reading still learns its commit
        midway, at_once = hub.run(READ_REVISIONS.format(["v1", "v1"])).splitlines()

    assert "HF_HUB_OFFLINE is set" in offline
    assert "may be of another revision" in midway
    assert "HTTP 429 Too Many Requests" in at_once


def test_a_hub_url_is_not_taken_for_a_local_folder(tmp_path):
    (tmp_path / "acme/wiki").mkdir(parents=True)
    (tmp_path / "acme/wiki/train.jsonl").write_text('{"text": "local"}\n')

    with MockHub(tmp_path) as hub:
        assert hub.run(READ_REVISIONS.format([None])) == "main de train\n"
