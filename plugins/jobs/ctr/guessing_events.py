"""Whether a table is a log of users and items over time, and what its past can tell."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.times import seconds_of
from shardmill.plugins.jobs.ctr.guessing import Guess
from shardmill.plugins.jobs.ctr.guessing_labels import LabelGuess
from shardmill.plugins.jobs.ctr.guessing_names import words_of
from shardmill.plugins.jobs.ctr.guessing_times import EVENT_TIME_NAME
from shardmill.plugins.jobs.ctr.sampling import Sample
from shardmill.recipe.row_rules import YES
from shardmill.tables.values import as_text

# What the two columns may be called, before an optional "id". The likeliest come first.
USER_NAMES = ("user", "u", "customer", "visitor", "member", "reviewer", "buyer", "client", "device")
ITEM_NAMES = (
    *("item", "i", "movie", "product", "sku", "asin", "article", "news", "video", "song", "track"),
    *("book", "ad", "ad ?group", "creative", "offer", "listing", "content"),
)
# With fewer times than this, rows have hardly any past.
FEWEST_TIMES = 5
FILLED_SHARE, HELD_OUT_SHARE = 0.5, 0.2
ROWS_A_USER = 10
HISTORY_ITEMS = 20
COUNT_OPS: list[Any] = ["log"]
# A row with no past is written as 0, which after this op is the mean.
MEAN_OPS: list[Any] = ["standardize"]


class EventLog(NamedTuple):
    """The columns of a log's time, users and items, as the table names them."""

    time: str
    time_format: str
    user: str
    item: str


class PastFeature(NamedTuple):
    """A feature of the rows before each row, as a recipe has it, and the reason for it."""

    keys: dict[str, Any]
    reason: str

    @property
    def use(self) -> str:
        """What the decisions call it."""
        return "history" if "history" in self.keys else f"window: {self.keys['window']['take']}"


def time_column(sample: Sample, guesses: Mapping[str, Guess]) -> str | None:
    """The column that says when each row happened, if every row has it."""
    for name, guessed in guesses.items():
        is_the_time = guessed.time_format and EVENT_TIME_NAME.fullmatch(words_of(name))
        if is_the_time and all(v and v not in guessed.missing for v in sample.columns[name]):
            return name
    return None


def find_log(sample: Sample, guesses: Mapping[str, Guess]) -> EventLog | None:
    """The columns that make a table a log, if it has them all."""
    time = time_column(sample, guesses)
    if not time or len(set(sample.columns[time])) < FEWEST_TIMES:
        return None
    user, item = (_key_column(sample, guesses, names) for names in (USER_NAMES, ITEM_NAMES))
    return EventLog(time, guesses[time].time_format or "", user, item) if user and item else None


def names_a_user(name: str) -> bool:
    """Whether a column's name says that it holds people's ids."""
    return any(_is_named(name, word) for word in USER_NAMES)


def without_passing_users(sample: Sample, log: EventLog, user: Guess) -> Guess:
    """The user's guess, or none if most of the last rows are of users that no earlier row has."""
    seconds = seconds_of(as_text(pa.array(sample.columns[log.time])), log.time_format)
    is_late = seconds >= np.quantile(seconds, 1 - HELD_OUT_SHARE, method="higher")
    users = sample.columns[log.user]
    known = set(compress(users, ~is_late))
    share = float(np.mean([each not in known for each in compress(users, is_late)]))
    # In a few rows of a long log, users look new that are not.
    if share <= 0.5 or len(known) * ROWS_A_USER > sample.rows:
        return user
    reason = f"{share:.0%} of the last rows are of new users, for whom a model has learnt no id"
    doubt = (
        f"has no ids, since {reason}. Its history and rates stand for it. To be able to `forget` a "
        "user, add it with `categorify`"
    )
    return Guess(None, reason, doubt, user.missing)


def with_shared_vocabulary(item: Guess, name: str) -> Guess:
    """The item's guess, with a vocabulary that its history can share."""
    assert item.ops is not None
    *first, last = item.ops
    settings = {} if isinstance(last, str) else last["categorify"]
    return item._replace(ops=[*first, {"categorify": settings | {"shared": name}}])


