"""The stages of the text sample, run in a plain loop."""

import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path

import datasets
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import BadInput
from shardmill.core.task_context import TaskContext
from shardmill.plugins.formats.huggingface import arrow_files
from shardmill.plugins.jobs.ood_text import sample, styletts2
from shardmill.plugins.jobs.ood_text.check import MAX_LINE, check_file
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.plugins.jobs.ood_text.phonemes import espeak_version, phonemize
from shardmill.plugins.jobs.ood_text.rules import Rules, read_symbols
from shardmill.plugins.jobs.ood_text.sentences import split_sentences
from shardmill.storage import store

LONG = "ðɪs ɪz ɐ sˈɛntəns ðæt ɪz lˈɔŋ ɪnˈʌf fɔːɹ ðə tɹˈeɪnɚ tə jˈuːz"


def draw(shards, rules, limit=1000, seed=0, **picking):
    """The texts and the summary. A shard is the path of an Arrow stream, or a table."""
    with tempfile.TemporaryDirectory() as folder:
        uris = [shard if isinstance(shard, str) else save(shard, folder) for shard in shards]
        starts = [0, *itertools.accumulate(sample.count_rows("data", uri, rules) for uri in uris)]
        task = TaskContext(folder, "unused")
        parts, drawn, kept, total = [], 0, 0, starts[-1]
        while window := sample.next_window(drawn, kept, limit=limit, total=total, rules=rules):
            with open(f"{folder}/rows", "wb") as file:
                sample.write_rows(file, window, total=total, seed=seed)
            for uri, (start, end) in zip(uris, itertools.pairwise(starts), strict=True):
                shard = sample.ArrowFile(file=store.stat(uri), first_row=start, rows=end - start)
                parts.append(f"{folder}/{len(parts)}")
                with open(parts[-1], "wb") as file:
                    sample.write_candidates(task, file, shard, f"{folder}/rows", drawn, rules)
            drawn, kept = window.stop, sample.count_kept(parts, rules)
        with open(f"{folder}/out", "wb") as file:
            summary = sample.write_lines(
                task, file, parts, rules, limit=limit, speaker="0", **picking
            )
        *texts, rest = Path(folder, "out").read_bytes().decode().split("|0\n")
        assert rest == ""
        return texts, summary


def save(table, folder):
    with (
        tempfile.NamedTemporaryFile(dir=folder, delete=False) as file,
        pa.ipc.new_stream(file, table.schema) as writer,
    ):
        writer.write_table(table, max_chunksize=7)
    return file.name


def column(rows, kind=None):
    return [pa.table({"inputs": pa.array(rows, kind)})]


def plain_join(tokens):
    text = ""
    for token in tokens or []:
        token = token or ""
        text += token[2:] if token.startswith("##") else (" " if text else "") + token
    return text.translate(str.maketrans("|\r\n", "   "))


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.none() | st.lists(st.none() | st.text("#aä |\n\r猫🐈", max_size=9), max_size=6),
        min_size=1,
        max_size=30,
    ),
    cut=st.integers(0, 30),
    seed=st.integers(0, 99),
    limit=st.integers(1, 35),
)
def test_lines_are_the_joined_rows_of_the_datasets_shuffle(rows, cut, seed, limit):
    (table,) = column(rows, pa.list_(pa.string()))
    shuffled = datasets.Dataset(table).shuffle(seed=seed).select(range(min(limit, len(rows))))

    texts, summary = draw([table[:cut], table[cut:]], Rules(), limit, seed)

    assert texts == [plain_join(row["inputs"]) for row in shuffled]
    raw = "".join(token or "" for row in shuffled for token in row["inputs"] or [])
    assert summary.cleaned == {
        "bars": raw.count("|"),
        "line_breaks": raw.count("\n") + raw.count("\r"),
    }
    assert summary.findings.symbols == Counter("".join(texts))


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)
def test_plain_text_is_taken_as_it_is(kind):
    texts, _ = draw(column(["##a  b", None, "c|d\r\ne"], kind), Rules())
    assert sorted(texts) == ["", "##a  b", "c d  e"]


def test_phonemes_join_by_spaces_or_by_the_pieces_of_another_column():
    table = pa.table({"inputs": [["Ur", "##sprung", "."]], "phonemes": [["uːɾ", "ʃpɾʊŋ", "."]]})
    assert draw([table], Rules(column="phonemes"))[0] == ["uːɾ ʃpɾʊŋ ."]
    assert draw([table], Rules(column="phonemes", pieces_from="inputs"))[0] == ["uːɾʃpɾʊŋ ."]
    uneven = table.set_column(0, "inputs", pa.array([["Ur"]]))
    with pytest.raises(BadInput, match="differ in length"):
        draw([uneven], Rules(column="phonemes", pieces_from="inputs"))


def test_a_wrong_column_is_named():
    table = pa.table({"text": ["a"], "input_ids": [[1]]})
    with pytest.raises(BadInput, match=r"no column 'inputs'.*Valid names: text"):
        draw([table], Rules())
    with pytest.raises(BadInput, match="'input_ids' holds list<item: int64>"):
        draw([table], Rules(column="input_ids"))


