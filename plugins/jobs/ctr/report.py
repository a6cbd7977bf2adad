"""What a recipe's report opens with, and what it shows of each feature."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.core.manifest import InputFile
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.sample import has_binary_label
from shardmill.engine.state import Fitted
from shardmill.kernels.histograms import EXACT_BINS
from shardmill.plan.plan import OutputFeature
from shardmill.plugins.jobs.ctr.audit.auditing import totals_by_split
from shardmill.recipe.model import Recipe
from shardmill.report.audit import Audit, AuditFinding, FeatureAudit
from shardmill.report.model import FeatureRow, Features, Overview, SplitSummary
from shardmill.report.numbers import number_text, percent_text
from shardmill.report.outcome import counted
from shardmill.storage import store

# Past so many features, only those with a finding get a chart and sample rows.
MOST_CHARTS = 1000
TERMS = {
    "missing %": "Rows with no value.",
    "distinct": "Its vocabulary, or else the sample's values.",
    "unseen %": "Values too rare or new for an id of their own.",
    "new rows unseen %": "The same, in the latest run.",
    "drift %": "How far the latest run lies from the fit: 100 is no overlap.",
}
_SHOWN_AS = {
    "items": "The chart counts its items",
    "lengths": "The chart shows its length",
    "means": "The chart shows its items' mean",
}
LOADING = """import shardmill

dataset = shardmill.load({location})
"""


def overview_of(
    fitted: Fitted,
    audit: Audit,
    rows_by_split: Mapping[str, int],
    inputs: Sequence[InputFile] = (),
    last_hour: int | None = None,
) -> Overview:
    """A dataset's name, its splits, its findings, and the lines that load it."""
    recipe = fitted.recipe
    totals = totals_by_split(fitted, audit, last_hour)
    order = recipe.split.names if recipe.split else []
    names = sorted(rows_by_split, key=lambda name: order.index(name) if name in order else 0)
    splits = [
        SplitSummary(name, rows, _mean_label(recipe, audit, name, rows, totals.get(name)))
        for name in names
        if (rows := rows_by_split[name])
    ]
    use = "features = dataset.transform(rows)"
    if splits:
        use = f'for batch in dataset.loader("{splits[0].name}", 1024, shuffle=True):\n    ...'
    word = "rate" if has_binary_label(recipe) else "mean"
    return Overview(
        name=_name_of(recipe, inputs),
        splits=splits,
        label=audit.label and f"Label {word} ({audit.label})",
        findings=audit.findings,
        audited=audited_rows(audit),
        code=LOADING + use,
    )


def features_of(fitted: Fitted, audit: Audit, profiles: dict[str, Profile]) -> Features:
    """The table of features, from the audit and the profiles of all, fitted and latest rows."""
    findings: dict[str | None, list[AuditFinding]] = defaultdict(list)
    for finding in audit.findings:
        findings[finding.feature].append(finding)
    rows, left_out = [], set()
    for at, output in enumerate(fitted.plan.outputs):
        own = audit.features.get(output.name)
        figures, about = _figures(fitted, output, own, profiles), _about(fitted, output, own)
        if at >= MOST_CHARTS and not findings[output.name]:
            own = None
            left_out.add(output.name)
        rows.append(FeatureRow(output.name, about, figures, own, findings[output.name]))
    target = audit.label
    if audit.label_cut is not None:
        target = f"{audit.label} ≥ {number_text(audit.label_cut)}"
    terms = {
        "AUC": f"How well it alone predicts {target}: 0.5 is chance, and 1 is perfect."
    } | TERMS
    is_rate = has_binary_label(fitted.recipe)
    about_values = "Bars are the share of rows at each value"
    about_values += ", as the shards hold it." if audit.source == "shards" else ", before encoding."
    if audit.label:
        mean = "label rate" if is_rate else "mean label"
        about_values += f" Dots are the {mean} there, and the dotted line is that of all rows."
    if left_out:
        about_values += f" After the first {MOST_CHARTS:,}, only features with a finding are drawn."
    return Features(
        rows=rows,
        terms={n: t for n, t in terms.items() if any(r.figures.get(n) is not None for r in rows)},
        about_values=about_values,
        is_rate=is_rate,
        mean_label=audit.mean_label,
        examples={name: own for name, own in audit.examples.items() if name not in left_out},
    )


