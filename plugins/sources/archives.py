"""The data files in a zip or tar archive, as copies. No member's path is ever used on disk."""

import glob
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import IO, BinaryIO, NamedTuple

from shardmill.core.identity import digest
from shardmill.core.inputs import Inputs, is_data, is_hidden, natural_order
from shardmill.core.partitions import partition_of
from shardmill.errors import BadInput, explaining_damage, readable
from shardmill.plugins.formats.streams import DAMAGE, decompressed
from shardmill.plugins.formats.zip_files import ZIP, is_workbook, require_modest
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies

MAX_MEMBERS = 100_000
LISTED_MEMBERS = 20
_NAMED_AS_ARCHIVE = re.compile(r"\.(zip|tar(\.\w+)?|t[gx]z|tbz2?)$", re.IGNORECASE)
_SNAPSHOT_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_COPY_BYTES = 4 << 20


class Member(NamedTuple):
    """An entry other than a folder. A link or a device cannot be opened."""

    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None


def is_archive(file: FileRef) -> bool:
    """Whether a file is a zip or tar archive. A remote one must also be named as one."""
    if not store.is_local(file.uri) and not _NAMED_AS_ARCHIVE.search(store.name(file.uri)):
        return False
    # Damage is left for the file's reader to report.
    with suppress(BadInput), _explaining_damage(file.uri), decompressed(file.uri) as stream:
        head = stream.read(tarfile.BLOCKSIZE)
        if head.startswith(ZIP):
            return head[30:38] != b"mimetype" and not is_workbook(file.uri)
        return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]
    return False


def members_of(archive: FileRef, pattern: str | None, copies: InputCopies) -> Inputs:
    """Copies of the archive's only data file, or of those that match a pattern."""
    chosen, notes = _choose(archive, _names(archive), pattern)
    version = digest(archive)

    def place(name: str) -> tuple[str, str, str]:
        # Readers take hints from a suffix, so a harmless one is kept.
        suffix = re.findall(r"(?:\.[A-Za-z0-9]{1,8}){0,2}\Z", name)[0]
        return readable(f"{archive.uri}/{name}"), version, suffix

    files = {name: copy for name in chosen if (copy := copies.find(*place(name)))}
    if missing := set(chosen) - set(files):
        with _members(archive) as members:
            for member in members:
                if member.name in missing:
                    files[member.name] = copies.make(*place(member.name), partial(_copy, member))
        store.require_unchanged(archive)

    def in_partition(name: str) -> FileRef:
        constants = dict(archive.constants) | partition_of(name)
        return files[name].model_copy(update={"constants": tuple(constants.items())})

    return Inputs(list(map(in_partition, chosen)), notes)


def _copy(member: Member, out: BinaryIO) -> None:
    # Neither library gives more bytes than a member declares, so the limit holds.
    assert member.open
    source = member.open()
    assert source
    with source:
        shutil.copyfileobj(source, out, _COPY_BYTES)


def _names(archive: FileRef) -> dict[str, bool]:
    """Each member's name, and whether it is a file. The limits are checked on the way."""
    names: dict[str, bool] = {}
    expanded = 0
    with _members(archive) as members:
        for member in members:
            require_modest(archive, expanded := expanded + member.size)
            if member.name in names:
                raise BadInput(f"{archive.uri} holds {member.name} twice. Pack it again.")
            if len(names) == MAX_MEMBERS:
                raise BadInput(f"{archive.uri} is past the limit of {MAX_MEMBERS:,} members.")
            if _SNAPSHOT_LOG.search(member.name):
                raise BadInput(
                    f"{archive.uri} holds a Delta, Iceberg or Hudi table, whose files also hold "
                    "deleted rows. Unpack it, and give the table's folder."
                )
            names[member.name] = member.open is not None
    return names


def _choose(
    archive: FileRef, names: dict[str, bool], pattern: str | None
) -> tuple[list[str], list[str]]:
    """The members to read, and notes on those that are left out unasked."""
    ordered = sorted(names, key=natural_order)
    visible = [n for n in ordered if not any(p != ".." and is_hidden(p) for p in n.split("/"))]
    data = [name for name in visible if is_data(name)]
    chosen, notes = data, []
    if pattern is None:
        notes = [
            f"{archive.uri}/{n} is not data and was not read." for n in visible if not is_data(n)
        ]
    elif pattern in names:
        chosen = [pattern]
    else:
        chosen = [n for n in data if fnmatchcase(n, pattern) or fnmatchcase(n, f"*/{pattern}")]
    if not chosen or (len(chosen) > 1 and not glob.has_magic(pattern or "")):
        if not data:
            raise BadInput(f"{archive.uri} holds no data files.")
        problem = "several data files" if chosen else f"no member {pattern!r}"
        rest = len(data) - LISTED_MEMBERS
        listing = ", ".join(data[:LISTED_MEMBERS]) + (f" and {rest:,} more" if rest > 0 else "")
        raise BadInput(
            f"{archive.uri} holds {problem}. Give --member a name, or a pattern such as '*.csv'. "
            f"It has: {listing}."
        )
    if link := next((name for name in chosen if not names[name]), None):
        raise BadInput(f"{archive.uri}/{link} is a link or device. Pack the file itself.")
    return chosen, notes


@contextmanager
def _members(archive: FileRef) -> Iterator[Iterator[Member]]:
    with _explaining_damage(archive.uri), store.open_read(archive.uri) as source:
        is_zip = source.read(len(ZIP)) == ZIP
        yield _zip_members(archive.uri, source) if is_zip else _tar_members(archive.uri)


def _zip_members(uri: str, source: BinaryIO) -> Iterator[Member]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            if entry.flag_bits & 1:
                raise BadInput(f"{uri} is encrypted. Unpack it first.")
            if not 0 <= entry.header_offset < 1 << 62:  # a seek there would pass for failed I/O
                raise zipfile.BadZipFile("its directory points outside the file")
            if not entry.filename:
                raise zipfile.BadZipFile("a member has no name")
            if not entry.is_dir():
                is_link = stat.S_ISLNK(entry.external_attr >> 16)
                opener = None if is_link else partial(archive.open, entry)
                yield Member(_plain(entry.filename), entry.file_size, opener)


def _tar_members(uri: str) -> Iterator[Member]:
    with decompressed(uri) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            if not entry.isdir():
                opener = partial(archive.extractfile, entry) if entry.isfile() else None
                yield Member(_plain(entry.name), entry.size, opener)
        # tarfile takes a cut or damaged header for the end. A true end is all zeros, and reading
        # it also checks the compression's checksum.
        assert archive.fileobj
        rest = archive.fileobj.read(_COPY_BYTES)
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError("it has no end marker")


def _plain(name: str) -> str:
    return readable(re.sub(r"^(\.?/)+", "", name.replace("\\", "/")))


@contextmanager
def _explaining_damage(uri: str) -> Iterator[None]:
    kinds = zipfile.BadZipFile, tarfile.TarError, zlib.error, UnicodeError, *DAMAGE
    with (
        explaining_damage(f"{uri} is cut short or damaged", "Fetch it again", *kinds),
        explaining_damage(f"{uri} cannot be unpacked", "Unpack it first", NotImplementedError),
    ):
        yield
