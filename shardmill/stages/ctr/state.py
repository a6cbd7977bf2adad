"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from collections.abc import Sequence
from dataclasses import replace

from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.dataset.daily.new_features import with_new_features
from shardmill.dataset.daily.records import used_ids_name
from shardmill.engine import used_ids
from shardmill.engine.fit.growth import GrowthPolicy
from shardmill.engine.state import Fitted, StateResult
from shardmill.engine.used_ids import USED_IDS
from shardmill.plugins.jobs.ctr import fea_map
from shardmill.stages.ctr.events import KeyedStreams
from shardmill.stages.ctr.fit import compiled, fit_steps, grow, unfitted, with_side_tables
from shardmill.stages.ctr.joined_labels import require_same_labels
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.vocabulary import FitArtifacts
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.tables.shard_files import WriteResult

import_fea_map = shard_task("adopt")(fea_map.import_fea_map)
find_used_ids = shard_task("used")(used_ids.find_used_ids)
export_fea_map = shard_task("export")(fea_map.export_fea_map)


@shard_task("adopt")
def copy_state(task: TaskContext, root: str, files: list[StoredFile]) -> StateResult:
    """Copy another dataset's tables."""
    for file in files:
        task.copy(file.name, "state", file.uri(root))
    return StateResult()


def starting_state(run: Run, setup: RunSetup, shards: Sequence[Shard]) -> Fitted:
    """The state before any of tonight's rows is read, with its side tables as they are now."""
    if not setup.earlier:
        return unfitted(run, setup.plan, shards, setup.forgotten)
    if not setup.published:
        adopted = _adopt(run, setup.earlier).with_state(StateResult(files=setup.forgotten))
        return with_side_tables(run, adopted, copies_serve=True)
    fitted = setup.earlier
    if setup.new_features and shards:
        fitted = with_new_features(fitted, compiled(setup.plan, shards))
    elif setup.new_features:
        run.info(f"New features come with the next new day: {', '.join(setup.new_features)}.")
    fitted = with_side_tables(run, fitted, copies_serve=not shards)
    require_same_labels(run, setup, setup.earlier, fitted)
    return fitted


def fit_or_adopt(
    run: Run, setup: RunSetup, fitted: Fitted, streams: KeyedStreams
) -> tuple[Fitted, FitArtifacts | None]:
    """The state to write with, and if it was fitted to these shards, the fit's artifacts."""
    options, artifacts = setup.options, None
    growth = _growth(run, setup) if setup.published and streams.shards else None
    streams.before_fit(fitted)
    if options.fitted and not setup.earlier:
        file = store.stat(options.fitted)
        imported = run.one(import_fea_map.on(store.name(file.uri), fitted, file))
        fitted = fitted.with_state(imported).with_slots(0)
    elif not options.fitted:
        shards, mode = streams.shards, setup.mode
        if growth:
            fitted = grow(run, fitted, shards, mode, growth)
        fitted, artifacts = fit_steps(run, fitted, shards, mode, appends=options.append)
        fitted = fitted.with_slots(options.spare_share if options.append else 0)
    return streams.after_fit(fitted), artifacts


def _growth(run: Run, setup: RunSetup) -> GrowthPolicy:
    """What tonight's vocabularies may do. Ids are reused only if every day kept has a record."""
    assert setup.published is not None
    assert setup.earlier is not None
    journal, in_use = setup.journal, None
    if setup.options.reuse_ids:
        files = {file.name: file for file in setup.published.files}
        kept = (each for each in journal.publications if each.kept)
        records = [files.get(used_ids_name(each.number)) for each in kept]
        if all(records):
            call = find_used_ids.on("ids", setup.earlier, list(filter(None, records)))
            in_use = run.one(call).file(USED_IDS)
        else:
            run.remark(
                "No id is reused until the days that were added without --reuse-ids have expired."
            )
    return GrowthPolicy(
        publication=journal.number + 1,
        first_publication=journal.ids_known_from,
        extends_slots=setup.options.grow,
        used_ids=in_use,
    )


def _adopt(run: Run, earlier: Fitted) -> Fitted:
    """Another dataset's state as a copy in this one, which then stands alone."""
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return replace(earlier, root=run.workspace.root, files={}).with_state(copies)


def write_fea_map(run: Run, fitted: Fitted) -> WriteResult:
    """Export the state as the pandas script keeps it."""
    result = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in result.clashes:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return result
