"""Picking the lines that cover the most diphones, which are pairs of neighbouring sounds."""

import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from shardmill.core.base import Model
from shardmill.kernels.buffers import Array

POOL_TIMES, MAX_EXTRA_LINES = 10, 100_000
# How often a diphone must occur to count as well covered.
WELL_COVERED = 5
# Stress and tone do not make another sound.
_IGNORED = re.compile(r"[ˈˌ↓↑→↗↘\d\s']")
# A letter with its length marks and diacritics, or else a run of punctuation, which is a pause.
_SOUND = re.compile(r"(\w[\u02b0-\u036f]*)|\W+")
_PAUSE = ""


class Coverage(Model):
    """The diphones in some lines."""

    lines: int
    characters: int
    diphones: int
    well_covered: int


def pool_size(limit: int) -> int:
    """How many lines to pick from."""
    return min(POOL_TIMES * limit, limit + MAX_EXTRA_LINES)


def pick(
    pool: Sequence[str], limit: int, check: Callable[[], object] = lambda: None
) -> tuple[Array, dict[str, Coverage]]:
    """The places of the picked lines, ascending, and their coverage beside that of others.

    The pool is in random order, so its first lines are the random sample of the same size.
    """
    numbers: dict[tuple[str, str], int] = {}
    lines = []
    for text in pool:
        check()
        own = {numbers.setdefault(pair, len(numbers)) for pair in pairwise(_sounds(text))}
        lines.append(np.fromiter(own, np.int32, len(own)))

    def coverage(chosen: Iterable[int]) -> Coverage:
        places = list(chosen)
        counts = np.bincount(np.concatenate([lines[at] for at in places]))
        return Coverage(
            lines=len(places),
            characters=sum(len(pool[at]) for at in places),
            diphones=int(np.count_nonzero(counts)),
            well_covered=int(np.count_nonzero(counts >= WELL_COVERED)),
        )

    limit = min(limit, len(pool))
    picked = sorted(_greedy(lines, len(numbers), limit, check))
    samples = {"picked": picked, "random": range(limit), "pool": range(len(pool))}
    return np.array(picked), {name: coverage(places) for name, places in samples.items()}


def _sounds(text: str) -> list[str]:
    sounds = _SOUND.findall(_IGNORED.sub("", text.casefold()))
    ending = [] if sounds[-1:] == [_PAUSE] else [_PAUSE]
    return [_PAUSE, *sounds, *ending]


def _greedy(lines: list[Array], diphones: int, limit: int, check: Callable[[], object]) -> set[int]:
    """Take the line with the most diphones that are still wanted, again and again.

    Each is first wanted once. When no line adds any, each is wanted twice as often.
    """
    counts, wanted = np.zeros(diphones, np.int64), 1
    picked: set[int] = set()
    while len(picked) < limit:
        # A line's gain only falls, so its last known gain is a bound.
        bounds = [(-len(line), at) for at, line in enumerate(lines) if at not in picked]
        heapq.heapify(bounds)
        while bounds and len(picked) < limit:
            check()
            _, at = heapq.heappop(bounds)
            if not (gain := int(np.count_nonzero(counts[lines[at]] < wanted))):
                continue
            if bounds and (-gain, at) > bounds[0]:
                heapq.heappush(bounds, (-gain, at))
            else:
                picked.add(at)
                counts[lines[at]] += 1
        wanted *= 2
    return picked
