"""A run whose tasks are plain calls, for testing stages many times over without a server."""

import tempfile
from pathlib import Path
from uuid import uuid4

from shardmill.core.identity import digest
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.tasks.run import Run
from shardmill.tasks.run_page import RunPage
from shardmill.tasks.runners import Executor
from shardmill.tasks.shard_task import RunConfig
from shardmill.tasks.watch import Watch


class DirectRun(Run):
    def __init__(self, folder, workers=1):
        workspace = Workspace(tempfile.mkdtemp(dir=folder))
        page = RunPage("test", Watch(uuid4()), str)
        super().__init__("test", workspace, WorkerPool(workers), Executor(None), page, RunConfig())

    def remark(self, note):
        self.notes.append(note)

    def all(self, calls):
        receipts = []
        for call in calls:
            key = digest([call.task.name, call.args, call.kwargs])
            task = TaskContext(self.workspace.root, key, self._pool)
            receipt = call.task.function(task, *call.args, **call.kwargs)
            receipts.append(receipt.model_validate_json(receipt.model_dump_json()))
        return receipts

    def close(self):
        self._pool.close()

    def paths(self, receipts):
        """The files that would be published, by name."""
        files = (file for receipt in receipts for file in receipt.files if file.role != "work")
        return {file.name: Path(file.uri(self.workspace.root)) for file in files}
