"""A run whose tasks are plain calls, for testing stages many times over without a server."""

import tempfile
from pathlib import Path

from shardmill.core.pool import WorkerPool
from shardmill.core.workspace import Workspace
from shardmill.stages.ctr import write as writing
from shardmill.stages.ctr.fit import FitRows, fit_steps, unfitted
from shardmill.stages.run import Run
from shardmill.stages.runner import InlineRunner


class DirectRun(Run):
    def __init__(self, folder, workers=1):
        workspace = Workspace(tempfile.mkdtemp(dir=folder))
        super().__init__("test", workspace, InlineRunner(WorkerPool(workers)))
        self.notes = self.page.notes

    def all(self, calls, single_threaded=False):
        """Each result goes through JSON, as it does on its way into Prefect's cache."""
        calls = list(calls)
        results = super().all(calls, single_threaded=single_threaded)
        return [
            call.task.result_type.model_validate_json(result.model_dump_json())
            for call, result in zip(calls, results, strict=True)
        ]

    def close(self):
        self.runner.pool.close()

    def paths(self, results):
        """The files that would be published, by name."""
        files = (file for result in results for file in result.files if file.role != "work")
        return {file.name: Path(file.uri(self.workspace.root)) for file in files}


def fit(run, plan, shards, mode):
    """Compile the plan for these shards' files, and fit its state to their rows."""
    return fit_steps(run, unfitted(run, plan, FitRows(shards)), FitRows(shards), mode)


def write(run, shards, fitted, mode, rows_per_shard, **settings):
    """Write these shards' rows, as a first run does."""
    group = writing.WriteGroup(shards, mode, rows_per_shard)
    return writing.write(run, [group], fitted, **settings)[0]
