"""From a sample to its audit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.sample import (
    LABEL,
    PART,
    TIME,
    WEIGHT,
    LabelTotals,
    Sample,
    add_totals,
    before_encoding,
    has_binary_label,
    label_name,
)
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, column_of, is_list
from shardmill.plan.plan import OutputFeature
from shardmill.plugins.jobs.ctr.audit import drift, suspects
from shardmill.plugins.jobs.ctr.audit.columns import LARGEST, Column
from shardmill.plugins.jobs.ctr.audit.copies import copies
from shardmill.plugins.jobs.ctr.audit.duplicates import repeated_rows
from shardmill.plugins.jobs.ctr.audit.histograms import bins_of
from shardmill.plugins.jobs.ctr.audit.scoring import Classes, auc_of, cut_of
from shardmill.plugins.jobs.ctr.checks import moves_with_time
from shardmill.recipe.splits import TRAIN
from shardmill.report.audit import BY_HARM, Audit, AuditFinding, FeatureAudit, FindingKind, Values
from shardmill.report.numbers import number_text, percent_text
from shardmill.tables.types import Kind

# Out of fold, a useless feature tends to score below this. That says no more than it does.
CHANCE = 0.5


def audit_of(sample: Sample, fitted: Fitted, profile: Profile, last_hour: int | None) -> Audit:
    """Describe and test each feature. `profile` is that of all the dataset's rows."""
    totals = {
        # Rounded, so that they do not depend on how the rows were cut into blocks.
        stem: {part: (n, float(f"{labels:.12g}")) for part, (n, labels) in sorted(own.items())}
        for stem, own in sample.totals.items()
        if all(math.isfinite(labels) for _, labels in own.values())
    }
    if not len(sample):
        return Audit(totals=totals)
    splits = [_split_of(fitted, part, last_hour) for part in sample.parts]
    rows = every_row = _Rows(sample, fitted, splits)
    # A row's twin in another fold would make any feature look good, so twins are left out.
    if repeats := rows.repeats():
        rows = rows.without(repeats[0])
    features = {name: rows.describe(name) for name in rows.columns}
    findings = list(rows.findings(features, profile))
    ignored = [each.feature or "" for each in findings if each.kind in ("row_id", "leak", "copy")]
    has_ids = any(each.kind == "row_id" for each in findings)
    if repeats:
        findings.append(every_row.about_repeats(*repeats, "every feature"))
    elif has_ids and (repeats := rows.repeats(ignored)):
        findings.append(rows.about_repeats(*repeats, "every feature but the row id"))
    return Audit(
        sampled_rows=len(sample),
        rows=round(float(every_row.weights.sum())),
        label=None if rows.labels is None else rows.label,
        label_cut=rows.cut,
        sampled_labels=every_row.labels_by_split(),
        mean_label=every_row.mean_label(np.ones(len(sample), np.bool_)),
        features=features,
        findings=tuple(by_harm(findings)),
        examples=sample.examples,
        totals=totals,
    )


def by_harm(findings: Sequence[AuditFinding]) -> list[AuditFinding]:
    """The most harmful first, and otherwise in the order given."""
    return sorted(findings, key=lambda each: BY_HARM.index(each.kind))


def totals_by_split(fitted: Fitted, audit: Audit, last_hour: int | None) -> LabelTotals:
    """Each split's rows and the sum of their labels, over all inputs."""
    by_part = add_totals(audit.totals.values()).items()
    return add_totals({_split_of(fitted, part, last_hour): own} for part, own in by_part)


def _split_of(fitted: Fitted, part: str, last_hour: int | None) -> str:
    """The split that some rows are in now. Under `latest`, they were written by period."""
    rule = fitted.recipe.split
    if part and rule and rule.latest and last_hour is not None and part not in rule.names:
        return rule.split_of_shard(f"{part}_01", last_hour)
    return part or TRAIN


