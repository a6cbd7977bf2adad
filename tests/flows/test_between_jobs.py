"""Each job's output as batches and as another job's input, and one meaning of `split`."""

import datasets
import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import shardmill
from shardmill import BadInput, BaggingProvider, BagSplitter
from shardmill.flows.bag import bag
from shardmill.flows.ctr import ctr
from shardmill.flows.ood_text import ood_text
from shardmill.flows.tokenize import tokenize

pytestmark = pytest.mark.usefixtures("inline")
NOW = {"settle_seconds": 0}
RECIPE = """
label: label
split: {fractions: {train: 0.75, test: 0.25}}
features:
  - {columns: [user, x], ops: [categorify]}
"""


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("label;user;x\n" + "".join(f"{n % 2};u{n % 7};{n},5\n" for n in range(40)))
    return path


def column(out, name, **options):
    batches = shardmill.load(out).batches(batch_size=7, **options)
    return [row for batch in batches for row in batch[name].tolist()]


def test_bags_give_their_row_numbers_or_their_written_rows(log, tmp_path):
    options = {"bags": 2, "replace": True, "fraction": 1}
    _, (train, out_of_bag) = BagSplitter(**options).split(range(40))

    plain = bag(log, tmp_path / "plain", **options, **NOW).out
    written = bag(log, tmp_path / "written", write_files=True, **options, **NOW).out

    assert column(plain, "row", bag=1) == train.tolist()
    assert column(written, "x", bag=1, side="out_of_bag") == (out_of_bag + 0.5).tolist()
    assert column(written, "user", split="bag-1/train") == [f"u{n % 7}" for n in train]
    shuffled = shardmill.load(plain).loader(batch_size=9, shuffle=True, bag=1)
    assert sorted(np.concatenate([batch["row"] for batch in shuffled])) == train.tolist()
    side = tokenize(written, tmp_path / "ids", split="bag-1/out_of_bag", **NOW)
    assert side.manifest.rows == len(out_of_bag)
    with pytest.raises(BadInput, match="Add --write-files"):
        tokenize(plain, tmp_path / "ids", **NOW)


def test_a_bag_of_letor_gives_its_features(tmp_path):
    path = tmp_path / "ranking.txt"
    path.write_text("".join(f"{n % 3} qid:{n} 1:{n}.5 4:-1e-3 # a:b\r\n" for n in range(20)))
    out = bag(path, tmp_path / "bags", write_files=True, **NOW).out

    (x, y), train = load_svmlight_file(path), BaggingProvider(20).train
    assert column(out, "label") == y[train].tolist()
    assert [list(row) for row in column(out, "values")] == [list(x[row].data) for row in train]


@pytest.mark.parametrize("format_name", ["parquet", "npy"])
def test_tokenize_reads_one_split_of_ctrs_shards(log, tmp_path, format_name):
    (recipe := tmp_path / "recipe.yaml").write_text(RECIPE)
    shards = ctr(log, tmp_path / "shards", recipe=recipe, format=format_name, **NOW).out
    splits = shardmill.load(shards).splits

    default = tokenize(shards, tmp_path / "train", **NOW)
    chosen = tokenize(shards, tmp_path / "test", split="test", **NOW)

    assert {"train": default.manifest.rows, "test": chosen.manifest.rows} == splits
    assert any("not 'test'" in warning for warning in default.notes)
    assert shardmill.ColumnCodes.load(chosen.out).columns == ["label", "user", "x"]


def test_ctr_and_bag_read_tokenizes_documents(log, tmp_path):
    ids = tokenize(log, tmp_path / "ids", **NOW).out
    (recipe := tmp_path / "recipe.yaml").write_text("features: [{columns: ids, type: int64}]")

    shards = ctr(ids, tmp_path / "shards", recipe=recipe, **NOW).out
    bags = bag(ids, tmp_path / "bags", **NOW).out

    documents = [list(row) for row in column(ids, "ids")]
    assert [list(row) for row in column(shards, "ids")] == documents
    trained = [list(row) for row in column(ids, "ids", bags=bags)]
    assert trained == [documents[row] for row in BaggingProvider(40).train]


def test_a_text_sample_gives_batches_and_is_a_table(tmp_path):
    (text := tmp_path / "book.txt").write_text("One, two.\nThree; four.\nFive.\n")
    first = ood_text(text, tmp_path / "first.txt", limit=3, speaker="7").out
    second = ood_text(first, tmp_path / "second.txt", limit=3, column="text").out

    assert sorted(column(second, "text")) == ["Five.", "One, two.", "Three; four."]
    assert column(first, "speaker") == ["7"] * 3


@pytest.mark.parametrize("job", [ctr, tokenize, bag, ood_text])
def test_split_means_the_same_in_every_job(tmp_path, job):
    def rows(count):
        return datasets.Dataset.from_dict({"inputs": ["a", "b"] * count, "y": [0, 1] * count})

    datasets.DatasetDict(train=rows(4), test=rows(2)).save_to_disk(data := tmp_path / "data")
    own = {"label": "y"} if job is ctr else {}

    default, chosen = (
        job(data, tmp_path / "a", **own),
        job(data, tmp_path / "b", split="test", **own),
    )

    assert (default.manifest.rows, chosen.manifest.rows) == (8, 4)
    assert [any("not 'test'" in w for w in run.notes) for run in (default, chosen)] == [1, 0]
    with pytest.raises(BadInput, match="no split 'tset'.*Did you mean 'test'"):
        job(data, tmp_path / "c", split="tset", **own)
