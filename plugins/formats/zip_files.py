"""What archives and Excel workbooks share: the zip signature, and a limit on expansion."""

import zipfile
from contextlib import suppress

from shardmill.core.sizes import size_text
from shardmill.errors import BadInput
from shardmill.storage import store
from shardmill.storage.store import FileRef

ZIP = b"PK\x03\x04"
# An archive may expand to this many times its size, or to the bytes below if that is more.
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 << 20


def is_workbook(uri: str) -> bool:
    """Whether a zip file is an Excel workbook."""
    with suppress(zipfile.BadZipFile), store.open_read(uri) as source:
        return "xl/workbook.xml" in zipfile.ZipFile(source).namelist()
    return False


def require_modest(archive: FileRef, expanded: int) -> None:
    """Refuse an archive that expands past the limit."""
    if expanded > (limit := max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.size)):
        raise BadInput(
            f"{archive.uri} expands to more than {size_text(limit)}, the limit for an archive of "
            "its size. If you trust it, unpack it yourself."
        )
