"""One run of a job: the stages that it submits, and what it has to say."""

from collections.abc import Iterable
from copy import copy

from shardmill.core import tracing
from shardmill.core.sizes import size_text
from shardmill.core.workspace import Workspace
from shardmill.errors import readable
from shardmill.stages.page import Page
from shardmill.stages.runner import Runner
from shardmill.stages.task import Call, Result


class Run:
    """One run of a job, through which its stages submit tasks and speak to the user."""

    def __init__(
        self, job: str, workspace: Workspace, runner: Runner, page: Page | None = None
    ) -> None:
        self.job = job
        self.workspace = workspace
        self.runner = runner
        self.page = page or Page()
        # The notes that are about the data, which the report has too.
        self.warnings: list[str] = []

    def in_workspace(self, workspace: Workspace) -> "Run":
        """This run, at work on another output."""
        other = copy(self)
        other.workspace, other.warnings = workspace, []
        return other

    def note(self, note: str) -> None:
        """Warn of something in the data: in the terminal, the result, the UI and the report."""
        if readable(note) not in self.warnings:
            self.warnings.append(readable(note))
        self.remark(note)

    def remark(self, note: str) -> None:
        """Note something of this attempt alone. The report omits it, so that reruns match."""
        self.page.say(readable(note))

    def info(self, text: str) -> None:
        """Tell the user something that is no warning, such as which recipe was proposed."""
        self.page.inform(readable(text))

    def require_space(self, needed: float) -> None:
        """Warn if the disk seems too small. The need is an estimate, and no shard would be lost."""
        free = self.workspace.free_bytes()
        if free is not None and free < needed:
            self.remark(
                f"The output may need about {size_text(needed)}, but {self.workspace.root} has "
                f"{size_text(free)} free. If the disk fills, free some and run again to resume."
            )

    def one(self, call: Call[Result]) -> Result:
        """Run a stage of one call."""
        return self.all([call])[0]

    def all(self, calls: Iterable[Call[Result]], *, single_threaded: bool = False) -> list[Result]:
        """Run one stage. The results, and the first error, come in the order of the calls.

        `single_threaded` is for calls that use one thread each, so that several can run at once.
        """
        if not (calls := list(calls)):
            return []
        self.runner.pool.check()
        self.runner.pool.enter(stage := calls[0].task.stage)
        with tracing.span(stage, "stage"):
            results = self.runner.run_stage(calls, self.workspace, single_threaded=single_threaded)
        self.runner.pool.forget()
        return results
