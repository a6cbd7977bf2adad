"""Cases for the kernels that read numbers, against Python's own parsers."""

import math
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from shardmill.kernels import numbers
from shardmill.kernels.buffers import text_column, text_of
from shardmill.tables.values import Notation, as_integers, as_numbers

PIECES = [*"-+.,eE /:'x\0", "\N{MINUS SIGN}", "\N{ARABIC-INDIC DIGIT THREE}", "é", "nan", "inf"]
PIECES += ["000", "e5", "e-400", "e151", "9007199254740993", "9223372036854775808", "fF"]


def spelling(chance):
    """Mostly digits, with lengths around the 8 and 12 characters at which the kernels switch."""
    text = "".join(chance.choices("0123456789", k=chance.choice([*range(15), 19, 40])))
    for _ in range(chance.choice([0, 0, 1, 1, 2, 4])):
        at = chance.choice([0, chance.randint(0, len(text))])
        text = text[:at] + chance.choice(PIECES[:4] * 4 + PIECES) + text[at:]
    return text


def plain(text, decimal):
    """A number as Python writes it, or None."""
    text = text.strip(" ").replace("\N{MINUS SIGN}", "-")
    if decimal == "," and "." in text:
        return None
    text = text.replace(decimal, ".")
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan", text, re.I | re.ASCII)
    return text if is_number else None


def twin(text, decimal):
    if not text.strip(" "):
        return math.nan
    value = float(plain(text, decimal) or math.inf)
    return math.inf if abs(value) > 1e150 else value


def check(chance, folder):
    texts = [spelling(chance) for _ in range(chance.choice([1, 3, 17, 70]))]
    column, decimal = pa.array(texts, pa.string()), chance.choice("..,")
    notation = Notation(decimal=decimal, evident_groups=False)
    values, are_usable = as_numbers(column, notation)
    np.testing.assert_array_equal(values, [twin(text, decimal) for text in texts], repr(texts))
    assert are_usable == (not np.isinf(values).any())

    integers, too_large = as_integers(column, values, notation)
    for text, value, integer, is_too_large in zip(texts, values, integers, too_large, strict=True):
        if 2**53 <= abs(value) < math.inf:
            exact = int(Decimal(plain(text, decimal)))
            assert (integer == exact) if -(2**63) <= exact < 2**63 else is_too_large, text

    whole, views = np.trunc(values), np.empty(2 * len(texts), np.uint64)
    if numbers.format_integers(whole, views):
        spelt = ["" if math.isnan(each) else str(int(each)) for each in whole]
        assert text_column(views).to_pylist() == spelt

    modulus, ids = chance.choice([1, 1000, 2**32 - 1]), np.empty(len(texts), np.int64)
    numbers.parse_hex(*text_of(column), modulus, ids)
    is_hex = re.compile("[0-9a-fA-F]*").fullmatch
    assert ids.tolist() == [int(f"0{t}", 16) % modulus if is_hex(t) else -1 for t in texts]

    # Groups of digits have no twin, but must stay in bounds.
    as_numbers(column, Notation(decimal=decimal, thousands=chance.choice([None, " ", "'"])))
    is_other = np.empty(len(texts), np.bool_)
    numbers.mark_other_spellings(*text_of(column), np.array([chance.randrange(6)]), is_other)