def audited_rows(audit: Audit) -> str:
    """Which of a dataset's rows an audit has seen, as a sentence. Empty if it has seen none."""
    if not audit.sampled_rows:
        return ""
    seen = f"all {counted(audit.sampled_rows, 'row')}"
    if audit.sampled_rows < audit.rows:
        seen = f"a sample of {counted(audit.sampled_rows, 'row')}"
    if audit.source == "shards":
        return f"The audit read {seen} back from the shards, so it saw numbers as they are written."
    return f"The audit saw {seen}{' that the latest run added' if audit.is_of_new_days else ''}."


def _name_of(recipe: Recipe, inputs: Sequence[InputFile]) -> str:
    """The recipe's name and the inputs'. In a browser, the folder's name takes their place."""
    files = " to ".join(store.name(each.uri) for each in (*inputs[:1], *inputs[1:][-1:]))
    is_named = "name" in recipe.model_dump(include={"name"}, exclude_defaults=True)
    return ": ".join(filter(None, [recipe.name if is_named else "", files])) or "Fitted recipe"


def _mean_label(
    recipe: Recipe, audit: Audit, split: str, rows: int, totals: tuple[int, float] | None
) -> str:
    """Exact if the totals cover the split's rows. They do not after `forget`, for one."""
    text = percent_text if has_binary_label(recipe) else number_text
    if totals and totals[0] == rows:
        return text(totals[1] / rows)
    sampled = audit.sampled_labels.get(split)
    if sampled is not None and audit.source == "shards" and audit.sampled_rows >= audit.rows:
        return text(sampled)
    mean = totals[1] / totals[0] if totals else sampled
    return "" if mean is None else f"about {text(mean)}"


def _figures(
    fitted: Fitted, output: OutputFeature, own: FeatureAudit | None, profiles: dict[str, Profile]
) -> dict[str, float | None]:
    tally, step = profiles["rows"].get(output.name, FeatureProfile()), output.node.item.step
    tokens = fitted.steps[step].facts.get("tokens") if step else None
    distinct = own.distinct if own else None
    if not own and output.name in fitted.slots and not tally.bins[EXACT_BINS:].any():
        distinct = int(np.count_nonzero(tally.bins))
    figures = {
        "AUC": own.auc if own else None,
        "missing %": _percent(tally.missing, tally.rows),
        "distinct": distinct if tokens is None else tokens,
        "unseen %": None if tokens is None else _percent(tally.unseen, tally.values),
    }
    if latest := profiles.get("latest", {}).get(output.name):
        unseen = _percent(latest.unseen, latest.values)
        figures["new rows unseen %"] = None if tokens is None else unseen
        baseline = profiles["baseline"].get(output.name)
        figures["drift %"] = _percent(latest.drift_from(baseline), 1) if baseline else None
    return figures


def _about(fitted: Fitted, output: OutputFeature, own: FeatureAudit | None) -> str:
    """Such as "From price: log, bucketize. 34 ids"."""
    feature, source = output.feature, output.node.origin.column
    source = feature.expr or " × ".join(feature.cross) or source
    if feature.window:
        source = f"the {feature.window.take} of {source} by {', '.join(feature.window.by)}"
    elif feature.history:
        source = f"the last {feature.history.last} of {source} by {', '.join(feature.history.by)}"
    ops = ", ".join(step.name for step in feature.ops)
    made = ": ".join(
        filter(None, [f"From {source}" if source and source != output.name else "", ops])
    )
    slot = fitted.slots.get(output.name)
    parts = [
        made or "As it is",
        slot and counted(slot.size, "id"),
        own and _SHOWN_AS.get(own.values),
    ]
    return ". ".join(part for part in parts if isinstance(part, str))


def _percent(part: float, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0
