"""What a publication's entry in the journal says of the fitted state and of the rows written."""

from typing import Any

from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import (
    JOURNAL,
    JOURNAL_VERSION,
    Day,
    Journal,
    Publication,
    journal_of,
)
from shardmill.dataset.daily.records import UNKNOWN_VERSION
from shardmill.dataset.daily.spans import Spans, between
from shardmill.engine.clock import EARLIEST, LATEST
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted
from shardmill.recipe.hours import HOUR
from shardmill.recipe.model import Recipe


def facts_of(fitted: Fitted) -> dict[str, Any]:
    """The fields of a publication that describe its ids."""
    tokens = [step.facts["tokens"] for step in fitted.steps.values() if "tokens" in step.facts]
    return {
        "embedding_sizes": fitted.embedding_sizes(),
        "id_counts": fitted.id_counts(),
        "tokens": sum(tokens) if tokens else None,
    }


def unseen_values(fitted: Fitted, written: Profile) -> dict[str, int]:
    """For each feature that has an unseen id, how many of its tokens got that.

    Where missing values share the id, they are left out.
    """
    unseen = {}
    for output in fitted.plan.outputs:
        ids, counts = fitted.ids_of(output.node), written.get(output.name)
        if counts and ids and ids.unseen is not None:
            has_missing = ids.missing is None and not output.node.type.shape
            unseen[output.name] = max(counts.unseen - (counts.missing if has_missing else 0), 0)
    return unseen


def with_unseen(fitted: Fitted, written: Profile) -> tuple[str, ...]:
    """The features that gave some token an unseen id."""
    return tuple(name for name, count in unseen_values(fitted, written).items() if count)


def writes_every_event(recipe: Recipe) -> bool:
    """Whether each row that others can see is written too."""
    needs_past = any(each.history and each.history.at_least for each in recipe.features)
    return not (needs_past or recipe.downsample or recipe.group or recipe.labels_from_logs)


def continued_journal(manifest: Manifest, fitted: Fitted, all_rows: Profile) -> Journal:
    """A dataset's journal to go on with. An earlier version learns what its state can tell."""
    journal = journal_of(manifest)

    def complete(publication: Publication) -> dict[str, Any]:
        known = facts_of(fitted) if publication.number == journal.number else {}
        return known | {"with_unseen": with_unseen(fitted, all_rows)}

    if JOURNAL not in manifest.details:
        journal = journal.changing(complete)
    latest = max((each.number for each in journal.publications if each.days), default=0)
    joins = [at for at, join in enumerate(fitted.recipe.join) if not join.as_of]
    fields, first_row = dict[str, dict[str, Any]](), 0
    for publication in journal.publications:
        for day in (each for each in publication.days if not each.is_left_out):
            if day.first_row is None:
                unknown = dict.fromkeys(
                    joins if publication.number < latest else (), UNKNOWN_VERSION
                )
                fields[day.stem] = {"first_row": first_row, "side_tables": unknown}
            if day.spans is None and fitted.recipe.time:
                fields.setdefault(day.stem, {})["spans"] = _likely_spans(day, fitted, journal)
            first_row += day.input.rows or 0
    return journal.updating_days(fields).model_copy(update={"format_version": JOURNAL_VERSION})


def _likely_spans(day: Day, fitted: Fitted, journal: Journal) -> Spans:
    """Spans that surely hold a day's events, from the hours of the rows that were written."""
    last_hour, spans = journal.last_hour or 0, ((EARLIEST, LATEST),)
    has_strays = (fitted.last_time or 0) >= (last_hour + 1) * HOUR
    is_complete = writes_every_event(fitted.recipe) and not has_strays
    if day.first_hour is not None and day.last_hour is not None and is_complete:
        spans = ((day.first_hour * HOUR, (day.last_hour + 1) * HOUR - 1),)
    return between(spans, None, fitted.last_time) if day.input.rows else ()
