"""The rules over time as plain loops, and logs to try them on."""

import csv
from collections import Counter
from fractions import Fraction

from hypothesis import strategies as st

COLUMNS = ["id", "user", "item", "time", "x", "click"]
events = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["a", "a", "a", "b", "b", "c", ""]),
        "item": st.sampled_from(["p", "q", "r", "s", "t"]),
        "time": st.integers(0, 12),
        "x": st.none() | st.sampled_from([0.1, -2.5, 7.0, 1e12, 3.25]),
        "click": st.integers(0, 1),
    }
)
logs = st.lists(events, min_size=1, max_size=30).map(
    lambda rows: [row | {"id": number} for number, row in enumerate(rows)]
)


def write_log(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(rows)
    return path


def in_order(rows):
    return sorted(rows, key=lambda row: (row["time"], row["id"]))


def seconds(duration):
    return int(duration.removesuffix("s")) if duration else 0


def key_of(row, by):
    key = tuple(row[name] for name in ([by] if isinstance(by, str) else by))
    return None if "" in key else key


def visible(rows, row, rule, ties):
    """The rows that one row sees under a history's or window's rule, oldest first."""
    span, delay = seconds(rule.get("over") or rule.get("within")), seconds(rule.get("delay"))
    found = []
    for other in in_order(rows):
        is_earlier = other["time"] < row["time"] - delay
        if ties == "input_order" and not delay:
            is_earlier = (other["time"], other["id"]) < (row["time"], row["id"])
        if not is_earlier or (span and other["time"] < row["time"] - span):
            continue
        is_same_key = key_of(row, rule["by"]) and key_of(row, rule["by"]) == key_of(
            other, rule["by"]
        )
        if is_same_key and (other["click"] or "where" not in rule):
            found.append(other)
    return found


def history(rows, row, rule, ties, column="item"):
    return [other[column] for other in visible(rows, row, rule, ties)][-rule["last"] :]


def window(rows, row, rule, ties):
    """With -1 for missing."""
    seen = [other for other in visible(rows, row, rule, ties) if other["x"] is not None]
    values = [Fraction(other["x"]) for other in seen]
    if rule["take"] in ("count", "sum"):
        return len(values) if rule["take"] == "count" else float(sum(values))
    if not values:
        return -1
    if rule["take"] == "since_last":
        return row["time"] - seen[-1]["time"]
    return float(
        {"mean": sum(values) / len(values), "min": min(values), "max": max(values)}[rule["take"]]
    )


def core(rows, least):
    while True:
        counts = {column: Counter(row[column] for row in rows) for column in least}
        kept = [r for r in rows if all(r[c] and counts[c][r[c]] >= n for c, n in least.items())]
        if len(kept) == len(rows):
            return rows
        rows = kept


def with_sessions(rows, gap):
    last, names = {}, {}
    for row in in_order(rows):
        time, number = last.get(row["user"], (None, 0))
        number += time is None or row["time"] - time > gap
        last[row["user"]] = row["time"], number
        names[row["id"]] = f"{row['user']}#{number}" if row["user"] else ""
    return [row | {"session": names[row["id"]]} for row in rows]


def last_splits(rows, validation, test):
    splits = {}
    for row in rows:
        own = [other["id"] for other in in_order(rows) if other["user"] == row["user"]]
        following = len(own) - 1 - own.index(row["id"])
        if not row["user"] or len(own) <= validation + test or following >= validation + test:
            splits[row["id"]] = "train"
        else:
            splits[row["id"]] = "test" if following < test else "validation"
    return splits
