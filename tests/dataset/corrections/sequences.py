"""Random sequences of all that can happen to a dataset with two logs, checked against a model.

`python -m tests.dataset.corrections.sequences FIRST LAST` plays those with some seeds.
"""

import copy
import math
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import shardmill
from shardmill.core.manifest import read_manifest, verify
from tests.dataset.corrections import reference
from tests.dataset.corrections.reference import seconds
from tests.serverless import as_rows, run_and_kill, run_forget, run_job, run_rollback

HOUR, DAY, START = 3600, 86_400, 20_000 * 86_400
COLUMNS = {
    "shown": ["n", "user", "item", "time", "x", "click"],
    "orders": ["n", "user", "item", "time", "amount"],
}
USERS, KEPT = [f"u{number}x" for number in range(6)], 4
NUMBERS = {"type": "float64", "ops": [{"fill": "nan"}]}


def random_look_back(draw, name, recipe):
    """A history or a window, over either log."""
    is_of_orders = draw.random() < 0.35
    keys = ["user", "user", "item", ["user", "item"]]
    rule = {"by": draw.choice(keys + ["session"] * 3 * ("sessions" in recipe and not is_of_orders))}
    rule |= {"from": "orders"} if is_of_orders else {}
    rule |= {"delay": "6h"} if draw.random() < 0.2 else {}
    if not is_of_orders and draw.random() < 0.2:
        rule["where"] = {"column": "click", "at_least": 1}
    span = draw.choice([None, "12h", "30h", "48h", "72h"])
    if draw.random() < 0.3:
        rule |= {"last": draw.choice([1, 3])} | ({"within": span} if span else {})
        ops = [{"categorify": {"shared": "item"} if draw.random() < 0.7 else {}}]
        return {"columns": "item", "names": name, "history": rule, "ops": ops}
    takes = "count sum mean min max since_last last distinct std decayed_sum"
    rule |= {"take": draw.choice(takes.split())} | ({"over": span} if span else {})
    rule |= {"half_life": draw.choice(["1h", "24h"])} if rule["take"] == "decayed_sum" else {}
    column = "amount" if is_of_orders else "x"
    if rule["take"] == "distinct":
        column = draw.choice(["item", "user"])
    return {"columns": column, "names": name, "window": rule} | NUMBERS


def random_recipe(draw, folder):
    time = {"column": "time", "format": "unix"}
    recipe = {
        "time": time | {"ties": draw.choice(["hidden", "input_order"])},
        "logs": {"orders": {"path": str(folder / "orders"), "time": time}},
        "output": {"format": draw.choice(["parquet", "tfrecord"])},
        "label": [{"column": "click"}],
    }
    for chance, rule in (
        (0.15, {"sessions": {"by": "user", "gap": "8h"}}),
        (0.25, {"filter": [{"column": "item", "not_in": ["i0"]}]}),
        (0.25, {"shuffle": {"seed": 1}}),
        (0.2, {"split": {"fractions": {"train": 0.7, "test": 0.3}}}),
        (0.15, {"split": {"latest": {"valid": "1d"}}}),
    ):
        recipe |= rule if draw.random() < chance else {}
    if draw.random() < 0.7:
        label = {"from": "orders", "on": draw.choice([["user", "item"], ["user"], ["item"]])}
        label |= {"within": draw.choice(["12h", "30h"])}
        label |= {"credit": draw.choice(["last", "last", "first", "all"])}
        more = [{"take": "sum", "column": "amount"}, {"take": "delay"}]
        recipe["label"] = [label | {"name": "bought"}]
        recipe["label"] += [label | {"name": "more"} | each for each in draw.sample(more, 1)]
    recipe["features"] = [
        {"columns": "n", "type": "int64"},
        {"columns": "user", "ops": "categorify"},
        {"columns": "item", "ops": [{"categorify": {"shared": "item"}}]},
        *(random_look_back(draw, f"f{at}", recipe) for at in range(draw.randint(1, 3))),
    ]
    if "'from'" not in str(recipe):
        rule = {"from": "orders", "by": "user", "take": "sum", "over": "48h"}
        recipe["features"].append({"columns": "amount", "names": "spent", "window": rule} | NUMBERS)
    return recipe


