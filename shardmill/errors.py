"""The errors that reach users as one message, without a traceback or a retry."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ShardmillError(Exception):
    """A failure that the user can mend. The message says where, what was found and what to do."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(readable(arg) if isinstance(arg, str) else arg for arg in args))


class BadInput(ShardmillError, ValueError):
    """The data, a recipe or an option is wrong, so trying again cannot help."""


class Stopped(ShardmillError):
    """The run was interrupted or cancelled."""


class FastPathMiss(Exception):
    """A fast path leaves its input to the general one, which alone decides what is bad.

    The fast path's caller catches it. Its arguments may name the columns that have a bad value.
    """


def readable(text: str) -> str:
    r"""Text that JSON, UTF-8 and any database can hold: an undecodable byte becomes `\xe9`."""

    def escaped(odd: re.Match[str]) -> str:
        code = ord(odd[0])
        is_byte = not code or 0xDC80 <= code <= 0xDCFF  # see PEP 383
        return f"\\x{code & 0xFF:02x}" if is_byte else f"\\u{code:04x}"

    return re.sub(r"[\x00\ud800-\udfff]", escaped, text)


@contextmanager
def explained() -> Iterator[None]:
    """Turn what the system refuses into a message that says what to do."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Free some space" if is_full else "Mend that"
        raise ShardmillError(
            f"{place}{error.strerror or error}. {advice}, then run again: finished shards are kept."
        ) from None
    except UnicodeDecodeError as error:
        found = error.object[max(error.start - 20, 0) : error.end + 20]
        raise BadInput(f"Found bytes that are not {error.encoding} text: {found!r}.") from None
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 200, 0) : error.end + 40]
        raise BadInput(f"{text} is not {error.encoding}. If it is a name, change it.") from None
    except MemoryError:
        raise ShardmillError("Out of memory. Use fewer workers or smaller shards.") from None


@contextmanager
def explaining_damage(problem: str, advice: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about content into `BadInput`. Failed I/O stays, to be retried."""
    try:
        yield
    except Exception as error:
        # Arrow reports damaged content as a bare OSError with no error number.
        is_damage = isinstance(error, kinds) or (type(error) is OSError and not error.errno)
        if isinstance(error, ShardmillError) or not is_damage:
            raise
        raise BadInput(f"{problem} ({error}). {advice}.") from None


def nearest_name(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a wrong one, or else lists them."""
    by_folded = {choice.casefold(): choice for choice in valid}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    choices = list(by_folded.values())
    return f"Valid names: {', '.join(choices[:50])}{', ...' if len(choices) > 50 else ''}."
