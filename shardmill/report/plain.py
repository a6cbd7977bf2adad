"""Sections for a run's page in Prefect, which shows only tables, lists and pictures."""

from collections.abc import Iterable, Iterator

from shardmill.report.model import Bars, Features, Notes, Overview, Pictures, Section, Table, Trend

PlainSection = Table | Bars | Pictures | Notes | Trend
PLOTTED_FEATURES = 40


def plain_sections(sections: Iterable[Section]) -> Iterator[PlainSection]:
    """Findings and features become tables. Their tokens and sample rows stay off the server."""
    for section in sections:
        if isinstance(section, Overview):
            rows = [
                {"kind": each.kind, "feature": each.feature, "message": each.message}
                for each in section.findings
            ]
            yield Table("Findings", rows)
        elif isinstance(section, Features):
            yield Table("Columns", [{"column": row.name, **row.figures} for row in section.rows])
            scores = {
                r.name: auc for r in section.rows if (auc := r.figures.get("AUC")) is not None
            }
            if best := sorted(scores, key=lambda name: -scores[name])[:PLOTTED_FEATURES]:
                yield Bars("The best features alone, by AUC", best, [scores[n] for n in best])
        else:
            yield section
