"""A folder of small daily logs, and the dataset that is appended from it."""

import random

import shardmill
from tests.serverless import rows_in, run_job

DAY = 86_400
START = 20_000 * DAY
FEATURES = [
    {"columns": "n", "type": "int64"},
    {"columns": ["user", "item"], "ops": "categorify"},
    {"columns": "price", "ops": [{"bucketize": {"quantiles": 8}}]},
]
RECIPE = {"label": "click", "time": {"column": "time", "format": "unix"}, "features": FEATURES}


def day_rows(day, count=200, **changes):
    """A day's rows. Of its 20 items, 4 are new. `changes` gives a function of the row by column."""
    draw = random.Random(day)
    rows = [
        {
            "n": 1000 * day + at,
            "user": f"user{at % 25:02}x",
            "item": f"item{4 * day + at % 20}x",
            "price": round(draw.uniform(1, 100), 2),
            "time": START + day * DAY + at * (DAY // count),
            "click": int(at % 4 == 0),
        }
        for at in range(count)
    ]
    return [row | {name: change(row) for name, change in changes.items()} for row in rows]


class Days:
    def __init__(self, folder, **recipe):
        self.inputs, self.out, self.recipe = folder / "days", folder / "out", RECIPE | recipe
        self.inputs.mkdir()
        self.raw = {}

    def write(self, day, rows=None, **changes):
        rows = rows or day_rows(day, **changes)
        self.raw |= {row["n"]: row for row in rows}
        lines = [rows[0].keys(), *(row.values() for row in rows)]
        path = self.inputs / f"day{day:02}.csv"
        path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        return path

    def run(self, **given):
        return run_job(self.inputs, self.out, **{"recipe": self.recipe, "append": True} | given)

    def add(self, *days, **given):
        """Append these days, one run each."""
        for day in days:
            self.write(day)
            result = self.run(**given)
        return result

    def load(self, **given):
        return shardmill.load(self.out, **given)

    def rows(self):
        """The published rows of all splits, by their number."""
        return {row["n"]: row for split in self.load().splits for row in rows_in(self.out, split)}

    def ids(self, column):
        """Each raw value's ids in the shards."""
        found = {}
        for number, row in self.rows().items():
            found.setdefault(self.raw[number][column], set()).add(row[column])
        return found

    def days_kept(self, split=None):
        rows = rows_in(self.out, split) if split else self.rows().values()
        return sorted({row["n"] // 1000 for row in rows})