@dataclass
class State:
    """What one publication should hold."""

    recipe: dict
    # By log and file name, in the order in which they were added: the rows.
    files: dict = field(default_factory=lambda: {"shown": {}, "orders": {}})
    # The time that each log had reached, by file. Forgetting a key does not take that back.
    ends: dict = field(default_factory=lambda: {"shown": {}, "orders": {}})
    final_until: int = 0
    # The keys whose events no longer count for other keys' rows.
    uncounted: frozenset = frozenset()
    # The numbers of the rows that have expired.
    expired: frozenset = frozenset()

    def rows_of(self, log):
        return [row for rows in self.files[log].values() for row in rows]

    @property
    def until(self):
        """The time up to which rows are published."""
        if "from" not in (label := self.recipe["label"][0]):
            return max(self.ends["shown"].values())
        reached = min(max(ends.values(), default=0) for ends in self.ends.values())
        return max(reached - seconds(label["within"]), self.final_until)

    def expected(self, forgotten):
        rows, orders = self.rows_of("shown"), self.rows_of("orders")
        found, waiting = reference.fresh_run(self.recipe, rows, orders, self.uncounted, self.until)
        gone = self.expired | {row["n"] for row in rows if row["user"] in forgotten}
        return {n: row for n, row in found.items() if n not in gone}, waiting - gone


