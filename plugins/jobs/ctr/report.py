"""What a recipe's report shows of each column."""

from typing import Any

import numpy as np

from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.state import Fitted
from shardmill.kernels.histograms import BINS, EXACT_BINS
from shardmill.plan.plan import OutputFeature
from shardmill.report.model import Bars, Notes, Section, Table

MOST_BARS = 32
MOST_PLOTS = 200


def sections_of(fitted: Fitted, profiles: dict[str, Profile]) -> list[Section]:
    """The report's table and plots, from the profiles of all, fitted and latest rows."""
    rows, plots = [], []
    for output in fitted.plan.outputs:
        tally = profiles["rows"].get(output.name, FeatureProfile())
        row = _column_row(fitted, output, tally)
        if latest := profiles.get("latest", {}).get(output.name):
            row["new rows unseen %"] = _percent(latest.unseen, latest.values)
            baseline = profiles["baseline"].get(output.name)
            row["drift %"] = _percent(latest.drift_from(baseline), 1) if baseline else None
        rows.append(row)
        if tally.values:
            slot = fitted.slots.get(output.name)
            plots.append(_id_bars(output.name, tally) if slot else _float_bars(output.name, tally))
    cut = Notes("Plots", [f"The first {MOST_PLOTS} of {len(plots):,} columns are plotted."])
    return [Table("Columns", rows), *([cut] if plots[MOST_PLOTS:] else []), *plots[:MOST_PLOTS]]


def _column_row(fitted: Fitted, output: OutputFeature, tally: FeatureProfile) -> dict[str, Any]:
    slot = fitted.slots.get(output.name)
    tokens = (
        fitted.steps[output.node.item.step].facts.get("tokens") if output.node.item.step else None
    )
    is_exact = slot and not tally.bins[EXACT_BINS:].any()
    return {
        "column": output.name,
        "missing %": _percent(tally.missing, tally.rows),
        "cardinality": int(np.count_nonzero(tally.bins)) if tokens is None and is_exact else tokens,
        "slot size": slot and slot.size,
        "unseen %": _percent(tally.unseen, tally.values) if tokens is not None else None,
        "fullest bucket %": _percent(int(tally.bins.max()), tally.values) if is_exact else None,
    }


def _percent(part: float, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


def _id_bars(name: str, tally: FeatureProfile) -> Bars:
    if not tally.bins[EXACT_BINS:].any():
        used = int(np.flatnonzero(tally.bins)[-1]) + 1
        starts = np.arange(0, used, -(-used // MOST_BARS))
        counts = np.add.reduceat(tally.bins, starts).tolist()
        return Bars(f"{name}: rows by id", starts.tolist(), counts, is_histogram=True)
    starts = np.array([0, *2 ** np.arange(10), *range(EXACT_BINS, BINS)])
    counts = np.trim_zeros(np.add.reduceat(tally.bins, starts), "b").tolist()
    labels = [f"{2**power // 2:,}" for power in range(len(counts))]
    return Bars(f"{name}: rows by id, doubling", labels, counts, is_histogram=True)


def _float_bars(name: str, tally: FeatureProfile) -> Bars:
    first, *_, last = np.flatnonzero(tally.bins)[[0, -1]].tolist()
    steps = np.arange(first, last + 1) - EXACT_BINS // 2
    octaves, halves = np.divmod(np.abs(steps) - 1, 2)
    edges = np.sign(steps) * 2.0 ** (octaves - 8) * (1 + halves / 2)
    labels = [f"{edge:.3g}" for edge in edges]
    counts = tally.bins[first : last + 1].tolist()
    return Bars(f"{name}: rows by value, log scale", labels, counts, is_histogram=True)
