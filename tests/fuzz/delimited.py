"""Cases for the delimited-text kernels, against a byte-by-byte twin."""

from unittest import mock

from shardmill.core.pool import WorkerPool
from shardmill.core.table import Layout, Shard, TableInput
from shardmill.errors import BadInput
from shardmill.kernels.buffers import text_of
from shardmill.kernels.token_table import TokenTable
from shardmill.plugins.formats import lines
from shardmill.plugins.formats.delimited.reader import DelimitedReader
from shardmill.storage import store
from shardmill.tables.values import as_numbers

PIECES = [
    b",",
    b"\t",
    b";",
    b"\n",
    b"\r\n",
    b"\r",
    b'"',
    b'""',
    b" ",
    b"a",
    b"\\",
    b":",
    b"-1.5",
    b"\xc3\xa9",
    b"\xff",
    b"\0",
]


def twin(content, delimiter, quoted, trim):
    """The fields of each row that is not blank, or None if a quote never closes.

    A row in which text follows a closing quote has no fields.
    """
    is_quoted = is_stray = False
    rows, fields, field, raw, mode = [], [], b"", b"", "start"
    content += b"" if content.endswith(b"\n") else b"\n"
    for at in range(len(content)):
        byte = content[at : at + 1]
        raw += byte
        if mode == "inside":
            mode, field = ("closed", field) if byte == b'"' else (mode, field + byte)
        elif quoted and byte == b'"' and mode != "plain":
            mode, field = "inside", field + byte * (mode == "closed")
            is_quoted = True
        elif byte in (delimiter, b"\n"):
            fields.append(field.strip(b" ") if trim else field)
            field, mode, is_quoted = b"", "start", False
            if byte == b"\n":
                if raw[:-1].strip(b" \t\r" + delimiter + b'"' * quoted):
                    rows.append([] if is_stray else fields)
                fields, raw, is_stray = [], b"", False
        elif content[at : at + 2] != b"\r\n":
            is_stray |= is_quoted and byte not in b" \t\r"
            mode, field = "start" if (mode, byte) == ("start", b" ") else "plain", field + byte
    return None if mode == "inside" else rows


def rare_twin(content, delimiter, escape, quoted, trim):
    """As `twin`, for a delimiter of two bytes or an escape, by way of single bytes for them."""
    meanings = {b"\x01": delimiter, b"\x02": delimiter, b"\x03": b'"'}
    pairs = {b"\\" + delimiter: b"\x02", b'\\"': b"\x03", b"\\\\": b"\\"} if escape else {}
    plain, at = b"", 0
    while at < len(content):
        written = next(
            (each for each in pairs if content.startswith(each, at)), content[at : at + 1]
        )
        plain, at = plain + pairs.get(written, written), at + len(written)
    rows = twin(plain.replace(delimiter, b"\x01"), b"\x01", quoted, trim)

    def restored(field):
        return b"".join(meanings.get(bytes([byte]), bytes([byte])) for byte in field)

    return rows and [list(map(restored, row)) for row in rows]


def check(chance, folder):
    path = str(folder / "case")
    pieces = [*chance.sample(PIECES, chance.randint(2, 8)), b"x" * chance.choice([1, 12, 13, 70])]
    weights = [chance.random() ** 3 for _ in pieces]
    content = b"".join(chance.choices(pieces, weights, k=chance.choice([3, 30, 300, 1000])))
    if chance.random() < 0.3:  # long stretches of plain rows, which are counted in another way
        lead = chance.choice([b"", b" ", b"\t" * 70])
        rows = b"".join(lead + b"a" * chance.randint(1, 90) + b"\n" for _ in range(120))
        at = chance.randrange(len(rows))
        content = rows[:at] + content[: chance.choice([0, 1, 2, 9])] + rows[at:]
    with open(path, "wb") as file:
        file.write(content)
    delimiter, quoted, trim = chance.choice(",\t; "), chance.random() < 0.5, chance.random() < 0.5
    escape, runs = None, False
    if (kind := chance.random()) < 0.3:
        delimiter, escape = chance.choice([(",", "\\"), ("::", "\\"), ("::", None)])
        expected = rare_twin(content, delimiter.encode(), escape, quoted, trim)
    elif kind < 0.45:
        delimiter, runs = " ", True
        expected = [line.split() for line in content.split(b"\n") if line.split()]
    else:
        expected = twin(content, delimiter.encode(), quoted, trim)
    width = max(len(chance.choice(expected or [[]])), 1)
    sizes = {
        "CHUNK_BYTES": chance.choice([7, 64, 4096, 4096, 1 << 16]),
        "BLOCK_BYTES": chance.choice([40, 1 << 20]),
    }
    dialect = lines.Dialect(
        delimiter=delimiter, quoted=quoted, escape=escape, runs=runs, width=width
    )
    layout = Layout(format="delimited", columns=(), dialect=dialect.model_dump())
    reader, file = DelimitedReader(TableInput(trim=trim)), store.stat(path)
    try:
        with mock.patch.multiple(lines, **sizes):
            scan = reader.scan(file, layout, chance.choice([3, 1000]), WorkerPool())
    except BadInput:
        assert expected is None or (runs and quoted)
        raise
    shard = Shard(name="", file=file, checksum="", layout=layout, blocks=scan.blocks)
    places, found = chance.sample(range(width), min(width, 3)), []
    for read in reader.read(shard, {str(place): place for place in places}):
        raw = read()
        for column in raw.columns.values():
            as_numbers(column)
            TokenTable().add(text_of(column))
        cells = zip(*(column.to_pylist() for column in raw.columns.values()), strict=True)
        found += [None if row in raw.faults else list(each) for row, each in enumerate(cells)]

    def wanted(fields):
        try:
            texts = [field.decode() for field in fields]
        except UnicodeError:
            return None
        return [texts[place] for place in places] if len(texts) == width else None

    if runs and quoted and b'"' in content:
        return  # no twin, but reading has checked that both passes count the same rows
    assert found == list(map(wanted, expected))
