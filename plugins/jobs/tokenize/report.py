"""What a run tells of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.plugins.jobs.tokenize.encode import IS_MISSING, REFUSALS
from shardmill.plugins.jobs.tokenize.shard_ids import EncodeResult
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, FloatCode
from shardmill.report.model import Bars, Section, Table
from shardmill.tables.mergeable import merged_by_name


class ColumnReport:
    """The report on every column. `sampled` has the rows used and in all, for sampled scalers."""

    def __init__(
        self,
        codes: ColumnCodes,
        encoded: Sequence[EncodeResult],
        sampled: Mapping[str, Sequence[int]],
    ) -> None:
        self._codes = codes
        self._sampled = sampled
        self._by_column = merged_by_name(each.findings for each in encoded)

    def notes(self) -> list[str]:
        """The warnings about sampled fits and changed values."""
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
        """What the manifest says of the ids."""
        eod = self._codes.vocab_size
        return {
            "vocab_size": eod + 2,
            "eod": eod,
            "eor": eod + 1,
            "ids_per_row": sum(self._codes.sizes) + 1,
            "columns": self._columns(),
        }

    def sections(self) -> list[Section]:
        """The report's tables and charts."""
        columns = [
            {key.replace("_", " "): value for key, value in column.items()}
            | {"worst at": self._by_column[column["name"]].worst_at}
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
            found = self._by_column[name]
            columns.append(
                {
                    "name": name,
                    "kind": code.code_type,
                    "transform": code.scaler.transform if isinstance(code, FloatCode) else None,
                    "ids_per_value": code.code_len,
                    "first_id": code.start_id,
                    "last_id": code.end_id - 1,
                    "missing": found.counts.get(IS_MISSING, 0),
                    "fitted_on_sample": name in self._sampled,
                    "worst_error": None if isinstance(code, CategoryCode) else found.worst_error,
                }
            )
        return columns

    def _findings(self) -> list[dict[str, Any]]:
        return [
            {
                "column": name,
                "finding": f"{finding} (encoded as missing)" if finding in REFUSALS else finding,
                "values": count,
                "first": found.first[finding],
            }
            for name, found in self._by_column.items()
            for finding, count in found.counts.items()
            if finding != IS_MISSING
        ]
