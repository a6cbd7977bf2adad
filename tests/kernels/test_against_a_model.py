"""Each kernel against a slow, obvious twin."""

import csv
import io
import os
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.kernels import histograms
from shardmill.kernels.buffers import fixed_list_column, text_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.matrices import matrix_of
from shardmill.kernels.token_table import TokenTable
from shardmill.plugins.formats import lines
from shardmill.plugins.formats.tfrecord import TFRecord
from shardmill.tables.values import Notation, as_numbers, as_text
from tests.clicks import as_tsv, modelled
from tests.direct import encode
from tests.fuzz import json_values

TRAPS = [
    "80000000",
    "ffffffff",
    "0000000a",
    "a",
    "A",
    "00123",
    "123",
    "1e5",
    "NA",
    "null",
    "-1",
    '"x',
]
visible = st.characters(exclude_categories=["Cc", "Cs", "Zs"])
tokens = st.sampled_from([*TRAPS, ""]) | st.text(visible, max_size=20)
counts = st.one_of(
    st.just(""),
    st.integers(-3, 2000).map(str),
    st.integers(-(10**15), 10**15).map(str),
    st.floats(-1e6, 1e6).map(repr),
)


@st.composite
def click_logs(draw):
    numbers = draw(st.lists(counts, min_size=1, max_size=8))
    words = draw(st.lists(tokens, min_size=1, max_size=12))
    random = draw(st.randoms(use_true_random=True))
    return [
        [random.choice("01"), *random.choices(numbers, k=13), *random.choices(words, k=26)]
        for _ in range(draw(st.integers(1, 30)))
    ]


@settings(max_examples=40)
@given(click_logs(), st.integers(5, 30), st.integers(1, 3), st.integers(100, 5000))
def test_the_main_job_equals_its_model(rows, rows_per_shard, workers, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        found = encode(as_tsv(rows), rows_per_shard=rows_per_shard, workers=workers)

    assert found.columns == modelled(rows)


def test_tokens_that_look_alike_stay_apart():
    rows = [["0", *["1"] * 13, *[token] * 26] for token in [*TRAPS, ""]]

    ids = [row[0] for row in encode(as_tsv(rows)).columns["sparse_feature"]]

    assert ids == list(range(13_013, 13_013 + len(rows)))


@given(st.lists(st.text("ab\0é", max_size=30) | st.text(max_size=4)), st.text(max_size=20))
def test_the_token_table_equals_a_dict(words, probe):
    table, known = TokenTable(), {word: id for id, word in enumerate(dict.fromkeys(words))}

    assert table.add(text_of(pa.array(words, pa.string()))).tolist() == [known[w] for w in words]
    assert table.tokens().to_pylist() == list(known)
    assert table.find(text_of(pa.array([probe]))).tolist() == [known.get(probe, -1)]


def test_the_token_table_keeps_its_ids_as_it_grows():
    words = pa.array([f"{n:x}" * (1 + n % 5) + "." * (n % 5) for n in range(300_000)])
    table = TokenTable()

    assert (table.add(text_of(words)) == np.arange(len(words))).all()
    assert (table.find(text_of(words)) == np.arange(len(words))).all()
    assert table.tokens().cast(pa.string()) == words


@given(st.lists(st.text("0123456789-+.e x", max_size=14) | counts, min_size=1))
def test_numbers_are_parsed_as_python_parses_them(texts):
    def parsed(text):
        try:
            return float(text or "nan") if abs(float(text or 0)) <= 1e150 else np.inf
        except ValueError:
            return np.inf

    np.testing.assert_array_equal(as_numbers(pa.array(texts))[0], list(map(parsed, texts)))


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-999, 999) | st.none()))
def test_integers_are_spelt_as_python_spells_them(numbers):
    spelt = as_text(pa.array(numbers, pa.int64())).to_pylist()

    assert spelt == ["" if number is None else str(number) for number in numbers]


def test_fingerprints_are_tensorflows_at_every_length():
    import tensorflow as tf

    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcé"), size)) for size in range(300)]

    expected = tf.fingerprint(words).numpy().view(np.uint64).ravel()

    assert (fingerprints(text_of(pa.array(words))) == expected).all()


def test_a_cpu_without_the_crc_instruction_writes_the_same_bytes(tmp_path):
    script = (
        "import sys, pyarrow as pa; from shardmill.plugins.formats.tfrecord import TFRecord;"
        "sys.stdout.buffer.write(TFRecord().encode({'x': [pa.array([3**n for n in range(39)])]}))"
    )
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }

    written = subprocess.check_output([sys.executable, "-c", script], env=os.environ | generic)

    assert written == TFRecord().encode({"x": [pa.array([3**n for n in range(39)])]}).tobytes()


cells = st.text('ab ,;"\n\r\té', max_size=14)


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;"), st.booleans())
def test_quoted_fields_come_back_as_pythons_csv_wrote_them(rows, delimiter, always_quote):
    quoting = csv.QUOTE_ALL if always_quote else csv.QUOTE_MINIMAL
    text = io.StringIO()
    table = [("n", "a", "b"), *(("1", *row) for row in rows)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(table)
    recipe = {"features": [{"columns": ["a", "b"], "ops": ["text"]}]}

    found = encode(text.getvalue(), recipe, trim=False, delimiter=delimiter, rows_per_shard=4)

    assert list(zip(*found.columns.values(), strict=True)) == rows


def test_json_is_parsed_as_python_parses_it():
    outcomes = Counter(json_values.check(random.Random(seed)) for seed in range(3000))
    assert min(outcomes["left to Python"], outcomes["parsed by the kernels"]) > 500


@given(
    st.lists(st.none() | st.text(" aé", max_size=16), min_size=1),
    st.sampled_from([pa.string(), pa.large_string()]),
    st.integers(0, 9),
    st.booleans(),
)
def test_strings_are_viewed_as_they_are(texts, kind, skipped, trim):
    column = pa.array(["skipped"] * skipped + texts, kind).slice(skipped)
    found = as_text(column, Notation(trim=trim))
    found.validate(full=True)
    assert found.to_pylist() == [(text or "").strip(" " if trim else "") for text in texts]


@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=4),
    st.integers(0, 40),
    st.sampled_from(["int32", "int64", "float32"]),
)
def test_columns_side_by_side_equal_numpys(widths, rows, dtype):
    draws = np.random.default_rng(0)
    parts = [draws.integers(0, 999, (rows + 1, width)).astype(dtype) for width in widths]
    columns = [fixed_list_column(p) if p.shape[1] > 1 else pa.array(p[:, 0]) for p in parts]
    found = matrix_of([column.slice(1) for column in columns])
    np.testing.assert_array_equal(found, np.hstack(parts)[1:], strict=True)


def test_large_ids_have_a_bin_for_each_power_of_two():
    ids = np.array([0, 1023, *(2**bits + step for bits in range(11, 62) for step in (-1, 0))])
    bins = np.zeros(histograms.BINS, np.int64)
    histograms.tally_ids(ids, (0, 0), 0, bins, np.empty_like(ids))
    places = [each if each < 1024 else 1013 + each.bit_length() for each in ids.tolist()]
    np.testing.assert_array_equal(bins, np.bincount(places, minlength=len(bins)))
