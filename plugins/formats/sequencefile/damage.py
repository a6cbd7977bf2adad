"""How the reader tells of bytes that it cannot use."""

from collections.abc import Callable
from dataclasses import dataclass

from shardmill.errors import BadInput

MAX_RECORD_BYTES = 128 << 20
# The reader's batches address their bytes with 32 bits.
HIGHEST_RECORD_LIMIT = 2_000_000_000


class Malformed(Exception):
    """Bytes that break the format. Whoever catches it knows the file and the offset."""


@dataclass(frozen=True)
class Damage:
    """A place in a file that could not be read, and how many bytes were passed over."""

    uri: str
    offset: int
    problem: str
    lost_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.uri}, byte {self.offset}: {self.problem}"

    def error(self) -> BadInput:
        """The error that stops a run at this damage."""
        return BadInput(
            f"{self}. Check the file, or run `shardmill seqfile` with `--on-bad-row skip` "
            "to count what is lost and go on."
        )


OnDamage = Callable[[Damage], None]


def too_large(what: str, max_bytes: int) -> Malformed:
    """The error for something that is past the limit on a record."""
    return Malformed(f"{what} is over the limit of {max_bytes:,} bytes (`max_record_bytes`)")
