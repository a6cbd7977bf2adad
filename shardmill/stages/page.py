"""What a run has to say. Under Prefect, a subclass also shows it in the terminal and the UI."""

from collections.abc import Callable, Sequence
from typing import Any

from shardmill.report.model import Section


class Page:
    """A run's notes, and the sections of its report."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.sections: Sequence[Section] = ()

    def say(self, note: str) -> None:
        """Add a warning to the notes."""
        if note not in self.notes:
            self.notes.append(note)

    def inform(self, note: str) -> None:
        """Add a note that is no warning."""
        if note not in self.notes:
            self.notes.append(note)

    def log(self, line: str) -> None:
        """Add a line to the run's log, if it has one."""

    def emit(self, event: str, dataset: str, payload: dict[str, Any]) -> None:
        """Tell the run's automations, if it has any, of something that happened to a dataset."""

    def erase_from_earlier_runs(self, roots: Sequence[str], has_key: Callable[[str], bool]) -> None:
        """Take forgotten keys out of the pages of some outputs' earlier runs, if any are kept."""
