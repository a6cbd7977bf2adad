"""Cases for the JSON kernels, against Python's parser."""

import json

import numpy as np

from shardmill.kernels.json_values import find_lines
from shardmill.plugins.formats import json_columns, jsonl
from shardmill.plugins.formats.dialect import padded

KEYS = ["a", "b", "a.b", "é", 'q"', "", "a long key of many letters", "b.c", "c"]
NAMES = [*KEYS, "a.b.c", "b.a", "a.é", "absent"]
LETTERS = 'ab \\"/\n\t\0é€\U0001f600{}[],:'
WORDS = [
    "null",
    "true",
    "false",
    "NaN",
    "Infinity",
    "-Infinity",
    "0",
    "-0",
    "1.50",
    "1E+5",
    "9" * 30,
]
DAMAGE = [*'\\"{}[],: \t\r0-.eu\x01', "\\ud83d", "\\udc00", "\\u00", "nul", "[" * 70]


def value(draw, depth):
    kind = draw.random()
    if kind < 0.4:
        text = "".join(draw.choices(LETTERS, k=draw.choice([0, 1, 3, 9, 20])))
        return json.dumps(text, ensure_ascii=draw.random() < 0.5)
    if kind < 0.7 or not depth:
        return draw.choice(WORDS)
    if kind < 0.85:
        return f"[{joined(draw, [value(draw, depth - 1) for _ in range(draw.randrange(4))])}]"
    return record(draw, depth - 1)


def record(draw, depth):
    keys = draw.choices(KEYS, k=draw.randrange(5))
    spelt = [json.dumps(key, ensure_ascii=draw.random() < 0.5) for key in keys]
    members = [f"{key}{space(draw)}:{space(draw)}{value(draw, depth)}" for key in spelt]
    return f"{{{joined(draw, members)}}}"


def joined(draw, parts):
    return ",".join(f"{space(draw)}{part}{space(draw)}" for part in parts) or space(draw)


def space(draw):
    return draw.choice(["", "", "", " ", "\t\r "])


def check(draw, folder=None):
    """Compare one case, and say which parser took it."""
    lines = [space(draw) + record(draw, 3) + space(draw) for _ in range(draw.randint(1, 3))]
    for _ in range(draw.choice([0, 0, 1, 2])):
        at = draw.randrange(len(lines[0]) + 1)
        lines[0] = lines[0][:at] + draw.choice(["", *DAMAGE]) + lines[0][at + draw.randrange(2) :]
    data, size = padded("".join(f"{line}\n{space(draw)}\n" for line in lines).encode())
    lines = [line for line in lines if line.strip(" \t\r")]
    spans, numbers = np.empty((len(lines), 2), np.int32), np.empty(len(lines), np.int64)
    assert find_lines(data, size, spans, numbers) == len(lines)

    names = draw.sample(NAMES, draw.randint(1, 3))
    lists = [name for name in names if draw.random() < 0.5]
    records = [jsonl._record(line.encode()) for line in lines]
    is_valid, faults = all(isinstance(each, dict) for each in records), {}
    expected = {
        name: jsonl._column(name, jsonl._values(name, records), name in lists, faults)
        for name in (names if is_valid else ())
    }
    try:
        found = json_columns.columns_of(data, spans, names, lists)
    except json_columns.FastPathMiss:
        may_be_left = any("." in name for name in names) or "\\ud" in "".join(lines)
        assert faults or not is_valid or may_be_left
        return "left to Python"
    assert is_valid
    assert not faults
    for name in names:
        found[name].validate(full=True)
        assert found[name].equals(expected[name]), name
    return "parsed by the kernels"
