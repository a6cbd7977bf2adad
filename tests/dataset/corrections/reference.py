"""What a fresh run over two logs would write, as plain loops. It imports nothing of shardmill.

Times are whole seconds, and durations whole hours, such as `36h`.
"""

import statistics


def seconds(duration):
    return int(duration.removesuffix("h")) * 3600 if duration else 0


def as_list(given):
    return [given] if isinstance(given, str) else given


def has_same_key(one, other, by):
    return all(one[name] != "" and one[name] == other[name] for name in as_list(by))


def events_of(rows, recipe, forgotten):
    """The rows that are neither bad, filtered out nor forgotten, with their places in the input."""
    kept = (row for row in rows if row["user"] not in forgotten and row["time"] != "")
    if recipe.get("filter"):
        kept = (row for row in kept if row["item"] != "i0")
    return [row | {"place": place} for place, row in enumerate(kept)]


def seen_by(row, rule, rows, orders, recipe):
    """The events that a row's history or window sees, oldest first."""
    delay, span = seconds(rule.get("delay")), seconds(rule.get("over") or rule.get("within"))
    sees_ties = recipe["time"].get("ties") == "input_order" and not delay and "from" not in rule
    found = []
    for other in orders if "from" in rule else rows:
        is_earlier = other["time"] < row["time"] - delay
        is_earlier |= sees_ties and other["time"] == row["time"] and other["place"] < row["place"]
        has_expired = span and other["time"] < row["time"] - span
        passes = "where" not in rule or other["click"]
        if is_earlier and not has_expired and passes and has_same_key(row, other, rule["by"]):
            found.append(other)
    return sorted(found, key=lambda other: (other["time"], other["place"]))


def window(row, rule, column, seen):
    """With None for missing."""
    seen = [other for other in seen if other[column] != ""]
    values, take = [other[column] for other in seen], rule["take"]
    if take == "decayed_sum":
        half_life = seconds(rule["half_life"])
        return sum(o[column] * 0.5 ** ((row["time"] - o["time"]) / half_life) for o in seen)
    if take in ("count", "sum", "distinct"):
        return {"count": len, "sum": sum, "distinct": lambda own: len(set(own))}[take](values)
    if len(values) < (2 if take == "std" else 1):
        return None
    if take in ("last", "since_last"):
        return values[-1] if take == "last" else row["time"] - seen[-1]["time"]
    return {"mean": statistics.mean, "min": min, "max": max, "std": statistics.stdev}[take](values)


def credited(label, rows, orders):
    """By a row's place, its orders, earliest first."""
    within, found = seconds(label["within"]), {}
    for order in sorted(orders, key=lambda order: order["time"]):
        candidates = [
            row
            for row in rows
            if has_same_key(row, order, label["on"]) and 0 <= order["time"] - row["time"] <= within
        ]
        candidates.sort(key=lambda row: (row["time"], row["place"]))
        rule = label.get("credit", "last")
        for row in {"last": candidates[-1:], "first": candidates[:1], "all": candidates}[rule]:
            found.setdefault(row["place"], []).append(order)
    return found


def label_of(row, label, orders):
    if label.get("take") == "sum":
        return sum(order["amount"] or 0 for order in orders)
    if label.get("take") == "delay":
        return orders[0]["time"] - row["time"] if orders else seconds(label["within"])
    return int(bool(orders))


def with_sessions(rows, gap):
    last = {}
    for row in sorted(rows, key=lambda row: (row["time"], row["place"])):
        time, number = last.get(row["user"], (None, 0))
        number += time is None or row["time"] - time > gap
        last[row["user"]] = row["time"], number
        row["session"] = f"{row['user']}#{number}" if row["user"] else ""


def features_of(row, recipe, rows, orders):
    """A row's features by name, with tokens in place of ids."""
    found = {}
    for feature in recipe["features"]:
        column, name = feature["columns"], feature.get("names", feature["columns"])
        if rule := feature.get("history"):
            seen = seen_by(row, rule, rows, orders, recipe)
            found[name] = [other[column] for other in seen][-rule["last"] :]
        elif rule := feature.get("window"):
            found[name] = window(row, rule, column, seen_by(row, rule, rows, orders, recipe))
        else:
            found[name] = row[column]
    return found


def reads_users_of_orders(recipe):
    """An order can be told to be a forgotten user's only by a recipe that reads that column."""
    read = [name for label in recipe["label"] for name in label.get("on", ())]
    for feature in recipe["features"]:
        if "from" in (rule := feature.get("history") or feature.get("window") or {}):
            read += [feature["columns"], *as_list(rule["by"])]
    return "user" in read


def fresh_run(recipe, rows, orders, forgotten=(), mature_until=None):
    """By its number `n`, each row that would be published, and the numbers of those that wait."""
    rows = events_of(rows, recipe, forgotten)
    orders = events_of(orders, {}, forgotten if reads_users_of_orders(recipe) else ())
    if "sessions" in recipe:
        with_sessions(rows, seconds(recipe["sessions"]["gap"]))
    labels = [label for label in recipe["label"] if "from" in label]
    credits = {label["name"]: credited(label, rows, orders) for label in labels}
    published, waiting = {}, set()
    for row in rows:
        if labels and row["time"] > mature_until:
            waiting.add(row["n"])
            continue
        published[row["n"]] = features = features_of(row, recipe, rows, orders)
        for label in labels:
            own = credits[label["name"]].get(row["place"], [])
            features[label["name"]] = label_of(row, label, own)
        if not labels:
            features["click"] = row["click"]
    return published, waiting
