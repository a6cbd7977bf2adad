"""A key that is planted in the log of a random recipe is nowhere after `forget`.

The key, and each value that only it has, holds MARK. Nothing else does, so a search of the bytes
needs no knowledge of where a recipe puts its values. Set FORGET_SEEDS to try more recipes.
"""

import csv
import gzip
import json
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from tests.serverless import rows_in, run_forget, run_job

MARK = "zq7kwv"
KEYS = [MARK + end for end in ("ann", "josé", "Ann", "_X_a", '"a\\b', "#1", " a", "\x1fa")]
FORMATS = ["tfrecord", "tfrecord-gzip", "parquet", "tsv", "npy"]
SEEDS = range(int(os.environ.get("FORGET_SEEDS", 10)))
USERS, ITEMS, ROWS, DAY = 8, 30, 64, 86_400


def marked_files(folder):
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            content += str(pq.read_table(path).to_pylist()).encode()
        elif content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if MARK.encode() in content.lower():
            found.append(str(path.relative_to(folder)))
    return found


def write_table(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({name: [str(row[name]) for row in rows] for name in rows[0]}), path)
        return str(path)
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return str(path)


class Case:
    """A random recipe, and days of a log in which one user is the key."""

    def __init__(self, folder, seed):
        self.draw = draw = random.Random(seed)
        self.folder, self.inputs, self.out = folder, folder / "log", folder / "out"
        self.inputs.mkdir()
        self.key, self.format = draw.choice(KEYS), FORMATS[seed % len(FORMATS)]
        self.users = [self.key, *(f"u{at}" for at in range(1, USERS))]
        self.suffix, self.has_rejects = draw.choice([".csv", ".jsonl", ".parquet"]), self.maybe()
        self.has_negatives = seed % 4 == 3
        self.keys_rows = set()
        self.recipe = self._recipe()

    def maybe(self):
        return self.draw.random() < 0.5

    def some(self, choices):
        return [each for each in choices if self.maybe()]

    def _recipe(self):
        user = self.draw.choice(["user", "User"])
        recipe = {"label": "click", "time": {"column": "time", "format": "unix"}}
        # The columns whose values the key decides.
        own, derive, join = ["user"], [], []
        if self.maybe():
            derive.append({"column": "user", "ops": "lower"})
            user = "user"
        if self.maybe():
            derive.append({"column": "user", "name": "low", "ops": "lower"})
            own.append("low")
        if self.maybe():
            people = [
                {"user": name.lower() if derive[:1] and "name" not in derive[0] else name}
                | {"mail": f"{name}@Mail.org", "age": 20 + at % 3, "home": f"{name} street"}
                | {"since": 19_000 * DAY}
                for at, name in enumerate(self.users)
            ]
            path = write_table(self.folder / "people.jsonl", people)
            join.append({"path": path, "on": user, "columns": ["mail", "age", "home"]})
            join[0] |= dict(self.some([("as_of", "since")]))
            own.append("mail")
            if self.maybe():
                homes = [{"home": row["home"], "phone": f"{row['home']} 555"} for row in people]
                path = write_table(self.folder / "homes.jsonl", homes)
                join.append({"path": path, "on": "home", "columns": "phone"})
                own.append("phone")
        if self.maybe():
            derive.append({"name": "tag", "expr": f"'<' || {self.draw.choice(own)} || '>'"})
            own.append("tag")
        if self.maybe():
            recipe["sessions"] = {"by": user, "gap": "5h"}
            own.append("session")

        def pick():
            return self.draw.choice(own)

        def listed(column, by):
            padded = {"pad_to": 3} if self.format in ("npy", "tsv") or self.maybe() else {}
            return {"columns": column, "history": {"by": by, "last": 3}} | padded

        plain = [name for name in own if name != "session"]
        optional = [
            *({"columns": name, "ops": "categorify"} for name in own[1:]),
            {"columns": self.draw.choice(plain), "ops": ["lower", "categorify"]},
            {"expr": f"lower({self.draw.choice(plain)}) || '!'", "ops": "categorify"},
            {"columns": pick(), "ops": "count_encode"},
            {"columns": pick(), "ops": "target_encode"},
            {"columns": pick(), "ops": [{"hash": 50}]},
            {"cross": self.draw.sample([pick(), "item", "shop"], 3), "ops": "categorify"},
            {"cross": ["shop", pick()], "ops": "categorify"},
            listed("item", self.draw.choice([user, pick()])) | {"ops": "categorify"},
            listed(self.draw.choice(plain), "shop") | {"ops": "categorify"},
            {"columns": "price", "window": {"by": [pick(), "shop"], "take": "sum"}},
            {"columns": "price", "window": {"by": user, "take": "max", "over": "2d"}},
        ]
        if self.format not in ("npy", "tsv"):
            optional.append({"columns": pick(), "ops": "text"})
        features = [
            {"columns": "n", "type": "int64"},
            {"columns": ["user", "item"], "ops": "categorify"},
            *(each | {"names": f"f{at}"} for at, each in enumerate(self.some(optional))),
        ]
        if self.has_negatives:
            recipe["negatives"] = {"column": "item", "by": user, "count": 2, "item_columns": []}
            recipe |= dict(self.some([("core", {user: 2})]))
        splits = [{"fractions": {"train": 0.7, "test": 0.3}}, {"latest": {"valid": "6h"}}]
        outputs = [{"shared_ids": True}, {"id_type": "int32"}]
        if self.format == "parquet":
            outputs += [{"sidecar": "merlin"}, {"sidecar": "fuxictr"}]
        rules = {"split": self.draw.choice(splits), "output": self.draw.choice(outputs)}
        recipe |= dict(self.some([("shuffle", {}), *rules.items()]))
        return recipe | {"derive": derive, "join": join, "features": features}

    def write(self, day):
        rows = [
            {
                "n": 1000 * day + at,
                "user": self.users[at % USERS],
                "item": f"i{self.draw.randrange(ITEMS)}",
                "shop": f"s{self.draw.randrange(3)}",
                "price": self.draw.randrange(1, 50),
                "time": (20_000 + day) * DAY + at * (DAY // ROWS),
                "click": int(at % 3 == 0),
            }
            for at in range(ROWS)
        ]
        self.keys_rows |= {row["n"] for row in rows if row["user"] == self.key}
        if self.has_rejects:
            rows[USERS]["click"] = rows[USERS + 1]["click"] = "perhaps"
        write_table(self.inputs / f"day{day}{self.suffix}", rows)

    def run(self):
        options = {} if self.has_negatives else {"append": True, "grow": True, "accept": ["*"]}
        options |= {"format": self.format, "on_bad_row": "skip"}
        return run_job(self.inputs, self.out, recipe=self.recipe, **options)

    def rows(self):
        """The published rows, without what changes where other keys have seen the key's events."""
        features = self.recipe["features"][2:]
        changing = {f["names"] for f in features if f.get("history", {}).get("by") == "shop"}
        if changing:  # they are written again, with today's ids and target means
            learnt = ("categorify", ["lower", "categorify"], "target_encode", "count_encode")
            changing |= {"item", *(f["names"] for f in features if f.get("ops") in learnt)}
        splits = shardmill.load(self.out).splits
        rows = [row for split in splits for row in rows_in(self.out, split)]
        return [{name: row[name] for name in row if name not in changing} for row in rows]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_key_is_nowhere_afterwards_and_other_rows_stay(tmp_path, seed):
    case = Case(tmp_path, seed)
    for day in (1, 2):
        case.write(day)
        case.run()
    before = case.rows()
    assert marked_files(case.out)

    keys = write_table(tmp_path / "keys.jsonl", [{"user": case.key}])
    run_forget(case.out, "user", keys)

    assert marked_files(case.out) == []
    assert repr(case.rows()) == repr([row for row in before if row["n"] not in case.keys_rows])

    case.write(3)
    case.run()

    assert marked_files(case.out) == []
    assert not {row["n"] for row in case.rows()} & case.keys_rows
