"""One LightGBM on the recipe that `recipe init` proposes, and on skrub's `TableVectorizer`.

It runs on two generated logs, or with --data on the public samples that `SAMPLES` names. A table
with a time is trained on its first four fifths and scored on the last. The others give the mean of
repeated five-fold cross-validation.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold

import shardmill
from benchmarks.click_logs import generated_log
from benchmarks.events import generated_events
from shardmill.core.names import bare
from shardmill.core.table import TableInput
from shardmill.plugins.jobs.ctr.proposal import propose
from shardmill.plugins.jobs.ctr.sampling import first_values, sample_of
from shardmill.plugins.sources.table_files import table_files
from shardmill.tables.copies import InputCopies
from shardmill.tables.source import Selection

MARGIN = 0.005
# A list becomes its length and a column for each of its commonest items. skrub gives text as many.
LIST_COLUMNS = 30


class Table(NamedTuple):
    file: str
    label: str
    # The values that count as 1.
    positive: tuple[str, ...] = ("1",)
    time: str | None = None


LIKED = ("4", "4.0", "4.5", "5", "5.0")
SAMPLES = {
    "movielens-100k": Table("ml-100k/ml-100k.inter", "rating", LIKED, "timestamp"),
    "movielens-20k": Table("movielens_ratings_20k.csv", "rating", LIKED, "timestamp"),
    "adult": Table("adult_test.csv", "column_15", (">50K.",)),
    "criteo-10k": Table("criteo_10k.tsv", "column_1"),
    # Its rows are all of one hour, and Taobao's of three seconds, so neither splits by time.
    # Taobao's test file has the rows of its train file again.
    "avazu": Table("avazu_3k.csv", "click"),
    "taobao": Table("taobao_ad_train.csv", "clk"),
    "criteo-200": Table("criteo_header_200.csv", "label"),
    "criteo-libffm": Table("criteo_libffm.txt", "label"),
    "census": Table("census_income_200.csv", "column_43", ("50000+.",)),
    "amazon": Table("amazon_din.txt", "column_5"),
    "iprec": Table("iprec_train.jsonl", "label"),
}


def samples_in(folder: Path) -> dict[str, Table]:
    """Those of the public samples that a folder has."""
    paths = {name: folder.resolve() / table.file for name, table in SAMPLES.items()}
    return {name: SAMPLES[name]._replace(file=str(p)) for name, p in paths.items() if p.exists()}


def generated_tables() -> dict[str, Table]:
    return {
        "events": Table(str(generated_events(50_000, days=1) / "day_01.csv"), "click", time="time"),
        "clicks": Table(str(generated_log(10_000)), "column_1"),
    }


def read(table: Table, is_rich: bool) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A table as text, which both sides start from, and the keys of its proposed recipe."""
    options = TableInput()
    with tempfile.TemporaryDirectory() as folder:
        files = table_files([table.file], options, Selection(), InputCopies(folder)).files
        keys = propose(files, options, [table.label], is_rich=is_rich).keys
        layout = sample_of(files, options, [table.label]).layout
        frame = pd.DataFrame(first_values(files[0], layout, options, 10**7)).rename(columns=bare)
    # Avazu's file has each row about six times, and a twin in another fold gives the label away.
    return frame[~frame.astype(str).duplicated()].reset_index(drop=True), keys


def folds(table: Table, frame: pd.DataFrame, y: np.ndarray) -> Iterator[tuple[Any, Any]]:
    if table.time:
        times = frame[table.time].astype(float)
        is_late = times >= np.quantile(times, 0.8, method="higher")
        yield np.flatnonzero(~is_late), np.flatnonzero(is_late)
        return
    # One fold of a small table says little.
    repeats = 1 if len(frame) > 1000 else 4
    count = min(5, int(y.sum()))
    yield from RepeatedStratifiedKFold(n_splits=count, n_repeats=repeats, random_state=0).split(
        y, y
    )


def ours(frame: pd.DataFrame, keys: dict[str, Any], train: Any, test: Any) -> list[pd.DataFrame]:
    """The recipe is fitted to the training rows alone. Ids from a vocabulary are categories."""
    reading = {"missing": keys.get("input", {}).get("missing", [])}
    keys = {name: each for name, each in keys.items() if name != "split"} | {"input": reading}
    table, encoder = pa.Table.from_pandas(frame), shardmill.Encoder(keys)
    parts = [encoder.fit_transform(table.take(train)), encoder.transform(table.take(test))]
    categories = {
        name
        for feature in encoder.recipe_.features
        if feature.ops and feature.ops[-1].name == "categorify"
        for name in feature.output_names
    }
    columns: list[dict[str, Any]] = [{}, {}]
    for name in parts[0].column_names:
        if pa.types.is_nested(parts[0][name].type):
            lists = [part[name].to_pylist() for part in parts]
            counts = Counter(item for row in lists[0] for item in set(row))
            for own, rows in zip(columns, lists, strict=True):
                own[f"{name} length"] = list(map(len, rows))
                for item, _ in counts.most_common(LIST_COLUMNS):
                    own[f"{name} has {item}"] = [item in row for row in rows]
            continue
        for own, part in zip(columns, parts, strict=True):
            own[name] = part[name].to_numpy()
            if name in categories:
                own[name] = pd.Categorical(own[name], range(encoder.embedding_sizes_[name]))
    return list(map(pd.DataFrame, columns))


def skrubs(frame: pd.DataFrame, train: Any, test: Any) -> list[pd.DataFrame]:
    from skrub import StringEncoder, TableVectorizer

    text = frame.map(lambda cell: (" ".join(cell) if isinstance(cell, list) else cell) or None)
    # Its default encoder of text, but seeded.
    vectorizer = TableVectorizer(high_cardinality=StringEncoder(n_components=30, random_state=0))
    return [vectorizer.fit_transform(text.iloc[train]), vectorizer.transform(text.iloc[test])]


def auc(parts: list[pd.DataFrame], y_train: np.ndarray, y_test: np.ndarray) -> float:
    train, test = (part.set_axis(map(str, range(part.shape[1])), axis=1) for part in parts)
    model = LGBMClassifier(random_state=0, n_jobs=1, verbose=-1).fit(train, y_train)
    return float(roc_auc_score(y_test, model.predict_proba(test)[:, 1]))


def scores(table: Table, *, with_skrub: bool = True, is_rich: bool = True) -> np.ndarray:
    """For each fold, our AUC and then skrub's."""
    frame, keys = read(table, is_rich)
    y, found = frame[table.label].isin(table.positive).to_numpy(), []
    for train, test in folds(table, frame, y):
        sides = [ours(frame, keys, train, test)]
        sides += [skrubs(frame.drop(columns=table.label), train, test)] if with_skrub else []
        found.append([auc(parts, y[train], y[test]) for parts in sides])
    return np.array(found)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder with some of the public samples.")
    parser.add_argument("--plain", action="store_true", help="Propose as `--label` does.")
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    print(f"{'table':16} {'ours':>6} {'skrub':>6}  ahead by")
    for name, table in (samples_in(args.data) if args.data else generated_tables()).items():
        found = scores(table, is_rich=not args.plain)
        gaps = found[:, 0] - found[:, 1]
        error = f" ± {gaps.std(ddof=1) / np.sqrt(len(gaps)):.3f}" if len(gaps) > 1 else ""
        verdict = "  BEHIND" if gaps.mean() < -MARGIN else ""
        means = " ".join(f"{each:6.3f}" for each in found.mean(axis=0))
        print(f"{name:16} {means}  {gaps.mean():+.3f}{error}{verdict}", flush=True)
