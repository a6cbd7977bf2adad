import gzip
import json
from itertools import groupby

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from shardmill import BadInput, BaggingProvider, BagSplitter, RankingBaggingProvider
from shardmill.options.bag import BagOptions
from shardmill.plugins.formats import lines
from shardmill.plugins.jobs.bag import queries as query_numbers
from shardmill.plugins.jobs.bag import sides
from shardmill.stages.bag import count, draw, write_sides
from shardmill.stages.bag_source import split_source
from tests.direct_run import DirectRun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bag")


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def bag(*inputs, workers=1, **given):
    """The files to publish, by name."""
    run = DirectRun(inputs[0].parent, workers)
    given = {"inputs": inputs, "out": run.workspace.root, "write_files": True} | given
    options = BagOptions.parse(given | {"settle_seconds": 0})
    source = split_source(run, options)
    counted = count(run, source, options)
    drawn = draw(run, counted)
    written = write_sides(run, source, counted, drawn, options)
    return run.paths([*counted.results, drawn, *written])


def train_rows(files, number=0):
    bits = np.fromfile(files[f"bag-{number}.bits"], np.uint8)
    return np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist()


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=12),
    rows_per_shard=st.integers(1, 30),
    block_bytes=st.integers(1, 200),
    cut=st.integers(0, 40),
    seed=st.integers(-(2**31), 2**31 - 1),
    fraction=st.sampled_from([0, 0.3, 0.7, 1]),
    by_query=st.booleans(),
    workers=st.integers(1, 3),
)
def test_any_sharding_equals_one_pass(
    folder, sizes, rows_per_shard, block_bytes, cut, seed, fraction, by_query, workers
):
    queries = np.repeat(np.arange(len(sizes)), sizes)
    rows = [f'q{query},"row\n{row}"\n' for row, query in enumerate(queries)]
    halves = [
        saved(folder, f"{n}.csv", "q,x\n" + "\n".join(half))
        for n, half in enumerate([rows[:cut], rows[cut:]])
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        files = bag(
            *halves,
            rows_per_shard=rows_per_shard,
            workers=workers,
            header=True,
            bags=2,
            seed=seed,
            fraction=fraction,
            group="q" if by_query else None,
        )

    if by_query:
        provider = RankingBaggingProvider([0, *np.cumsum(sizes)], fraction, seed, n_splits=2)
    else:
        provider = BaggingProvider(len(rows), fraction, seed, n_splits=2)
    for number, (train, out_of_bag) in enumerate(provider.split()):
        assert train_rows(files, number) == train.tolist()
        for side, kept in {"train": train, "out_of_bag": out_of_bag}.items():
            name = f"bag-{number}/{side}.csv"
            assert files[name].read_text() == "q,x\n" + "".join(rows[row] for row in kept)
            if by_query:
                runs = "".join(f"{len(list(run))}\n" for _, run in groupby(queries[kept]))
                assert files[f"{name}.query"].read_text() == runs


@pytest.mark.parametrize("rows_per_shard", [1, 2, 100])
@pytest.mark.parametrize("hashes", ["distinct", "colliding", "in parts"])
def test_a_query_that_returns_keeps_its_draw(folder, monkeypatch, rows_per_shard, hashes):
    if hashes == "colliding":
        real = query_numbers.fingerprints
        monkeypatch.setattr(query_numbers, "fingerprints", lambda text: real(text) * np.uint64(0))
    if hashes == "in parts":
        monkeypatch.setattr(query_numbers, "IDS_IN_MEMORY", 1)
    ids = ["7", "8", "8", "9", "a", "08", "b", "7", "9"]
    path = saved(folder, "a", "".join(f"1 qid:{query} 1:1\n" for query in ids))

    files = bag(path, rows_per_shard=rows_per_shard, bags=6)

    described = json.loads(files["bags.json"].read_text())
    assert (described["queries"], described["runs"]) == (5, 8)
    assert not [name for name in files if name.endswith(".query")]
    for number, (drawn, _) in enumerate(BaggingProvider(5, n_splits=6).split()):
        expected = np.flatnonzero(np.isin([0, 1, 1, 2, 3, 1, 4, 0, 2], drawn))
        assert train_rows(files, number) == expected.tolist()


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(st.integers(0, 9), st.sampled_from("xyz")), min_size=1, max_size=40),
    rows_per_shard=st.integers(1, 30),
    kind=st.sampled_from([{"bags": 2}, {"bags": 2, "replace": True, "fraction": 1}, {"folds": 3}]),
    stratify=st.booleans(),
    by_query=st.booleans(),
    seed=st.integers(-5, 5),
)
def test_every_kind_of_bag_equals_the_splitters(
    folder, rows, rows_per_shard, kind, stratify, by_query, seed
):
    queries, classes = zip(*rows, strict=True)
    assume(len(set(queries) if by_query else rows) >= kind.get("folds", 1))
    texts = [f"{query},{label},{row}\n" for row, (query, label) in enumerate(rows)]

    files = bag(
        saved(folder, "a.csv", "q,y,row\n" + "".join(texts)),
        rows_per_shard=rows_per_shard,
        header=True,
        seed=seed,
        group="q" if by_query else None,
        stratify="y" if stratify else None,
        **kind,
    )

    splitter = BagSplitter(seed=seed, stratify=stratify, **kind)
    for number, both in enumerate(splitter.split(rows, classes, queries if by_query else None)):
        assert train_rows(files, number) == sorted(set(both[0]))
        for side, kept in zip(["train", "out_of_bag"], both, strict=True):
            name = f"bag-{number}/{side}.csv"
            assert files[name].read_text() == "q,y,row\n" + "".join(texts[row] for row in kept)
            if sizes := files.get(f"{name}.query"):
                runs = groupby(np.array(queries)[kept])
                assert sizes.read_text() == "".join(f"{len(list(run))}\n" for _, run in runs)


