"""The audit finds what was planted, scores features honestly, and leaves real tables alone."""

import json
import pickle
import random
from collections import Counter
from html import unescape
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill.cli.main import run
from shardmill.plugins.jobs.ctr.audit.columns import Column
from shardmill.plugins.jobs.ctr.audit.histograms import bins_of
from shardmill.plugins.jobs.ctr.audit.scoring import SMOOTHING, Classes, auc_of
from shardmill.report.audit import AUDIT_FILE, Audit
from tests.api import artifacts_of, client, run_id_in
from tests.days import Days
from tests.report.planted import PLANTED, RECIPE, planted_rows, write_rows
from tests.serverless import run_forget, run_job


@pytest.fixture
def audit(capsys):
    def audited(out):
        assert run(["audit", str(out), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return audited


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    run_job(write_rows(folder / "log.csv", planted_rows()), folder / "out", recipe=RECIPE)
    return folder / "out"


def kinds(result):
    return [(each["feature"], each["kind"]) for each in result["findings"]]


def stored(out):
    return Audit.from_json((out / AUDIT_FILE).read_bytes())


def test_each_planted_problem_is_found_in_order_of_harm_and_nothing_else(planted, audit):
    result = audit(planted)

    assert kinds(result) == PLANTED
    assert result["findings"][1]["message"].startswith("200 of 3,200 rows")
    assert "1e+12" in result["findings"][4]["message"]


def test_a_row_id_scores_a_half_and_a_leak_one(planted, audit):
    scores = {name: each["auc"] for name, each in audit(planted)["features"].items()}

    assert (scores["request"], scores["site"], scores["outcome"]) == (0.5, 0.5, 1)
    assert scores["price"] == pytest.approx(0.5, abs=0.04)
    assert 0.75 < scores["strong"] < 0.85


def test_the_auc_equals_that_of_a_plain_loop():
    from sklearn.metrics import roc_auc_score

    draw = np.random.default_rng(0)
    tokens = draw.zipf(1.5, 600).astype(str)
    labels, weights = draw.random(600) < np.where(tokens == "2", 0.7, 0.3), draw.uniform(1, 3, 600)
    classes, aucs = Classes.of(labels, weights), []
    weights, prior = weights / weights.mean(), np.average(labels, weights=weights)
    for fold in range(5):
        own = classes.folds == fold
        seen = [(tokens == token) & ~own for token in tokens[own]]
        rates = [
            (weights[rows] @ labels[rows] + SMOOTHING * prior) / (weights[rows].sum() + SMOOTHING)
            for rows in seen
        ]
        aucs.append(roc_auc_score(labels[own], np.round(rates, 9), sample_weight=weights[own]))

    assert auc_of(Column.of(pa.array(tokens)), classes) == pytest.approx(np.mean(aucs))


def test_a_chart_has_the_real_tokens_with_their_shares_and_rates(planted):
    rows = planted_rows(repeats=0)
    counts, clicks = Counter(r["country"] for r in rows), Counter()
    for row in rows:
        clicks[row["country"]] += row["click"]

    bins = stored(planted).features["country"].bins

    assert {each.name: (each.share, each.label) for each in bins} == {
        name: pytest.approx((count / len(rows), clicks[name] / count), rel=1e-4)
        for name, count in counts.items()
    }


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(100.0),
        np.arange(-50, 50) / 10,
        np.arange(100.0) ** 4,
        np.r_[np.zeros(5000), np.arange(20.0)],
        np.r_[np.arange(98.0), -1e308, 1e308],
        np.arange(100) * 5e-324,
        1.7e9 + np.arange(100),
    ],
)
def test_a_histogram_counts_the_numbers_between_its_edges(numbers):
    bins = bins_of(Column.of(pa.array(numbers)), np.ones(len(numbers)), None)

    edges = [float(each.name.replace(",", "")) for each in bins[1:]]
    expected = np.bincount(np.searchsorted(edges, numbers, "right")) / len(numbers)
    assert [each.share for each in bins] == pytest.approx(expected, rel=1e-4)
    assert len(bins) <= 15


