"""The transformer beside hand-written dicts and `bisect`: latency, start-up and memory."""

import argparse
import gc
import json
import subprocess
import sys
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet as pq

import shardmill
from benchmarks import measure
from benchmarks.click_logs import DATA, generated_log, slice_of
from shardmill.serving.mapped import remove_derived_files

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
# The columns that stand for the user in a ranking request.
USERS = [*COUNTS[:6], *TOKENS[:13]]
Row = dict[str, str]
FIRST_ANSWER = (
    "import json,shardmill,sys; shardmill.load(sys.argv[1]).transformer()(json.loads(sys.argv[2]))"
)
# Looks up every token of the log, so that all pages are touched, and waits to be measured.
WORKER = """
import shardmill, sys
from itertools import islice
transformer = shardmill.load(sys.argv[1]).transformer()
with open(sys.argv[2]) as lines:
    while rows := [line.rstrip("\\n").split("\\t")[1:] for line in islice(lines, 500)]:
        transformer(dict(zip(transformer.columns, zip(*rows))))
print(flush=True)
sys.stdin.read()
"""


def fitted(log: Path) -> Path:
    out = DATA / "serving" / log.parent.name
    if not (out / "manifest.json").exists():
        with measure.fresh_home():
            measure.measure(measure.shardmill("ctr", log, "--out", out, "--settle-seconds", 0))
    return out


def hand_written(out: Path) -> Callable[[Sequence[Row]], dict[str, Any]]:
    """What a team would write, with the same ids. Offsets are folded into its tables."""
    state = json.loads((out / "fitted/state.json").read_text())
    counts, tokens = [], []
    for name in COUNTS:
        facts = state["steps"][name]["facts"]
        edges = np.linspace(facts["min"], facts["max"], 1001)[1:].tolist()
        counts.append((name, edges, state["slots"][name]["offset"]))
    for name in TOKENS:
        ids, offset = state["steps"][name]["ids"], state["slots"][name]["offset"]
        table = pq.read_table(out / state["steps"][name]["table"])
        pairs = zip(
            table["token"].to_pylist(), (table["id"].to_numpy() + offset).tolist(), strict=True
        )
        tokens.append(
            (name, (dict(pairs) | {"": ids["missing"] + offset}).get, ids["unseen"] + offset)
        )

    def transform(rows: Sequence[Row]) -> dict[str, Any]:
        dense = [
            offset + bisect_right(edges, (x := float(row[name] or 0)) + (1e-8 + 1e-5 * abs(x)))
            for row in rows
            for name, edges, offset in counts
        ]
        sparse = [get(row[name], unseen) for row in rows for name, get, unseen in tokens]
        return {
            "dense_feature": np.array(dense).reshape(-1, 13),
            "sparse_feature": np.array(sparse).reshape(-1, 26),
        }

    return transform