def test_filters_fill_the_limit_whatever_the_shards():
    (table,) = column([f"Satz {n % 900}. Zu kurz." if n % 3 else "x" for n in range(3000)])
    rules = Rules(split_sentences=True, min_length=9, drop_duplicates=True)
    everything, _ = draw([table], rules, limit=5000)

    texts, summary = draw([table], rules, limit=500)

    assert texts == everything[:500]
    assert len(set(texts)) == 500
    assert draw([table[:11], table[11:2000], table[2000:]], rules, limit=500) == (texts, summary)


def test_each_rule_counts_what_it_drops(tmp_path):
    listed = tmp_path / "train_list.txt"
    listed.write_text("\ufeffa.wav|Seen it, before! And this.|0\r\n\r\n", encoding="utf-8")
    rows = ["good one", "Good  one!", "", "seen it before", "AND THIS", "a [UNK]", "nr 5", "ab"]
    rules = Rules(
        symbols=read_symbols("styletts2"),
        min_length=3,
        max_length=12,
        drop_duplicates=True,
        exclude=(store.stat(str(listed)),),
    )

    texts, summary = draw(column([*rows, "far too long a line"]), rules)

    assert texts in (["good one"], ["Good  one!"])
    assert summary.dropped == {
        "empty": 1,
        "in training list": 2,
        "unknown token": 1,
        "unknown symbol": 1,
        "too short": 1,
        "too long": 1,
        "duplicate": 1,
    }


def test_unknown_symbols_can_be_stripped():
    rules = Rules(symbols="ab ", on_unknown_symbol="strip")
    assert draw(column(["a (b) - a\tb", "12"]), rules)[0] == ["a b a b"]


@pytest.mark.usefixtures("espeak")
def test_a_training_list_in_ipa_excludes_the_spelling(tmp_path):
    listed = tmp_path / "train_list.txt"
    listed.write_text("a.wav|ɡˈuːtən tˈɑːk .|0\n", encoding="utf-8")
    rules = Rules(phonemize=True, language="de", exclude=(store.stat(str(listed)),))
    assert draw(column(["Guten Tag!", "Danke."]), rules)[0] == ["dˈaŋkə."]


def test_a_decomposed_symbol_in_a_json_list_is_one_symbol(tmp_path):
    (tmp_path / "symbols.json").write_text(json.dumps(["u\u0308", "n", "\u0303"]))
    assert read_symbols(str(tmp_path / "symbols.json")) == " nü\u0303"


@pytest.mark.parametrize(
    ("content", "message"), [("a.wav;text;0\n", "line 1: the fields are not"), ("\n", "is empty")]
)
def test_a_training_list_that_would_exclude_nothing_is_refused(tmp_path, content, message):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(BadInput, match=message):
        draw(column(["text"]), Rules(exclude=(store.stat(str(tmp_path / "list.csv")),)))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Am 3. Oktober kam Dr. Müller z. B. nach St. Gallen.", "Es kostete 3.000 Mark!", "Ja?"],
        ["Im 19. Jahrhundert war das viel.", "Er starb 1958.", "Es stand 2:1.", "Niemand kam."],
        ["Im 19 . Jahrhundert kam Dr . Müller .", "Er starb 1958 ."],
        ["ɛs vˈaːɾ ɡˈuːt .", "ˌɑːbɜ nˈaɪn ? !", "jˈɑː ."],
    ],
)
def test_german_splits_into_sentences(sentences):
    assert split_sentences("  ".join(sentences), "de") == sentences


@pytest.mark.usefixtures("espeak")
def test_a_sound_without_ipa_never_becomes_a_question_mark():
    assert phonemize("Wer war das?", "de").endswith("das?")
    assert phonemize("Was wurde es??", "de") == FilterResult.NO_IPA_FOR_A_SOUND


@pytest.mark.usefixtures("espeak")
def test_an_unknown_voice_gets_advice():
    with pytest.raises(BadInput, match="en-us"):
        espeak_version("en")


def test_the_symbols_are_the_trainers(shared):
    path = shared / "ood/symbols.json"
    assert set(json.loads(path.read_text(encoding="utf-8"))["symbols"]) == styletts2.SYMBOLS
    assert read_symbols(str(path)) == read_symbols("styletts2")


def test_the_sample_is_exact_and_its_faults_are_counted(shared):
    expected = shared / "ood/expected_seed7_limit100.txt"
    shards = [file.uri for file in arrow_files(str(shared / "ood/wikipedia_sample"))]

    texts, summary = draw(shards, Rules(), limit=100, seed=7)

    assert "".join(f"{text}|anything\n" for text in texts).encode() == expected.read_bytes()
    found = check_file(str(expected))
    assert found == summary.findings
    assert (found.too_long, found.with_unknown_symbols, found.too_short) == (80, 97, 2)
    assert found.unknown_symbols["ü"] == "".join(texts).count("ü")


