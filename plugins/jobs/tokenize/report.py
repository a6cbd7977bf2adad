"""What a run tells of its columns."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from shardmill.core.manifest import Receipt
from shardmill.engine.report.model import Bars, Section, Table
from shardmill.plugins.jobs.tokenize.encode import IS_MISSING, REFUSALS
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, FloatCode
from shardmill.plugins.jobs.tokenize.tally import Tally


class ColumnReport:
    """`sampled` gives the rows used and the rows in all, for each scaler fitted on a sample."""

    def __init__(
        self, codes: ColumnCodes, pieces: Sequence[Receipt], sampled: Mapping[str, Sequence[int]]
    ) -> None:
        self._codes = codes
        self._sampled = sampled
        self._tallies = {
            name: reduce(Tally.merge, (Tally(**piece.facts["tallies"][name]) for piece in pieces))
            for name in codes.columns
        }

    def notes(self) -> list[str]:
        notes = [
            f"Column {name}: its scaler was fitted on a seeded sample of {used:,} of its "
            f"{rows:,} values, and on its exact minimum and maximum."
            for name, (used, rows) in self._sampled.items()
        ]
        for found in self._findings():
            notes.append(
                "Column {column}, {finding}: {values:,}, first at {first}.".format(**found)
            )
        return notes

    def details(self) -> dict[str, Any]:
        eod = self._codes.vocab_size
        return {
            "vocab_size": eod + 2,
            "eod": eod,
            "eor": eod + 1,
            "ids_per_row": sum(self._codes.sizes) + 1,
            "columns": self._columns(),
        }

    def sections(self) -> list[Section]:
        columns = [
            {key.replace("_", " "): value for key, value in column.items()}
            | {"worst at": self._tallies[column["name"]].worst_at}
            for column in self._columns()
        ]
        sizes = [code.end_id - code.start_id for code in self._codes.column_codes.values()]
        sections: list[Section] = [
            Table("Columns and their worst round-trip error", columns),
            Bars("Ids by column", self._codes.columns, sizes),
        ]
        if findings := self._findings():
            sections.append(Table("Values that were changed", findings))
        return sections

    def _columns(self) -> list[dict[str, Any]]:
        columns = []
        for name, code in self._codes.column_codes.items():
            tally = self._tallies[name]
            columns.append(
                {
                    "name": name,
                    "kind": code.code_type,
                    "transform": code.scaler.transform if isinstance(code, FloatCode) else None,
                    "ids_per_value": code.code_len,
                    "first_id": code.start_id,
                    "last_id": code.end_id - 1,
                    "missing": tally.counts.get(IS_MISSING, 0),
                    "fitted_on_sample": name in self._sampled,
                    "worst_error": None if isinstance(code, CategoryCode) else tally.worst_error,
                }
            )
        return columns

    def _findings(self) -> list[dict[str, Any]]:
        return [
            {
                "column": name,
                "finding": finding + " (encoded as missing)" * (finding in REFUSALS),
                "values": count,
                "first": tally.first[finding],
            }
            for name, tally in self._tallies.items()
            for finding, count in tally.counts.items()
            if finding != IS_MISSING
        ]
