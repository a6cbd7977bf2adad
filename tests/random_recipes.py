"""Seeded random recipes over every built-in op, and rows for them."""

import random
from datetime import UTC, datetime, timedelta, timezone

WORDS = ["a", "b", " b ", "B", "é", "日本語", "007", "7", "7.0", "+7", "twelve bytes", "a b", ""]
WORDS += [
    "exactly 11b",
    "a token that is a good deal longer than a view",
    "?",
    "\ttab\t",
    " two\nlines",
]
COUNTS = ["0", "1", "2", "3", "5", "-1", " 17", "1000000", "123456789012345", "1e3", "+4", "", "?"]
SIDE = [
    {"t": "a", "size": "1.5", "colour": "red", "kinds": ["a", "b"]},
    {"t": "b", "size": "", "colour": "?", "kinds": []},
    {"t": "é", "size": "-3", "colour": "a colour with a long name", "kinds": ["z"]},
]
PARTS = ["year", "month", "day", "weekday", "weekend", "hour", "minute"]


def random_rows(seed, count, decimal="."):
    draw = random.Random(seed)

    def moment():
        zone = timezone(timedelta(minutes=draw.choice([0, 330, -480])))
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(
            seconds=draw.randint(-3 * 10**9, 9 * 10**9)
        )
        text = time.astimezone(zone).isoformat(draw.choice("T "))
        return draw.choice([text, text, text[:10], text[:16], text[:19] + ".25Z", ""])

    def amount():
        number = draw.choice([draw.lognormvariate(2, 3), round(draw.gauss(0, 9), 1), 1e40])
        return draw.choice([repr(number).replace(".", decimal)] * 5 + [""])

    return [
        {
            "y": str(draw.randint(0, 1)),
            "n": draw.choice([*COUNTS, str(draw.randint(0, 5000))]),
            "m": str(draw.randint(0, 60)),
            "x": amount(),
            "t": draw.choice([*WORDS, f"new {draw.random()}"]),
            "u": draw.choice(WORDS),
            "id": draw.choice(["", "12", str(draw.randint(-(2**63), 2**63 - 1))]),
            "hex": draw.choice(["", "FFFFFFFF", "0123456789abcdef0123", "a"]),
            "joined": "|".join(draw.choices(WORDS, k=draw.randint(0, 5))),
            "tags": draw.choices(["a", "b", " b", "z", "?"], k=draw.randint(0, 4)),
            "unix": draw.choice(["", "-0.5", str(draw.randint(-(10**9), 4 * 10**9))]),
            "iso": moment(),
        }
        for _ in range(count)
    ]


def random_recipe(seed, side_table):
    draw = random.Random(seed)
    one = draw.choice

    def some(makers):
        return [one(makers)() for _ in range(draw.randint(0, 2))]

    def vocabulary():
        layouts = [["tokens", "missing", "unseen"], ["padding", "unseen", "tokens"]]
        settings = [{}, {"order": "frequency"}, {"min_count": 3}, {"max_size": 7}]
        settings += [{"unseen_buckets": 3}, {"vocabulary": ["b", "7", "é"]}]
        return {"categorify": one(settings) | {"layout": one(layouts)}}

    def from_tokens():
        hashed = {"hash": draw.randint(1, 1000)}
        return one(
            [vocabulary(), vocabulary(), vocabulary(), hashed, "count_encode", "target_encode"]
        )

    def buckets():
        kinds = [{"uniform": one([3, 1000])}, {"quantiles": one([4, 200])}, {"edges": [0, 1, 5]}]
        return {"bucketize": one(kinds) | one([{}, {"missing_as": 1}])}

    arithmetic = [
        lambda: {"clip": one([{"min": 0}, {"max": 50.5}, {"min": -2, "max": 1e6}])},
        lambda: {"log": {"offset": one([1, 0.1])}},
        lambda: {"log": {"offset": 3, "floor": -2}},
        lambda: {"fill": one([0, 2.5])},
        lambda: one(["standardize", "min_max", "subtract_min"]),
    ]
    rewrites = [
        lambda: {"fill": one(["a", "a filler that is long"])},
        lambda: "whole_number",
        lambda: one(["text", "text", "lower", {"extract": "[a-z]+"}, "normalize_text"]),
    ]

    def padding():
        sides = {"pad_at": one(["start", "end"]), "keep": one(["first", "last"])}
        return one([{}, {"pad_to": draw.randint(1, 3)} | sides])

    def numbers():
        return draw.sample(["n", "m", "x", "size", "logged"], draw.randint(1, 3))

    def tokens():
        return draw.sample(["t", "u", "n", "colour", "whole"], draw.randint(1, 3))

    def date(column, spelling):
        return {
            "columns": [column],
            "ops": [{"date_part": {"part": one(PARTS), "format": spelling}}],
        }

    # Without any op, a number beyond float32 is a bad row. After one, it takes the largest value.
    unbounded = {"clip": {"max": 1e100}}
    makers = [
        lambda: {
            "columns": numbers(),
            "ops": [*some(arithmetic), unbounded],
            "pack": one([None, "floats"]),
        },
        lambda: {"columns": numbers(), "ops": some(arithmetic), "type": "float64"},
        lambda: {"columns": numbers(), "ops": [*some(arithmetic), buckets()], "pack": "ids"},
        lambda: {"columns": numbers(), "ops": ["log", *some(arithmetic), buckets()]},
        lambda: {"columns": ["n", "m"], "ops": ["log_square", from_tokens()]},
        lambda: {"columns": tokens(), "ops": [*some(rewrites), from_tokens()]},
        lambda: {"columns": tokens(), "ops": [vocabulary()], "pack": "ids"},
        lambda: {"columns": tokens(), "ops": [*some(rewrites), "text"]},
        lambda: {"columns": ["t"], "ops": ["count_encode", "log", buckets()]},
        lambda: {"cross": ["u", one(["t", "m", "colour"])], "ops": [from_tokens()]},
        lambda: {"columns": ["joined"], "ops": [{"split": "|"}, from_tokens()]} | padding(),
        lambda: (
            {"columns": [one(["tags", "kinds"])], "ops": [*some(rewrites), from_tokens()]}
            | padding()
        ),
        lambda: {"columns": ["tags"], "ops": [vocabulary()], "pad_to": 2, "pack": "ids"},
        lambda: {"columns": ["hex"], "ops": [{"hash": {"method": "hex", "buckets": 1000}}]},
        lambda: one([date("iso", "iso"), date("unix", one(["unix", "unix_ms"]))]),
        lambda: date("iso", "iso"),
        lambda: one(
            [
                {"columns": ["id"], "type": "int64"},
                {"columns": ["id"], "ops": [{"fill": 0}, vocabulary()]},
            ]
        ),
    ]
    features = [make() for make in draw.sample(makers, 10)]
    for number, feature in enumerate(features):
        feature["names"] = [f"f{number}_{name}" for name in feature.get("columns", ["cross"])]
    return {
        "input": {"missing": ["?", *one([[], ["-1"]])], "decimal": one([".", ".", ","])},
        "label": "y",
        "derive": [
            {"column": "u", "name": "whole", "ops": ["whole_number"]},
            {"column": "m", "name": "logged", "ops": [{"clip": {"max": 40}}]},
        ],
        "join": [{"path": str(side_table), "on": "t", "columns": ["size", "colour", "kinds"]}],
        "features": features,
        "output": {
            "shared_ids": one([True, False]),
            "id_type": one(["int32", "int64"]),
            "format": "parquet",
        },
    }
