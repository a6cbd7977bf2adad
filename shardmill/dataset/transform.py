"""Raw rows to features at serving time, equal to those in the shards."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from shardmill.core.manifest import Manifest, read_manifest
from shardmill.dataset.daily.journal import journal_of
from shardmill.dataset.observing import can_observe, header_of
from shardmill.engine.state import Fitted, load_fitted
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.serving.events.observed import MAIN, Observation, Outdated
from shardmill.serving.events.places import open_store
from shardmill.serving.events.store import EventStore
from shardmill.serving.loaded import LoadedPlan, Refused
from shardmill.serving.request import CONTEXT, EVENTS, ROWS, Request

Part = Literal["rows", "context", "events"]
_PARTS: dict[str, Part] = {ROWS: "rows", CONTEXT: "context", EVENTS: "events"}

NOTHING_TO_OBSERVE = (
    "Events can only be observed if the recipe has a `time` and a history, a window or sessions, "
    "and the dataset was loaded without `publication`."
)

logger = logging.getLogger("shardmill")


class BadValue(NamedTuple):
    """A value that could not be read, and so counted as missing.

    Attributes:
        part: The argument that held it: `rows`, `context` or `events`.
        row: Its row there, from 0.
        column: Its column.
        value: The value as it was given.
        cause: Why it could not be read.
    """

    part: Part
    row: int
    column: str
    value: Any
    cause: str


class _Publication(NamedTuple):
    loaded: LoadedPlan
    # None for state that has not been published.
    manifest: Manifest | None
    number: int


class Observing(NamedTuple):
    """The URL of a transformer's store, unless it is embedded, and the column of events' ids."""

    store: str | None = None
    event_id: str | None = None


class Transformer:
    """A callable that turns raw rows into features. `Dataset.transformer` makes one.

    It can be pickled, shared between threads, and inherited by forked processes.
    """

    def __init__(
        self,
        fitted: Fitted,
        on_bad: str = "error",
        manifest: Manifest | None = None,
        features: Sequence[str] | None = None,
        observing: Observing | None = None,
    ) -> None:
        if on_bad not in ("error", "missing"):
            raise BadInput(f"`on_bad` must be 'error' or 'missing', not {on_bad!r}.")
        self._on_bad = on_bad
        features = [features] if isinstance(features, str) else features
        self._features = None if features is None else list(features)
        self._observing = observing
        self._store: EventStore | None = None
        if observing and observing.store and not can_observe(fitted):
            raise BadInput(NOTHING_TO_OBSERVE)
        # One reference, which a request reads once, so that no lock is needed to replace it.
        self._current = self._load(fitted, manifest)
        # A feature that is added later does not make the events of old clients bad.
        plans = {MAIN: fitted.plan, **fitted.plan.logs}
        self._event_columns = {log: plan.event_columns for log, plan in plans.items()}
        self._settle()

    def __call__(
        self,
        rows: Any,
        events: Any = None,
        *,
        context: Any = None,
        report: Callable[[BadValue], object] | None = None,
    ) -> dict[str, Array]:
        """Compute the features of one request. No row is dropped, and none needs a label.

        Args:
            rows: A dict, a list of dicts, a dict of columns, a DataFrame or an Arrow table.
            events: For histories and windows: raw rows that are newer than the dataset.
            context: A dict of the values that all rows share. It is encoded only once.
            report: With `on_bad="missing"`, it is called with each bad value. Without it, they
                are logged.

        Returns:
            A NumPy array for each feature, with one entry for each row.

        Raises:
            BadInput: If a column is absent, or with `on_bad="error"`, a value cannot be read.

        Example:
            ```python
            transformer([{"item": "a"}, {"item": "b"}], context={"user": "ann"})
            ```
        """
        return self.answer(rows, events, context=context, report=report)[0]

    def answer(
        self,
        rows: Any,
        events: Any = None,
        *,
        context: Any = None,
        report: Callable[[BadValue], object] | None = None,
    ) -> tuple[dict[str, Array], int]:
        """Compute the features as a call does, and say which publication they come from."""
        current = self._current
        try:
            return self._encoded(current.loaded, rows, events, context, report), current.number
        except Outdated:
            if current is self._current:
                raise
        return self.answer(rows, events, context=context, report=report)

    def observe(self, events: Any, *, log: str | None = None) -> Observation:
        """Store events that are newer than the dataset, so that every later request sees them.

        Args:
            events: Raw rows, in any order and in any form that a request may have.
            log: The second log that they belong to. Default: the main one.

        Returns:
            How many were added, and why the others were not.

        Raises:
            BadInput: If a column is absent or a value cannot be read. No event is then stored.

        Example:
            ```python
            transformer.observe({"user": "ann", "item": "a", "time": 350, "click": 1})
            ```
        """
        loaded = self._current.loaded
        if loaded.observed is None or not self._observing:
            raise BadInput(NOTHING_TO_OBSERVE)
        request = Request(EVENTS, events, plain_values=loaded.fitted.plan.schema.plain_values)
        required = self._event_columns.get(log or MAIN, ())
        return loaded.observed.add(log or MAIN, request, self._observing.event_id, required)

    def _encoded(
        self,
        loaded: LoadedPlan,
        rows: Any,
        events: Any,
        context: Any,
        report: Callable[[BadValue], object] | None,
    ) -> dict[str, Array]:
        lists, plain = loaded.has_only_lists, loaded.fitted.plan.schema.plain_values
        rows = Request(ROWS, rows, has_only_lists=lists, plain_values=plain)
        if context is not None:
            context = _context_of(context, plain_values=plain)
        if events is not None:
            events = Request(EVENTS, events, has_only_lists=lists, plain_values=plain)
        if self._on_bad == "missing":
            return _forgiving(loaded, rows, context, events, report)
        try:
            return loaded.encode(rows, context, events)
        except Refused as refused:
            raise BadInput(str(refused.rejects[0][1])) from None

    @property
    def columns(self) -> list[str]:
        """The columns that a request needs, in its rows or its context."""
        return list(self._current.loaded.columns)

    @property
    def publication(self) -> int:
        """The number of the publication that is being served."""
        return self._current.number

    def refresh(self, *, allow_refit: bool = False) -> bool:
        """Switch to the dataset's latest publication.

        Requests go on meanwhile, and each is answered from one publication alone.

        Args:
            allow_refit: Whether to follow a dataset that was fitted anew, whose ids mean nothing
                to the old model.

        Returns:
            Whether there was a newer publication.

        Raises:
            BadInput: If the dataset was fitted anew, without `allow_refit`.
        """
        return self.switch_to(read_manifest(self.loaded_plan.fitted.root), allow_refit=allow_refit)

    # For the server, which checks a manifest first. With no docstring, the manual leaves it out.
    def switch_to(self, latest: Manifest, *, allow_refit: bool = False) -> bool:
        loaded, served, number = self._current
        root = loaded.fitted.root
        if served and state_of(latest) == state_of(served):
            self._current = _Publication(loaded, latest, journal_of(latest).number)
            return self.publication != number
        if served and not allow_refit and not goes_on_from(served, latest):
            raise BadInput(
                f"{root} has been fitted anew, so its ids are not those of publication "
                f"{number}. Switch together with a new model, by `allow_refit=True`."
            )
        self._current = self._load(load_fitted(root, latest, checks_tables=False), latest)
        self._settle()
        return True

    @property
    def loaded_plan(self) -> LoadedPlan:
        return self._current.loaded

    def __reduce__(self) -> tuple[Any, ...]:
        (loaded, manifest, _), settings = self._current, (self._on_bad, self._features)
        if not manifest:
            return Transformer, (loaded.fitted, self._on_bad, None, self._features)
        return open_transformer, (loaded.fitted.root, manifest, *settings, self._observing)

    def _load(self, fitted: Fitted, manifest: Manifest | None) -> _Publication:
        store = None
        if manifest and self._observing and can_observe(fitted):
            self._store = self._store or open_store(fitted.root, self._observing.store)
            store = (self._store, header_of(fitted, manifest)) if self._store else None
        loaded = LoadedPlan(fitted, self._features, store)
        # An empty row loads the kernels, which the first request would otherwise wait for.
        with suppress(Refused, BadInput, Outdated):
            loaded.encode(Request(ROWS, [dict.fromkeys(loaded.columns)]), None, None)
        return _Publication(loaded, manifest, journal_of(manifest).number if manifest else 0)

    def _settle(self) -> None:
        """If this is the latest publication, remove what only earlier ones needed."""
        loaded, manifest, _ = self._current
        try:
            latest = read_manifest(loaded.fitted.root) if manifest else None
        except BadInput:  # the output has gone
            return
        if manifest and latest and state_of(latest) == state_of(manifest):
            loaded.indexes.remove_others()
            if loaded.observed is not None:
                loaded.observed.hand_over()


def open_transformer(
    root: str,
    manifest: Manifest,
    on_bad: str,
    features: Sequence[str] | None = None,
    observing: Observing | None = Observing(),  # noqa: B008  (a tuple)
) -> Transformer:
    """The transformer of a published dataset."""
    fitted = load_fitted(root, manifest, checks_tables=False)
    return Transformer(fitted, on_bad, manifest, features, observing)


def state_of(manifest: Manifest) -> dict[str, str]:
    """The checksums of all that serving reads of a publication."""
    return {file.name: file.checksum for file in manifest.files if file.name.startswith("fitted/")}


def goes_on_from(old: Manifest, new: Manifest) -> bool:
    """Whether a dataset has only been added to, which leaves the ids that it had."""
    before, after = journal_of(old), journal_of(new)
    # Numbers alone do not tell, since they start again in a folder that was deleted.
    return before.number < after.number and before.origin == after.origin


def _context_of(given: Any, *, plain_values: bool) -> Request:
    if not hasattr(given, "keys") or hasattr(given, "columns"):
        raise BadInput(f"Give the context as one dict, not {type(given)}.")
    return Request(
        CONTEXT, given if type(given) is dict else dict(given), plain_values=plain_values
    )


def _forgiving(
    loaded: LoadedPlan,
    rows: Request,
    context: Request | None,
    events: Request | None,
    report: Callable[[BadValue], object] | None,
) -> dict[str, Array]:
    """Encode a request, making each bad value missing until none is left."""
    plan = loaded.fitted.plan
    bad: dict[tuple[str, int, str], BadValue] = {}

    def blank(part: Request, name: str, causes: Iterable[tuple[int, str]]) -> bool:
        new = {row: cause for row, cause in causes if (part.source, row, name) not in bad}
        for row, value in zip(new, part.blank(name, list(new)) if new else (), strict=True):
            bad[part.source, row, name] = BadValue(_PARTS[part.source], row, name, value, new[row])
        return bool(new)

    def columns_in(part: Request) -> list[str]:
        return loaded.columns_in(part, context, are_events=part is events)

    while True:
        try:
            features = loaded.encode(rows, context, events)
            break
        except Refused as refused:
            causes: dict[tuple[Request, str], list[tuple[int, str]]] = {}
            for part, reject in refused.rejects:
                column = reject.column or ""
                names = plan.sources_of([column]) if part is events else plan.served_sources(column)
                for name in names:
                    causes.setdefault((part, name), []).append((reject.line - 1, reject.cause))
            # A time cannot be missing, and a side table's value is not the request's to blank.
            changed = [blank(*at, own) for at, own in causes.items() if at[1] in columns_in(at[0])]
            if not any(changed):
                part, reject = refused.rejects[0]
                first = bad.get((part.source, reject.line - 1, reject.column or ""))
                raise BadInput(
                    str(reject._replace(cause=first.cause) if first else reject)
                ) from None
        except BadInput:
            listed = {
                *plan.schema.shapes,
                *(plan.recipe.explode.columns if plan.recipe.explode else ()),
            }
            changed = [
                blank(part, name, part.unreadable(name, holds_lists=name in listed))
                for part in (rows, context, events)
                if part is not None
                for name in columns_in(part)
            ]
            if not any(changed):
                raise
    values = sorted(bad.values(), key=lambda value: value[:3])
    if report:
        for value in values:
            report(value)
    elif values:
        message = "%d bad values counted as missing. The first, in the %s, row %d, column %s: %s."
        logger.warning(
            message,
            len(values),
            values[0].part,
            values[0].row + 1,
            values[0].column,
            values[0].cause,
        )
    return features
