"""The audit of a publication, and the sections of the report that show it."""

from collections.abc import Sequence

from shardmill.core.manifest import Manifest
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
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.tables.shard_files import WriteResult


def audit_new_rows(
    run: Run,
    setup: RunSetup,
    fitted: Fitted,
    journal: Journal,
    written: Sequence[WriteResult],
    by_day: dict[str, Profile],
    kept: Profile,
) -> Audit:
    """Audit the sample that the write has drawn. `kept` is the profile of all rows that stay."""
    root, latest = run.workspace.root, journal.publications[-1]
    files = (file for result in written for file in result.files if file.name == SAMPLE_FILE)
    stems = {day.stem for day in latest.kept}
    samples = (Sample.from_bytes(store.read_bytes(file.uri(root))) for file in files)
    sample = merge_samples(each.of_inputs(stems) for each in samples)
    audit = audit_of(sample, fitted, kept, journal.last_hour)
    days = [ProfiledDay(day, by_day.get(of_day(day.stem), {})) for day in latest.days]
    is_part = any(each.kept for each in journal.publications[:-1])
    return audit.model_copy(
        update={"bands": _bands(setup, fitted, days), "is_of_new_days": is_part}
    )


def whole_audit(
    run: Run, new: Audit | None, fitted: Fitted, journal: Journal, draft: Manifest, rows: Profile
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
    if not earlier or not (old := stored_audit(root, run.workspace.published())):
        return audit
    kept = {day.stem for day in earlier if day.status == "kept"}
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
        report.overview_of(fitted, audit, rows, inputs, journal.last_hour),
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
