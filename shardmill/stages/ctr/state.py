"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from collections.abc import Collection
from dataclasses import replace

from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.dataset.daily.new_features import with_new_features
from shardmill.dataset.daily.records import used_ids_name
from shardmill.engine import used_ids
from shardmill.engine.day_shard import as_day_shard
from shardmill.engine.events.keyed_aggregates import stored_aggregates
from shardmill.engine.events.state_files import key_state_files
from shardmill.engine.fit.growth import GrowthPolicy
from shardmill.engine.state import Fitted, StateResult
from shardmill.engine.used_ids import USED_IDS
from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.jobs.ctr import fea_map
from shardmill.stages.ctr.across_rows import AcrossRows
from shardmill.stages.ctr.append import later_columns
from shardmill.stages.ctr.day_shards import DayShards, InputsGone
from shardmill.stages.ctr.fit import FitRows, compiled, fit_steps, grow, unfitted, with_side_tables
from shardmill.stages.ctr.planning import Agenda, for_new_features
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


def starting_state(run: Run, setup: RunSetup, new: FitRows, days: DayShards) -> Fitted:
    """The state before any of tonight's rows is read, with its side tables as they are now."""
    if not setup.earlier:
        return unfitted(run, setup.plan, new, setup.forgotten)
    if not setup.published:
        adopted = _adopt(run, setup.earlier).with_state(StateResult(files=setup.forgotten))
        return with_side_tables(run, adopted, copies_serve=True, is_labelled=True)
    fitted = setup.earlier
    if setup.backfills:
        fitted = with_new_features(fitted, compiled(setup.plan, _with_kept_days(setup, new, days)))
    elif setup.new_features and new.shards:
        fitted = with_new_features(fitted, compiled(setup.plan, new))
    elif setup.new_features:
        run.info(f"New features come with the next new day: {', '.join(setup.new_features)}.")
    return (
        with_side_tables(run, fitted, copies_serve=not new.shards) if setup.has_inputs else fitted
    )


def without_past_of_logs(fitted: Fitted) -> Fitted:
    """Another dataset's state without its second logs' events, which a later run reads afresh."""
    of_logs = (each.name for each in stored_aggregates(fitted.plan) if each.log)
    gone = {file.name for name in of_logs for file in key_state_files(fitted.files, name)}
    return replace(fitted, files={n: file for n, file in fitted.files.items() if n not in gone})


def _with_kept_days(setup: RunSetup, new: FitRows, days: DayShards) -> FitRows:
    """The new shards and those of the days kept, which must have each new column between them."""
    counted = [day for day in setup.journal.counted if day.status == "kept"]
    logs = {
        each.log for each in setup.recipe.features if {*each.output_names} & {*setup.new_features}
    }
    counted = [day for day in counted if not day.log or day.log in logs]
    try:
        days.open({day.stem for day in counted}, copies_serve=False)
    except InputsGone as gone:
        raise for_new_features(gone, setup) from None
    found = {
        log: [*(shard for day in counted if day.log == log for shard in days[day.stem]), *own]
        for log, own in [(None, new.shards), *new.logs.items()]
    }
    for shards in filter(None, found.values()):
        lacking = (shard.layout.constants.items() for shard in shards)
        for name, value in set.intersection(*map(set, lacking)):
            if value is None and name in (n for own in later_columns(setup).values() for n in own):
                hint = nearest_name(name, [c for c in shards[-1].layout.columns if c != name])
                raise BadInput(f"No input has the column {name!r} of a new feature. {hint}")
    return FitRows(found[None], {log: own for log, own in found.items() if log})


def fit_or_adopt(
    run: Run, agenda: Agenda, fitted: Fitted, across: AcrossRows
) -> tuple[Fitted, FitArtifacts | None]:
    """The state to write with, and if it was fitted to these shards, the fit's artifacts."""
    setup, artifacts = agenda.setup, None
    options, known = setup.options, set(fitted.steps)
    every_day = {*agenda.work.days, *agenda.changed}
    # A new feature may bring an old vocabulary the tokens of another column.
    new_steps = (
        fitted.plan.node_of(name).steps
        for name in setup.new_features
        if setup.backfills and name in {o.name for o in fitted.plan.outputs}
    )
    growing = every_day if any(known & steps for steps in new_steps) else agenda.changed
    growth = _growth(run, setup) if setup.published and growing else None
    across.before_fit(fitted)
    if options.fitted and not setup.earlier:
        file = store.stat(options.fitted)
        imported = run.one(import_fea_map.on(store.name(file.uri), fitted, file))
        fitted = fitted.with_state(imported).with_slots(0)
    elif not options.fitted:
        if growth:
            fitted = grow(run, fitted, _rows_of(agenda, across, growing), agenda.mode, growth)
        rows = _rows_of(agenda, across, every_day if setup.backfills else agenda.changed)
        fitted, artifacts = fit_steps(run, fitted, rows, agenda.mode, appends=options.append)
        fitted = fitted.with_slots(options.spare_share if options.append else 0)
    if setup.published:
        number = {"publication": agenda.journal.number}
        steps = {
            n: s if n in known else s.model_copy(update=number) for n, s in fitted.steps.items()
        }
        fitted, artifacts = replace(fitted, steps=steps), None
    return across.after_fit(fitted), artifacts


def _rows_of(agenda: Agenda, across: AcrossRows, stems: Collection[str]) -> FitRows:
    """Some days' shards. Under a split by time, a second log's end where train does."""
    recipe, until = agenda.setup.recipe, None
    if recipe.split and recipe.time and not (recipe.split.latest and agenda.setup.options.append):
        until = recipe.split.train_until(recipe.time.column, agenda.mode.last_hour)
    logs = {
        log: [as_day_shard(s, until=until) for s in own]
        for log, own in across.of_logs(stems).items()
    }
    return FitRows(across.of_days(stems), logs)


def _growth(run: Run, setup: RunSetup) -> GrowthPolicy:
    """What tonight's vocabularies may do. Ids are reused only if every day kept has a record."""
    assert setup.published is not None
    assert setup.earlier is not None
    journal, in_use = setup.journal, None
    if setup.options.reuse_ids:
        files = {file.name: file for file in setup.published.files}
        kept = (each for each in journal.publications if each.parts)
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
    earlier = without_past_of_logs(earlier)
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return replace(earlier, root=run.workspace.root, files={}).with_state(copies)


def write_fea_map(run: Run, fitted: Fitted) -> WriteResult:
    """Export the state as the pandas script keeps it."""
    result = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in result.clashes:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return result