@pytest.mark.parametrize("kind", ["letor", "csv", "jsonl", "parquet"])
def test_long_ids_that_differ_in_the_last_digit_are_two_queries(folder, kind):
    ids = [72048431380967004, 72048431380967004, 72048431380967005]
    line = {"letor": "1 qid:%d 1:1\n", "jsonl": '{"qid": %d}\n'}.get(kind, "%d,1\n")
    path = saved(folder, kind, "qid,x\n" * (kind == "csv") + "".join(line % id for id in ids))
    if kind == "parquet":
        pq.write_table(pa.table({"qid": ids}), path)

    files = bag(path, group="qid", fraction=1)

    assert [p.read_text() for name, p in files.items() if name.endswith(".query")] == ["", "2\n1\n"]


def test_index_zero_in_one_shard_sets_the_base_and_width_of_every_file(folder):
    rows = [f"1 qid:{row} 2:{row + 1}\n" for row in range(20)]
    rows[17], rows[3] = "0 qid:17 0:5 2:1\n", "2 qid:3 1:1 6:2\n"
    path = saved(folder, "sparse.txt", "".join(rows))

    files = bag(path, rows_per_shard=4)

    described = json.loads(files["bags.json"].read_text())
    assert (described["index_base"], described["features"]) == (0, 7)
    whole, provider = load_svmlight_file(path)[0].toarray(), BaggingProvider(20)
    for side in ("train", "out_of_bag"):
        found = load_svmlight_file(files[f"bag-0/{side}.txt"])[0].toarray()
        assert found.tolist() == whole[getattr(provider, side)].tolist()


def test_the_real_sample_gives_mlnets_bags_and_files_that_lightgbm_trains_on(shared, folder):
    sample = saved(folder, "trec", (shared / "bagging/trec_news_2018.train").read_bytes())
    x, y, queries = load_svmlight_file(sample, query_id=True, zero_based=True)
    provider = RankingBaggingProvider(np.flatnonzero(np.diff(queries, prepend=-1, append=-1)))

    files = bag(sample, rows_per_shard=100, strip_qid=True)

    assert train_rows(files) == provider.train.tolist()
    params = {"objective": "lambdarank", "verbose": -1, "num_threads": 1}
    dataset = lgb.Dataset(files["bag-0/train.txt"], params=params).construct()
    assert dataset.get_label().tolist() == y[provider.train].tolist()
    assert dataset.get_group().tolist() == [
        len(list(g)) for _, g in groupby(queries[provider.train])
    ]
    model = lgb.train(params, dataset, num_boost_round=3)
    scores = model.predict(files["bag-0/out_of_bag.txt"])
    np.testing.assert_allclose(scores, model.predict(x[provider.out_of_bag]))


LETOR = "2 qid:1 1:1 2:1 # a\n0 qid:1 1:0 2:3\n1 qid:2 1:2 2:2 #b\n"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"\xef\xbb\xbf" + LETOR.replace("\n", "\r\n").encode(), {}),
        (LETOR.replace("\n", "\r"), {}),
        (LETOR.strip(), {}),
        ("# made by us\n\n" + LETOR.replace("\n", "\n  # note\n \n"), {}),
        (LETOR.replace("qid:", "QID:0"), {}),
        (gzip.compress(LETOR.encode()), {}),
        (LETOR.encode("utf-16"), {"encoding": "utf-16"}),
        (LETOR.replace("#b", "# café").encode("cp1252"), {}),
    ],
    ids=["windows", "mac", "no last newline", "comments", "padded", "gzip", "utf-16", "cp1252"],
)
def test_letor_is_read_as_people_save_it(folder, content, options):
    files = bag(
        saved(folder, "a", content), fraction=1, strip_qid=True, rows_per_shard=2, **options
    )

    assert files["bag-0/train.txt"].read_text() == "2 1:1 2:1\n0 1:0 2:3\n1 1:2 2:2\n"
    assert files["bag-0/train.txt.query"].read_text() == "2\n1\n"


