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

    info = remark

    def all(self, calls, abreast=False):
        results = []
        for call in calls:
            key = digest([call.task.name, call.args, call.kwargs])
            result = call.run(TaskContext(self.workspace.root, key, self._pool))
            results.append(call.task.result_type.model_validate_json(result.model_dump_json()))
        return results

    def close(self):
        self._pool.close()

    def paths(self, results):
        """The files that would be published, by name."""
        files = (file for result in results for file in result.files if file.role != "work")
        return {file.name: Path(file.uri(self.workspace.root)) for file in files}
