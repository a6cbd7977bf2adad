"""What a flow returns."""

from shardmill.core.base import Model
from shardmill.core.manifest import Manifest


class Summary(Model):
    """What a job returns when it has finished.

    Attributes:
        out: The output's location.
        manifest: Its inputs, its files, and the rows that were dropped, by reason.
        report: The location of the HTML report.
        notes: The run's warnings.
        ran: The names of the tasks that did their work.
        cached: The names of those that found it done.
        seconds: How long the call took, with any wait for a server to start.
        run_url: The run's page in Prefect's UI, if there is one.
    """

    out: str
    manifest: Manifest
    report: str
    notes: list[str]
    ran: list[str]
    cached: list[str]
    seconds: float
    run_url: str | None

    @property
    def rows(self) -> int:
        """The number of rows in the dataset."""
        return self.manifest.rows