def microseconds(contenders: Sequence[Callable[[Any], Any]], bodies: Sequence[str]) -> list[Any]:
    """Each one's time for each request. Requests are parsed afresh, as a server's would be."""
    times: list[list[float]] = [[] for _ in contenders]
    gc.collect()
    gc.freeze()
    step = max(len(bodies) // 20, 1)
    for start in range(0, len(bodies), step):  # in turns, so that the machine's drift hits all
        for function, own in zip(contenders, times, strict=True):
            for body in bodies[start : start + step]:
                request = json.loads(body)
                began = time.perf_counter_ns()
                function(request)
                own.append((time.perf_counter_ns() - began) / 1000)
    return [np.percentile(own, [50, 99]) for own in times]


def as_ranking(rows: list[Row]) -> tuple[Row, list[Row]]:
    """The first row's user, and every row without its own."""
    context = {name: rows[0][name] for name in USERS}
    return context, [{name: row[name] for name in row if name not in context} for row in rows]


def latency(out: Path, rows: list[Row]) -> None:
    transformer, by_hand = shardmill.load(out).transformer(), hand_written(out)
    for name, values in by_hand(rows).items():
        np.testing.assert_array_equal(transformer(rows)[name], values)
    for size, target in ((1, "at most 2"), (500, "at most 0.33")):
        bodies = [json.dumps(rows[at : at + size]) for at in range(0, len(rows), size)][:20_000]
        ours, theirs = microseconds([transformer, by_hand], bodies)
        print(
            f"{size:3} rows: median {ours[0]:.1f} µs, p99 {ours[1]:.1f}; by hand {theirs[0]:.1f}, "
            f"p99 {theirs[1]:.1f}; ratio {ours[0] / theirs[0]:.2f} ({target})"
        )
    context, items = as_ranking(rows)
    typed = [
        {n: int(v) if v and n in COUNTS else v or None for n, v in r.items()} for r in rows[:5000]
    ]
    forgiving = shardmill.load(out).transformer(on_bad="missing")
    others: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
        "1 row, with integers and nulls": (transformer, typed),
        "500 rows, 19 columns as context": (
            lambda request: transformer(request, context=context),
            [items[at : at + 500] for at in range(0, len(rows), 500)],
        ),
        "500 rows, one value bad": (
            lambda request: forgiving(request, report=id),
            [
                [rows[at] | {"I1": "many"}, *rows[at + 1 : at + 500]]
                for at in range(0, len(rows), 500)
            ],
        ),
    }
    for name, (function, requests) in others.items():
        [(middle, tail)] = microseconds([function], list(map(json.dumps, requests)))
        print(f"{name}: median {middle:.1f} µs, p99 {tail:.1f}")


def start_up(large: Path, small: Path, row: Row) -> None:
    def seconds(out: Path) -> float:
        return measure.measure([sys.executable, "-c", FIRST_ANSWER, out, json.dumps(row)]).wall

    seconds(small)
    remove_derived_files(str(large))
    first = seconds(large)
    times = [(seconds(large), seconds(small)) for _ in range(7)]
    ours, base = map(median, zip(*times, strict=True))
    print(f"start to first answer: {ours:.2f} s; with 10,000 rows fitted {base:.2f} s; ", end="")
    print(f"ratio {ours / base:.2f} (at most 1.2). The first, which indexes: {first:.2f} s")


def memory(large: Path, small: Path, log: Path) -> None:
    def total(out: Path, lines: Path) -> int:
        """The proportional set sizes of four workers, which count a shared page once."""
        command = [sys.executable, "-c", WORKER, str(out), str(lines)]
        pipe = subprocess.PIPE
        workers = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(4)]
        try:
            assert all(worker.stdout and worker.stdout.readline() for worker in workers)
            return sum(psutil.Process(worker.pid).memory_full_info().pss for worker in workers)
        finally:
            for worker in workers:
                worker.communicate()

    def tables(out: Path) -> int:
        return sum(file.stat().st_size for file in (out / ".shardmill/serving").glob("*"))

    added = total(large, log) - total(small, log) + tables(small)
    print(
        f"four processes: {added / 1e6:.0f} MB for tables of {tables(large) / 1e6:.0f} MB; "
        f"ratio {added / tables(large):.2f} (at most 1.3)"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--only", choices=["latency", "start", "memory"])
    args = parser.parse_args(argv)
    whole = generated_log(args.rows + 50_000)
    log = slice_of(whole, args.rows)
    large, small = fitted(log), fitted(slice_of(whole, 10_000))
    with whole.open() as lines:  # rows that the fit has not seen
        fields = [line.rstrip("\n").split("\t")[1:] for line in islice(lines, args.rows, None)]
    rows = [dict(zip(COUNTS + TOKENS, each, strict=True)) for each in fields]
    tokens = sum(pq.read_metadata(file).num_rows for file in large.glob("fitted/*.parquet"))
    print(f"{args.rows:,} rows fitted, {tokens:,} tokens")
    if args.only in (None, "latency"):
        latency(large, rows)
    if args.only in (None, "start"):
        start_up(large, small, rows[0])
    if args.only in (None, "memory"):
        memory(large, small, slice_of(whole, min(args.rows, 500_000)))
