"""Checks on a whole stage's rows, which no single shard can make."""

from collections.abc import Sequence

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.plugins.table.rejects import BAD_ROWS, require_few


def require_good_rows(receipts: Sequence[Receipt], max_bad_rows: int) -> None:
    bad_rows = sum(receipt.dropped.get(BAD_ROWS, 0) for receipt in receipts)
    require_few(bad_rows, max_bad_rows)
    if not any(receipt.rows for receipt in receipts):
        why = (
            ": all are bad. Run with --on-bad-row stop to see why" if bad_rows else " in the input"
        )
        raise BadInput(f"No rows{why}.")
