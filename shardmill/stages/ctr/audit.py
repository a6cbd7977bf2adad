"""The audit of a publication, and the sections of the report that show it."""

from collections.abc import Sequence
from dataclasses import replace

from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.corrections import PartKey
from shardmill.dataset.daily.journal import Day, Finding, Journal, Publication
from shardmill.engine.profile import Profile, of_day
from shardmill.engine.sample import SAMPLE_FILE, Sample, merge_samples
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr import checks, report
from shardmill.plugins.jobs.ctr.audit.auditing import audit_of
from shardmill.plugins.jobs.ctr.audit.stored import audit_of_shards, stored_audit
from shardmill.plugins.jobs.ctr.broken_days import ProfiledDay
from shardmill.plugins.jobs.ctr.day_charts import PLOTTED_DAYS, bands_of, day_charts
from shardmill.recipe.splits import TRAIN
from shardmill.report.audit import Audit, Band
from shardmill.report.model import Section
from shardmill.stages.ctr.append import is_named
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.writing_days import Written
from shardmill.stages.run import Run
from shardmill.storage import store


def audit_new_rows(
    run: Run,
    agenda: Agenda,
    fitted: Fitted,
    journal: Journal,
    written: Written,
    by_day: dict[str, Profile],
    kept: Profile,
) -> Audit:
    """Audit the sample that the write has drawn. `kept` is the profile of all rows that stay."""
    # A dataset that replaces another has been numbered on since its rows were written.
    numbers = {agenda.journal.number: journal.number}
    names, samples = _names_of_parts(journal), []
    for number, results in written.by_publication.items():
        own = {
            stem: name for (at, stem), name in names.items() if at == numbers.get(number, number)
        }
        for file in (f for result in results for f in result.files if f.name == SAMPLE_FILE):
            found = Sample.from_bytes(store.read_bytes(file.uri(run.workspace.root))).of_inputs(
                {*own}
            )
            samples.append(
                replace(found, totals={own[s]: each for s, each in found.totals.items()})
            )
    audit = audit_of(merge_samples(samples), fitted, kept, journal.last_published_hour)
    redone = {names.get((numbers.get(at, at), stem), "") for at, stem in agenda.work.parts} - {""}
    changed = (day for day in journal.kept if day.stem in agenda.changed)
    days = [ProfiledDay(day, by_day.get(of_day(day.stem), {})) for day in changed]
    update = {
        "totals": {name: {} for name in sorted(redone)} | audit.totals,
        "bands": _bands(agenda.setup, fitted, days),
        "is_of_new_days": len(redone) < len(names),
    }
    return audit.model_copy(update=update)


def _names_of_parts(journal: Journal) -> dict[PartKey, str]:
    """What each kept part goes by among an audit's totals."""
    return {
        (each.number, part.stem): part.stem if part.after is None else f"{part.stem} {each.number}"
        for each in journal.publications
        for part in each.parts
    }


def whole_audit(
    run: Run,
    new: Audit | None,
    fitted: Fitted,
    journal: Journal,
    draft: Manifest,
    rows: Profile,
    before: Manifest | None,
) -> Audit:
    """The audit to publish, with the totals and limits of earlier days.

    With no new rows, as after `forget`, it is made from the shards. Of the last audit it then keeps
    only sums.
    """
    root, audit = run.workspace.root, new or Audit()
    if not audit.sampled_rows and draft.shards:
        try:
            found = audit_of_shards(root, draft, fitted, rows)
            audit = found.model_copy(update={"totals": audit.totals, "bands": audit.bands})
        except BadInput as error:
            run.remark(f"The report has no audit, since a shard could not be read. {error}")
    earlier = [day for each in journal.publications[:-1] for day in each.days]
    if not earlier or not (old := stored_audit(root, before)):
        return audit
    kept = set(_names_of_parts(journal).values())
    plotted = {day.stem for day in earlier[-PLOTTED_DAYS:]}
    totals = {stem: own for stem, own in old.totals.items() if stem in kept}
    bands = {stem: own for stem, own in old.bands.items() if stem in plotted}
    return audit.model_copy(update={"totals": totals | audit.totals, "bands": bands | audit.bands})


def audit_sections(
    audit: Audit,
    fitted: Fitted,
    journal: Journal,
    splits: dict[str, int],
    profiles: dict[str, Profile],
    over_time: Sequence[Section],
) -> list[Section]:
    """The first sections of the report: the overview, the days if it has any, and the features."""
    inputs, rows = [day.input for day in journal.kept], splits or {TRAIN: journal.rows}
    return [
        report.overview_of(fitted, audit, rows, inputs, journal.last_published_hour),
        *over_time,
        *(day_charts(journal, audit.bands) if over_time else ()),
        report.features_of(fitted, audit, profiles),
    ]


def show_held_days(
    run: Run,
    setup: RunSetup,
    fitted: Fitted,
    days: Sequence[ProfiledDay],
    findings: Sequence[tuple[str, Finding]],
) -> None:
    """Draw the days on the run's page if one is held back. The output's report stays as it is."""
    uris = {uri for uri, _ in findings if not is_named(uri, setup.options.accept)}
    if not uris:
        return

    def judged(day: Day, profile: Profile) -> Day:
        figures = checks.figures_of(fitted, profile, _measures(setup, fitted, profile))
        own = tuple(finding for uri, finding in findings if uri == day.input.uri)
        return day.model_copy(update={"figures": figures, "findings": own})

    new = Publication(number=setup.journal.number + 1, days=tuple(judged(*each) for each in days))
    old = stored_audit(run.workspace.root, setup.published) or Audit()
    held = {day.stem for day, _ in days if day.input.uri in uris}
    bands = old.bands | _bands(setup, fitted, days)
    run.page.sections = day_charts(setup.journal.adding(new), bands, held)


def _measures(setup: RunSetup, fitted: Fitted, day: Profile) -> list[checks.Measure]:
    kept = setup.profiles["rows"] if setup.published else {}
    return checks.measures_of(fitted, day, kept, setup.profiles.get("baseline", kept))


def _bands(
    setup: RunSetup, fitted: Fitted, days: Sequence[ProfiledDay]
) -> dict[str, dict[str, Band]]:
    """The limits that each new day was held to. Those of a first run have none."""
    given: dict[str, float | None] = {
        check: getattr(setup.options, f"max_{check}") for check in checks.USUAL_LIMITS
    }
    return {
        day.stem: bands_of(_measures(setup, fitted, profile), given)
        for day, profile in (days[-PLOTTED_DAYS:] if setup.published else ())
        if profile
    }
