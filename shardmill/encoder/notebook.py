"""A fitted encoder as a notebook shows it."""

from dataclasses import replace

from shardmill.encoder.state import EncoderState
from shardmill.plugins.jobs.ctr import report
from shardmill.recipe.splits import TRAIN
from shardmill.report.model import Section
from shardmill.report.outcome import counted
from shardmill.report.page import for_notebook, page_of

USE = 'features = encoder.transform(rows)\nencoder.save("fitted")'


def report_for_notebook(learnt: EncoderState) -> str:
    """The report that a run on the fit's rows would have, without the files."""
    fitted, audit = learnt.state, learnt.audit.get()
    rows = max((each.rows for each in learnt.profile.values()), default=0)
    splits = {name: own[0] for totals in audit.totals.values() for name, own in totals.items()}
    overview = report.overview_of(fitted, audit, splits or {TRAIN: rows})
    sections: list[Section] = [
        replace(overview, name="Encoder", code=USE),
        report.features_of(fitted, audit, {"rows": learnt.profile}),
    ]
    lead = f"{counted(len(fitted.plan.outputs), 'feature')}, fitted to {counted(rows, 'row')}."
    return for_notebook(page_of("Encoder", lead, sections, []))
