"""For a log of users and items, `recipe init` proposes a split by time, a history and windows."""

import json
import math
import random

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill.cli.main import run
from shardmill.plugins.jobs.ctr import sampling
from tests.serverless import rows_in, run_job

PAST = ["user_history", "user_count", "user_rate", "item_count", "item_rate", "user_rate_1h"]
PAST += ["user_pause"]


def log_of(count=300, values=(0, 1)):
    """Sorted by time, with two rows in each minute."""
    draw = random.Random(0)
    return pd.DataFrame(
        {
            "timestamp": 1_700_000_000 + at // 2 * 60,
            "user": f"u{draw.randrange(9)}",
            "item": f"i{draw.randrange(15)}",
            "click": values[draw.random() < 0.4],
        }
        for at in range(count)
    )


@pytest.fixture
def init(capsys, tmp_path):
    def proposed(log, *flags, suffix="csv"):
        path = tmp_path / f"log.{suffix}"
        getattr(log, f"to_{suffix}")(path, index=False)
        assert run(["recipe", "init", str(path), "--label", "click", "--json", *flags]) == 0
        result = json.loads(capsys.readouterr().out)
        (tmp_path / "recipe.yaml").write_text(result["recipe"])
        return path, result

    return proposed


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        ((0, 1), "csv"),
        (("no", "Yes"), "csv"),
        (("skipped", "clicked"), "csv"),
        ((False, True), "parquet"),
        ((-1.0, 1.0), "parquet"),
    ],
)
def test_counts_rates_and_history_see_only_earlier_times(init, tmp_path, values, suffix):
    log, out = log_of(values=values), tmp_path / "out"
    path, result = init(log, suffix=suffix)

    run_job(path, out, recipe=tmp_path / "recipe.yaml")

    dataset, rows = shardmill.load(out), rows_in(out, "train") + rows_in(out, "validation")
    assert dataset.splits == {"train": 240, "validation": 60}
    assert [each["column"] for each in result["decisions"]][-len(PAST) :] == PAST
    assert all(f"# {each['why']}" in result["recipe"] for each in result["decisions"])
    log["click"] = log["click"] == values[1]
    for key in ("user", "item"):
        pasts = [
            log[(log[key] == r[key]) & (log.timestamp < r.timestamp)] for _, r in log.iterrows()
        ]
        counts = [row[f"{key}_count"] for row in rows]
        assert counts == pytest.approx([math.log(len(past) + 1) for past in pasts])
        rates = np.array([past.click.mean() for past in pasts])
        rates = np.nan_to_num((rates - np.nanmean(rates[:240])) / np.nanstd(rates[:240]))
        assert [row[f"{key}_rate"] for row in rows] == pytest.approx(rates, abs=0.02)
        if key == "user":
            history = filter(None, dataset.tokens("user_history", rows[-1]["user_history"]))
            assert list(history) == list(pasts[-1].item[pasts[-1].click])[-20:]


def test_the_last_fifth_is_that_of_the_whole_log_and_not_of_its_first_rows(init, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 100)
    start = np.datetime64(int(log_of().timestamp[240]), "s")

    assert f'starts: {{validation: "{start}"}}' in init(log_of())[1]["recipe"]

    monkeypatch.setattr(sampling, "WHOLE_BYTES", 1000)
    assert "\nsplit: {latest: {validation: " in init(log_of())[1]["recipe"]


def test_a_label_alone_keeps_what_a_request_needs_and_names_the_richer_recipe(init, tmp_path):
    path, plain = init(log_of(), "--plain")

    result = run_job(path, tmp_path / "out", label="click")

    assert any("`shardmill recipe init` proposes a richer" in note for note in result.notes)
    assert result.manifest.details["decisions"] == plain["decisions"]
    assert not {"time", "split"} & result.manifest.details["recipe"].keys()
    assert not set(PAST) & rows_in(tmp_path / "out")[0].keys()


def test_a_taken_name_is_avoided_and_a_named_split_is_kept(init, tmp_path):
    log = log_of().assign(user_count=lambda log: log.index % 7 + 0.5)
    path, _ = init(log.assign(split=np.where(log.index < 200, "train", "test")))

    run_job(path, tmp_path / "out", recipe=tmp_path / "recipe.yaml")

    assert shardmill.load(tmp_path / "out").splits == {"train": 200, "test": 100}
    assert {"user_count", "user_count_"} <= rows_in(tmp_path / "out")[0].keys()


@pytest.mark.parametrize("lacking", ["timestamp", "user", "item"])
def test_a_table_that_is_no_such_log_gets_no_past(init, lacking):
    assert "window" not in init(log_of().drop(columns=lacking))[1]["recipe"]


def test_users_who_do_not_come_back_get_no_id_and_that_is_said(init):
    _, staying = init(log_of())
    _, passing = init(log_of().assign(user=lambda log: log.index // 20))

    uses = [{d["column"]: d["use"] for d in each["decisions"]} for each in (staying, passing)]
    assert [each["user"] for each in uses] == ["categorify", "left out"]
    assert "user_rate" in uses[1]
    assert "To be able to `forget` a user" in passing["notes"][0]


def test_a_column_of_many_tokens_gets_a_rate_and_a_count_and_its_rare_ones_one_id(init, tmp_path):
    sites = [f"s{at % 2 if at < 940 else at}" for at in range(1000)]
    table = log_of(1000).drop(columns="timestamp").assign(site=sites, user=sites[::-1])
    path, _ = init(table)

    run_job(path, tmp_path / "out", recipe=tmp_path / "recipe.yaml")

    rows = pd.DataFrame(rows_in(tmp_path / "out"))
    assert "item_rate" not in rows
    assert (rows.site.nunique(), rows.user.nunique()) == (3, 62)
    assert list(rows.site_count) == pytest.approx(np.log([471] * 940 + [2] * 60))
    # A token of one row has no other fold to learn from, so its own label cannot show.
    assert rows.site_rate[940:].to_numpy() == pytest.approx(table.click.mean(), abs=0.05)