def test_a_spreadsheets_rows_are_copied_under_their_header_alone(folder):
    text = '\ufeffExport;;\r\n\r\nq;x;y\r\n1;"a;b";1,5\r\n;;\r\n2;c;2,5\r\n'

    files = bag(saved(folder, "sheet.csv", text), fraction=1, group="Q")

    assert files["bag-0/train.csv"].read_bytes() == b'q;x;y\r\n1;"a;b";1,5\r\n2;c;2,5\r\n'


@pytest.mark.parametrize(
    ("header", "row", "bad", "message"),
    [
        ("", "1 qid:{} 1:1\n", "1 qid:3 1:x\n", "line 5: '1:x' does not fit"),
        ("", "1 qid:{} 1:1\n", "1 1:1\n", "line 5.*qid"),
        ("qid,x\n", "{},1\n", ",1\n", "line 6, column qid: the row has no query id"),
        ("qid,x\n", "{},1\n", "3,1,1\n", "line 6: expected 2 fields"),
    ],
)
def test_a_bad_row_stops_the_run_or_takes_no_draw(folder, header, row, bad, message):
    rows = [row.format(number) for number in range(12)]
    clean = bag(saved(folder, "a", header + "".join(rows)), group="qid")
    path = saved(folder, "a", header + "".join([*rows[:4], bad, *rows[4:]]))

    with pytest.raises(BadInput, match=message):
        bag(path, group="qid")
    files = bag(path, group="qid", on_bad_row="skip", rows_per_shard=3)
    assert json.loads(files.pop("rejects/a_02.jsonl").read_text())["text"] == bad.strip()
    assert {n: p.read_bytes() for n, p in files.items()} == {
        n: p.read_bytes() for n, p in clean.items()
    }


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_columnar_files_keep_their_types_for_any_shard_size(folder, monkeypatch, kind):
    monkeypatch.setattr(sides, "_GROUP_ROWS", 8)
    columns = {"id": [2**60 + n for n in range(50)], "tags": [[n, None] for n in range(50)]}
    table = pa.table(columns | {"name": pa.array(["a", None] * 25, pa.string_view())})
    (pq.write_table if kind == "parquet" else feather.write_feather)(table, path := folder / kind)

    small, large = (bag(path, rows_per_shard=size)[f"bag-0/train.{kind}"] for size in (7, 100))

    found = pq.read_table(small) if kind == "parquet" else pa.ipc.open_stream(small).read_all()
    assert found.to_pylist() == [table.to_pylist()[row] for row in BaggingProvider(50).train]
    assert small.read_bytes() == large.read_bytes()


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([""], {}, "No rows"),
        (["q,x\n"], {}, "No rows"),
        (["q,x\n,1\n"], {"group": "q", "on_bad_row": "skip"}, "No rows: all are bad"),
        (["query,x\n1,2\n"], {"group": "querry"}, "Did you mean 'query'"),
        (["q,x\n1,2\n", "x,q\n1,2\n"], {}, "cannot join"),
        (["1 1:1\n", "1 qid:1 1:1\n"], {"write_files": False}, "has qids"),
        ([LETOR], {"group": "x"}, "Leave --group out"),
        (['{"q": [1]}\n'], {"group": "q"}, "not a list"),
        (["q,x\n1,2\n"], {"strip_qid": True}, "for LETOR"),
        ([LETOR], {"fraction": 1.5}, "fraction"),
        ([LETOR], {"folds": 3}, "2 rows or queries cannot fill 3 folds"),
        ([LETOR], {"folds": 2, "replace": True}, "Leave out --bags"),
        ([LETOR], {"stratify": "lable"}, "Did you mean 'label'"),
        ([LETOR], {"split": "test"}, "--split is for a Hugging Face dataset or another run"),
        ([LETOR], {"bags": 101}, "up to 100"),
        ([LETOR + "1 qid:3 " + "1:1 " * (5 << 20)], {}, "line 4.*limit of 16 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_named(folder, texts, options, message):
    with pytest.raises(BadInput, match=message):
        bag(*(saved(folder, f"in{n}", text) for n, text in enumerate(texts)), **options)
