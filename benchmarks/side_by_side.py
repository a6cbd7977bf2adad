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
from benchmarks.measure import measure, running_server
from benchmarks.rivals import PEERS, SCRIPT, time_peer


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_800_000)
    parser.add_argument("--chart", type=Path, default=DATA / "speed.svg", help="An SVG to draw.")
    args = parser.parse_args(argv)
    with running_server():
        log = generated_log(args.rows)
        rates = _against_peers(log, args.rows)
        _against_itself(log, args.rows, args.rows / rates["shardmill, tfrecord"])
    shutil.rmtree(OUT)
    args.chart.write_text(_chart(rates))
    print(f"The chart is {args.chart}")


def _against_peers(log: Path, rows: int) -> dict[str, float]:
    rates = {}
    for peer in PEERS:
        timed = time_peer(peer, log, rows)
        rates[peer.name] = timed.rows_per_second
        line(peer.name, timed.rows, timed.run, f"{timed.rows_per_second:,.0f} rows/s; agrees")
    script, fastest = rates[SCRIPT.name], max(rates.values())
    for format_name in ("tfrecord", "parquet"):
        ours = run_ours(log, "--format", format_name)
        rates[f"shardmill, {format_name}"] = rate = rows / ours.wall
        ratios = (
            f"{rate / script:.0f} times the script, {rate / fastest:.1f} times the fastest peer"
        )
        line(f"shardmill, {format_name}", rows, ours, f"{rate:,.0f} rows/s, {ratios}")
        level_the_ground(log)
        size = json.loads(ours.stdout)["bytes"]
        floor = measure(
            [sys.executable, Path(__file__).with_name("peers") / "floor.py", log, OUT, size]
        )
        line(
            f"floor for {size / 1e9:.1f} GB",
            rows,
            floor,
            f"we take {ours.wall / floor.wall:.1f} times it",
        )
    return rates


def _against_itself(log: Path, rows: int, usual_seconds: float) -> None:
    single = run_ours(log, "--workers", 1)
    line("1 worker", rows, single, f"2 are {single.wall / usual_seconds:.2f} times as fast")
    many = run_ours(log, "--rows-per-shard", math.ceil(rows / 100))
    line("100 shards", rows, many, f"{many.wall / usual_seconds - 1:+.0%} against the default")
    tenth, copies = slice_of(log, rows // 10), DATA / "copies"
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for number in range(10):
        (copies / f"day_{number}").symlink_to(tenth)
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
