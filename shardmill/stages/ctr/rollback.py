"""Publishing the rows of an earlier publication again, with the ids that the dataset has today."""

from dataclasses import replace

from shardmill.core.contents import ContentIndex
from shardmill.core.manifest import Manifest, StoredFile, verify
from shardmill.dataset.daily.journal import (
    JOURNAL,
    Day,
    Journal,
    Publication,
    days_of_all_logs,
    journal_of,
)
from shardmill.dataset.daily.new_features import ABSENT
from shardmill.dataset.daily.recording import continued_journal, facts_of
from shardmill.dataset.forgetting import rewriting
from shardmill.dataset.forgetting.erasure import Erasure, reused_ids
from shardmill.dataset.shards import shards_of
from shardmill.dataset.snapshots import snapshot_of
from shardmill.engine.forgotten import forgotten_files
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.fea_map import FEA_MAP
from shardmill.report.outcome import counted
from shardmill.stages.ctr.dataset import JOB, RecipeDataset, files_of_days, publish_dataset
from shardmill.stages.ctr.setup import state_of
from shardmill.stages.ctr.state import write_fea_map
from shardmill.stages.publish import publish_again
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task

unset_ids = shard_task("ids")(rewriting.erase_from_shard)


def roll_back(run: Run, number: int) -> Manifest:
    """Make a publication that is still kept the current one, under a new number."""
    root = run.workspace.root
    if not (current := run.workspace.published()):
        raise BadInput(f"{root} holds no dataset. Give the output of a run.")
    history = run.workspace.history
    # Asked first, since the rollback itself may have pushed that publication out of those kept.
    latest = journal_of(current).publications[-1] if JOURNAL in current.details else None
    if number in (history.number_of(current), latest and latest.rolled_back_to):
        run.info(f"Nothing to do: publication {number} is the current one.")
        return current
    target = snapshot_of(history, current, number).manifest
    if target.job != JOB:
        _intact(root, list(target.files), number)
        return publish_again(run, current, target)
    if target.job != current.job:
        raise BadInput(
            f"{root} now holds the output of {current.job}, which has no ids to go on from. "
            f"Read publication {number} with `shardmill.load(..., publication={number})`."
        )
    today, today_profiles = state_of(root, current)
    now = continued_journal(current, today, today_profiles["rows"])
    fitted, profiles = state_of(root, target)
    then = continued_journal(target, fitted, profiles["rows"])
    files = _intact(root, files_of_days(target), number)
    if then.origin == now.origin:
        grown = _with_todays_ids(fitted, today)
        files, then = _without_reused_ids(run, target, files, fitted, grown, then)
        fitted = grown
    else:
        run.note(
            f"Publication {number} had another fit, so its ids are back, and mean nothing to a "
            "model that was trained since."
        )
    forgotten = {file.name: file for file in forgotten_files(today.files.values())}
    others = {n: f for n, f in fitted.files.items() if f not in forgotten_files([f])}
    fitted = replace(fitted, files=others | forgotten)
    if any(file.name == FEA_MAP for file in target.files):
        files += write_fea_map(run, fitted).files
    journal = _undoing(then, now, Publication(number=now.number + 1, **facts_of(fitted)), number)
    if undone := [
        day for day in days_of_all_logs(journal.publications[-1:]) if day.status == "undone"
    ]:
        run.info(f"Undone, and left out until they change: {counted(len(undone), 'input')}.")
    details = {name: target.details[name] for name in ("format", "schema")}
    details |= {"first_rows": [], ABSENT: target.details.get(ABSENT, {})}
    decisions = target.details.get(DECISIONS, ())
    return publish_dataset(
        run, RecipeDataset(fitted, journal, files, {}, details, profiles, decisions, None, target)
    )


def _intact(root: str, files: list[StoredFile], number: int) -> list[StoredFile]:
    for file in (each for each in files if each.staged_at):
        if problem := verify(file, root):
            raise BadInput(
                f"{file.name} of publication {number} {problem}. Nothing was changed. "
                "Choose another."
            )
    return files


def _with_todays_ids(then: Fitted, today: Fitted) -> Fitted:
    """An earlier state, with its vocabularies as they have grown since."""
    same = [
        name
        for name, step in then.steps.items()
        if name in today.steps and today.steps[name].publication == step.publication
    ]
    tables = filter(None, (today.steps[name].table for name in same))
    slots = dict(then.slots)
    for output in then.plan.outputs:
        if output.name in slots and output.node.item.step in same:
            sharing = (
                o.name for o in today.plan.outputs if o.node.item.step == output.node.item.step
            )
            slots[output.name] = today.slots[next(sharing)]
    has_moved = any(today.slots.get(name) != slot for name, slot in slots.items())
    if then.recipe.output.shared_ids and has_moved and slots != then.slots:
        raise BadInput(
            "That publication has a feature whose range of the shared ids may have gone to another "
            "since. Nothing was changed. Add the feature to the recipe again instead."
        )
    steps = then.steps | {name: today.steps[name] for name in same}
    return replace(
        then, steps=steps, slots=slots, files=then.files | {n: today.files[n] for n in tables}
    )


def _without_reused_ids(
    run: Run,
    target: Manifest,
    files: list[StoredFile],
    then: Fitted,
    grown: Fitted,
    journal: Journal,
) -> tuple[list[StoredFile], Journal]:
    """The shards that come back, where a token whose id has passed to another is unseen."""
    if not (reused := reused_ids(then, grown, journal.number)):
        return files, journal
    format_name, schema = target.details["format"], target.details["schema"]
    splits = dict.fromkeys(file.split for file in target.shards)
    shards = [
        each for split in splits for each in shards_of(target, split) if each.files[0].staged_at
    ]
    erasure = Erasure([], list(reused.values()))
    results = run.all(
        unset_ids.on(
            s.stem,
            s.stem,
            s.files,
            format_name,
            [f for f in schema if f["name"] not in s.absent],
            erasure,
        )
        for s in shards
    )
    new = {file.name: file for result in results for file in result.files}
    journal = journal.changing(
        lambda each: (
            {}
            if new.keys().isdisjoint(each.files)
            else {"with_unseen": tuple(dict.fromkeys([*each.with_unseen, *reused]))}
        )
    )
    return [new.get(file.name, file) for file in files], journal


def _undoing(then: Journal, now: Journal, latest: Publication, number: int) -> Journal:
    """An earlier journal, followed by a publication that leaves out the inputs taken in since."""
    known = {day.log for day in days_of_all_logs(then.publications)}
    kept = {
        log: ContentIndex(d.input for d in days_of_all_logs(then.publications) if d.log == log)
        for log in known
    }
    undone = [
        Day(input=day.input, log=day.log, status="skipped" if day.status == "skipped" else "undone")
        for day in days_of_all_logs(now.publications)
        if day.log in kept and not kept[day.log].find(day.input)
    ]
    # What the publications in between did to the ids stays on record.
    facts = {"number", "cause", "embedding_sizes", "id_counts", "tokens", "rolled_back_to"}
    later = [
        each for each in now.publications if each.number > number and then.origin == now.origin
    ]
    between = [Publication(**each.model_dump(include=facts)) for each in later]
    update = {
        "cause": "rollback",
        "rolled_back_to": number,
        "days": tuple(day for day in undone if not day.log),
        "log_days": tuple(day for day in undone if day.log),
    }
    publications = (*then.publications, *between, latest.model_copy(update=update))
    numbered = max(then.numbered, now.numbered)
    return then.model_copy(
        update={
            "publications": publications,
            "numbered": numbered,
            "kept_publications": now.kept_publications,
        }
    )