def test_a_large_table_is_sampled_but_its_outlier_and_label_rate_are_exact(tmp_path, audit):
    import pyarrow.parquet as pq

    draw, count = np.random.default_rng(0), 450_000
    signal = draw.normal(size=count)
    clicks = draw.random(count) < 0.002 * np.exp(signal)
    columns = {"click": clicks, "signal": signal, "n": np.arange(count)}
    columns |= {"bid": np.where(np.arange(count) == 123_456, -1e12, draw.random(count))}
    columns |= {"flag": np.arange(count) == 7, "user": draw.integers(0, 100_000, count)}
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    features = [
        {"columns": ["signal", "n", "bid"], "type": "float64"},
        {"columns": ["flag", "user"], "ops": "categorify"},
    ]

    recipe = {"label": "click", "features": features}
    run_job(tmp_path / "log.parquet", tmp_path / "out", recipe=recipe, rows_per_shard=200_000)

    result, own = audit(tmp_path / "out"), stored(tmp_path / "out")
    assert kinds(result) == [("n", "row_id"), ("bid", "outlier")]
    assert 50_000 < result["sampled_rows"] < 100_000
    # Two normal distributions whose means are one deviation apart.
    assert result["features"]["signal"]["auc"] == pytest.approx(0.76, abs=0.02)
    assert own.mean_label == pytest.approx(clicks.mean(), rel=0.02)
    assert f">{100 * clicks.mean():.2g}%<" in (tmp_path / "out/report.html").read_text()


def small(tmp_path, audit, count=1000, split=None, **columns):
    """The findings on a table whose columns are functions of a row's number and label."""
    draw = random.Random(1)
    labels = [int(draw.random() < 0.2) for _ in range(count)]
    rows = [
        {"y": y} | {name: make(at, y, draw) for name, make in columns.items()}
        for at, y in enumerate(labels)
    ]
    features = [{"columns": [name for name in columns if name != "y"], "ops": "categorify"}]
    recipe = {"label": "y", "features": features, "split": split}
    run_job(write_rows(tmp_path / "log.csv", rows), tmp_path / "out", recipe=recipe)
    return kinds(audit(tmp_path / "out"))


def test_a_column_that_is_filled_in_after_some_clicks_is_a_leak(tmp_path, audit):
    found = small(tmp_path, audit, paid=lambda at, y, _: at if y and at % 3 else "")

    assert found == [("paid", "leak")]


def test_rows_that_are_alike_by_chance_are_no_duplicates(tmp_path, audit):
    # The three go together, so far fewer rows are possible than their sizes suggest.
    columns = {name: lambda at, y, draw: at % 40 + draw.randrange(2) for name in "abc"}

    assert small(tmp_path, audit, **columns) == []


def test_duplicates_are_found_behind_a_fresh_row_id(tmp_path, audit):
    def again(salt):
        return lambda at, *_: random.Random(f"{salt}{at % 900}").randrange(200)

    columns = {"y": lambda at, *_: int(at % 4 == 0), "n": lambda at, *_: at}
    found = small(tmp_path, audit, **columns, **{name: again(name) for name in "abc"})

    assert found == [(None, "duplicate_rows"), ("n", "row_id")]


def test_a_copy_with_a_few_other_values_is_a_copy(tmp_path, audit):
    found = small(
        tmp_path,
        audit,
        a=lambda at, *_: at % 50,
        b=lambda at, *_: at % 50 if at % 500 else "x",
        c=lambda at, y, draw: draw.randrange(3),
    )

    assert found == [("b", "copy")]


def test_a_label_that_shifts_between_splits_is_drift(tmp_path, audit):
    found = small(
        tmp_path,
        audit,
        split={"column": "part"},
        y=lambda at, y, draw: int(draw.random() < (0.1 if at % 2 else 0.4)),
        part=lambda at, *_: "train" if at % 2 else "test",
    )

    assert found == [("y", "split_drift")]


