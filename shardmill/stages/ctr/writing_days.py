"""Writing the parts of an agenda, each under the rules of the publication that it belongs to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardmill.core.manifest import StoredFile
from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Part, Publication
from shardmill.engine import survey
from shardmill.engine.day_shard import as_day_shard
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.engine.write.writing import Records
from shardmill.recipe.hours import HOUR
from shardmill.recipe.model import needs_labels
from shardmill.stages.ctr.across_rows import AcrossRows
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.ctr.vocabulary import FitArtifacts
from shardmill.stages.ctr.write import WriteGroup, profile_days, write
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.shard_files import WriteResult

copy_rows = shard_task("copy")(survey.copy_rows)


class Written(NamedTuple):
    """What the write stage has made."""

    by_publication: dict[int, Sequence[WriteResult]]
    # For days whose rows wait for labels: the profiles of all their rows.
    arrivals: Sequence[WriteResult] = ()
    # Files that belong to no day.
    exports: Sequence[StoredFile] = ()

    @property
    def results(self) -> list[WriteResult]:
        return [result for own in self.by_publication.values() for result in own]


def write_days(
    run: Run, agenda: Agenda, across: AcrossRows, fitted: Fitted, artifacts: FitArtifacts | None
) -> Written:
    """Write the new rows, and those of earlier days that may have changed."""
    setup, publications = agenda.setup, agenda.journal.publications
    files = setup.published.files if setup.published else ()
    kept = Records(
        setup.options.append or bool(setup.recipe.labels_from_logs),
        setup.options.reuse_ids
        or (not setup.has_inputs and any(f.name.endswith(records.USED_IDS_SUFFIX) for f in files)),
        setup.sampled_features,
    )
    arrivals: Sequence[WriteResult] = ()
    if setup.recipe.labels_from_logs and setup.options.append:
        arrivals = profile_days(run, across.of_days(agenda.changed), fitted, agenda.mode, kept)
    groups = list(filter(None, (_group(agenda, across, fitted, each) for each in publications)))
    # Tonight's shards come first, so that their numbers do not depend on corrections.
    groups.sort(key=lambda group: group.publication != agenda.journal.number)
    results = write(
        run,
        groups,
        fitted,
        numbered_after=setup.journal.numbered,
        records=kept,
        artifacts=artifacts,
    )
    by_publication = sorted(zip((group.publication for group in groups), results, strict=True))
    return Written(dict(by_publication), arrivals)


def _group(
    agenda: Agenda, across: AcrossRows, fitted: Fitted, publication: Publication
) -> WriteGroup | None:
    number = publication.number
    if not (
        parts := [part for part in publication.parts if (number, part.stem) in agenda.work.parts]
    ):
        return None
    shards = [
        as_day_shard(shard, after=part.after, until=part.until)
        for part in parts
        for shard in across.of_part((number, part.stem))
    ]
    earlier = {part.stem: part.files for part in parts if part.files} | {
        "": publication.shared_files
    }
    size = publication.rows_per_shard or agenda.setup.rows_per_shard
    return WriteGroup(shards, _mode(agenda, fitted, publication, parts), size, number, earlier)


def _mode(
    agenda: Agenda, fitted: Fitted, publication: Publication, parts: Sequence[Part]
) -> RunMode:
    """The mode in which a publication's rows were first written."""
    mode, number = agenda.mode, publication.number
    if not agenda.setup.published:
        return mode
    learners = (name for name, step in fitted.plan.steps.items() if needs_labels(step.op))
    in_fit_steps = tuple(
        name for name in learners if number <= (fitted.steps[name].publication or 0)
    )
    last_hour = mode.last_hour
    if last_hour is not None and publication.last_hour is not None:
        spans = (agenda.planner.parts[number, part.stem] for part in parts)
        hours = [publication.last_hour, *(own[-1][1] // HOUR for own in spans if own)]
        last_hour = min(max(hours), last_hour)
    in_fit = mode.samples and number == agenda.journal.publications[0].number
    return replace(mode, in_fit=in_fit, in_fit_steps=in_fit_steps, last_hour=last_hour)


def copy_days(
    run: Run, agenda: Agenda, fitted: Fitted
) -> tuple[dict[str, tuple[str, ...]], list[StoredFile]]:
    """By stem, the copies of rows that later runs may need, and those of them that are new."""
    if not agenda.setup.options.append:
        return {}, []
    exact_from = fitted.last_time if fitted.exact_from is None else fitted.exact_from
    at_risk, names, calls = agenda.planner.days_at_risk(exact_from), {}, []
    for stem, day in agenda.by_stem.items():
        is_read = stem in agenda.shards and stem not in agenda.days.copied
        if stem in at_risk and is_read:
            shards, view = agenda.shards[stem], fitted.of_log(day.log)
            names[stem] = tuple(records.copy_name(shard.name) for shard in shards)
            calls += [
                copy_rows.on(s.name, s, records.copy_name(s.name), view, agenda.mode)
                for s in shards
            ]
        elif stem in at_risk:
            names[stem] = day.copies
    return names, [file for result in run.all(calls) for file in result.files]
