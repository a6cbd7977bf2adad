"""What a publication's entry in the journal says of the fitted state and of the rows written."""

from typing import Any

from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import JOURNAL, Journal, Publication, journal_of
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted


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


def continued_journal(manifest: Manifest, fitted: Fitted, all_rows: Profile) -> Journal:
    """A dataset's journal to go on with. One that had none learns what its state can tell."""
    journal = journal_of(manifest)
    if JOURNAL in manifest.details:
        return journal

    def complete(publication: Publication) -> dict[str, Any]:
        known = facts_of(fitted) if publication.number == journal.number else {}
        return known | {"with_unseen": with_unseen(fitted, all_rows)}

    return journal.changing(complete)
