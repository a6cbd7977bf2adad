"""What an encoder has learnt: as values, in a run's folder, and as bytes for a pickle."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.core.base import require_readable
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.dataset.daily.journal import Journal, Publication, journal_of
from shardmill.dataset.daily.recording import facts_of
from shardmill.engine import profile
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted, fitted_from_json, save_table
from shardmill.errors import BadInput
from shardmill.report.audit import Audit
from shardmill.stages.ctr.dataset import JOB, RecipeDataset, publish_dataset
from shardmill.stages.run import Run
from shardmill.stages.runner import InlineRunner
from shardmill.storage import in_memory, store
from shardmill.tables.schema import Schema

PICKLE_VERSION = 1


class LazyAudit:
    """An audit that is made when it is first asked for. Most fits, as in a search, never ask."""

    def __init__(self, audit: Audit | Callable[[], Audit]) -> None:
        self._audit = audit

    def get(self) -> Audit:
        """The audit. Once it is made, its sample is let go."""
        if not isinstance(self._audit, Audit):
            self._audit = self._audit()
        return self._audit


@dataclass(frozen=True)
class EncoderState:
    """Fitted state with its tables in hand, and what the rows that it was fitted on were like."""

    # It names no files: `placed` gives it some.
    state: Fitted
    tables: dict[str, pa.Table]
    schema: Schema
    profile: Profile
    # A digest of those rows, if the recipe has histories or windows, whose past counts them.
    rows_digest: str | None
    audit: LazyAudit = field(default_factory=lambda: LazyAudit(Audit()))

    @classmethod
    def of(cls, fitted: Fitted, schema: Schema, rows: Profile, rows_digest: str | None) -> Self:
        """Take a run's state out of its folder in memory."""
        tables = {name: in_memory.get(file.uri(fitted.root)) for name, file in fitted.files.items()}
        return cls(replace(fitted, root="", files={}), tables, schema, rows, rows_digest)

    def placed(self, root: str, folder: str = "state") -> Fitted:
        """The state, with its tables as files under a root."""
        task = TaskContext(root, folder)
        for name, table in self.tables.items():
            save_table(task, name, table)
        return replace(self.state, root=root, files={file.name: file for file in task.files})

    def save(self, location: str) -> None:
        """Publish the state as a dataset that has no rows."""
        workspace = Workspace(store.absolute(location))
        with workspace.locked():
            workspace.recover()
            old = workspace.published()
            if old and (old.job != JOB or old.shards):
                raise BadInput(f"{workspace.root} holds a dataset. Save to another folder.")
            run = Run(JOB, workspace, InlineRunner(WorkerPool()))
            fitted = self.placed(workspace.root, workspace.task_folder(f"save.{uuid4().hex}"))
            number = journal_of(old).number + 1 if old else 1
            journal = Journal(publications=(Publication(number=number, **facts_of(fitted)),))
            details = {"format": fitted.recipe.output.format, "schema": self.schema}
            profiles, audit = {"rows": self.profile}, self.audit.get()
            dataset = RecipeDataset(
                fitted, journal, (), {}, details | {"first_rows": []}, profiles, (), audit
            )
            publish_dataset(run, dataset)

    def to_plain(self) -> dict[str, Any]:
        """All of it in the stored formats, which no later release's classes have to match."""
        return {
            "format_version": PICKLE_VERSION,
            "state": self.state.to_json(),
            "tables": {name: _as_parquet(table) for name, table in self.tables.items()},
            "schema": json.dumps(self.schema),
            "profile": profile.to_json(rows=self.profile),
            "rows_digest": self.rows_digest,
            "audit": self.audit.get().to_json(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """What `to_plain` gave, in any release."""
        require_readable("The pickled encoder", plain.get("format_version"), PICKLE_VERSION)
        schema = json.loads(plain["schema"])
        state = fitted_from_json("The pickled encoder", plain["state"], "", {}, schema)
        tables = {
            name: pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            for name, content in plain["tables"].items()
        }
        rows = profile.from_json(plain["profile"])["rows"]
        audit = Audit.from_json(plain["audit"]) if "audit" in plain else Audit()
        return cls(state, tables, schema, rows, plain["rows_digest"], LazyAudit(audit))


def _as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
    return bytes(sink.getvalue())
