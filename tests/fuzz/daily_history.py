"""A random daily pipeline, and a model of the days, keys and ids that its dataset should have."""

import random
from typing import NamedTuple

import pytest

import shardmill
from shardmill.core.manifest import read_manifest, verify
from tests.serverless import rows_in, run_and_kill, run_forget, run_job

ROWS = 8
FEATURES = [{"columns": "n"}, {"columns": ["u", "v"], "ops": "categorify"}]
RULES = [{}, {"shuffle": {"seed": 1}}, {"output": {"shared_ids": True}}]


def token_of(row):
    """Each day has four tokens, of which two are new."""
    return f"u{2 * (row // 100) + row % 4}x"


class State(NamedTuple):
    # The days kept, in the groups that can only expire together.
    groups: tuple = ()
    # The days that later runs pass over: published ones, also if expired, and skipped ones.
    known: frozenset = frozenset()
    forgotten: frozenset = frozenset()

    @property
    def rows(self):
        rows = (100 * day + at for group in self.groups for day in group for at in range(ROWS))
        return sorted(row for row in rows if token_of(row) not in self.forgotten)


class DailyHistory:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.inputs, self.out = folder / "in", folder / "out"
        self.inputs.mkdir()
        self.recipe = {"label": "y", "features": FEATURES} | self.random.choice(RULES)
        self.state, self.days, self.broken = State(), 0, set()
        # What a trainer knows: its publication, and the token that each id stood for.
        self.publication, self.holders = 0, {}
        self.log = []

    def step(self):
        actions = [self.add, self.add, self.add_broken, self.forget, self.run, self.run, self.kill]
        action = self.random.choice(actions if self.publication else [self.run, self.kill])
        self.log.append(action.__name__)
        action()

    def add(self):
        self.days += 1
        self._deliver(self.days, clicks=1)

    def add_broken(self):
        self.days += 1
        self._deliver(self.days, clicks=ROWS)
        self.broken.add(self.days)

    def run(self):
        options, expected = self._next_run()
        run_job(**options)
        self._check([expected])

    def kill(self):
        options, expected = self._next_run()
        was_killed = run_and_kill(self.random.randint(1, 200), **options)
        self._check([expected, self.state] if was_killed else [expected])

    def forget(self):
        """Keys that are in the dataset, that were, or that are yet to come."""
        tokens = [f"u{number}x" for number in range(1, 2 * self.days + 8, 2)]
        keys = self.random.sample(tokens, 2)
        expected = self.state._replace(forgotten=self.state.forgotten | set(keys))
        if self.random.random() < 0.5:
            given = {"out": self.out, "column": "u", "values": keys}
            run_and_kill(self.random.randint(1, 120), run_forget, **given)
            assert [row["n"] for row in self._rows()] in (expected.rows, self.state.rows)
        run_forget(self.out, "u", keys)
        self._check([expected])

    def _next_run(self):
        self.add()
        keep = self.random.choice([1, 2, 2, 3])
        options = {"inputs": self.inputs, "out": self.out, "recipe": self.recipe, "append": True}
        options |= {"keep": keep, "grow": True, "reuse_ids": self.random.random() < 0.9}
        new = sorted(set(range(1, self.days + 1)) - self.state.known)
        skipped = self._deal_with_broken_days(new, options)
        added = tuple(day for day in new if day not in skipped)
        groups = self.state.groups + ((added,) if "shuffle" in self.recipe else (*zip(added),))
        window = [day for group in groups for day in group][-keep:]
        groups = tuple(group for group in groups if set(group) & set(window))
        return options, self.state._replace(groups=groups, known=self.state.known | set(new))

    def _deal_with_broken_days(self, new, options):
        """See a broken day held, then mend, skip or accept it. Gives the days skipped."""
        if not (broken := self.broken & set(new)):
            return set()
        kept = {day for group in self.state.groups for day in group}
        if not kept & self.broken:
            with pytest.raises(shardmill.ShardmillError, match="Nothing was published"):
                run_job(**options, max_label_change=1.5)
            self._check([self.state])
        remedy = self.random.choice(["mend", "skip", "accept"])
        self.log[-1] += f" ({remedy})"
        if remedy == "mend":
            for day in broken:
                self._deliver(day, clicks=1)
            self.broken -= broken
        else:
            options |= {remedy: [f"day{day:03}.csv" for day in broken]}
        options |= {} if kept & self.broken else {"max_label_change": 1.5}
        return broken if remedy == "skip" else set()

    def _check(self, allowed):
        rows = self._rows()
        numbers = [row["n"] for row in rows]
        assert numbers in [state.rows for state in allowed], f"{numbers} fit none of {allowed}"
        self.state = next(state for state in allowed if state.rows == numbers)
        if not rows:
            return
        pairs = {(row["u"], token_of(int(row["n"]))) for row in rows}
        now, dataset = dict(pairs), shardmill.load(self.out)
        assert len(now) == len(pairs) == len(set(now.values())), (
            "an id has two tokens, or a token two"
        )
        assert not set(now) & {row["v"] for row in rows} or "output" not in self.recipe
        if self.publication:
            [changes] = (c for n, c in dataset.id_changes(self.publication).items() if n != "v")
            listed = {*changes.new, *changes.reused}
            assert {id for id in now if self.holders.get(id, now[id]) != now[id]} <= listed
            assert not listed & {id for id in now if self.holders.get(id) == now[id]}
            assert max(now) < changes.size
            self.holders = {id: token for id, token in self.holders.items() if id not in listed}
        self.publication, self.holders = dataset.publication, self.holders | now

    def _rows(self):
        if not (self.out / "manifest.json").exists():
            return []
        manifest = read_manifest(str(self.out))
        assert not [file for file in manifest.files if verify(file, str(self.out))]
        rows = sorted(rows_in(self.out), key=lambda row: row["n"])
        assert len(rows) == manifest.rows
        return rows

    def _deliver(self, day, clicks):
        """Clicks start with the row whose token is never forgotten."""
        rows = range(100 * day, 100 * day + ROWS)
        lines = (f"{row},{token_of(row)},v{day},{int(row % 100 < clicks)}\n" for row in rows)
        (self.inputs / f"day{day:03}.csv").write_text("n,u,v,y\n" + "".join(lines))
