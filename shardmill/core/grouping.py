"""Grouping consecutive pieces of work, so that each task is worth its overhead."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")

SMALL_FILE_BYTES = 1 << 20
# Up to so many small files keep a task each, since that costs only seconds.
FEW_FILES = 64
_TASK_BYTES = 16 << 20
_FILES_PER_TASK = 256


def packed(items: Iterable[Item], size_of: Callable[[Item], int], limit: int) -> list[list[Item]]:
    """Group consecutive items up to a total size of `limit`. A larger item stays alone."""
    groups: list[list[Item]] = []
    total = 0
    for item in items:
        size = size_of(item)
        if not groups or total + size > limit:
            groups.append([])
            total = 0
        groups[-1].append(item)
        total += size
    return groups


def sharing_tasks(items: Sequence[Item], file_bytes: Callable[[Item], int]) -> list[list[Item]]:
    """Group the work on many small input files. Any other item gets a group of its own."""
    if sum(file_bytes(item) < SMALL_FILE_BYTES for item in items) <= FEW_FILES:
        return [[item] for item in items]

    def weight(item: Item) -> int:
        size = file_bytes(item)
        return max(size, _TASK_BYTES // _FILES_PER_TASK) if size < SMALL_FILE_BYTES else _TASK_BYTES

    return packed(items, weight, _TASK_BYTES)
