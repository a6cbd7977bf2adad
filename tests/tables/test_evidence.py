"""The one evidence behind the kinds that `tokenize` and `recipe init` choose."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.plugins.jobs.ctr.guessing import guess
from shardmill.plugins.jobs.tokenize.kinds import kind_of
from shardmill.tables.evidence import TypeEvidence, numbers_in
from shardmill.tables.values import PLAIN, as_text

values = st.lists(st.sampled_from(["", "NaN", "7", "007", "-2.5", "3e18", "1" * 19, "tea", "jam"]))


def evidence(texts):
    column = as_text(pa.array(texts, pa.string()))
    return TypeEvidence.of(column, numbers_in(column, PLAIN))


@given(values, values)
def test_the_evidence_of_parts_merges_into_that_of_the_whole(first, later):
    assert evidence(first).merge(evidence(later)) == evidence(first + later)


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        ("{}".format, "int"),
        ("{}.5".format, "float"),
        ("{}e19".format, "float"),
        ("00{}".format, "category"),
        ("{}0000000000000000000".format, "category"),
        ("a{}".format, "category"),
    ],
)
def test_both_jobs_tell_amounts_from_codes(spell, kind):
    texts = [spell(number) for number in range(1, 60, 3)]
    found = guess("x", texts, PLAIN)

    assert kind_of(evidence(texts)) == kind
    assert ("bucketize" in str(found.ops) or found.has_buckets_too) == (kind != "category")


def test_grouped_digits_among_plain_ones_propose_a_thousands_mark():
    assert guess("x", ["56", "1,234", "7"], PLAIN).thousands == ","
    assert "ambiguous" in guess("x", ["1,234", "5,678"], PLAIN).reason