@pytest.mark.parametrize(
    ("content", "problem", "warning"),
    [
        (f"{LONG}|0\r\n{LONG}|0", None, None),
        (f"a.wav|{LONG}|0\nb.wav|{LONG}|0\n", None, None),
        (f"{'ə' * 510}|0\n{LONG}|0\n", None, None),
        (f"{LONG}|0\n{'ə' * 511}|0\n", "1 of 2 lines (first: line 2) have over 510", None),
        (f"{LONG}|0\n{'ə' * 510}12|0\n", None, "'1' 1, '2' 1"),
        ("", "at least two", None),
        (f"{LONG}|0\n", "at least two", None),
        (f"ə|0\n{LONG}|0\n", "No line before the last", "under 50"),
        (f"x.wav {LONG}|0\n{LONG}|0\n", "The first text holds '.wav'", "under 50"),
        (f"a.wav|{LONG}|0\n\n", "(first: line 2) have no `|`", "under 50"),
        (f"{LONG}|0\nb.wav|{LONG}|0\n", None, "differ from the first in layout"),
        (f"{LONG}|ə|0\n{LONG}|0\n", None, "a `|` too many"),
        (f"{LONG}\n{LONG}\n", None, "'\\n' 2"),
        (f"\ufeff{LONG}|0\n{LONG}|0\n", None, "'\\ufeff' 1"),
        (f"{'spelling ' * 9}|0\n" * 2, None, "looks like spelling"),
    ],
)
def test_an_existing_file_is_checked_by_the_trainers_rules(tmp_path, content, problem, warning):
    (tmp_path / "ood.txt").write_bytes(content.encode())
    found = check_file(str(tmp_path / "ood.txt"))
    for wanted, messages in [(problem, found.problems), (warning, found.warnings)]:
        assert wanted in " ".join(messages) if wanted else not messages


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "ood.txt").write_bytes("a|0\nä|0\n".encode("cp1252"))
    with pytest.raises(BadInput, match="line 2: not UTF-8"):
        check_file(str(tmp_path / "ood.txt"))


@given(st.text('aA1 .?!"„“()\n\0ə猫。…', max_size=40), st.sampled_from([None, "de", "ja", "en-us"]))
def test_splitting_loses_no_character(text, language):
    assert "".join("".join(split_sentences(text, language)).split()) == "".join(text.split())


@pytest.mark.parametrize("kind", [pa.large_list(pa.large_string()), pa.list_(pa.string(), 2)])
def test_other_list_types_read_alike(kind):
    rows = [["Donau", "##dampfschifffahrt"], None, ["a", "b"]]
    assert sorted(draw(column(rows, kind), Rules())[0]) == ["", "Donaudampfschifffahrt", "a b"]


@pytest.mark.parametrize("damage", [2**31 - 1, -5, 0])
def test_damaged_offsets_are_refused(tmp_path, damage):
    path = Path(save(column([["a" * 300, "b" * 300, "c"]])[0], tmp_path))
    offset = (600).to_bytes(4, "little")
    before, _, after = path.read_bytes().rpartition(offset)
    path.write_bytes(before + damage.to_bytes(4, "little", signed=True) + after)
    with pytest.raises(BadInput, match="offsets are damaged"):
        draw([str(path)], Rules())


def test_rules_that_leave_too_little_are_an_error():
    with pytest.raises(BadInput, match=r"No rows: every text was dropped \(too short 2\)"):
        draw(column(["a", "b"]), Rules(min_length=2))
    with pytest.raises(BadInput, match="Only one line passed"):
        draw(column([LONG, "b"]), Rules().for_styletts2())


def test_the_plain_mode_keeps_what_breaks_the_trainer_and_says_so():
    texts, summary = draw(column(["a.wav " + "ə" * 700] * 2), Rules())
    assert texts == ["a.wav " + "ə" * 700] * 2
    first_line, too_long = summary.findings.problems
    assert "The first text holds '.wav'" in first_line
    assert "2 of 2 lines" in too_long


@pytest.mark.parametrize("kind", ["Sequence", "List"])
def test_list_columns_of_old_and_new_datasets_read_alike(tmp_path, kind):
    datasets.Dataset.from_dict({"inputs": [["a", "##b"]]}).save_to_disk(tmp_path)
    info = json.loads((tmp_path / "dataset_info.json").read_text())
    info["features"]["inputs"]["_type"] = kind
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    assert draw([file.uri for file in arrow_files(str(tmp_path))], Rules())[0] == ["ab"]


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "ood.txt").write_text("a|0\n" + "a" * (MAX_LINE + 1))
    with pytest.raises(BadInput, match="line 2: longer than the limit"):
        check_file(str(tmp_path / "ood.txt"))


def test_spelling_is_refused_for_a_trainer_that_reads_phonemes():
    spelt = [f"The {word} stood by the river for more than a hundred years." for word in "ABC"]

    with pytest.raises(BadInput, match=r"looks like spelling.*--phonemize"):
        draw(column(spelt), Rules().for_styletts2())
