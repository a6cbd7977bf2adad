"""Naming a binary file that was given as text."""

import re

from shardmill.errors import BadInput

_CONVERT = "Save its table as Parquet or CSV"
_UNPACK = "Unpack it first"
# How a file begins, what it then is, and what to do.
_KINDS = [
    (rb"\x80[\x02-\x05]", "a Python pickle, which is never loaded", _CONVERT),
    (rb"\x89HDF\r\n", "an HDF5 file", _CONVERT),
    (rb"SQLite format 3\x00", "a SQLite database", _CONVERT),
    (rb"(?s:.{8})DUCK(?s:.)\x00", "a DuckDB database", _CONVERT),
    (rb"\x93NUMPY", "a NumPy array", _CONVERT),
    (rb"%PDF-\d", "a PDF document", _CONVERT),
    (rb"\xd0\xcf\x11\xe0", "an old xls workbook, or an encrypted Office file", "Save it as xlsx"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"(?s:PK\x03\x04.{26})mimetype", "an OpenDocument file", "Save it as xlsx or CSV"),
    (rb"PK\x03\x04", "a zip archive or Excel workbook", f"{_UNPACK}, or save it as CSV"),
    (rb"(?s:.{257})ustar(\x00|  \x00)", "a tar archive", _UNPACK),
    (rb"\x89PNG\r\n", "a PNG image", "Leave it out"),
    (rb"\xff\xd8\xff", "a JPEG image", "Leave it out"),
    (rb"GIF8[79]a(?s:.{0,8})\x00", "a GIF image", "Leave it out"),
    (rb"II\*\x00|MM\x00\*", "a TIFF image", "Leave it out"),
    (rb"RIFF(?s:.{4})(WEBP|WAVE|AVI )", "an image, sound or video", "Leave it out"),
    (rb"\x7fELF", "a program", "Leave it out"),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", "Convert it with `shardmill seqfile`"),
    (rb"(PAR1\x15|Obj\x01|ARROW1\x00)", "Parquet, Avro or Arrow", "Give it uncompressed, as that"),
]
_ANY_KIND = re.compile(b"|".join(magic for magic, _, _ in _KINDS))
MAGIC_BYTES = 512
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a]")


def refuse_known_binary(uri: str, head: bytes) -> None:
    """Refuse a file that begins as some binary format does."""
    for magic, kind, advice in _KINDS if _ANY_KIND.match(head) else ():
        if re.match(magic, head):
            raise BadInput(f"{uri} is {kind}, not a table of text. {advice}.")


def refuse_binary(uri: str, head: bytes) -> None:
    """Refuse content that is text in no encoding. What may be UTF-16 or UTF-32 passes."""
    refuse_known_binary(uri, head := head[:MAGIC_BYTES])
    if b"\0" not in head[:64] or len(_CONTROLS.findall(head.decode("latin-1"))) < len(head) / 16:
        return
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        text = head[: len(head) // 4 * 4].decode(encoding, "replace")
        # Any bytes decode to some script, but a table also has separators and digits.
        if not _CONTROLS.search(text) and sum(map(str.isascii, text)) > len(text) / 10:
            return
    raise BadInput(f"{uri} is a binary file of a kind that is not known. {_CONVERT}.")
