"""A shop's daily click logs with a week's usual swings, and ways in which a day breaks."""

import csv
import random
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

import yaml

FIRST_DAY = datetime(2025, 1, 6)  # a Monday
TRAFFIC = [1.1, 1.0, 1.0, 1.05, 0.9, 0.5, 0.45]
CLICK_RATES = [0.06, 0.055, 0.06, 0.065, 0.08, 0.1, 0.11]
ITEMS, NEW_ITEMS_A_DAY = 300, 6
_POPULARITY = list(accumulate(1 / (rank + 5) for rank in range(ITEMS)))
RECIPE = {
    "label": "click",
    "time": "time",
    "features": [
        {"columns": ["user", "item", "device", "campaign"], "ops": "categorify"},
        {"columns": "price", "ops": [{"bucketize": {"quantiles": 16}}]},
        {"columns": "discount"},
        {
            "columns": "click",
            "names": "seen",
            "window": {"by": "item", "over": "1d", "take": "count"},
        },
    ],
}


def nightly_parameters():
    """What the shipped deployment sets, but for its paths."""
    text = (Path(__file__).parents[1] / "deployments/ctr.yaml").read_text()
    [nightly] = [
        each for each in yaml.safe_load(text)["deployments"] if each["name"] == "ctr-nightly"
    ]
    return {name: v for name, v in nightly["parameters"].items() if name not in ("inputs", "out")}


def rows_of(day, usual_rows=2000):
    """A day's rows. Items come and go daily, all at once each quarter, and campaigns each week."""
    draw = random.Random(day)
    count = int(usual_rows * TRAFFIC[day % 7] * (1 + day / 500) * draw.uniform(0.9, 1.1))
    first_item = NEW_ITEMS_A_DAY * day + 10_000 * (day // 91)
    rows = []
    for second in sorted(draw.choices(range(86_400), k=count)):
        item = first_item + ITEMS - draw.choices(range(ITEMS), cum_weights=_POPULARITY)[0]
        rows.append(
            {
                "time": (FIRST_DAY + timedelta(day, second)).isoformat(),
                "user": f"u{draw.randrange(5 * day, 3000 + 10 * day)}",
                "item": f"i{item}",
                "device": draw.choices(["phone", "desktop", "tablet"], [6 + day % 7, 4, 1])[0],
                "campaign": f"c{day // 7}-{draw.randrange(4)}",
                "price": round(random.Random(item).lognormvariate(3, 1) * (1 + day / 2000), 2),
                "discount": round(draw.uniform(1, 20), 2) if draw.random() < 0.05 else 0,
                "click": int(draw.random() < CLICK_RATES[day % 7] * draw.uniform(0.9, 1.1)),
            }
        )
    return rows


def write_day(folder, day, rows=None):
    rows = rows or rows_of(day)
    with open(path := folder / f"day{day:03}.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def _changed(name, change):
    return lambda day: [row | {name: change(row[name])} for row in rows_of(day)]


def _last_row_changed(**values):
    return lambda day: [*rows_of(day)[:-1], rows_of(day)[-1] | values]


def _partly_unreadable(day):
    return [row | ({"price": "n/a"} if at % 3 else {}) for at, row in enumerate(rows_of(day))]


# By name: the broken day's rows, and what the message says.
BREAKS = {
    "no clicks": (_changed("click", lambda click: 0), "column click: its rate is 0.00%"),
    "clicks inverted": (_changed("click", lambda click: 1 - click), "column click: its rate is"),
    "cents": (_changed("price", lambda price: price * 100), "column price: .* times larger"),
    "rare amount in cents": (_changed("discount", lambda n: n * 100), "discount: .* times larger"),
    "empty column": (_changed("user", lambda user: ""), "column user: it has a value in 0.0%"),
    "placeholder": (_changed("device", lambda name: "other"), "column device: it has one value"),
    "cut short": (lambda day: rows_of(day)[: len(rows_of(day)) // 10], "it gives .* rows, against"),
    "bad rows": (_partly_unreadable, "rows are bad"),
    "an old day again": (lambda day: rows_of(day - 3)[:0:-1], "it repeats the rows of"),
    "each row twice": (lambda day: rows_of(day) * 2, "it holds each row 2 times"),
    "one wrong clock": (_last_row_changed(time="2098-05-05T10:00:00"), "1 row from 2098-05-05"),
    "wrong year": (_changed("time", lambda t: f"2036{t[4:]}"), "column time: .* rows from 2036"),
}
