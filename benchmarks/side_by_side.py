"""The main job beside other tools, each on the same rows and writing the same format as we do."""

import argparse
import shutil

from benchmarks.click_logs import OUT, generated_log, line
from benchmarks.measure import running_server
from benchmarks.rivals import PEERS, race


def main(argv: list[str] | None = None) -> None:
    modules = [peer.module for peer in PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_800_000)
    parser.add_argument("--peers", nargs="+", choices=modules, default=modules)
    args = parser.parse_args(argv)
    log = generated_log(args.rows)
    with running_server():
        for peer in (peer for peer in PEERS if peer.module in args.peers):
            rows, theirs, ours = race(peer, log, args.rows)
            line(peer.name, rows, theirs, "agrees")
            line("shardmill", rows, ours, f"{theirs.wall / ours.wall:.1f} times as fast")
    shutil.rmtree(OUT)
