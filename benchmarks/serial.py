"""How much of the main job only one core can do, and the speed-up that this allows.

The estimate comes from a trace of a run with one worker. On more cores, a stage takes at least its
CPU time shared evenly, its longest block, and what any one thread does outside of blocks. The whole
run takes at least as long as the GIL is held.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.click_logs import DATA, OUT, generated_log, level_the_ground, run_ours, slice_of
from benchmarks.measure import measure, running_server, shardmill
from benchmarks.rivals import python_with

SAMPLES_A_SECOND = 200
TRACE = DATA / "trace.json"
OPTIONS = "--format", "parquet", "--workers", 1
Span = dict[str, Any]


class Stage(NamedTuple):
    """A stage's seconds of CPU time: in all, outside of its blocks, and in one piece at most."""

    name: str
    total: float
    serial: float
    longest: float


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    log = generated_log(parser.parse_args(argv).rows)
    # Enough rows to load every kernel. What this run takes counts as start-up.
    small = slice_of(log, 300_000)
    with running_server():
        run_ours(small, *OPTIONS)
        start, whole = run_ours(small, *OPTIONS), run_ours(log, *OPTIONS, "--trace", TRACE)
        with_gil = _seconds_with_the_gil(log) - _seconds_with_the_gil(small)
    stages, cpu = _stages(json.loads(TRACE.read_text())["traceEvents"]), whole.cpu - start.cpu
    TRACE.unlink()
    shutil.rmtree(OUT)
    print(f"Start-up takes {start.cpu:.1f} s of CPU, and the rest {cpu:.1f} s.")
    for name, total, serial, longest in stages:
        print(f"{name:8} {total:5.2f} s, {serial:.2f} s outside blocks, {longest:.2f} s in a piece")
    total, serial = (sum(each) for each in zip(*(stage[1:3] for stage in stages), strict=True))
    print(f"Holding the GIL: {with_gil:.2f} s, {with_gil / cpu:.1%}")
    print(f"Outside of blocks: {serial:.2f} s, {serial / total:.1%}")
    for cores in (16, 64):
        least = sum(max(stage.total / cores, stage.longest) for stage in stages)
        print(
            f"{cores} cores: at most {total / max(least, with_gil):.1f} times one, "
            f"or {total / least:.1f} times with a process for each"
        )


def _stages(events: list[Span]) -> list[Stage]:
    spans = {
        kind: [each for each in events if each.get("cat") == kind]
        for kind in ("stage", "task", "block")
    }

    def within(outer: Span, kind: str) -> list[Span]:
        return [each for each in spans[kind] if 0 <= each["ts"] - outer["ts"] < outer["dur"]]

    def seconds(spans: list[Span]) -> float:
        return float(sum(each["tdur"] for each in spans)) / 1e6

    def on_its_thread(outer: Span, kind: str) -> list[Span]:
        return [each for each in within(outer, kind) if each["tid"] == outer["tid"]]

    stages = []
    for stage in sorted(spans["stage"], key=lambda each: each["ts"]):
        # The input is scanned during start-up, on a thread of its own.
        blocks, tasks = within(stage, "block"), within(stage, "task")
        own = [seconds([task]) - seconds(on_its_thread(task, "block")) for task in tasks]
        flow = 0 if stage["name"] == "start-up" else seconds([stage])
        longest = flow + max([0, *own, *(seconds([block]) for block in blocks)])
        name = "scan" if stage["name"] == "start-up" else stage["name"]
        stages.append(Stage(name, flow + sum(own) + seconds(blocks), flow + sum(own), longest))
    return stages


def _seconds_with_the_gil(log: Path) -> float:
    spy, stacks = python_with("py-spy", ("py-spy",)).with_name("py-spy"), DATA / "stacks.txt"
    level_the_ground(log)
    job = shardmill("ctr", log, "--out", OUT, "--settle-seconds", 0, *OPTIONS)
    # Pausing the job for each sample would stretch the time that is measured.
    sampling = "--gil", "--nonblocking", "--rate", SAMPLES_A_SECOND, "--format", "raw"
    # It may find its child gone before it has waited for it, and call that a failure.
    checked = "sh", "-c", '"$@"; test -s "$0"', OUT / "manifest.json"
    measure([*checked, spy, "record", *sampling, "--output", stacks, "--", *job])
    samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    stacks.unlink()
    return samples / SAMPLES_A_SECOND
