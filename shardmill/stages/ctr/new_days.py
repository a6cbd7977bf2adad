"""Entering a run's inputs in the journal, before any of their rows is written."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.core.table import Shard
from shardmill.dataset.daily.corrections import PartKey, mature_until
from shardmill.dataset.daily.journal import Day, Journal, Part, Publication
from shardmill.dataset.daily.reach import LogName
from shardmill.dataset.daily.spans import between, spans_of
from shardmill.engine import survey as surveying
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.engine.survey import Survey, SurveyResult
from shardmill.engine.write.row_sample import sample_to_text
from shardmill.errors import BadInput
from shardmill.recipe.hours import last_hour_of
from shardmill.recipe.model import looks_across_rows
from shardmill.stages.ctr.append import Arrivals, later_columns
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.vocabulary import task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.rejects import BAD_ROWS, require_few

survey_shards = shard_task("time")(surveying.survey)


def with_arrivals(
    journal: Journal, setup: RunSetup, arrivals: Mapping[LogName, Arrivals]
) -> Journal:
    """The journal with the run's publication, its new days, and the new inputs of restated ones."""
    old, first_row = {day.stem: day for day in journal.counted}, journal.rows_read
    days, restated = list[Day](), dict[str, dict[str, Any]]()
    for log, (tables, replaced, _) in arrivals.items():
        for file, stem in zip(tables.inputs, tables.stems, strict=True):
            if stem in replaced:
                days.append(Day(input=old[stem].input, log=log, status="replaced"))
                restated[stem] = {
                    "input": file,
                    "rows_per_shard": setup.rows_per_shard,
                    "copies": (),
                }
            else:
                days.append(
                    Day(input=file, log=log, stem=stem, first_row=None if log else first_row)
                )
                first_row += 0 if log else file.rows or 0
        days += (Day(input=file, log=log, status="skipped") for file in tables.skipped)
    publication = Publication(
        number=journal.number + 1,
        days=tuple(day for day in days if not day.log),
        log_days=tuple(day for day in days if day.log),
        restated=tuple(fields["input"].uri for fields in restated.values()),
        rows_per_shard=setup.rows_per_shard,
        numbered_after=journal.numbered,
    )
    facts = {
        "fit_digest": journal.origin if restated else journal.fit_digest,
        "later_columns": later_columns(setup),
        "adopted": setup.options.fitted,
    }
    return journal.updating_days(restated).adding(publication).model_copy(update=facts)


def needs_survey(setup: RunSetup) -> bool:
    """Whether the times of new rows must be known before any is written."""
    recipe = setup.recipe
    reaches_back = looks_across_rows(recipe) or any(join.as_of for join in recipe.join)
    is_relative = recipe.split and recipe.split.latest
    return bool(
        recipe.time and (recipe.logs or is_relative or (setup.options.append and reaches_back))
    )


def survey_days(
    run: Run, fitted: Fitted, mode: RunMode, shards: Mapping[LogName, Sequence[Shard]]
) -> list[SurveyResult]:
    """Find when the events of some days were."""
    views = {log: fitted.of_log(log) for log in shards}
    results = run.all(
        survey_shards.on([shard.name for shard in own], own, views[log], mode, log is not None)
        for log in shards
        for own in task_shards(shards[log])
    )
    found = (each for result in results for each in result.inputs.values())
    require_few(sum(each.dropped.get(BAD_ROWS, 0) for each in found), mode.max_bad_rows)
    return results


def with_surveys(journal: Journal, surveys: Mapping[str, Survey]) -> Journal:
    """The journal with the times of the days that were surveyed."""
    fields: dict[str, dict[str, Any]] = {}
    for day in (each for each in journal.counted if each.stem in surveys):
        own = surveys[day.stem]
        fields[day.stem] = {
            "spans": spans_of(own.rows_by_hour, own.span),
            "events": own.events,
            "first_hour": min(own.rows_by_hour, default=None),
            "last_hour": last_hour_of(own.rows_by_hour),
        }
        if day.log:
            sample, dropped = (
                sample_to_text(own.row_sample),
                {why: n for why, n in own.dropped.items() if n},
            )
            fields[day.stem] |= {"rows": own.events, "dropped": dropped, "row_sample": sample}
            fields[day.stem] |= {"files": own.files if day.status == "kept" else ()}
    return journal.updating_days(fields)


def with_mature_rows(journal: Journal, setup: RunSetup) -> tuple[Journal, set[PartKey]]:
    """The journal with parts for the rows whose labels are now complete, and the parts to write."""
    if not setup.recipe.labels_from_logs or not setup.mode.filters or setup.mode.events:
        return journal, set()
    spans = {day.stem: day.spans or () for day in journal.counted if not day.log}
    if setup.options.final:
        last = max((own[-1][1] for own in spans.values() if own), default=None)
        journal = journal.model_copy(update={"final_until": last})
    until, keys = mature_until(journal, setup.plan), set[PartKey]()
    assert until is not None
    if any(spans.values()) and not any(between(own, None, until) for own in spans.values()):
        raise BadInput(
            "No rows: all must still wait for their labels, since the logs do not reach `within` "
            "past any of them. Run again once they do. If both logs are complete, give --final."
        )

    def bounded(publication: Publication, part: Part) -> dict[str, Any] | None:
        """A restated log may end earlier than it did, and then published rows wait again."""
        if part.stem not in spans or (part.until is not None and part.until <= until):
            return None
        if part.status == "kept" and between(spans[part.stem], until, part.until):
            keys.add((publication.number, part.stem))
        return {"until": until, "after": None if part.after is None else min(part.after, until)}

    journal = journal.updating(bounded)
    last_parts = journal.last_parts
    matured = tuple(
        Part(stem=day.stem, after=last_parts[day.stem].until, until=until)
        for day in journal.kept
        if between(spans[day.stem], last_parts[day.stem].until, until)
    )
    return journal.updating_last(matured=matured), keys | {
        (journal.number, each.stem) for each in matured
    }