class _Rows:
    """A sample's rows as codes, with their labels, weights and splits."""

    def __init__(self, sample: Sample, fitted: Fitted, splits: Sequence[str]) -> None:
        self._sample, self._fitted, self._split_names = sample, fitted, splits
        self._outputs = {o.name: o for o in fitted.plan.outputs if o.name in sample.columns}
        self.columns = {
            name: Column.of(sample.columns[name], _summary_of(output, sample))
            for name, output in self._outputs.items()
        }
        self.weights = sample.values(WEIGHT)
        self._share = len(sample) / float(self.weights.sum())
        names = list(dict.fromkeys(splits))
        self._places = np.array([names.index(name) for name in splits])[sample.values(PART)]
        self._splits = {names[at]: self._places == at for at in np.unique(self._places)}
        self.label = label_name(fitted.recipe) or ""
        self.labels: Array | None = None
        self.cut: float | None = None
        self._classes: Classes | None = None
        if LABEL in sample.columns:
            self.labels = sample.values(LABEL).clip(-LARGEST, LARGEST)
            self.cut = None if has_binary_label(fitted.recipe) else cut_of(self.labels)
            is_high = self.labels >= (1 if self.cut is None else self.cut)
            self._classes = Classes.of(is_high, self.weights)

    def without(self, rows: Array) -> "_Rows":
        """All rows but some."""
        kept = np.delete(np.arange(len(self._sample)), rows)
        sample = replace(self._sample, columns=self._sample.take(kept))
        return _Rows(sample, self._fitted, self._split_names)

    def describe(self, name: str) -> FeatureAudit:
        """One feature's figures and chart."""
        column, ends = self.columns[name], self._extremes(name)
        return FeatureAudit.model_construct(
            values=column.values,
            auc=self._classes and max(round(auc_of(column, self._classes), 4), CHANCE),
            distinct=column.distinct,
            low=ends and ends[0],
            high=ends and ends[1],
            bins=tuple(bins_of(column, self.weights, self.labels)),
        )

    def findings(
        self, features: Mapping[str, FeatureAudit], profile: Profile
    ) -> Iterator[AuditFinding]:
        """What is wrong with single features, and with the label."""
        sources = {name: before_encoding(each.node)[0] for name, each in self._outputs.items()}
        originals = dict(copies(self.columns, sources))
        for name, feature in features.items():
            found = self._reasons(name, feature, profile.get(name, FeatureProfile()))
            if name in originals:
                found["copy"] = f"says the same as {originals[name]}. Keep one of the two."
            for kind, reason in found.items():
                if reason:
                    yield AuditFinding(feature=name, kind=kind, message=f"{name} {reason}")
        if reason := self._label_drift():
            yield AuditFinding(feature=self.label, kind="split_drift", message=reason)

    def repeats(self, ignored: Sequence[str] = ()) -> tuple[Array, Array] | None:
        """The rows that repeat earlier ones in all but some features, and those earlier ones."""
        columns = [column for name, column in self.columns.items() if name not in ignored]
        if TIME in self._sample.columns:
            ranks = np.unique(self._sample.values(TIME), return_inverse=True)[1]
            columns.append(Column.of(column_of(ranks)))
        label = None if self.labels is None else Column.of(column_of(self.labels))
        return repeated_rows(columns, label, self._share)

    def about_repeats(self, repeats: Array, firsts: Array, compared: str) -> AuditFinding:
        """The finding on some rows that repeat others."""
        is_sampled = self._share < 1
        message = (
            f"{len(repeats):,} of {len(self._sample):,} {'sampled ' * is_sampled}rows equal an "
            f"earlier row in {compared}{' and the label' * (self.labels is not None)}."
        )
        if is_sampled:
            message += " A sample sees only some of the repeats."
        if crossing := np.count_nonzero(self._places[repeats] != self._places[firsts]):
            message += f" For {crossing:,}, that row is in another split, which flatters a score."
        message += " Check whether an export or a join has doubled them."
        return AuditFinding(feature=None, kind="duplicate_rows", message=message)

    def mean_label(self, is_chosen: Array) -> float | None:
        """The mean label of some rows."""
        if self.labels is None:
            return None
        weights = self.weights[is_chosen]
        return float(f"{(self.labels[is_chosen] * (weights / weights.sum())).sum():.6g}")

    def labels_by_split(self) -> dict[str, float]:
        """The mean label of each split."""
        means = {name: self.mean_label(own) for name, own in self._splits.items()}
        return {name: mean for name, mean in means.items() if mean is not None}

    def _reasons(
        self, name: str, feature: FeatureAudit, tally: FeatureProfile
    ) -> dict[FindingKind, str | None]:
        column, output = self.columns[name], self._outputs[name]
        found: dict[FindingKind, str | None] = {
            "mostly_missing": suspects.mostly_missing(tally),
            "constant": suspects.constant(column, tally, feature.low != feature.high),
        }
        if self._classes and feature.auc is not None:
            found["leak"] = suspects.leak(column, feature.auc, self._classes, self.label)
        if not any(node.look_back for node in output.node.lineage):
            found["row_id"] = suspects.row_id(column, self._share)
            if feature.low is not None and feature.high is not None:
                found["outlier"] = suspects.outlier(column, feature.low, feature.high)
        if not found.get("row_id") and not self._is_meant_to_differ(output):
            found["split_drift"] = self._drift(column)
        return found

    def _extremes(self, name: str) -> tuple[float, float] | None:
        numbers = self.columns[name].numbers
        if numbers is None or not len(numbers):
            return None
        return self._sample.extremes.get(name) or (float(numbers[0]), float(numbers[-1]))

    def _held_out(self) -> Iterator[tuple[str, Array, Array]]:
        """Each other split's name, with the masks of train and of it, if both have enough rows."""
        large = {n: own for n, own in self._splits.items() if own.sum() >= drift.FEWEST_ROWS}
        if TRAIN in large:
            yield from ((n, large[TRAIN], own) for n, own in large.items() if n != TRAIN)

    def _is_meant_to_differ(self, output: OutputFeature) -> bool:
        """Whether the way of splitting is itself why a feature differs between splits."""
        if not (rule := self._fitted.recipe.split):
            return True
        is_by_time = rule.time or rule.latest or rule.last or rule.files
        is_own = rule.needed_column in output.node.columns_as()
        return is_own or bool(is_by_time and moves_with_time(self._fitted, output))

    def _drift(self, column: Column) -> str | None:
        for split, is_train, is_other in self._held_out():
            if moved := drift.drift_of(column, self.weights, is_train, is_other):
                return (
                    f"differs between train and {split}: {percent_text(moved)} of its values would "
                    f"have to change for the two to match. Check how {split} was made."
                )
        return None

    def _label_drift(self) -> str | None:
        if not self._classes or self._fitted.recipe.downsample:  # which changes train's rate
            return None
        for split, *both in self._held_out():
            if drift.has_label_shift(self._classes.is_positive, self.weights, both[0], both[1]):
                text = percent_text if self.cut is None else number_text
                train, other = (text(self.mean_label(own) or 0) for own in both)
                return (
                    f"{self.label} averages {other} in {split}, against {train} in train, so a "
                    "model will be badly calibrated there."
                )
        return None


def _summary_of(output: OutputFeature, sample: Sample) -> Values | None:
    node = before_encoding(output.node)[0]
    if not node.type.shape or is_list(sample.columns[output.name]):
        return None
    return "lengths" if node.type.kind is Kind.ID else "means"
