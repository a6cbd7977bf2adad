"""The contract of a source: what turns a location that is not plain files into files to read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies, write_stream


class Selection(NamedTuple):
    """The options that say what to read: `--member`, `--snapshot`, `--query` and `--split`."""

    member: str | None = None
    snapshot: str | None = None
    query: str | None = None
    split: str | None = None


class SourceContext(NamedTuple):
    """What a run gives its sources."""

    selection: Selection
    copies: InputCopies
    notes: list[str]
    # Whether a file belongs to the run's own output.
    is_output: Callable[[str], bool]


class Source(ABC):
    """A kind of input that is not plain files, such as a database or a table with snapshots.

    A source only finds or fetches the files. Readers then read them as they read any other.
    """

    takes: ClassVar[tuple[str, ...]] = ()
    """The fields of `selection` that it honours. An option that no input takes is refused."""

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    @property
    def selection(self) -> Selection:
        """The user's `member`, `snapshot`, `query` and `split`."""
        return self.context.selection

    @abstractmethod
    def detects(self, location: str) -> bool:
        """Whether a location, which is an absolute path or a URL, is for this source."""

    @abstractmethod
    def files(self, location: str) -> list[FileRef]:
        """The files that hold the location's rows, in order. Raise `BadInput` to refuse it."""

    def note(self, text: str) -> None:
        """Warn the user, in the log and the report."""
        self.context.notes.append(text)

    def save(self, name: str, fetch: Callable[[], Any], version: str | None = None) -> FileRef:
        """Store rows as a Parquet file in the output's work folder.

        Args:
            name: What messages and the manifest call the file. Shards are named for its last part.
            fetch: Gives the rows, as an Arrow table or anything else with `__arrow_c_stream__`.
            version: Text that changes whenever the rows do. While it stays, `fetch` is not
                called again. Without it, the rows are fetched for each run.
        """
        copies = self.context.copies
        return copies.make(name, version, ".parquet", lambda out: write_stream(out, fetch()))
