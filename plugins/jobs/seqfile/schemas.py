"""Choosing a run's columns from the header and first records of each file."""

from collections.abc import Mapping
from contextlib import closing
from typing import Literal

from shardmill.core.base import Model
from shardmill.core.splits import Note
from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.header import read_header, read_header_or_skip
from shardmill.plugins.formats.sequencefile.labels import (
    can_hold_labels,
    read_labels,
    require_label_keys,
)
from shardmill.plugins.formats.sequencefile.reader import read_batches
from shardmill.plugins.formats.sequencefile.typed import has_type, is_structured, typed_column
from shardmill.plugins.formats.sequencefile.writables import NULL, TEXT, writable

Columns = Literal["labelled", "pairs", "image"]


class FileSchema(Model):
    """What the start of a file shows. A file with no records has no classes."""

    # The Java class of "key" and of "value".
    classes: dict[str, str] = {}
    has_labels: bool = False
    # Which of the two is Text that is not UTF-8.
    binary_text: tuple[str, ...] = ()


def infer_schema(uri: str, *, skip_damage: bool, needs_labels: bool, max_bytes: int) -> FileSchema:
    """Look at a file, and refuse a codec or key class that we cannot use."""
    header = read_header_or_skip(uri, lambda _: None) if skip_damage else read_header(uri)
    if not header:
        return FileSchema()
    if needs_labels:
        require_label_keys(uri, header)
    batches = read_batches(uri, on_damage=lambda _: None, max_record_bytes=max_bytes, threads=1)
    with closing(batches):
        batch = next(batches, None)
    if not batch:
        return FileSchema()
    sides = {"key": (header.key, batch.keys), "value": (header.value, batch.values)}
    return FileSchema(
        classes={side: kind.java_class for side, (kind, _) in sides.items()},
        has_labels=can_hold_labels(header) and len(read_labels(batch).bad) < len(batch),
        binary_text=tuple(
            side
            for side, (kind, payloads) in sides.items()
            if kind == TEXT and typed_column(kind, payloads).bad
        ),
    )


def choose_columns(schemas: Mapping[str, FileSchema]) -> Columns:
    """`labelled` where keys hold labels and values are bytes, and else `pairs`."""
    is_any_seen = any(schema.classes for schema in schemas.values())
    return "pairs" if is_any_seen and not _labelled(schemas) else "labelled"


def note_numbers_as_labels(schemas: Mapping[str, FileSchema], remark: Note) -> None:
    """Say so if keys that are numbers were taken for labels, since they may be ids."""
    if any(writable(schema.classes["key"]).number for schema in _labelled(schemas)):
        remark("The keys were read as labels. For a typed key and value, use --columns pairs.")


def _labelled(schemas: Mapping[str, FileSchema]) -> list[FileSchema]:
    return [
        schema
        for schema in schemas.values()
        if schema.has_labels and not is_structured(writable(schema.classes["value"]))
    ]


def check_pairs(schemas: Mapping[str, FileSchema], format_name: str, note: Note) -> None:
    """Refuse files whose pairs do not make one table, and note what will not read as expected."""
    seen = {uri: schema.classes for uri, schema in schemas.items() if schema.classes}
    if not seen:
        return
    first, classes = next(iter(seen.items()))
    for uri, other in seen.items():
        if other != classes:
            raise BadInput(
                f"{first} holds {_pair(classes)}, but {uri} holds {_pair(other)}. Run them apart."
            )
    kinds = {side: writable(name) for side, name in classes.items()}
    if set(kinds.values()) == {NULL}:
        raise BadInput(f"{first} holds {_pair(classes)}, which gives no column.")
    for side, kind in kinds.items():
        if not has_type(kind):
            note(f"`{side}` holds the serialised bytes of {kind.name[:200]}, a class of no type.")
        if kind.name == "DoubleWritable" and format_name != "parquet":
            note(
                f"TFRecord has no doubles, so `{side}` is the int64 with the same bits. "
                "`shardmill.load` and `tf.bitcast` give it back; --format parquet needs neither."
            )


def _pair(classes: Mapping[str, str]) -> str:
    return f"({', '.join(writable(name).name[:200] for name in classes.values())})"