def past_features(
    log: EventLog,
    names: Mapping[str, str],
    item_ops: list[Any] | None,
    label: tuple[str, LabelGuess, Sequence[str]] | None,
) -> list[PastFeature]:
    """A history, and counts and label rates by user and item. `label` has its sampled values too.

    Each sees only rows of an earlier time, so none can leak a label.
    """
    user, item, time = names[log.user], names[log.item], names[log.time]
    source, is_positive = _label_source(names[label[0]], *label[1:]) if label else (None, None)
    history: dict[str, Any] = {"by": user, "last": HISTORY_ITEMS}
    history |= {"where": is_positive} if is_positive else {}
    which = "with the label 1" if is_positive else "met"
    found = [
        PastFeature(
            {"columns": item, "names": f"{user}_history", "history": history}
            | {"ops": item_ops, "pad_to": HISTORY_ITEMS},
            f"the user's last {HISTORY_ITEMS} items {which}, in the item's own ids: their taste",
        )
    ]

    def window(name: str, of: dict[str, str], reason: str, **rule: Any) -> None:
        ops = MEAN_OPS if rule["take"] == "mean" else COUNT_OPS
        ops = [*ops, *MEAN_OPS] if rule["take"] == "since_last" else ops
        found.append(PastFeature(of | {"names": name, "window": rule, "ops": ops}, reason))

    rows, rate = {"columns": time}, "rate" if is_positive else "mean"
    for key, who, meaning in ((user, "user", "how active"), (item, "item", "how popular")):
        reason = f"the {who}'s earlier rows: {meaning} it is, and how far to trust its {rate}"
        window(f"{key}_count", rows, reason, by=key, take="count")
        if source:
            reason = f"the label's {rate} in the {who}'s earlier rows, never in this one"
            window(f"{key}_{rate}", source, reason, by=key, take="mean")
    if source:
        reason = f"the user's {rate} in the last hour, since one visit's labels are alike"
        window(f"{user}_{rate}_1h", source, reason, by=user, take="mean", over="1h")
    reason = "the seconds since the user's last row, which tell a new visit from one under way"
    window(f"{user}_pause", rows, reason, by=user, take="since_last")
    return found


def _key_column(sample: Sample, guesses: Mapping[str, Guess], words: Sequence[str]) -> str | None:
    """The likeliest column of ids that has one of some names."""

    def holds_ids(name: str, guessed: Guess) -> bool:
        if not guessed.holds_tokens:
            return False
        filled = [value for value in sample.columns[name] if value and value not in guessed.missing]
        return len(filled) >= FILLED_SHARE * sample.rows and len(set(filled)) > 1

    for word in words:
        for name, guessed in guesses.items():
            if _is_named(name, word) and holds_ids(name, guessed):
                return name
    return None


def _is_named(name: str, word: str) -> bool:
    # `u` alone says too little, and `device` is more often its kind.
    ending = " ?id" if word in ("u", "i", "device", "client", "content") else "( ?id)?"
    return bool(re.fullmatch(word + ending, words_of(name)))


def _label_source(
    name: str, label: LabelGuess, values: Sequence[str]
) -> tuple[dict[str, str], dict[str, Any] | None]:
    """What a window takes to average the label, and for 0 or 1, the test that a row has 1."""
    if "kind" in label.settings:
        return {"columns": name}, None
    if not label.settings and set(values) - label.missing <= {"", "0", "1", "0.0", "1.0"}:
        return {"columns": name}, {"column": name, "at_least": 1}
    words = [word.lower() for word in label.settings.get("positive", YES)]
    # A file that stores numbers spells them in its own way.
    words += ["1", "1.0"] if {"1", "+1", "1.0"} & set(words) else []
    listed = ", ".join("'{}'".format(word.replace("'", "''")) for word in dict.fromkeys(words))
    test = 'lower(CAST("{}" AS VARCHAR)) IN ({})'.format(name.replace('"', '""'), listed)
    return {"expr": f"CASE WHEN {test} THEN 1 ELSE 0 END"}, {"expr": test}
