"""As much of Thrift's compact protocol as Parquet's headers need."""

from collections.abc import Callable, Mapping
from typing import Any


class Long(int):
    """An i64. A plain int is an i32."""


_TYPES = {int: 5, Long: 6, str: 8, list: 9, dict: 12}


def varint(number: int) -> bytes:
    """A number in groups of seven bits, lowest first."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def struct_type(**ids: int) -> Callable[..., dict[int, Any]]:
    """The constructor of a struct whose fields have these ids. It takes them by name."""
    return lambda **values: dict(sorted((ids[name], value) for name, value in values.items()))


def struct(fields: Mapping[int, Any]) -> bytes:
    """A struct's bytes. Its ids rise in steps of under 16, and no number may be negative."""
    steps = (later - earlier for earlier, later in zip([0, *fields], fields, strict=False))
    written = (
        bytes([step << 4 | _TYPES[type(value)]]) + _value(value)
        for step, value in zip(steps, fields.values(), strict=True)
    )
    return b"".join(written) + b"\0"


def _value(value: Any) -> bytes:
    if isinstance(value, int):
        return varint(value << 1)
    if isinstance(value, str):
        return varint(len(value.encode())) + value.encode()
    if isinstance(value, dict):
        return struct(value)
    head = bytes([min(len(value), 15) << 4 | _TYPES[type(value[0]) if value else dict]])
    long_size = varint(len(value)) if len(value) >= 15 else b""
    return head + long_size + b"".join(map(_value, value))