class Sequence:
    """A dataset, the files of its two logs, and the states that its publications should have."""

    def __init__(self, folder, seed):
        self.draw, self.folder, self.out = random.Random(seed), folder, folder / "out"
        for log in COLUMNS:
            (folder / log).mkdir()
        self.state = State(random_recipe(self.draw, folder))
        self.options = {"rows_per_shard": self.draw.choice([4, 1000]), "keep_publications": KEPT}
        self.options |= {"append": True, "grow": True, "on_bad_row": "skip"}
        self.days = self.numbers = self.publication = 0
        self.publications, self.forgotten, self.steps = {}, set(), []
        # The files that were delivered and wait for a run, and those that are deleted for now.
        self.pending, self.deleted = [], {}
        # By feature, the token that each id has stood for.
        self.holders = {}
        # The items that only expired rows had, which a feature that is added then cannot learn.
        self.unlearnt = set()

    def play(self, steps):
        for _ in range(4):
            self._deliver_day()
        if "from" in self.state.recipe["label"][0]:  # a first run with one class is refused
            if not any(self._first_labels()):
                self._deliver("orders", "sure.csv", self.pending[0][2])
            if all(self._first_labels()):
                row = self._rows(1, START, START)[0] | {"user": "", "item": "none"}
                self._deliver("shown", "none.csv", [row])
        self._run()
        actions = [self.append] * 3 + [self.late_rows, self.restate] * 2
        actions += [self.new_feature, self.expire, self.forget, self.roll_back, self.finish]
        for _ in range(steps):
            self.steps.append((action := self.draw.choice(actions)).__name__)
            action()

    def _first_labels(self):
        state = copy.deepcopy(self.state)
        for log, name, rows in self.pending:
            state.files[log][name], state.ends[log][name] = rows, START + 3 * DAY
        return [row["bought"] for row in state.expected(set())[0].values()]

    def append(self):
        self._deliver_day(overlap=self.draw.choice([0, 0, 5]))
        if self.draw.random() < 0.3:  # none may be needed
            self._delete_published_inputs()
        self._run()

    def late_rows(self):
        log, is_within = self.draw.choice([*COLUMNS]), self.draw.random() < 0.6
        end = max(self.state.ends[log].values(), default=START)
        first = end - 2 * DAY if is_within else START
        self._deliver(log, f"late{self.numbers}.csv", self._rows(3, max(first, START), end))
        if self.draw.random() < 0.5:
            self._delete_published_inputs()
        self._run(may_need_inputs=not is_within)

    def restate(self):
        log = self.draw.choice([*COLUMNS])
        name = self.draw.choice([*self.state.files[log]])
        times = [row["time"] for row in self.state.files[log][name] if row["time"]] or [START]
        rows = [row for row in self.state.files[log][name] if self.draw.random() < 0.7]
        self._deliver(log, name, rows + self._rows(self.draw.randint(1, 3), min(times), max(times)))
        self._run(restate=[str(self.folder / log / name)], may_need_inputs=True)

    def new_feature(self):
        recipe, name = copy.deepcopy(self.state.recipe), f"g{len(self.steps)}"
        plain = {"columns": "x", "names": name} | NUMBERS
        recipe["features"].append(
            self.draw.choice([plain, random_look_back(self.draw, name, recipe)])
        )
        self._run(recipe=recipe, may_need_inputs=True)

    def expire(self):
        self._deliver_day()
        self._run(keep="3d")

    def finish(self):
        if "from" in self.state.recipe["label"][0]:
            self._run(final=True)

    def forget(self):
        key = self.draw.choice(USERS[2:])
        given = {"out": self.out, "column": "user", "values": [key], "also_unseen": False}
        self._restore_inputs()
        if self.draw.random() < 0.3:
            self.steps[-1] += " (killed)"
            with suppress(AssertionError):  # which is how a refusal ends there
                run_and_kill(self.draw.randint(1, 250), run_forget, **given)
            numbers = set(self._published())
            assert numbers in (
                set(self.state.expected(self.forgotten | keys)[0]) for keys in (set(), {key})
            )
        try:
            run_forget(**given)
        except shardmill.BadInput as error:
            # A token that only held-out rows have is unseen, and cannot be told from others.
            if "split" not in self.state.recipe or "--also-unseen" not in str(error):
                raise
            return
        self.forgotten.add(key)
        self.holders.pop("user", None)
        latest, before = shardmill.load(self.out).publication, self.state
        self.publications |= dict.fromkeys(range(self.publication + 1, latest), before)
        self.state = copy.deepcopy(before)
        self.state.uncounted = frozenset(self.forgotten)
        self._check()
        for path in filter(Path.is_file, self.out.rglob("*")):
            assert key.encode() not in path.read_bytes(), path

    def roll_back(self):
        kept = [int(path.stem) for path in self.out.glob(".publications/*.json")]
        if not (kept := [number for number in kept if number < self.publication]):
            return
        number = self.draw.choice(sorted(kept))
        self.steps[-1] += f" to {number}"
        was, target = self.state, copy.deepcopy(self.publications[number])
        self._maybe_kill(run_rollback, {"out": self.out, "to": number}, target)
        run_rollback(self.out, number)
        self.state = target
        self._check()
        # What was undone stays out. A file that was restated since gets its old content back.
        self.deleted = {}
        for log, files in target.files.items():
            for name, rows in files.items():
                self._write(log, name, rows)
        self.holders = {name: own for name, own in self.holders.items() if name in str(was.recipe)}
        self.holders = {
            name: own for name, own in self.holders.items() if name in str(target.recipe)
        }

    def _rows(self, count, first, last):
        """Times are on the hour, so that many are equal, or exactly a window apart."""
        rows = []
        for _ in range(count):
            self.numbers += 1
            number = self.draw.choice(["", 0.5, 2.25, -3.0, 7.0, 1e6])
            rows.append(
                {
                    "n": self.numbers,
                    "user": self.draw.choice([*USERS, *USERS[:2] * 2, ""]),
                    "item": f"i{self.draw.randrange(3) + self.draw.choice([0, 0, self.days // 2])}",
                    "time": self.draw.randint(first // HOUR, last // HOUR) * HOUR,
                    "x": number,
                    "amount": number,
                    "click": self.draw.randrange(2),
                }
            )
        if count > 4 and self.draw.random() < 0.15:
            rows[0]["time"] = ""  # a bad row
        return rows

    def _deliver_day(self, overlap=0):
        start, self.days = START + self.days * DAY, self.days + 1
        for log, count in (("shown", 8), ("orders", 5)):
            if self.days <= 4 or self.draw.random() < 0.9:
                first = max(start - overlap * HOUR, START)
                first = max(first, max(self.state.ends[log].values(), default=0) - 2 * DAY)
                self._deliver(log, f"day{self.days:02}.csv", self._rows(count, first, start + DAY))

    def _deliver(self, log, name, rows):
        self._write(log, name, rows)
        self.deleted.pop((log, name), None)
        self.pending.append((log, name, rows))

    def _write(self, log, name, rows):
        lines = [COLUMNS[log], *([row[column] for column in COLUMNS[log]] for row in rows)]
        text = "".join(",".join(map(str, line)) + "\n" for line in lines)
        (self.folder / log / name).write_text(text)

    def _delete_published_inputs(self):
        """All but the first, since a folder with no file is refused."""
        for log, files in self.state.files.items():
            for name in list(files)[1:]:
                self.deleted[log, name] = files[name]
                (self.folder / log / name).unlink(missing_ok=True)

    def _restore_inputs(self):
        for (log, name), rows in self.deleted.items():
            self._write(log, name, rows)
        self.deleted = {}

    def _run(self, may_need_inputs=False, **given):
        after = copy.deepcopy(self.state)
        after.recipe = given.pop("recipe", after.recipe)
        if after.uncounted != self.forgotten:  # as after a rollback to before a `forget`
            self._restore_inputs()
            after.uncounted = frozenset(self.forgotten)
        for log, name, rows in self.pending:
            is_read = log == "shown" or reference.reads_users_of_orders(after.recipe)
            rules = after.recipe if log == "shown" else {}
            events = reference.events_of(rows, rules, self.forgotten if is_read else ())
            after.files[log][name] = rows
            after.ends[log][name] = max((row["time"] for row in events), default=0)
        if given.get("final"):
            after.final_until = max(after.ends["shown"].values())
        # Days of a few random rows would fail many checks.
        given |= {"inputs": self.folder / "shown", "out": self.out, "recipe": after.recipe}
        given |= self.options | {"accept": [name for _, name, _ in self.pending] + self._waited()}
        try:
            if not self.deleted and "keep" not in given:
                self._maybe_kill(run_job, given, after)
            run_job(**given)
        except shardmill.BadInput as error:
            gone = [str(self.folder / log / name) for log, name in self.deleted]
            is_named = any(path in str(error) for path in gone)
            if not (is_named and (may_need_inputs or self._has_long_day())):
                raise
            self._check()
            self._restore_inputs()
            run_job(**given)
        self.state, self.pending = after, []
        if "keep" in given:
            self._note_expired()
        self._check()

    def _waited(self):
        return [str(self.folder / "shown" / name) for name in self.state.files["shown"]]

    def _has_long_day(self):
        """Whether the lateness cannot be vouched for, as a log has lost its last rows since."""
        return any(step.startswith(("restate", "finish")) for step in self.steps)

    def _maybe_kill(self, run, given, after):
        if self.publication and self.draw.random() < 0.15:
            self.steps[-1] += " (killed)"
            run_and_kill(self.draw.randint(1, 200), run, **given)
            has_landed = shardmill.load(self.out).publication > self.publication
            self._compare(after if has_landed else self.state, self._published())

    def _note_expired(self):
        """Which days expire together depends on the shards. Only old ones may."""
        expected, _ = self.state.expected(self.forgotten)
        missing = expected.keys() - self._published().keys()
        times = {row["n"]: row["time"] for row in self.state.rows_of("shown")}
        last_day = self.state.until // DAY
        assert all(times[n] // DAY <= last_day - 3 for n in missing)
        self.state.expired |= missing

    def _days(self):
        journal = read_manifest(str(self.out)).details["journal"]
        return [day for each in journal["publications"] for day in each.get("days", ())]

    def _published(self, **given):
        """By their numbers, the rows of all splits, with tokens in place of ids."""
        dataset, rows = shardmill.load(self.out, **given), []
        for split in dataset.splits:
            for batch in dataset.batches(split, 10**6):
                rows += as_rows(batch)
        assert len(rows) == len({row["n"] for row in rows}) == dataset.rows
        for name, size in dataset.embedding_sizes.items():
            tokens = dataset.tokens(name, range(size)).tolist()
            if not given:
                self._note_holders(name, tokens)
            for row in rows:
                own = row[name]
                row[name] = [tokens[at] for at in own] if isinstance(own, list) else tokens[own]
        return {row["n"]: row for row in rows}

    def _note_holders(self, name, tokens):
        """No id may move, or pass to another token."""
        now, before = (
            {at: token for at, token in enumerate(tokens) if token},
            self.holders.get(name, {}),
        )
        assert {
            at: token for at, token in before.items() if token in USERS or now.get(at) == token
        } == before
        assert all(now.get(at, token) == token for at, token in before.items())
        self.holders[name] = now

    def _compare(self, state, found):
        expected, waiting = state.expected(self.forgotten)
        if state.expired:  # a restated day that has expired may have gained rows
            gone = {
                Path(d["input"]["uri"]).name for d in self._days() if d.get("status") == "expired"
            }
            old = {row["n"] for name in gone for row in state.files["shown"].get(name, ())}
            state.expired |= (expected.keys() & old) - found.keys()
            expected, waiting = state.expected(self.forgotten)
            rows = state.rows_of("shown") + state.rows_of("orders")
            self.unlearnt |= {row["item"] for row in rows} - {r["item"] for r in expected.values()}
        assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
        for number, row in expected.items():
            assert found[number].keys() == row.keys()
            for name, value in row.items():
                assert self._is_same(found[number][name], value, name), (
                    number,
                    name,
                    found[number],
                    row,
                )
        return waiting

    def _is_same(self, found, expected, name):
        if isinstance(expected, list):
            same = map(self._is_same, found, expected, [name] * len(found))
            return len(found) == len(expected) and all(same)
        if isinstance(found, float):
            if expected in (None, ""):
                return math.isnan(found)
            return math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-6)
        # Under a split, a token has no id until a row of train has it.
        may_be_unseen = not expected or "split" in self.state.recipe
        may_be_unseen |= name.startswith("g") and expected in self.unlearnt
        return found == expected or (found is None and may_be_unseen)

    def _check(self):
        manifest = read_manifest(str(self.out))
        assert not [file.name for file in manifest.files if verify(file, str(self.out))]
        shards = {path.name for path in self.out.glob(f"*.{manifest.details['format']}")}
        assert shards == {file.name for file in manifest.shards}
        waiting = self._compare(self.state, self._published())
        if not self.forgotten and not self.state.expired:
            assert manifest.dropped.get("waiting for a label", 0) == len(waiting)
        if not any(day.get("status") == "expired" for day in self._days()):
            read = len(self.state.rows_of("shown"))
            assert manifest.rows + sum(manifest.dropped.values()) == read, manifest.dropped
        self._check_request()
        number = shardmill.load(self.out).publication
        before = self.publications.get(number - 1)
        if number != self.publication and before and not before.expired:
            self._compare(before, self._published(publication=number - 1))
        self.publication, self.publications[number] = number, self.state

    def _check_request(self):
        """A request gets what a row after all others would."""
        state, dataset = self.state, shardmill.load(self.out)
        if state.uncounted != self.forgotten:
            return
        time = (
            max(row["time"] or 0 for row in state.rows_of("shown"))
            + self.draw.choice([1, 13]) * HOUR
        )
        request = {
            "n": 0,
            "user": self.draw.choice(USERS[:2]),
            "item": "i1",
            "time": time,
            "x": 1.0,
        }
        rows = [*state.rows_of("shown"), request | {"click": 0}]
        expected, _ = reference.fresh_run(
            state.recipe, rows, state.rows_of("orders"), self.forgotten, time
        )
        for name, value in as_rows(dataset.transform(request))[0].items():
            if name in dataset.embedding_sizes:
                value = dataset.tokens(name, [value]).tolist()[0]
            assert self._is_same(value, expected[0][name], name), (name, value, expected[0])


def play(folder, seed, steps=5):
    """Play one sequence. Gives the steps that it had."""
    sequence = Sequence(folder, seed)
    try:
        sequence.play(steps)
    except Exception as error:
        error.add_note(f"Seed {seed}: {sequence.steps}\n{sequence.state.recipe}")
        raise
    return sequence.steps


if __name__ == "__main__":
    played = Counter()
    for own_seed in range(*map(int, sys.argv[1:3])):
        with tempfile.TemporaryDirectory() as own_folder:
            played.update(step.split()[0] for step in play(Path(own_folder), own_seed))
    print(dict(played))