REAL = {
    "criteo_10k.tsv": "column_1",
    "criteo_header_200.csv": "label",
    "criteo_libffm.txt": "label",
    "avazu_3k.csv": "click",
    "adult_test.csv": "column_15",
    "census_income_200.csv": "column_43",
    "movielens_ratings_20k.csv": "rating",
    "ml-100k/ml-100k.inter": "rating",
    "taobao_ad_train.csv": "clk",
    "taobao_ad_test.csv": "clk",
    "amazon_din.txt": "column_5",
    "iprec_train.jsonl": "label",
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_table_has_no_leak(shared, tmp_path, audit, name):
    run_job(shared / "data" / name, tmp_path / "out", label=REAL[name])

    result = audit(tmp_path / "out")

    assert len(result["features"]) >= 4
    assert "leak" not in {kind for _, kind in kinds(result)}


def test_after_forget_the_audit_is_of_the_shards_that_are_left(tmp_path, audit):
    rows, out = planted_rows(), tmp_path / "out"
    run_job(write_rows(tmp_path / "log.csv", rows), out, recipe=RECIPE)
    key, page = rows[1]["request"], out / "report.html"
    assert key in page.read_text()

    run_forget(out, "request", [key])

    assert key not in page.read_text() + (out / AUDIT_FILE).read_text()
    assert "Japan" in page.read_text()
    assert {("outcome", "leak"), ("site", "constant")} <= set(kinds(audit(out)))


def test_the_command_covers_all_days_and_the_report_the_new_ones(tmp_path, audit):
    days = Days(tmp_path)
    days.add(1, 2)
    days.write(3, price=lambda row: 1e12 if row["n"] == 3005 else row["price"])
    days.run(grow=True)

    result = audit(days.out)

    assert result["sampled_rows"] == 600
    assert ("price", "outlier") in kinds(result)
    assert "all 200 rows that the latest run added" in (days.out / "report.html").read_text()


def test_an_output_of_an_earlier_release_is_audited_from_its_shards(audit):
    for release in Path(__file__).parents[1].glob("released/outputs/*"):
        result = audit(release / "ctr")

        assert result["sampled_rows"] == result["rows"] > 0
        assert "modulo" in result["features"]


def test_another_jobs_output_is_refused(capsys):
    release = next(Path(__file__).parents[1].glob("released/outputs/*"))

    assert run(["audit", str(release / "bag")]) == 2
    assert "Audit that of `ctr`" in capsys.readouterr().err


def test_the_terminal_shows_findings_and_then_the_best_features(planted, capsys):
    assert run(["audit", str(planted)]) == 0

    lines = capsys.readouterr().out.splitlines()
    assert lines[2].startswith("  leak: outcome predicts click")
    assert lines[lines.index("best features alone:") + 2].split() == ["1.000", "outcome"]


@pytest.mark.usefixtures("server")
def test_findings_are_an_artifact_and_no_token_is(ctr, tmp_path):
    log = write_rows(tmp_path / "log.csv", planted_rows())

    summary = ctr(log, recipe=shardmill.Recipe(**RECIPE))

    with client() as api:
        artifacts = artifacts_of(api, run_id_in(summary.run_url))
    assert "almost perfectly" in str(artifacts["ctr-findings"])
    assert "Germany" not in str(artifacts)


def test_a_dataset_and_an_encoder_show_the_same_in_a_notebook(planted, tmp_path, audit):
    import pandas as pd

    def features(frame):
        return unescape(frame).partition('id="feature-table"')[2].partition("</table>")[0]

    encoder = shardmill.Encoder(RECIPE)
    assert "srcdoc" not in encoder._repr_html_()
    encoder.fit(pd.read_csv(planted.parent / "log.csv"))

    expected = features(shardmill.load(planted)._repr_html_())
    assert "Germany" in expected
    assert features(encoder._repr_mimebundle_()["text/html"]) == expected
    assert features(pickle.loads(pickle.dumps(encoder))._repr_html_()) == expected
    encoder.save(tmp_path / "saved")
    assert kinds(audit(tmp_path / "saved")) == PLANTED
