"""The bound on a worker's memory: how it is shared out, and noticing when it is passed."""

import re
import resource
import sys

from shardmill.core.sizes import size_text
from shardmill.errors import ShardmillError

LEAST = 10**9
# Python with Prefect, Arrow and Numba loaded.
BASE_BYTES = 400 * 10**6
# The blocks of rows that one thread has in hand or in waiting.
THREAD_BYTES = 200 * 10**6
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([MGT])(i?)B?", re.IGNORECASE)


def bytes_in(size: str) -> int:
    """Read a worker's memory, such as `2GB`."""
    if not (match := _SIZE.fullmatch(size.strip())):
        raise ValueError("give a size with its unit, such as 2GB or 1.5GiB")
    power = "MGT".index(match[2].upper()) + 2
    if (count := int(float(match[1]) * (1024 if match[3] else 1000) ** power)) < LEAST:
        raise ValueError("a worker needs at least 1GB")
    return count


def most_threads(memory: int) -> int:
    """The most threads whose blocks leave half of the room to what is fitted."""
    return max(1, (memory - BASE_BYTES) // (2 * THREAD_BYTES))


def room(memory: int, threads: int) -> int:
    """The bytes that are left for what is fitted."""
    return memory - BASE_BYTES - threads * THREAD_BYTES


class MemoryBound:
    """A bound on this whole process's memory, from now on."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._earlier_peak = _peak()

    def check(self, more: int = 0) -> None:
        """Refuse to go on if the bound is passed, or would be with `more` bytes."""
        peak = _peak()
        needed = max(_resident() + more, peak if peak > self._earlier_peak else 0)
        if needed > self.limit:
            raise ShardmillError(
                f"A worker needs {size_text(needed)} or more, and `memory` is "
                f"{size_text(self.limit)}. Raise it, or make the shards smaller: one shard's "
                "distinct tokens must fit. So must side tables, count and target encodings, and "
                "a vocabulary that grows, feeds a fitted op or goes into a fea_map.pkl."
            )


def _peak() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _resident() -> int:
    if sys.platform != "linux":  # there, the peak alone tells
        return 0
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()
