"""What a flow returns."""

from shardmill.core.base import Model
from shardmill.core.manifest import Manifest


class Summary(Model):
    """`ran` and `cached` name the task runs that did their work, and those that found it done."""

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
        return self.manifest.rows
