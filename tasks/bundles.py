"""Many short calls in one Prefect task, each of which keeps a cache record of its own.

Prefect and its server spend as long on a task as we do on 50,000 rows. A bundle that is retried or
run again makes only the calls that have no intact record, so each shard is still cached alone.
"""

from collections.abc import Sequence

from shardmill.core.grouping import FEW_FILES, packed
from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.storage import store
from shardmill.tasks.cache import intact_record, record_type, write_record
from shardmill.tasks.shard_task import PlacedCall

BUNDLE_ROWS = 1_000_000
# They share the task's retries.
MOST_CALLS = 16


class Bundle:
    """Consecutive calls of a stage that runs in the flow's own process."""

    def __init__(self, parts: Sequence[PlacedCall]) -> None:
        first, self.parts = parts[0], parts
        self.task, self.workspace, self.config = first.task, first.workspace, first.config
        self.name = f"{first.names[0]} and {sum(len(part.names) for part in parts) - 1} more"
        self.key = first.prefix + digest([part.key for part in parts])
        # The keys of the parts that any attempt has had to run.
        self.ran: set[str] = set()

    def run(self) -> list[TaskResult]:
        """Give each part's results, from its record or else by running it."""
        results, root = [], self.workspace.root
        for part in self.parts:
            uri = store.join(self.workspace.records_uri, part.key)
            if not (record := intact_record(uri, self.task.result_type, root)):
                record = record_type(self.task.result_type).of(part.run(), root)
                write_record(uri, record)
                self.ran.add(part.key)
            results += record.located(root)
        return results


def bundled(calls: Sequence[PlacedCall]) -> list[PlacedCall | Bundle]:
    """The tasks for some calls. Short ones are bundled only if they are many."""

    def weight(call: PlacedCall) -> int:
        return max(sum(each.rows for each in call.calls), BUNDLE_ROWS // MOST_CALLS)

    if sum(2 * weight(call) <= BUNDLE_ROWS for call in calls) <= FEW_FILES:
        return list(calls)
    return [Bundle(run) if len(run) > 1 else run[0] for run in packed(calls, weight, BUNDLE_ROWS)]
