"""Label rates and counts for columns of many tokens, most of which are too rare to learn alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardmill.plugins.jobs.ctr.guessing import Guess
from shardmill.plugins.jobs.ctr.guessing_events import names_a_user

MANY_TOKENS = 40
# So many rows give a rate to within about 0.05. With fewer, a model learns a token's noise.
ROWS_FOR_AN_ID = 100
# A smaller table would have hardly an id left.
FEWEST_ROWS = 1000


def with_rates(name: str, guessed: Guess, values: Sequence[Any]) -> Guess:
    """A column's guess with an out-of-fold label rate and a count, if it has many tokens."""
    if not guessed.holds_tokens:
        return guessed
    counts = Counter(value for value in values if value and value not in guessed.missing)
    if len(counts) <= MANY_TOKENS:
        return guessed
    assert guessed.ops is not None
    reason, ops = (
        f"{guessed.reason}. Also its rate and count, since rare ones tell little",
        guessed.ops,
    )
    # `forget` finds a user's rows by an id of their own.
    if len(values) >= FEWEST_ROWS and not names_a_user(name):
        ops = [*ops[:-1], {"categorify": {"order": "frequency", "min_count": ROWS_FOR_AN_ID}}]
        reason += " and share an id"
    return guessed._replace(ops=ops, reason=reason, has_rates_too=True)
