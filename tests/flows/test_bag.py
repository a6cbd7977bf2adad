import json

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import BadInput, BaggingProvider, RankingBaggingProvider
from shardmill.dataset.membership import read_description, read_membership
from shardmill.dataset.shards import read_shard, shards_of
from shardmill.flows.bag import bag
from shardmill.flows.ctr import ctr

pytestmark = pytest.mark.usefixtures("server")
RECIPE = """
version: 1
label: {column: label}
features:
  - {columns: [user, x], ops: [categorify]}
"""


def test_the_real_sample_gives_mlnets_bags_and_a_rerun_redoes_only_what_is_lost(shared, tmp_path):
    golden = json.loads((shared / "bagging/golden.json").read_text())
    case = next(case for case in golden["bags"] if case["name"] == "trec_news_2018")
    sample = shared / "bagging/trec_news_2018.train"
    options = {"fraction": case["fraction"], "seed": case["seed"], "bags": len(case["by_query"])}
    options |= {"rows_per_shard": 300, "write_files": True, "settle_seconds": 0}

    first = bag(sample, tmp_path, **options)
    (tmp_path / "bag-1/train.txt").unlink()
    second = bag(sample, tmp_path, **options)

    assert (second.ran, second.manifest) == (["write bag-1"], first.manifest)
    for number, recorded in enumerate(case["by_query"]):
        trains = read_membership(str(tmp_path), number, "train", 0, 782, rows=782)
        assert np.flatnonzero(trains).tolist() == recorded["train"]


def rows_of(summary, split):
    manifest = summary.manifest
    shards = shards_of(manifest, split)
    return pa.Table.from_batches(
        b for shard in shards for b in read_shard(summary.out, manifest, shard)
    )


@pytest.mark.parametrize(("format_name", "group"), [("tfrecord", "user"), ("npy", None)])
def test_a_published_dataset_is_bagged_in_its_readers_order(tmp_path, format_name, group):
    (tmp_path / "log.csv").write_text(
        "label,user,x\n" + "".join(f"{n % 2},u{n // 4},{n}\n" for n in range(40))
    )
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    dataset = ctr(
        tmp_path / "log.csv",
        tmp_path / "shards",
        recipe=str(tmp_path / "recipe.yaml"),
        format=format_name,
        rows_per_shard=18,
        settle_seconds=0,
    )

    bags = bag(dataset.out, tmp_path / "bags", group=group, write_files=True)

    provider = RankingBaggingProvider(range(0, 41, 4)) if group else BaggingProvider(40)
    held_out = read_membership(bags.out, 0, "out_of_bag", 3, 37, rows=40)
    assert held_out.tolist() == np.isin(np.arange(3, 37), provider.out_of_bag).tolist()
    whole = rows_of(dataset, read_description(bags.out).split)
    as_dataset = bags.manifest.model_copy(update={"details": dataset.manifest.details})
    written = rows_of(bags.model_copy(update={"manifest": as_dataset}), "bag-0/train")
    assert written.to_pylist() == whole.take(provider.train).to_pylist()
    batches = shardmill.load(dataset.out).batches("train", bags=bags.out, bag=0, side="train")
    assert np.concatenate([batch["x"] for batch in batches]).tolist() == written["x"].to_pylist()
    with pytest.raises(BadInput, match="drawn over 40 rows, but this data has 41"):
        read_membership(bags.out, 0, "train", 0, 41, rows=41)
    with pytest.raises(BadInput, match="would replace the dataset"):
        bag(dataset.out, dataset.out)


def test_written_rows_do_not_lose_the_column_of_their_folder(tmp_path):
    (part := tmp_path / "in/label=1/part.csv").parent.mkdir(parents=True)
    part.write_text("user,x\na,1\nb,2\n")
    options = {"write_files": True, "settle_seconds": 0}

    with pytest.raises(BadInput, match="would lose the column 'label'"):
        bag(tmp_path / "in", tmp_path / "out", **options)
    assert bag(part, tmp_path / "out", **options).rows == 2
