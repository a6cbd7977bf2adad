import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from shardmill.kernels import letor as kernel
from shardmill.plugins.formats import letor
from shardmill.plugins.formats.streams import PADDING
from shardmill.storage import store

NUMBER = rb"[-+.0-9eEnNaAiIfF]"
ROW = re.compile(
    rb"[ \t\r]*[-+.,0-9eEnNaAiIfF]+(?:[ \t\r]+[qQ][iI][dD]:(?:0(?=\d))*([^ \t\r#]+))?"
    rb"((?:[ \t\r]+\d{1,18}:%s+)*)[ \t\r]*(#.*)?" % NUMBER
)
WORDS = [b"1", b"-0.5", b"qid:", b"qid:07", b"QID:a", b"3:1e-3", b"0:nan", b"12:", b":", b"x", b"#"]
lines = st.lists(st.sampled_from([*WORDS, b"\r", b"\t", b"\xff", *[b" "] * 9]), max_size=9)
starts = st.sampled_from([b"", b"2 ", b"1 qid:5 "])


@given(st.lists(st.tuples(starts, lines.map(b"".join)).map(b"".join), max_size=30))
def test_the_kernel_agrees_with_a_regular_expression(texts):
    content = b"".join(text + b"\n" for text in texts)
    data = np.frombuffer(content + b"\n" * PADDING, np.uint8).copy()
    facts = np.empty((len(texts), kernel.FACTS), np.int64)

    facts = facts[: kernel.split_lines(data, len(content), ord("\n"), facts)]

    rows = [at for at, text in enumerate(texts) if text.partition(b"#")[0].strip()]
    assert facts[:, kernel.LINE].tolist() == rows
    for row in facts:
        text = texts[row[kernel.LINE]]
        assert content[row[kernel.START] : row[kernel.END]] == text + b"\n"
        match = ROW.fullmatch(text)
        assert (row[kernel.FAULT] < 0) == bool(match)
        if match:
            indices = list(map(int, re.findall(rb"(\d+):", match[2]))) or [-1]
            assert content[row[kernel.ID_START] : row[kernel.QUERY_END]] == (match[1] or b"")
            assert (row[kernel.LOWEST], row[kernel.HIGHEST]) == (min(indices), max(indices))


@pytest.mark.parametrize("row", [b"1", b"1 qid:3 2:5 # 0:1 4:1\r", b"1 0:2 4:7", b"1\t3:1 "])
def test_spelling_out_zeros_fixes_the_width_and_changes_no_value(row):
    found, _ = load_svmlight_file(io.BytesIO(letor.with_indices(row, 0, 4)))

    expected, _ = load_svmlight_file(io.BytesIO(row), n_features=5, zero_based=True)
    assert found.toarray().tolist() == expected.toarray().tolist()


@pytest.mark.parametrize(
    ("name", "content", "is_letor"),
    [
        ("a.csv", "\ufeff# made by us\n\n2 qid:1 1:0.5\n", True),
        ("a.txt", "+1 1:0.5 7:1\n-1 2:1\n", True),
        ("a.tsv", "3\t12:30\n4\t13:05\n", False),
        ("a.txt", "label,qid\n1,2\n", False),
        ("a.txt", "", False),
    ],
)
def test_the_format_is_told_from_tables(tmp_path, name, content, is_letor):
    (path := tmp_path / name).write_text(content)

    assert letor.is_letor(store.stat(str(path)), "utf-8") == is_letor
