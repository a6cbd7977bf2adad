"""Kill runs at seeded moments in every stage, and check what the same command then does.

python -m benchmarks.kill_runs [--kills 50] [--seed 0]
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import measure, running_server, shardmill
from shardmill.core.manifest import checksum_of, read_manifest, verify
from shardmill.plugins.jobs.ctr.demo import write_click_log

STAGES = ("split", "fit", "merge", "write", "publish")
SHARDS = 6


class Trial(NamedTuple):
    stage: str
    was_killed: bool
    finished_tasks: int
    problems: list[str]


def run_trials(
    folder: Path, kills: int, rows: int, seed: int, stages: Sequence[str] = STAGES
) -> list[Trial]:
    log = write_click_log(str(folder), rows)
    chance = random.Random(seed)

    def command(out: Path, *more: object) -> list[str]:
        sharding = "--rows-per-shard", -(-rows // SHARDS), "--settle-seconds", 0
        return shardmill("ctr", log, "--out", out, "--json", *sharding, *more)

    # Every other trial replaces a dataset with other ids and more shards.
    older, clean, out = folder / "older", folder / "clean", folder / "out"
    measure(command(older, "--rows-per-shard", rows // (SHARDS + 2), "--missing", "2"))
    measure(command(clean))
    # A dataset counts its publications, so replacing one gives a manifest of its own.
    replaced = shutil.copytree(older, folder / "replaced", ignore=shutil.ignore_patterns("lock"))
    measure(command(replaced))
    keys, seconds = _records(clean), _stage_seconds(clean)
    trials = []
    for number in range(kills):
        stage = stages[number % len(stages)]
        shutil.rmtree(out, ignore_errors=True)
        if number % 2:
            shutil.copytree(older, out, ignore=shutil.ignore_patterns("lock"))
        with subprocess.Popen(
            command(out), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and not _has_begun(stage, out, keys):
                time.sleep(0.001)
            time.sleep(chance.uniform(0, seconds[stage]))
            run.kill()
        problems = _problems_for_readers(out, [_files(older), _files(clean)])
        finished = Counter(key.split(".")[0] for key in _records(out) & keys)
        resumed = json.loads(measure(command(out)).stdout)
        if redone := finished - Counter(name.split()[0] for name in resumed["cached"]):
            problems.append(f"finished tasks were redone: {dict(redone)}")
        if _files(out) != _files(replaced if number % 2 else clean):
            problems.append("the output differs from an unbroken run's")
        trials.append(Trial(stage, run.returncode != 0, finished.total(), problems))
    return trials


def _records(out: Path) -> set[str]:
    return {path.name for path in out.glob(".shardmill/records/*") if _is_whole(path)}


def _is_whole(record: Path) -> bool:
    try:
        return "result" in json.loads(record.read_bytes())
    except (ValueError, FileNotFoundError):
        return False


def _has_begun(stage: str, out: Path, keys: set[str]) -> bool:
    if stage == "split":
        return (out / ".shardmill/lock").exists()
    if stage == "publish":
        return any(out.glob(".shardmill/tasks/publish.*"))
    needed = [key for key in keys if key.startswith(STAGES[STAGES.index(stage) - 1])]
    return all((out / ".shardmill/records" / key).exists() for key in needed)


def _stage_seconds(out: Path) -> dict[str, float]:
    """How long each stage took, by the times of the files that it left."""
    task = out / ".shardmill"
    ends = [max(f.stat().st_mtime for f in task.glob(f"records/{stage}*")) for stage in STAGES[:-1]]
    publishing = (out / "manifest.json").stat().st_mtime - (out / "report.html").stat().st_mtime
    spans = [0.05, *(end - start for start, end in zip(ends, ends[1:], strict=False)), publishing]  # noqa: RUF007
    return dict(zip(STAGES, spans, strict=True))


def _files(out: Path) -> dict[str, str]:
    paths = [path for path in out.rglob("*") if path.is_file() and ".shardmill" not in path.parts]
    return {str(path.relative_to(out)): checksum_of(str(path)) for path in paths}


def _problems_for_readers(out: Path, datasets: list[dict[str, str]]) -> list[str]:
    if not (out / "manifest.json").exists():
        return []
    files = read_manifest(str(out)).files
    problems = [f"{file.name} {found}" for file in files if (found := verify(file, str(out)))]
    if not any(all(whole.get(file.name) == file.checksum for file in files) for whole in datasets):
        problems.append("the manifest mixes two datasets")
    return problems


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    with running_server(), tempfile.TemporaryDirectory() as folder:
        trials = run_trials(Path(folder), args.kills, args.rows, args.seed)
    for trial in trials:
        ending = "killed" if trial.was_killed else "ended before the kill"
        verdict = "; ".join(trial.problems) or "resumed byte-identical"
        print(f"{trial.stage:8} {ending} with {trial.finished_tasks} tasks done: {verdict}")
    good = sum(trial.was_killed and not trial.problems for trial in trials)
    print(f"{good} of {len(trials)} were killed and resumed byte-identical, with no task redone.")
    sys.exit(any(trial.problems for trial in trials))


if __name__ == "__main__":
    main()
