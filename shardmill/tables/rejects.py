"""What becomes of bad rows: the first one stops the run, or each is set aside and counted."""

import json
from collections.abc import Iterable

from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.tables.rows import Reject

BAD_ROWS = "bad"
SKIPPING_ADVICE = "To set such rows aside, use --on-bad-row skip."


class Rejects:
    """The bad rows of one shard. `limit` is how many may be skipped; 0 stops at the first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rejects: list[Reject] = []

    def __len__(self) -> int:
        return len(self._rejects)

    def add(self, rejects: Iterable[Reject]) -> None:
        """Set rows aside, or refuse them if they pass the limit."""
        self._rejects += rejects
        if self._rejects and not self._limit:
            raise BadInput(f"{self._rejects[0]} {SKIPPING_ADVICE}")
        require_few(len(self), self._limit, f"The first: {self._rejects[0]}" if self else "")

    def save(self, task: TaskContext, shard_name: str) -> None:
        """Write the rows that were set aside, if any."""
        if not self._rejects:
            return
        with task.create(f"rejects/{shard_name}.jsonl", "rejects") as file:
            for reject in self._rejects:
                place = {"file": reject.file, reject.unit: reject.line, "column": reject.column}
                record = place | {"cause": reject.cause, "text": reject.text}
                file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            file.rows = len(self)


def require_few(bad_rows: int, limit: int, detail: str = "") -> None:
    """Refuse more bad rows than the limit."""
    if bad_rows > limit:
        raise BadInput(
            f"More than {limit:,} rows are bad. Mend the input, or raise `max_bad_rows`. {detail}"
        )
