"""Bags and token windows, which go through the same order, ranks and states as whole splits."""

import numpy as np
import pytest

import shardmill
from shardmill import BadInput, TabularTokenizer
from shardmill.flows.bag import bag
from shardmill.flows.tokenize import tokenize
from tests.published import edited, publish, without_blocks

pytestmark = pytest.mark.usefixtures("small_sizes")


def resumed_on_more_ranks(dataset, name, **options):
    """An epoch's values, of which two ranks take three steps, and three ranks the rest."""

    def ranks(count):
        return [dataset.loader(None, 9, True, 1, rank, count, **options) for rank in range(count)]

    two, three = ranks(2), ranks(3)
    steps = [step for _, *step in zip(range(3), *two, strict=False)]
    for loader in three:
        loader.load_state_dict(two[0].state_dict())
    steps += zip(*three, strict=True)
    return [row for step in steps for batch in step for row in batch[name].tolist()]


@pytest.mark.parametrize("format_name", ["megatron", "parquet", "tfrecord"])
@pytest.mark.filterwarnings("ignore:The manifest of")
def test_windows_cut_the_stream_of_all_documents(inline, tmp_path, format_name):
    rows, out = [f"u{n // 7},{n % 50}" for n in range(2100)], tmp_path / "out"
    (tmp_path / "a.csv").write_text("\n".join(["user,x", *rows]) + "\n")
    options = {"document_by": "user", "rows_per_shard": 1000, "settle_seconds": 0}
    tokenize(tmp_path / "a.csv", out, format=format_name, **options)
    texts = ["\n".join(rows[at : at + 7]) + "<|endoftext|>" for at in range(0, 2100, 7)]
    documents = list(map(TabularTokenizer(out).encode, texts))
    stream = np.concatenate(documents)
    windows = stream[: len(stream) // 37 * 37].reshape(-1, 37).tolist()

    for dataset in (shardmill.load(out), edited(out, without_blocks)):
        assert [row for batch in dataset.loader() for row in batch["ids"].tolist()] == documents
        assert [row for b in dataset.loader(window=37) for row in b["ids"].tolist()] == windows
        [long] = dataset.loader(window=len(stream) - 1)
        assert long["ids"].tolist() == [stream[:-1].tolist()]
        [shuffled] = dataset.loader(shuffle=True, seed=1, window=37)
        assert resumed_on_more_ranks(dataset, "ids", window=37) == shuffled["ids"].tolist()
        assert windows != shuffled["ids"].tolist()
        assert sorted(windows) == sorted(shuffled["ids"].tolist())


def test_the_sides_of_a_bag_share_out_the_rows(inline, tmp_path):
    shards = [{"row": rows} for rows in np.split(np.arange(3000), [1100])]
    dataset = publish(tmp_path / "rows", shards)
    bag(tmp_path / "rows", tmp_path / "bags", bags=2, settle_seconds=0)
    options = {"bags": tmp_path / "bags", "bag": 1}

    inside, outside = (
        resumed_on_more_ranks(dataset, "row", side=side, **options)
        for side in ("train", "out_of_bag")
    )

    assert sorted(inside + outside) == list(range(3000))
    assert [row for batch in dataset.batches(**options) for row in batch["row"]] == sorted(inside)
    assert 0 < len(outside) < len(inside)
    with pytest.raises(BadInput, match="another split, bag or window"):
        dataset.loader().load_state_dict(dataset.loader(**options).state_dict())
