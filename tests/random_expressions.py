"""Random SQL expressions, each with a twin for DuckDB, and a table to run them on."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

import pyarrow as pa

WORDS = ["a", "b", "ab", "Ab", "ÉΣ", "a%b", "a_b", "x\ny", "a word of over twelve bytes", "日本語"]
DIGITS = ["1", "-2.5", "007", "1e2", ".5", "abc", "1.2.3"]
# In a recipe, a result that is no finite number is missing.
MACROS = "CREATE MACRO finite(x) AS CASE WHEN isfinite(x) THEN x END"


class Sql(NamedTuple):
    ours: str
    theirs: str


def random_table(seed, rows):
    draw = random.Random(seed)

    def some(make, kind):
        return pa.array([None if draw.random() < 0.2 else make() for _ in range(rows)], kind)

    def amount():
        return draw.choice(
            [0, 1, -1, 2.5, -3.5, 0.5, *(round(draw.uniform(-99, 99), n) for n in (2, 3))]
        )

    def time():
        micros = draw.choice([0, 0, 900_000, draw.randrange(10**6)])
        since = timedelta(seconds=draw.randrange(-3 * 10**5, 10**9), microseconds=micros)
        return datetime(1970, 1, 1) + since

    def items(values):
        return lambda: draw.choices(values, k=draw.randrange(4))

    return pa.table(
        {
            "x": some(amount, pa.float64()),
            "y": some(amount, pa.float64()),
            "n": some(lambda: draw.randrange(-4, 9), pa.int64()),
            "s": some(lambda: draw.choice(WORDS), pa.string()),
            "t": some(lambda: draw.choice(WORDS), pa.string()),
            "digits": some(lambda: draw.choice(DIGITS), pa.string()),
            "flag": some(lambda: draw.random() < 0.5, pa.bool_()),
            "seen": some(time, pa.timestamp("us")),
            "paid": some(time, pa.timestamp("us")),
            "tags": pa.array([items(WORDS)() for _ in range(rows)], pa.list_(pa.string())),
            "sizes": pa.array([items([1, 2, 3])() for _ in range(rows)], pa.list_(pa.int64())),
        }
    )


class Generator:
    """Draws expressions of each type. With `for_onnx`, none that looks inside a text."""

    def __init__(self, seed, for_onnx=False):
        self._draw, self._for_onnx = random.Random(seed), for_onnx

    def any(self, depth):
        return self._draw.choice([self.number, self.whole, self.text, self.condition])(depth)

    def number(self, depth):
        literal = self._draw.choice(["0.0", "1.0", "2.5", "0.1", "3.0", "1e2"])
        leaves = ["x", "y", "x", "y", Sql(literal, f"{literal}::DOUBLE")]
        forms = [f"({{N}} {sign} {{N}})" for sign in "+-*"]
        forms += [Sql(f"({{N}} {sign} {{N}})", f"finite({{N}} {sign} {{N}})") for sign in "//%"]
        forms += [
            Sql("({W} / {W})", "finite({W} / {W})"),
            Sql("sqrt({N})", "finite(sqrt({N}))"),
            *("(- {N})", "abs({N})", "floor({N})", "ceil({N})", "({N} + {W})"),
            *("round({N})", "round({N}, 1)", "round({N}, 2)", "round({N}, -1)"),
            *("least({N}, {N})", "greatest({N}, {N}, {N})", "coalesce({N}, {N}, {N})"),
            *("nullif({N}, {N})", "CASE WHEN {C} THEN {N} WHEN {C} THEN {N} END"),
            *("CASE {W} WHEN 1 THEN {N} ELSE {N} END", "if({C}, {N}, NULL)"),
            *("CAST({W} AS DOUBLE)", "CAST({C} AS DOUBLE)", "TRY_CAST(digits AS DOUBLE)"),
            "CASE WHEN digits NOT IN ('abc', '1.2.3') THEN CAST(digits AS DOUBLE) END",
            *("epoch(seen)", "epoch(paid - seen)", "epoch(CAST(seen AS DATE))"),
        ]
        return self._of(leaves, forms, depth)

    def whole(self, depth):
        leaves = ["CAST(n AS BIGINT)", "len(tags)", "array_length(sizes)", "1", "2", "0", "(-3)"]
        forms = ["({W} + {W})", "({W} - {W})", "abs({W})", "coalesce({W}, {W})"]
        forms += ["CAST({C} AS INTEGER)", "CAST(x AS INTEGER)", "CAST(y * 3 AS BIGINT)"]
        forms += [Sql("({W} % {W})", "({W} % nullif({W}, 0))"), "greatest({W}, {W})"]
        forms += [f"date_diff('{unit}', seen, paid)" for unit in ("second", "hour", "day")]
        return self._of(leaves, forms + ["length({T})"] * 2 * (not self._for_onnx), depth)

    def text(self, depth):
        leaves = ["s", "t", "s", "t", "''", f"'{self._draw.choice(WORDS)}'"]
        forms = ["concat({T}, {T})", "concat({T}, '-', {W})", "({T} || {T})", "coalesce({T}, {T})"]
        forms += ["nullif({T}, {T})", "CASE WHEN {C} THEN {T} ELSE {T} END", "if({C}, {T}, NULL)"]
        forms += ["CAST({W} AS VARCHAR)", "CAST(NOT {C} AS VARCHAR)"]
        if not self._for_onnx:
            forms += ["lower({T})", "substring({T}, {S}, {S})", "substring({T}, {S})"] * 2
            forms += ["least({T}, 'b', {T})", "greatest('ab', {T})"]
        return self._of(leaves, forms, depth)

    def condition(self, depth):
        leaves = ["(flag IS TRUE)", "CAST(flag AS BOOLEAN)", "(x > y)", "(s = t)", "(x = y)"]
        leaves += ["(n = x)", "(seen < '1990-01-01')", "(paid >= TIMESTAMP '1985-06-01 12:00:00')"]
        signs = ("=", "<>", "<", "<=", ">", ">=")
        sign = self._draw.choice(signs)
        forms = [f"({{N}} {sign} {{N}})", f"({{W}} {sign} {{N}})", f"({{C}} {sign} {{C}})"]
        forms += [f"({{T}} {sign} 'ab')", f"('ÉΣ' {sign} {{T}})", "({T} = {T})"]
        forms += [] if self._for_onnx else [f"(CAST({{T}} AS VARCHAR) {sign} {{T}})"]
        forms += ["({C} AND {C})", "({C} OR {C})", "(NOT {C})", "(flag AND {C})"] * 2
        forms += [f"({{{kind}}} IS {no}NULL)" for kind in "NTC" for no in ("", "NOT ")]
        forms += ["({C} IS NOT FALSE)", "({T} IS DISTINCT FROM {T})", "coalesce({C}, {C})"]
        forms += ["({N} BETWEEN {N} AND {N})", "({W} NOT BETWEEN 0 AND {W})"]
        forms += ["({T} IN ('a', 'ÉΣ', ''))", "({T} NOT IN ('a', {T}))", "({W} IN (1, 2, NULL))"]
        pattern = self._draw.choice(["a%", "_b", "%b%", "%", "", "___", "x_y", "a.b"])
        forms += [f"({{T}} LIKE '{pattern}')", f"({{T}} NOT LIKE '{pattern}')"]
        forms += ["({T} LIKE 'a!%%' ESCAPE '!')", "({T} ILIKE 'a%')", "CAST({N} AS BOOLEAN)"]
        forms += ["list_contains(tags, {T})", "({W} IN sizes)", "list_contains(sizes, n)"]
        return self._of(leaves, forms, depth)

    def _small(self, depth):
        return self._of(["n", "1", "2", "3", "(-2)", "0"], [], 0)

    def _of(self, leaves, forms, depth):
        form = self._draw.choice(forms if depth and self._draw.random() < 0.9 else leaves)
        ours, theirs = form if isinstance(form, Sql) else (form, form)
        makers = {"N": self.number, "W": self.whole, "T": self.text, "C": self.condition}
        makers["S"] = self._small
        kinds = [part[0] for part in ours.split("{")[1:]]
        parts = [makers[kind](depth - 1) for kind in kinds]
        for kind in set(kinds):
            ours, theirs = (each.replace(f"{{{kind}}}", "{}") for each in (ours, theirs))
        return Sql(ours.format(*(p.ours for p in parts)), theirs.format(*(p.theirs for p in parts)))
