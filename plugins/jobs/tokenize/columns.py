"""Which columns to encode: from a file of NeMo's configurations, a coder, or the table itself."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from shardmill.core.names import positions
from shardmill.core.table import Layout, Shard, TableInput
from shardmill.core.yaml_file import read_yaml
from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig, parse_configs
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted
from shardmill.tables.scanning import (
    FIRST_BLOCK_ROWS,
    describe,
    first_shard,
    notation_of,
    reader_of,
    require_columns,
)
from shardmill.tables.values import as_text

# The key under which NeMo's own YAML lists the columns.
_NEMO_KEY = "table_structure"
_POSITIONAL = re.compile(r"column_\d+")


def read_configs(uri: str) -> list[ColumnConfig]:
    """The columns in a YAML or JSON list of `{name, code_type, args}` or of bare names."""
    file = read_yaml(uri)
    place = (_NEMO_KEY,) if isinstance(file.content, dict) and _NEMO_KEY in file.content else ()
    listed = file.content[_NEMO_KEY] if place else file.content
    if not isinstance(listed, list):
        raise BadInput(
            file.at(place, "expected a list of columns, such as `- {name: age, code_type: int}`.")
        )
    entries = [{"name": entry} if isinstance(entry, str | int) else entry for entry in listed]
    for index, entry in enumerate(entries):
        try:
            ColumnConfig.parse(entry)
        except BadInput as error:
            raise BadInput(file.at((*place, index), str(error))) from None
    try:
        return parse_configs(entries)
    except BadInput as error:
        raise BadInput(f"{uri}: {error}") from None


def configs_of(codes: ColumnCodes) -> list[ColumnConfig]:
    """The columns of a fitted coder."""
    return [ColumnConfig(name=c.name, code_type=c.code_type) for c in codes.column_codes.values()]


def every_column(
    files: Sequence[FileRef], table: TableInput
) -> tuple[list[ColumnConfig], list[str]]:
    """The columns of the first file that has any, with notes on those that are left out."""
    for file in files:
        layout = describe(file, table, Wanted())
        if names := [name for name in layout.columns if name]:
            require_columns(file, layout, names)
            notes = []
            if unnamed := len(layout.columns) - len(names):
                _require_unnamed_to_be_spare(file, layout, table)
                notes.append(
                    f"{file.shown} has {unnamed} column(s) with no name, which were left out."
                )
            if layout.is_positional:
                notes.append(
                    f"{file.shown} seems to have no header, so its columns are column_1 and so on. "
                    "If the first row holds names, use --header."
                )
            return [ColumnConfig(name=name) for name in names], notes
    raise BadInput(f"No rows in {', '.join(file.shown for file in files[:5])}.")


def _require_unnamed_to_be_spare(file: FileRef, layout: Layout, table: TableInput) -> None:
    """Refuse data in a column with no name. A first one of whole numbers is a frame's index."""
    if not (shard := first_shard(file, layout, table, FIRST_BLOCK_ROWS)):
        return
    places = {str(at): at for at, name in enumerate(layout.columns) if not name}
    first_rows = next(iter(reader_of(layout.format, table).read(shard, places)))()
    for name, at in places.items():
        cells = as_text(first_rows.columns[name], notation_of(table)).cast("large_binary")
        if any(cell and (at or not cell.isdigit()) for cell in cells.to_pylist()):
            raise BadInput(
                f"{file.shown}: column {at + 1} has values but no name. Name it in the header, or "
                "list the columns to encode in --columns."
            )


def require_no_other_columns(shards: Sequence[Shard], configs: Sequence[ColumnConfig]) -> None:
    """Refuse a later file with a column that the first one lacks, which would be lost."""
    names = [config.name for config in configs]
    for shard in {shard.file.uri: shard for shard in shards}.values():
        taken = {at for places in positions(names, shard.layout.columns).values() for at in places}
        for at, name in enumerate(shard.layout.columns):
            if name and at not in taken and not _POSITIONAL.fullmatch(name):
                raise BadInput(
                    f"{shard.file.shown} has a column {name!r}, which the first file lacks. "
                    "List the columns to encode in --columns."
                )


def without_empty_end(
    configs: Sequence[ColumnConfig], is_empty: Callable[[str], bool]
) -> tuple[list[ColumnConfig], list[str]]:
    """The columns without those that are only separators at the end of every line, and notes."""
    kept, notes = list(configs), []
    while len(kept) > 1 and _POSITIONAL.fullmatch(name := kept[-1].name) and is_empty(name):
        kept.pop()
        notes.append(f"{name} has no value in any row, and was left out. --columns can keep it.")
    return kept, notes[::-1]


def wanted_by(configs: Sequence[ColumnConfig], keys: Sequence[str | None]) -> Wanted:
    """The columns that a reader must find."""
    names = [config.name for config in configs]
    numeric = [
        config.name for config in configs if config.code_type not in ("category", "money", "time")
    ]
    return Wanted(list(dict.fromkeys([*names, *filter(None, keys)])), (), numeric)


def naming_by_position(
    file: FileRef, table: TableInput, configs: Sequence[ColumnConfig]
) -> TableInput:
    """The reading options that give a headerless table the configured columns, as in NeMo."""
    names = tuple(config.name for config in configs)
    if table.columns or all(map(_POSITIONAL.fullmatch, names)):
        return table
    layout = describe(file, table, Wanted(optional=names))
    if not layout.is_positional:
        return table
    found = layout.columns
    named = table.model_copy(update={"columns": names})
    if len(found) == len(names):
        return named
    with suppress(BadInput):
        # The reader allows for separators that end every line.
        if len(describe(file, named, Wanted(names)).columns) == len(found):
            return named
    raise BadInput(
        f"{file.shown} seems to have no header, and has {len(found)} fields for {len(names)} "
        "columns. List every field in order, or choose some as column_1, column_2 and so on."
    )
