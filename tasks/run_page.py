"""What a run says: its notes as they arise, and at its end a summary and the report's sections."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import Artifact, MarkdownArtifact, TableArtifact
from prefect.events import emit_event

from shardmill.core.manifest import Manifest
from shardmill.core.progress import listener
from shardmill.errors import ShardmillError, readable
from shardmill.report.markdown import as_markdown, has_markup, markdown_table, slug
from shardmill.report.model import Notes, Section, Table
from shardmill.report.outcome import counted, losses, totals
from shardmill.report.plain import plain_sections
from shardmill.stages.page import Page
from shardmill.tasks.earlier_runs import erase_from_runs
from shardmill.tasks.state_messages import without_values
from shardmill.tasks.watch import DONE, Watch

# A state's message is a line or two above the log, which has every note.
NOTES_IN_MESSAGE = 3


class RunPage(Page):
    """A run's page in the UI. `reword` puts a message in its reader's terms: flags or form."""

    def __init__(self, job: str, watch: Watch, reword: Callable[[str], str]) -> None:
        super().__init__()
        self.watch = watch
        self.is_server_lost = False
        self._information: list[str] = []
        self._job = job
        self._reword = reword

    def say(self, note: str) -> None:
        """Add a note to the one list that the terminal, the result and the page all show."""
        if note not in self.notes:
            self.notes.append(note)
            get_run_logger().warning("%s", self._reword(note))
            listener.get().noted(note)

    def inform(self, note: str) -> None:
        """Add a note that is no warning."""
        if note not in self.notes:
            self.notes.append(note)
            self._information.append(note)
            get_run_logger().info("%s", self._reword(note))
            listener.get().noted(note)

    def log(self, line: str) -> None:
        """Add a line to the log and the summary alone, since the terminal has its own way."""
        self._information.append(line)
        get_run_logger().info("%s", line)

    def emit(self, event: str, dataset: str, payload: dict[str, Any]) -> None:
        """Tell Prefect's automations of something that has happened to a dataset."""
        resource = {"prefect.resource.id": readable(f"shardmill.dataset.{dataset}")}
        message = self._reword(payload["message"])
        emit_event(event, resource, payload=payload | {"message": message, "dataset": dataset})

    def erase_from_earlier_runs(self, roots: Sequence[str], has_key: Callable[[str], bool]) -> None:
        """Take forgotten keys off the pages of the runs that wrote to some folders."""
        artifacts, runs, is_in_events = erase_from_runs(roots, has_key)
        if artifacts or runs:
            self.inform(
                f"Deleted from Prefect, as they may have shown the keys: "
                f"{counted(artifacts, 'artifact')} and {counted(runs, 'run')}."
            )
        if is_in_events:
            self.say(
                "Prefect's event feed repeats a run's message that quotes a key, and it cannot "
                "delete an event. They expire after PREFECT_EVENTS_RETENTION_PERIOD, which is 7 "
                "days by default."
            )

    def show_result(self, manifest: Manifest, out: str, report: str) -> str:
        """Show what was published, and give the message of the run's final state."""
        lines = [totals(manifest), *losses(manifest)]
        paths = [readable(f"Output: {out}"), readable(f"Report: {report}")]
        get_run_logger().info("%s", "\n".join([*lines, *paths]))
        lines += map(self._reword, self._information)
        self._send([*lines, *paths], DONE)
        shown = [f"Warning: {warning}" for warning in self._warnings[:NOTES_IN_MESSAGE]]
        if more := len(self._warnings[NOTES_IN_MESSAGE:]):
            shown.append(f"And {more:,} more in the log.")
        return " ".join([*lines, *shown, " ".join(paths)])

    def show_failure(self, error: ShardmillError) -> str:
        """Show an error, and give the message of the run's final state."""
        message = self._reword(str(error))
        level = logging.INFO if self.watch.was_cancelled else logging.ERROR
        get_run_logger().log(level, "%s", message)
        self._send([message], "cancelled" if self.watch.was_cancelled else "failed")
        return without_values(message)

    def show_crash(self) -> None:
        """Show where a signal or a fault of the program ended the run. Prefect logs the cause."""
        self._send([], "stopped")

    @property
    def _warnings(self) -> list[str]:
        return [self._reword(note) for note in self.notes if note not in self._information]

    def _send(self, summary: list[str], outcome: str) -> None:
        lead = [Notes("Summary", summary), Notes("Warnings", self._warnings)]
        text = "\n\n".join(as_markdown(part) for part in lead if part.lines)
        # The UI lists the newest artifact first.
        artifacts = _artifacts(self._job, self.sections)
        if text:
            key = f"{self._job}-summary"
            artifacts.append(MarkdownArtifact(markdown=text, key=key, description="Summary"))
        trouble = self.watch.finish(artifacts, outcome)
        self.is_server_lost = not self.watch.server_answers()
        if self.is_server_lost:
            self.say("The Prefect server stopped answering, so its record of this run is partial.")
        elif trouble:
            self.say(f"Prefect did not store all of this run's artifacts ({readable(trouble)}).")


def _artifacts(job: str, sections: Sequence[Section]) -> list[Artifact]:
    plain = list(plain_sections(sections))
    artifacts = [_table(job, each) for each in plain if isinstance(each, Table) and each.rows]
    if others := [as_markdown(section) for section in plain if not isinstance(section, Table)]:
        plots = "\n\n".join(others)
        artifacts.append(MarkdownArtifact(markdown=plots, key=f"{job}-plots", description="Plots"))
    return artifacts


def _table(job: str, table: Table) -> Artifact:
    """One of Prefect's UIs renders a table's cells as Markdown, and the other shows any escapes.

    Only an escaped Markdown table reads the same in both, but it cannot be searched.
    """
    key, heading = f"{job}-{slug(table.title)}", as_markdown(table)
    if has_markup(table):
        return MarkdownArtifact(markdown=markdown_table(table), key=key, description=heading)
    return TableArtifact(table=table.shown_rows, key=key, description=heading)
