"""Random histories of a folder of days and its dataset, held against a model of both.

    python -m tests.fuzz.repeated_runs --sequences 1000

Days are added, delivered again, renamed, compressed and deleted, work files are damaged, and runs
with and without `append` finish or are killed. No row may ever be lost or doubled.

Every other history is a daily pipeline: its window rolls, its ids grow and are reused, and days are
held, skipped or accepted, and keys forgotten. No id may change without being on record.

The runs are those of `tests.serverless`. A kill is a real SIGKILL.
"""

import argparse
import gzip
import json
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import shardmill
from shardmill.core.manifest import read_manifest, verify
from shardmill.core.workspace import Workspace
from tests.fuzz.daily_history import DailyHistory
from tests.serverless import run_and_kill, run_job

STEPS = 14
RULES = ["", "split: {fractions: {train: 0.9, test: 0.1}}", "shuffle: {seed: 1}"]
RECIPE = "label: y\nfeatures: [{columns: n}, {columns: u, ops: categorify}]\n"


def rows_of(days):
    return sorted(10 * day + row for day in days for row in range(3 + day % 5))


def ids_in(folder, publication=None):
    """Each row's number and its token's id, from a dataset whose every file must be intact."""
    if not (folder / "manifest.json").exists():
        return []
    assert not [file for file in read_manifest(str(folder)).files if verify(file, str(folder))]
    dataset = shardmill.load(folder, publication=publication)
    batches = [batch for split in dataset.splits for batch in dataset.batches(split)]
    pairs = sorted(
        pair for b in batches for pair in zip(b["n"].tolist(), b["u"].tolist(), strict=True)
    )
    assert len(pairs) == dataset.rows
    return pairs


class History:
    """A folder of days and its dataset, and what each should hold."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.inputs, self.out, self.recipe = (folder / name for name in ("in", "out", "r.yaml"))
        self.inputs.mkdir()
        self.recipe.write_text(RECIPE + self.random.choice(RULES))
        self.day_of = {}
        self.days = self.names = 0
        self.published, self.ever_published, self.ids = set(), set(), []
        self.log = []

    def step(self):
        changes = [self.add, self.deliver_again, self.rename, self.compress, self.delete]
        actions = [*changes, self.damage_a_work_file, self.run, self.run, self.kill, self.kill]
        action = self.random.choice(actions) if self.day_of else self.add
        self.log.append(action.__name__)
        action()

    def add(self):
        self.days += 1
        self._deliver(self.days, self._new_path())

    def deliver_again(self):
        """Over itself, or under a new name even if it was deleted."""
        path = self._any_input()
        if self.random.random() < 0.5:
            path.write_bytes(path.read_bytes())
        else:
            self._deliver(self.random.randint(1, self.days), self._new_path())

    def rename(self):
        old = self._any_input()
        self.day_of[old.rename(self._new_path())] = self.day_of.pop(old)

    def compress(self):
        old, new = self._any_input(), self._new_path(".csv.gz")
        self._deliver(self.day_of[old], new)
        new.write_bytes(gzip.compress(new.read_bytes(), mtime=0))
        if self.random.random() < 0.5:
            old.unlink()
            del self.day_of[old]

    def delete(self):
        (path := self._any_input()).unlink()
        del self.day_of[path]

    def damage_a_work_file(self):
        """Any but those that are the dataset for now, as after a kill while publishing."""
        manifest = Workspace(str(self.out)).published()
        in_use = {Path(file.uri(str(self.out))) for file in manifest.files} if manifest else set()
        paths = sorted(self.out.glob(".shardmill/**/*"))
        # A file with a second link is a published one.
        paths = [p for p in paths if p.is_file() and p not in in_use and p.stat().st_nlink == 1]
        for path in self.random.sample(paths, min(len(paths), 4)):
            content = path.read_bytes()
            path.unlink()
            harmed = self.random.choice([None, b"", content[: len(content) // 2], content[::-1]])
            if harmed is not None:
                path.write_bytes(harmed)

    def run(self):
        options, expected = self._next_run()
        run_job(**options)
        self._check(options["append"], [expected])

    def kill(self):
        options, expected = self._next_run()
        was_killed = run_and_kill(self.random.randint(1, 130), **options)
        self.log[-1] += " landed" if was_killed else " came late"
        self._check(options["append"], [expected, self.published] if was_killed else [expected])

    def _next_run(self):
        append = self.random.random() < 0.7
        self.log[-1] += " (append)" if append else ""
        options = {"inputs": self.inputs, "out": self.out, "recipe": self.recipe, "append": append}
        options |= {
            "grow": append,
            "settle_seconds": 0,
            "rows_per_shard": self.random.choice([4, 100]),
        }
        return options, set(self.day_of.values()) | (self.published if append else set())

    def _check(self, append, allowed):
        ids = ids_in(self.out)
        rows = [row for row, _ in ids]
        assert rows in map(rows_of, allowed), f"{rows} are not the days {allowed}"
        assert not append or set(self.ids) <= set(ids), "a published id moved"
        self.published, self.ids = next(days for days in allowed if rows_of(days) == rows), ids
        self.ever_published |= self.published
        earlier = (int(path.stem) for path in self.out.glob(".publications/*.json"))
        kept = {row for number in earlier for row, _ in ids_in(self.out, number)}
        assert set(rows_of(self.ever_published)) <= kept | set(rows), "rows were lost"

    def _deliver(self, day, path):
        lines = (f"{row},u{row % 7}{day % 3},{row % 2}\n" for row in rows_of([day]))
        path.write_text("n,u,y\n" + "".join(lines))
        self.day_of[path] = day

    def _any_input(self):
        return self.random.choice(sorted(self.day_of))

    def _new_path(self, suffix=".csv"):
        """In any order, and with few stems, so that shards' names would collide."""
        self.names += 1
        folder = self.inputs / f"{self.random.randint(0, 9)}-{self.names}"
        folder.mkdir()
        return folder / f"day{self.random.randint(0, 2)}{suffix}"


def check_sequence(seed):
    """Play one history to its end, and give its steps."""
    folder = Path(tempfile.mkdtemp())
    history = (DailyHistory if seed % 2 else History)(folder, seed)
    try:
        for _ in range(STEPS):
            history.step()
        history.add()
        history.log.append("run")
        history.run()
    except BaseException as error:
        error.add_note(f"Seed {seed}, kept in {folder}: {', '.join(history.log)}")
        raise
    shutil.rmtree(folder)
    return history.log


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sequences", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.sequences)
    steps = Counter(step for seed in seeds for step in check_sequence(seed))
    print(json.dumps({"sequences": len(seeds), "steps": dict(sorted(steps.items()))}))
