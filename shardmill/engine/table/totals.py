"""Checks on a whole stage's rows, which no single shard can make."""

from collections.abc import Sequence

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.engine.table.rejects import BAD_ROWS, require_few


def bad_rows_in(receipts: Sequence[Receipt]) -> int:
    return sum(receipt.dropped.get(BAD_ROWS, 0) for receipt in receipts)


def require_good_rows(rows: int, bad_rows: int, max_bad_rows: int, otherwise: str = "") -> None:
    """`otherwise` says how good rows may have been left out."""
    require_few(bad_rows, max_bad_rows)
    if rows:
        return
    causes = " or ".join(filter(None, ["bad" * bool(bad_rows), otherwise]))
    advice = " Run with --on-bad-row stop to see why." * bool(bad_rows)
    raise BadInput(f"No rows: all are {causes}.{advice}" if causes else "No rows in the input.")
