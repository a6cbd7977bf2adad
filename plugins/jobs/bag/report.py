"""What a run tells of its bags."""

from shardmill.dataset.membership import Bags
from shardmill.plugins.jobs.bag.draws import DrawResult
from shardmill.report.model import Bars, Section, Table

_CHARTED_BAGS = 50


def bag_sections(bags: Bags, drawn: DrawResult) -> list[Section]:
    """The report's table and chart of the bags."""
    rows, queries = drawn.train_rows, drawn.train_queries
    table = []
    for bag in range(bags.bags):
        line = {"bag": bag, "train rows": rows[bag], "out-of-bag rows": bags.rows - rows[bag]}
        if bags.queries:
            line["train queries"] = queries[bag]
            line["out-of-bag queries"] = bags.queries - queries[bag]
        table.append(line)
    charted = rows[:_CHARTED_BAGS]
    labels = [f"bag {bag}" for bag in range(len(charted))]
    title = "Train rows" if charted == rows else f"Train rows of the first {len(charted)} bags"
    return [Table("Bags", table), Bars(title, labels, charted)]


def bag_notes(bags: Bags, drawn: DrawResult) -> list[str]:
    """The warnings about the bags."""
    notes, rows = [], drawn.train_rows
    if lopsided := [bag for bag, count in enumerate(rows) if count in (0, bags.rows)]:
        notes.append(
            f"{len(lopsided):,} of the bags have an empty side. The first is bag {lopsided[0]}."
        )
    if bags.runs:
        notes.append(
            f"The rows of a query are not always adjacent: {bags.queries:,} queries lie in "
            f"{bags.runs:,} runs. Each was drawn whole. For a ranker, sort the rows by query."
        )
    if 2 * drawn.strata_of_one > drawn.strata:
        notes.append(
            f"{drawn.strata_of_one:,} of the {drawn.strata:,} values of {bags.stratify!r} occur "
            "once, and cannot lie on both sides. Stratify by a column of classes."
        )
    return notes
