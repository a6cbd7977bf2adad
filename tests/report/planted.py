"""A click table with one problem of each kind planted in it."""

import csv
import math
import random

NUMBERS = ["price", "price_again", "bid", "rebate", "strong"]
TOKENS = ["country", "country_name", "request", "site", "outcome", "version"]
COUNTRIES = {"de": "Germany", "fr": "France", "jp": "Japan", "br": "Brazil", "in": "India"}
RECIPE = {
    "label": "click",
    "split": {"column": "part"},
    "features": [
        {"columns": NUMBERS, "ops": [{"bucketize": {"quantiles": 16}}]},
        {"columns": TOKENS, "ops": "categorify"},
    ],
}
PLANTED = [
    ("outcome", "leak"),
    (None, "duplicate_rows"),
    ("version", "split_drift"),
    ("request", "row_id"),
    ("bid", "outlier"),
    ("rebate", "mostly_missing"),
    ("site", "constant"),
    ("price_again", "copy"),
    ("country_name", "copy"),
]


def planted_rows(count=3000, repeats=200):
    draw, rows = random.Random(0), []
    for at in range(count):
        country, price = draw.choice(list(COUNTRIES)), round(draw.lognormvariate(3, 1), 2)
        strong, is_test = draw.gauss(0, 1), at % 5 == 0
        click = draw.random() < 1 / (1 + math.exp(2 - 1.5 * strong - (country == "jp")))
        rows.append(
            {
                "click": int(click),
                "part": "test" if is_test else "train",
                "price": price,
                "price_again": round(100 * price),
                "bid": 1e12 if at == 77 else round(draw.uniform(0, 5), 3),
                "rebate": round(draw.uniform(1, 9), 1) if at % 50 == 1 else "",
                "strong": round(strong, 4),
                "country": country,
                "country_name": COUNTRIES[country],
                "request": f"r{draw.getrandbits(60):x}",
                "site": "shop",
                "outcome": "landed" if click else "left",
                "version": draw.choice(["v3", "v3", "v2"] if is_test else ["v1", "v2"]),
            }
        )
    return rows + draw.sample(rows[100:], repeats)


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path
