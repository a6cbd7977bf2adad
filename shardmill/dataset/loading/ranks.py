"""Finding a process's rank in a distributed training job."""

import os
import sys
from typing import NamedTuple

from shardmill.dataset.loading.selection import whole_number
from shardmill.errors import BadInput


class Ranks(NamedTuple):
    """This process's rank, and the number of ranks."""

    rank: int
    world_size: int


def group_ranks() -> Ranks | None:
    """The ranks of PyTorch's process group, if this process has joined one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size())
    return None


def environment_ranks() -> Ranks:
    """The ranks that a launcher such as `torchrun` puts in the environment, or else 0 of 1."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return Ranks(0, 1)
    found = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not all(map(str.isdecimal, found)):
        raise BadInput(f"RANK and WORLD_SIZE are {found}. Give `rank` and `world_size`.")
    return checked_ranks(*map(int, found))


def checked_ranks(rank: int | None, world_size: int | None) -> Ranks:
    """The arguments `rank` and `world_size`, of which at least one was given."""
    if world_size == 1 and rank is None:
        rank = 0
    if rank is None or world_size is None:
        raise BadInput("Give both `rank` and `world_size`, or neither.")
    rank = whole_number("rank", rank, least=0)
    if rank >= whole_number("world_size", world_size, least=1):
        raise BadInput(f"`rank` counts from 0, so it must be below {world_size}, not {rank}.")
    return Ranks(rank, int(world_size))
