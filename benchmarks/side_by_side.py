"""The main job at the size of Criteo's Kaggle file, beside its peers and the floor."""

import argparse
import json
import math
import shutil
import sys
from pathlib import Path

from benchmarks.click_logs import (
    DATA,
    OUT,
    generated_log,
    level_the_ground,
    line,
    run_ours,
    slice_of,
)
from benchmarks.measure import Measured, measure, running_server
from benchmarks.rivals import PEERS, SCRIPT, time_peer

FLOOR = Path(__file__).with_name("peers") / "floor.py"
FORMATS = ("tfrecord", "parquet")
ROUNDS = 3


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_800_000)
    parser.add_argument("--chart", type=Path, default=DATA / "speed.svg", help="An SVG to draw.")
    args = parser.parse_args(argv)
    with running_server():
        log, rows = generated_log(args.rows), args.rows
        peers, ours = _peers_rates(log, rows), _our_runs(log, rows)
        for name in FORMATS:
            _against_others(log, rows, name, ours[name], peers)
        _against_itself(log, rows, ours)
    shutil.rmtree(OUT)
    rates = peers | {f"shardmill, {name}": rows / ours[name].wall for name in FORMATS}
    args.chart.write_text(_chart(rates))
    print(f"The chart is {args.chart}")


def _peers_rates(log: Path, rows: int) -> dict[str, float]:
    rates = {}
    for peer in PEERS:
        timed = time_peer(peer, log, rows)
        rates[peer.name] = timed.rows_per_second
        line(peer.name, timed.rows, timed.run, f"{timed.rows_per_second:,.0f} rows/s; agrees")
    return rates


def _our_runs(log: Path, rows: int) -> dict[str, Measured]:
    """Each setting's median run. They take turns, so that a slow spell does not hit only one."""
    settings = {name: ["--format", name] for name in FORMATS} | {
        "1 worker": ["--workers", 1],
        "100 shards": ["--rows-per-shard", math.ceil(rows / 100)],
    }
    rounds = [
        {name: run_ours(log, *flags) for name, flags in settings.items()} for _ in range(ROUNDS)
    ]
    medians = {}
    for name in settings:
        runs = sorted((each[name] for each in rounds), key=lambda run: run.wall)
        medians[name] = runs[ROUNDS // 2]
        print(f"{name}: {', '.join(f'{run.wall:.1f} s' for run in runs)}")
    return medians


def _against_others(
    log: Path, rows: int, name: str, ours: Measured, peers: dict[str, float]
) -> None:
    rate = rows / ours.wall
    remark = f"{rate:,.0f} rows/s, {rate / peers[SCRIPT.name]:.0f} times the script's on its slice"
    line(f"shardmill, {name}", rows, ours, remark)
    level_the_ground(log)
    size = json.loads(ours.stdout)["bytes"]
    floor = measure([sys.executable, FLOOR, log, OUT, size])
    remark = f"we take {ours.wall / floor.wall:.1f} times it"
    line(f"floor for {size / 1e9:.1f} GB", rows, floor, remark)


def _against_itself(log: Path, rows: int, ours: dict[str, Measured]) -> None:
    usual, single, many = ours["tfrecord"], ours["1 worker"], ours["100 shards"]
    line("1 worker", rows, single, f"2 are {single.wall / usual.wall:.2f} times as fast")
    line("100 shards", rows, many, f"{many.wall / usual.wall - 1:+.0%} against the default")
    tenth, copies = slice_of(log, rows // 10), DATA / "copies"
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for number in range(10):
        # A row more each, since inputs with the same content are read once.
        with shutil.copyfile(tenth, copies / f"day_{number}").open("ab") as copy:
            copy.write(slice_of(log, number + 1).read_bytes())
    line("a tenth of the rows", rows // 10, run_ours(tenth))
    line("that tenth, ten times", rows, run_ours(copies), "the same vocabulary")


def _chart(rates: dict[str, float]) -> str:
    shapes = []
    for place, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1])):
        top, width = 10 + 26 * place, 400 * rate / max(rates.values())
        colour = "#3b82c4" if name.startswith("shardmill") else "#999"
        shapes.append(
            f'<text x="190" y="{top + 14}" text-anchor="end">{name}</text>'
            f'<rect x="198" y="{top}" width="{max(width, 1):.0f}" height="19" fill="{colour}"/>'
            f'<text x="{204 + width:.0f}" y="{top + 14}">{rate:,.0f} rows/s</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{26 * len(rates) + 14}" '
        f'font-family="sans-serif" font-size="13" fill="#777">{"".join(shapes)}</svg>\n'
    )
