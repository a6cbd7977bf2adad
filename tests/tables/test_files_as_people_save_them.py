import bz2
import gzip
import json

import pyarrow as pa
import pytest

from shardmill import BadInput
from shardmill.core.table import MAX_COLUMNS, MAX_ROW_BYTES
from tests.clicks import COLUMNS, as_tsv, click_rows, modelled
from tests.direct import encode

ROWS = click_rows(12)
TSV = as_tsv(ROWS)
HEADED = "\t".join(COLUMNS) + "\n" + TSV
CSV = HEADED.replace("\t", ",")


def with_counts(spell):
    return [[row[0], *(cell and spell(cell) for cell in row[1:14]), *row[14:]] for row in ROWS]


def compressed(codec):
    return pa.compress(TSV.encode(), codec, asbytes=True)


SPELLINGS = {
    "commas": TSV.replace("\t", ","),
    "semicolons": TSV.replace("\t", ";"),
    "header": HEADED,
    "header in another case": HEADED.replace("label", "Label").replace("I", "i"),
    "header with other names": HEADED.replace("I", "int_").replace("C", "cat_"),
    "columns in another order": as_tsv([row[::-1] for row in [COLUMNS, *ROWS]]),
    "an index column": as_tsv([[f"{n or ''}", *row] for n, row in enumerate([COLUMNS, *ROWS])]),
    "all quoted": "".join(",".join(f'"{c}"' for c in row) + "\n" for row in [COLUMNS, *ROWS]),
    "spaces after commas": CSV.replace(",", ", "),
    "CRLF": TSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "BOM": "\ufeff" + TSV,
    "BOM and header": "\ufeff" + CSV,
    "blank lines": "\n" + TSV.replace("\n", "\n\r\n"),
    "empty rows": CSV + ("," * 39 + "\n") * 3,
    "no final newline": TSV[:-1],
    "a separator at the end": CSV.replace("\n", ",\n"),
    "a title": "Clicks, December\n\n" + CSV,
    "a title and no header": "|1x3 Cross validator\n" + TSV,
    "a padded title and no header": "Clicks" + "\t" * 39 + "\n\n" + TSV,
    "header in words": HEADED.replace("I", "I ").replace("C", "c-"),
    "a typeset minus": TSV.replace("-", "\N{MINUS SIGN}"),
    "a padded title": "Clicks" + "," * 39 + "\n" + CSV,
    "Excel's hint": "sep=;\n" + HEADED.replace("\t", ";"),
    "floats": as_tsv(with_counts(lambda count: f"{count}.0")),
    "exponents": as_tsv(with_counts(lambda count: f"{int(count):.4E}")),
    "decimal commas": as_tsv(with_counts(lambda count: f"{count},0")).replace("\t", ";"),
    "TRUE and FALSE": as_tsv([[str(row[0] == "1").upper(), *row[1:]] for row in ROWS]),
    "gzip": gzip.compress(TSV.encode()),
    "gzip in two members": gzip.compress(TSV[:99].encode()) + gzip.compress(TSV[99:].encode()),
    "zstd": compressed("zstd"),
    "bzip2": bz2.compress(TSV.encode()),
    "JSON Lines": "".join(
        json.dumps({name: cell for name, cell in zip(COLUMNS, row, strict=True) if cell}) + "\r\n"
        for row in ROWS
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(spelling):
    assert encode(SPELLINGS[spelling], rows_per_shard=5).columns == modelled(ROWS)


def test_options_settle_what_cannot_be_told():
    quoted = as_tsv([[f'"{cell}"' for cell in row] for row in ROWS])
    marked = as_tsv([[cell or "NA" for cell in row] for row in ROWS])

    assert encode(TSV.encode("utf-16"), encoding="utf-16").columns == modelled(ROWS)
    grouped = as_tsv(with_counts(lambda count: f"{int(count) * 7:_}".replace("_", ".")))
    assert encode(grouped, thousands=".").columns == modelled(
        with_counts(lambda n: str(int(n) * 7))
    )
    assert encode(quoted, quoted=True).columns == modelled(ROWS)
    assert encode(marked, missing="NA").columns == modelled(ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(TSV.encode())[:-200], "input.txt is cut short or damaged"),
        (compressed("zstd")[:-200], "input.txt is cut short or damaged"),
        (TSV.encode("utf-16"), "set `encoding` to utf-16"),
        (TSV.replace("00000001", "é").encode("cp1252"), r"line \d+: the row is not UTF-8"),
        (
            as_tsv(with_counts(lambda count: "1,234")),
            "line 1, column I.*set `decimal` or `thousands`",
        ),
        (as_tsv(with_counts(lambda count: "NA")), "found 'NA'.*list it under `missing`"),
        (
            as_tsv(with_counts(lambda count: f"{int(count) * 7:_}".replace("_", "."))),
            "count thousands",
        ),
        (TSV.replace("0\t", '"0"\t', 1).replace("1\t", '"1"\t', 1), "set `quoted`"),
        (CSV + '1,"2\n' + CSV, "line 14: a quote opens and never closes"),
        (CSV.replace("C26", "C62").replace("C25,C62", "C62,C25"), "no column 'C26'. Did you mean"),
        (CSV.replace("C26", "C25"), "2 columns named 'C25'"),
        (b"PK\x03\x04" + bytes(40), "Excel workbook"),
        (b"PAR1" + bytes(40), "not a whole parquet file"),
        ('[{"label": 1},\n{"label": 0}]', "not JSON Lines"),
        ('{"label": 1}\r{"label": 0}\r', "ends its lines with CR alone"),
        (
            TSV * 9 + "x" * (MAX_ROW_BYTES + 1),
            "line 109: the row is longer than the limit of 16 MiB",
        ),
        ("1," * MAX_COLUMNS + "1\n", "the limit is 10,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_says_why(content, message):
    with pytest.raises(BadInput, match=message):
        encode(content)


def test_lines_that_are_not_rows_are_counted():
    assert encode("Clicks\n\n" + CSV + "\n\n").dropped == {"above the header": 2, "blank": 2}
