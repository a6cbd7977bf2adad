"""Write the table in serving.md of what each back end supports, by trying each example in each.

python docs/support_table.py
"""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

import shardmill
from shardmill.core.manifest import read_manifest
from shardmill.dataset.export.onnx.model import export
from shardmill.engine.state import load_fitted
from shardmill.recipe.op import OPS

PAGE = Path(__file__).with_name("serving.md")
TABLE = re.compile(r"(?<=<!-- support_table.py writes this table. -->\n\n)(\|.*\n)*")
ROWS = pa.table(
    {
        "x": [1.5, 4.0],
        "s": ["ab", "cd"],
        "t": ["2026-01-31", "2026-02-01"],
        "digits": ["26013100", "26020123"],
        "tags": [["ab"], []],
        "y": [0, 1],
    }
)
SETTINGS = {
    "bucketize": 4,
    "clip": {"min": 0},
    "date_part": "day",
    "extract": "a.",
    "hash": 9,
}
EXPRESSIONS = {
    "arithmetic, `abs`, `round`, `floor`, `ceil`, `sqrt`": (
        "abs(round(x, 1) + floor(x) * ceil(x) - sqrt(x) / x % 2)"
    ),
    "`ln`, `power`": "ln(x) + power(x, 3)",
    "a comparison, rounding or bucket of `ln` or `power`": "ln(x) > 1",
    "comparisons, `AND`, `OR`, `NOT`, `IN`, `BETWEEN`, `IS NULL`, `LIKE`": (
        "x BETWEEN 1 AND 2 AND (s IN ('a') OR NOT s LIKE 'a%' OR s < 'b' OR x IS NULL)"
    ),
    "ordering two texts, neither of them a constant": "CAST(s AS VARCHAR) < t",
    "`CASE`, `CAST`, `coalesce`, `nullif`, `concat`; `least` and `greatest` of numbers": (
        "CASE WHEN least(x, 2) < greatest(x, 1) THEN concat(nullif(s, 'a'), CAST(x AS INTEGER)) "
        "ELSE coalesce(s, t) END"
    ),
    "`lower`": "lower(s)",
    "`length` of text": "length(s)",
    "`substring`": "substring(s, 2)",
    "`len` of a list, `list_contains`": "len(tags) > 0 AND list_contains(tags, s)",
    "`date_diff`, `epoch`, `to_timestamp`": "date_diff('second', t, to_timestamp(x)) + epoch(t)",
    "`strptime`": "epoch(strptime(t, '%Y-%m-%d'))",
}


def examples() -> dict[str, dict[str, Any]]:
    """A feature for each built-in op, for some of their settings, and for each part of SQL."""
    found = {}
    for name in sorted(OPS.built_in):
        step = {name: SETTINGS.get(name)}
        op = (
            shardmill.Recipe(label="y", features=[{"columns": "x", "ops": step}]).features[0].ops[0]
        )
        column = "t" if name == "date_part" else "s" if op.op.takes.name == "TEXT" else "x"
        found[f"`{name}`"] = {"columns": column, "ops": step}
    found["`categorify` with `unseen_buckets`"] = {
        "columns": "s",
        "ops": {"categorify": {"unseen_buckets": 2}},
    }
    found["`date_part` with a pattern of digits alone, such as `%y%m%d%H`"] = {
        "columns": "digits",
        "ops": {"date_part": {"part": "day", "format": "%y%m%d%H"}},
    }
    found["`date_part` with separators and `%Y %y %m %d %H %M %S`"] = {
        "columns": "t",
        "ops": {"date_part": {"part": "day", "format": "%Y-%m-%d"}},
    }
    found["`date_part` with any other pattern"] = {
        "columns": "t",
        "ops": {"date_part": {"part": "day", "format": "%Y-%m-%j"}},
    }
    found["`cross`"] = {"cross": ["s", "t"], "ops": "categorify"}
    found["`history`"] = {"columns": "x", "history": {"by": "s", "last": 2}}
    found["`window`"] = {"columns": "x", "window": {"by": "s", "take": "sum"}}
    return found | {f"SQL: {name}": {"expr": sql} for name, sql in EXPRESSIONS.items()}


def support_of(feature: dict[str, Any]) -> tuple[str, ...]:
    """Whether the transformer, Keras and ONNX take a feature."""
    recipe = {"label": "y", "order": "input", "features": [feature | {"names": "f"}]}
    with tempfile.TemporaryDirectory() as folder:
        shardmill.Encoder(recipe=recipe).fit(ROWS).save(folder)
        dataset = shardmill.load(folder)
        return tuple(
            map(
                _answer,
                [
                    lambda: dataset.transform(ROWS),
                    dataset.keras_preprocessor,
                    lambda: export(load_fitted(folder, read_manifest(folder))),
                ],
            )
        )


def _answer(build: Callable[[], object]) -> str:
    try:
        build()
    except shardmill.BadInput:
        return "Refused"
    return "Yes"


def current_page() -> str:
    """The page, with the table as the back ends stand."""
    # Ops that fare alike share a row.
    rows: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, feature in examples().items():
        rows.setdefault((name if "expr" in feature else "", support_of(feature)), []).append(name)
    lines = ["| In the recipe | Shards and the transformer | Keras | ONNX |", "|---|---|---|---|"]
    lines += [f"| {', '.join(names)} | {' | '.join(key[1])} |" for key, names in rows.items()]
    return TABLE.sub(lambda _: "\n".join([*lines, ""]), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
