"""Choosing one split of an input that has several, which every job does alike."""

from collections.abc import Callable, Sequence

from shardmill.errors import BadInput, nearest_name

DEFAULT_SPLIT = "train"
Note = Callable[[str], object]


def choose_split(dataset: str, splits: Sequence[str], asked: str | None, note: Note) -> str:
    """The split that was asked for, or else the only one, or else `train` with a note."""
    if asked is None and len(splits) == 1:
        return splits[0]
    wanted = asked or DEFAULT_SPLIT
    if wanted not in splits:
        raise BadInput(
            f"{dataset} has no split {wanted!r}. Set `split`. {nearest_name(wanted, splits)}"
        )
    if asked is None:
        others = ", ".join(repr(split) for split in splits if split != wanted)
        note(f"Only the split {wanted!r} of {dataset} was read, not {others}. --split chooses.")
    return wanted
