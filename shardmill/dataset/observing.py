"""What a dataset's stores of observed events must know of its publications."""

from shardmill.core.manifest import Manifest, read_manifest
from shardmill.core.workspace import Workspace
from shardmill.dataset.daily.journal import journal_of
from shardmill.engine.events.keyed_aggregates import stored_aggregates
from shardmill.engine.state import Fitted, load_fitted
from shardmill.errors import ShardmillError
from shardmill.serving.events.observed import MAIN
from shardmill.serving.events.places import stores_of
from shardmill.serving.events.store import Header
from shardmill.serving.loaded import LoadedPlan
from shardmill.serving.mapped import place_of


def can_observe(fitted: Fitted) -> bool:
    """Whether events would change any feature. Without times, none could be told from its row."""
    return bool(fitted.recipe.time and stored_aggregates(fitted.plan))


def header_of(fitted: Fitted, manifest: Manifest) -> Header:
    """Which dataset a publication belongs to, and up to when it has each log."""
    journal = journal_of(manifest)
    ends = {} if fitted.last_time is None else {MAIN: fitted.last_time}
    for day in journal.counted:
        if day.log and day.spans:
            ends[day.log] = max(day.spans[-1][1], ends.get(day.log, day.spans[-1][1]))
    return Header(
        place=place_of(fitted.root), origin=journal.origin, publication=journal.number, ends=ends
    )


def erase_forgotten_events(workspace: Workspace) -> None:
    """Remove the events of forgotten keys from every store that a dataset has used."""
    root = workspace.root
    for path, store in stores_of(root).items():
        manifest = read_manifest(root)
        fitted = load_fitted(root, manifest, checks_tables=False)
        try:
            if can_observe(fitted):
                observed = LoadedPlan(fitted, None, (store, header_of(fitted, manifest))).observed
                assert observed is not None
                observed.hand_over()
            else:  # they are those of an earlier recipe
                while events := store.read(0)[0]:
                    store.remove([event.id for event in events], header_of(fitted, manifest))
        except ShardmillError as error:
            raise ShardmillError(
                f"The keys are erased, but for their observed events. {error} Then run this again. "
                f"If that store is no longer the dataset's, delete {path}."
            ) from None
