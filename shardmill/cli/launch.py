"""Running a flow from a terminal: a progress bar and a short summary in place of Prefect's log."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pkgutil import resolve_name
from typing import Any

from shardmill.cli.importing import SELDOM_USED, deferring, switching_often, without_collecting
from shardmill.cli.text import printable
from shardmill.core import tracing as tracing  # its clock starts here
from shardmill.core.manifest import Manifest
from shardmill.core.progress import Listener, listener
from shardmill.core.summary import Summary
from shardmill.errors import ShardmillError, Stopped
from shardmill.options import FLOWS
from shardmill.plugins.jobs.ctr.built_in import DECISIONS, SAVED_RECIPE
from shardmill.report.outcome import losses, shard_count, totals
from shardmill.storage import store

BAR_WIDTH = 30


class Terminal(Listener):
    """Shows a run's notes and a progress bar on standard error."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._has_started_server = False
        self._bar = ""
        self.notes: list[str] = []

    def server_starting(self) -> None:
        self._has_started_server = True
        self._draw("starting the local Prefect server")
        if warm_up := FLOWS[self._job].options().warm_up:
            threading.Thread(target=resolve_name(warm_up), daemon=True).start()

    def started(self, run_url: str | None) -> None:
        news = "Started a local Prefect server (see `shardmill server status`). "
        self._print(f"{news * self._has_started_server}Run: {run_url}")

    def advanced(self, stage: str, share: float) -> None:
        done = round(share * BAR_WIDTH)
        self._draw(f"{stage:8} [{'#' * done:{BAR_WIDTH}}] {share:4.0%}")

    def noted(self, note: str) -> None:
        self.notes.append(note)
        self._print(note)

    def _print(self, line: str) -> None:
        self.clear()
        print(printable(line), file=sys.stderr)

    def clear(self) -> None:
        self._draw("")

    def _draw(self, bar: str) -> None:
        if sys.stderr.isatty() and bar != self._bar:
            print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
        self._bar = bar


def launch(job: str, parameters: dict[str, Any]) -> dict[str, Any]:
    started = time.monotonic()
    # The log still reaches the UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # A lost server gets one note, in place of a complaint for each event and log that it misses.
    os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")
    logging.raiseExceptions = False
    # No job multiplies matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ExitStack() as stack:
        with without_collecting(), switching_often(), deferring(*SELDOM_USED):
            stack.enter_context(_head_start(job, parameters))
            flow = FLOWS[job].flow()
        summary = _summary_of(job, flow, parameters)
    # Loading Prefect is part of the wait too.
    return _result(summary) | {"seconds": time.monotonic() - started}


def _head_start(job: str, parameters: dict[str, Any]) -> AbstractContextManager[object]:
    options = FLOWS[job].options()
    if not options.head_start:
        return nullcontext()
    begin: Callable[[Any], AbstractContextManager[object]] = resolve_name(options.head_start)
    return begin(options.parse(parameters))


def _summary_of(job: str, flow: Any, parameters: dict[str, Any]) -> Summary:
    """Call a flow, and show its progress."""
    from prefect.exceptions import TerminationSignal

    terminal = Terminal(job)
    listener.set(terminal)
    stop_on_sigterm(TerminationSignal)
    try:
        state = flow(**parameters, return_state=True)
    except (TerminationSignal, KeyboardInterrupt):
        raise _stopped("Stopped.", terminal) from None
    except RuntimeError as error:
        if "Failed to reach API" not in str(error):
            raise
        raise ShardmillError(f"{error} Start it, or unset PREFECT_API_URL to use ours.") from None
    finally:
        terminal.clear()
    if state.is_cancelled():
        raise _stopped("The run was cancelled.", terminal)
    summary: Summary = state.result()
    return summary


def _stopped(cause: str, terminal: Terminal) -> Stopped:
    error = Stopped(f"{cause} The same command resumes the run.")
    for note in terminal.notes:
        error.add_note(note)
    return error


def stop_on_sigterm(*also_raised: type[BaseException]) -> None:
    """Make SIGTERM act as Ctrl-C. Inside a finalizer Python drops that, so we signal again."""

    def signal_again(dropped: "sys.UnraisableHookArgs") -> None:
        if isinstance(dropped.exc_value, (KeyboardInterrupt, *also_raised)):
            threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = signal_again
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def render(result: dict[str, Any]) -> str:
    first, *rest = result["outcome"]
    lines = [
        *_decision_lines(result.get("decisions", [])),
        f"{first.removesuffix('.')}: {result['out']}",
        *rest,
        f"{len(result['ran'])} tasks ran and {len(result['cached'])} were cached, "
        f"in {result['seconds']:.1f} s. Report: {result['report']}",
    ]
    if "recipe" in result:
        lines.append(f"To change a decision, edit {result['recipe']} and run this again.")
    return "\n".join(lines)


def _decision_lines(decisions: list[dict[str, str]]) -> list[str]:
    """What a proposed recipe does with each column, in aligned columns."""
    widths = {
        key: max((len(each[key]) for each in decisions), default=0) for key in ("column", "use")
    }
    return [
        f"{each['column']:{widths['column']}}  {each['use']:{widths['use']}}  {each['why']}"
        for each in decisions
    ]


def _over_time(manifest: Manifest) -> dict[str, Any]:
    """The publication's number and each day's figures, for a dataset that has a journal."""
    from shardmill.dataset.daily.journal import JOURNAL, journal_of
    from shardmill.plugins.jobs.ctr.days_report import days_of, labels_of
    from shardmill.recipe.model import Recipe

    if JOURNAL not in manifest.details:
        return {}
    journal = journal_of(manifest)
    found = {"publication": journal.number, "days": days_of(journal)}
    if "logs" in manifest.details["recipe"]:
        found["labels"] = labels_of(Recipe.model_validate(manifest.details["recipe"]), journal)
    return found


def _packed(manifest: Manifest) -> dict[str, Any]:
    """The count of classes and the files' names, for packed images."""
    if manifest.job != "seqfile-pack":
        return {}
    return {"classes": len(manifest.details["labels"]), "files": [f.name for f in manifest.shards]}


def _result(summary: Summary) -> dict[str, Any]:
    manifest = summary.manifest
    proposed = {}
    if decisions := manifest.details.get(DECISIONS):
        proposed = {"decisions": decisions, "recipe": store.join(summary.out, SAVED_RECIPE)}
    return {
        "job": manifest.job,
        "rows": manifest.rows,
        "shards": shard_count(manifest),
        "bytes": sum(file.bytes for file in manifest.shards),
        "dropped": manifest.dropped,
        "outcome": [totals(manifest), *losses(manifest)],
        **proposed,
        **_over_time(manifest),
        **_packed(manifest),
        **summary.model_dump(exclude={"manifest"}),
    }
