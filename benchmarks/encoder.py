"""`Encoder` beside scikit-learn and skrub, on a pandas frame of Criteo's shape.

Each side buckets 13 counts, gives ids to the tokens of 26 columns, and returns a frame.
Needs `pip install skrub`.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from statistics import median

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OrdinalEncoder
from skrub import TableVectorizer

import shardmill
from benchmarks.measure import running_server
from shardmill.plugins.jobs.ctr.demo import write_click_log

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
BUCKETS = 1000
RECIPE = shardmill.Recipe(
    label="label",
    features=[
        {"columns": COUNTS, "ops": {"bucketize": {"uniform": BUCKETS, "missing_as": 0}}},
        {"columns": TOKENS, "ops": "categorify"},
    ],
    output={"format": "parquet"},
)
ROUNDS = {10_000: 9, 1_000_000: 3}
# A call that takes longer is not repeated.
PATIENCE_SECONDS = 60


def main(argv: list[str] | None = None) -> None:
    warnings.simplefilter("ignore")
    os.environ["PREFECT_LOGGING_LEVEL"] = "ERROR"
    for rows, rounds in ROUNDS.items():
        frame = click_frame(rows)
        seconds = _in_turns(contenders(frame), rounds)
        fastest_peer = min(seconds["ColumnTransformer"], seconds["TableVectorizer"])
        for name, each in seconds.items():
            ratio = f"{fastest_peer / each:5.1f} times the faster peer" if "Encoder" in name else ""
            print(f"{rows:>9,} rows  {name:18} {each:8.3f} s  {ratio}", flush=True)
    _beside_the_flow(click_frame(10_000))


def click_frame(rows: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        names, types = ["label", *COUNTS, *TOKENS], dict.fromkeys(TOKENS, "str")
        return pd.read_csv(write_click_log(folder, rows), sep="\t", names=names, dtype=types)


def contenders(frame: pd.DataFrame) -> dict[str, Callable[[], object]]:
    def buckets():
        steps = KBinsDiscretizer(BUCKETS, encode="ordinal", strategy="uniform", subsample=None)
        return make_pipeline(SimpleImputer(strategy="constant", fill_value=0), steps)

    def ids():
        return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)

    # The peers get the type of text that they are fastest on.
    plain = frame.drop(columns="label").astype(dict.fromkeys(TOKENS, object))
    by_column = make_column_transformer((buckets(), COUNTS), (ids(), TOKENS))
    vectorizer = TableVectorizer(numeric=buckets(), low_cardinality=ids(), high_cardinality=ids())
    return {
        "Encoder(recipe)": lambda: shardmill.Encoder(RECIPE).fit_transform(frame),
        "Encoder(label)": lambda: shardmill.Encoder(label="label").fit_transform(frame),
        "ColumnTransformer": lambda: by_column.set_output(transform="pandas").fit_transform(plain),
        "TableVectorizer": lambda: vectorizer.fit_transform(plain),
    }


def _beside_the_flow(frame: pd.DataFrame) -> None:
    with running_server(), tempfile.TemporaryDirectory() as folder:
        from shardmill.flows.ctr import ctr

        for name, given in {"recipe": RECIPE, "label": "label"}.items():
            calls = {
                "flow": lambda given={name: given}: ctr(
                    frame, tempfile.mkdtemp(dir=folder), **given
                ),
                "fit": lambda given={name: given}: shardmill.Encoder(**given).fit(frame),
            }
            seconds = _in_turns(calls, 5)
            print(
                f"a repeated fit by {name}: {seconds['fit']:.3f} s, "
                f"{seconds['fit'] / seconds['flow']:.3f} of the flow's {seconds['flow']:.2f} s"
            )


def _in_turns(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median seconds of each call."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if max(times[name], default=0) < PATIENCE_SECONDS:
                started = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - started)
    return {name: median(each) for name, each in times.items()}
