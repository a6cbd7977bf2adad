"""What a flow returns."""

from shardmill.core.base import Model
from shardmill.core.manifest import Manifest


class Summary(Model):
    """A finished run. `ran` and `cached` name the tasks that did their work, or found it done."""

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
