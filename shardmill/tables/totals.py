"""Checks on a whole stage's rows, which no single shard can make."""

from collections.abc import Sequence

from shardmill.core.manifest import TaskResult
from shardmill.errors import BadInput
from shardmill.tables.rejects import BAD_ROWS, require_few


def bad_rows_in(results: Sequence[TaskResult]) -> int:
    """The bad rows that some tasks skipped."""
    return sum(result.dropped.get(BAD_ROWS, 0) for result in results)


def require_good_rows(rows: int, bad_rows: int, max_bad_rows: int, otherwise: str = "") -> None:
    """Refuse too many bad rows, or no good ones. `otherwise` says how good ones were left out."""
    require_few(bad_rows, max_bad_rows)
    if rows:
        return
    if bad_rows:
        causes = f"bad or {otherwise}" if otherwise else "bad"
        raise BadInput(f"No rows: all are {causes}. Run with --on-bad-row stop to see why.")
    raise BadInput(f"No rows: all are {otherwise}." if otherwise else "No rows in the input.")
