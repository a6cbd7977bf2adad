"""One run of a job: the stages that it submits, and what it has to say."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from prefect import get_run_logger

from shardmill.core.crew import Crew
from shardmill.core.manifest import Receipt
from shardmill.core.progress import listener
from shardmill.core.sizes import size_text
from shardmill.core.workspace import Workspace
from shardmill.tasks.cache import Record
from shardmill.tasks.runners import Executor
from shardmill.tasks.shard_task import Call, PlacedCall, Terms, prefect_task
from shardmill.tasks.watch import Watch


class Run:
    def __init__(
        self,
        job: str,
        workspace: Workspace,
        crew: Crew,
        executor: Executor,
        watch: Watch,
        terms: Terms,
    ) -> None:
        self.job = job
        self.workspace = workspace
        self.workers = crew.workers
        self.cluster_size = executor.cluster_size
        self.memory = terms.memory
        self.watch = watch
        self.notes: list[str] = []
        self.ran: list[str] = []
        self.cached: list[str] = []
        # The cache keys in use. A finished run removes the work of all others.
        self.keys: set[str] = set()
        # What one stage leaves for a later one to use again.
        self.kept: dict[str, Any] = {}
        self._crew = crew
        self._runner = executor.runner
        self._terms = terms
        self._stages: Counter[str] = Counter()

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            get_run_logger().warning("%s", note)
            listener.get().noted(note)

    def require_space(self, needed: float) -> None:
        """Only a warning, since the need is an estimate and a full disk loses no finished shard."""
        free = self.workspace.free_bytes()
        if free is not None and free < needed:
            self.note(
                f"The output may need about {size_text(needed)}, but {self.workspace.root} has "
                f"{size_text(free)} free. If the disk fills, free some and run again to resume."
            )

    def one(self, call: Call) -> Receipt:
        return self.all([call])[0]

    def all(self, calls: Iterable[Call]) -> list[Receipt]:
        """Run one stage. The receipts, and the first error, come in the order of the calls."""
        calls = list(calls)
        if not calls:
            return []
        self._crew.check()
        stage = calls[0].task.stage
        self._stages[stage] += 1
        prefix = f"{stage}.{self._stages[stage]}."
        shares = self.watch.begin_stage(stage, len(calls))
        placed = [
            PlacedCall(
                call, prefix, self.workspace, self._terms, self._crew, _adding_to(shares, index)
            )
            for index, call in enumerate(calls)
        ]
        # Equal calls would share a folder, so they run once.
        distinct = {call.key: call for call in placed}
        self.keys.update(distinct)
        self.workspace.prune(self.keys, prefix)
        task = prefect_task(stage, self.workspace.records_uri, self._terms.credentials)
        futures = {key: self._runner.submit(task, {"call": call}) for key, call in distinct.items()}
        receipts = []
        for index, call in enumerate(placed):
            future = futures[call.key]
            receipts.append(
                Record.model_validate_json(future.result()).located(self.workspace.root)
            )
            (self.cached if future.state.name == "Cached" else self.ran).append(call.name)
            shares[index] = 1
        self._crew.forget()
        return receipts


def _adding_to(shares: list[float], index: int) -> Callable[[float], None]:
    def advance(share: float) -> None:
        shares[index] = min(shares[index] + share, 1)

    return advance
