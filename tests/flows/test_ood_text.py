import gzip
import shutil

import datasets
import pytest
from tokenizers import Tokenizer

from shardmill import BadInput
from shardmill.cli import inspect_text
from shardmill.flows.ood_text import ood_text
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.jobs.ood_text import styletts2

pytestmark = pytest.mark.usefixtures("inline")

LONG = "ðɪs ɪz ɐ sˈɛntəns ðæt ɪz lˈɔŋ ɪnˈʌf fɔːɹ ðə tɹˈeɪnɚ tə jˈuːz"


def saved(folder, shards=1, **columns):
    datasets.Dataset.from_dict(columns).save_to_disk(folder, num_shards=shards)
    return folder


def texts_the_trainer_reads(path):
    """Lines are not stripped, and the first one alone picks the field."""
    with open(path, encoding="utf-8") as file:
        lines = [line.split("|") for line in file]
    field = 1 if ".wav" in lines[0][0] else 0
    return [fields[field] for fields in lines]


def test_the_command_gives_the_scripts_bytes_in_any_locale(shared, cli, tmp_path, monkeypatch):
    dataset = shutil.copytree(shared / "ood/wikipedia_sample", tmp_path / "wiki")
    dataset.chmod(0o555)
    before = sorted(dataset.iterdir())
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)

    done = cli("ood-text", "wiki", "--out", "ood.txt", "--limit", 100, "--seed", 7)

    assert done.returncode == 0, done.stderr
    expected = shared / "ood/expected_seed7_limit100.txt"
    assert (tmp_path / "ood.txt").read_bytes() == expected.read_bytes()
    assert "80 of 100 lines (first: line 1) have over 510 known symbols" in done.stderr
    assert sorted(dataset.iterdir()) == before
    assert inspect_text.describe(str(tmp_path / "ood.txt"), 1)["too_long"] == 80


def test_output_for_styletts2_is_safe_by_the_trainers_rules(tmp_path):
    words = LONG.split()
    rows = [
        ["ɐ.wav", *words],
        [*words, "|", "bˈɑːɹ"],
        [*words, "lˈaɪn\nbɹˈeɪk\r"],
        [],
        None,
        ["##ɪŋ", *words],
        ["ə" * 700],
        [*words, "."] * 12,
        [*words, "1984", "ü"],
        [*words, "[UNK]"],
        ["ʃˈɔːɹt"],
    ]
    dataset, out = saved(tmp_path / "data", 2, inputs=rows), tmp_path / "ood.txt"

    summary = ood_text(dataset, out, for_styletts2=True, limit=1000)

    texts = texts_the_trainer_reads(out)
    whole = [f"{LONG} bˈɑːɹ", f"{LONG} lˈaɪn bɹˈeɪk", f"ɪŋ {LONG}", *[f"{LONG} ."] * 12]
    assert sorted(texts) == sorted(whole)
    assert all(50 <= len(text) <= 510 and set(text) <= styletts2.SYMBOLS for text in texts)
    assert summary.manifest.dropped == {
        "empty": 2,
        "holds wav": 1,
        "too long": 1,
        "too short": 1,
        "unknown symbol": 1,
        "unknown token": 1,
    }
    assert summary.notes == [
        "The limit is 1,000, but the data has only 15 lines. All 11 rows were taken.",
        "Removed from inside texts: 1 `|` and 2 line breaks.",
    ]
    found = inspect_text.describe(str(out), 3)
    assert found["problems"] == found["warnings"] == []
    page = (tmp_path / "ood.txt.report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Lines by length", "dropped by each rule", "Symbols"))


@pytest.mark.usefixtures("espeak")
def test_german_goes_through_the_real_tokenizer_to_sentences_and_phonemes(tmp_path):
    sentences = [
        "Am 3. Oktober fuhr Dr. Müller mit dem Donaudampfschiff nach Wien.",
        "Die Straßenbahnhaltestelle liegt gleich hinter dem alten Rathaus!",
        "Im 19. Jahrhundert lebten viele Familien von der Landwirtschaft.",
    ]
    tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-multilingual-cased").compile()
    articles = [" ".join(sentences[:2]), sentences[2]]
    encoded = [tokenizer.encode(text, add_special_tokens=False) for text in articles]
    tokens = [tokenizer.decode_tokens(each.ids) for each in encoded]
    assert any(token.startswith("##") for token in tokens[0])
    dataset, out = saved(tmp_path / "data", inputs=tokens), tmp_path / "ood.txt"

    ood_text(dataset, out, split_sentences=True, language="de")
    spelt = texts_the_trainer_reads(out)
    ood_text(dataset, out, for_styletts2=True, phonemize=True, language="de")
    spoken = texts_the_trainer_reads(out)

    assert sorted(spelt) == sorted(s.replace(".", " .").replace("!", " !") for s in sentences)
    assert len(spoken) == 3
    assert any("famˈiːlɪən" in text for text in spoken), spoken
    assert set("".join(spoken)) <= styletts2.SYMBOLS


@pytest.mark.usefixtures("server")
def test_filters_reach_the_limit_and_a_rerun_reads_only_the_changed_shard(tmp_path):
    rows = [f"text {number}" if number % 4 else "x" for number in range(600)]
    dataset, out = saved(tmp_path / "data", 2, text=rows), tmp_path / "ood.txt"
    (tmp_path / "train.txt").write_text("a.wav|Text 1.|0\n")
    settings = {"column": "text", "limit": 300, "min_length": 2, "exclude": tmp_path / "train.txt"}
    shuffled = datasets.Dataset.from_dict({"text": rows}).shuffle(seed=0)["text"]

    ood_text(dataset, out, **settings)
    changed = dataset / "data-00001-of-00002.arrow"
    changed.write_bytes(changed.read_bytes().replace(b"text 5", b"TEXT 5"))
    again = ood_text(dataset, out, **settings)

    wanted = [text for text in shuffled if text not in ("x", "text 1")][:300]
    assert [text.lower() for text in texts_the_trainer_reads(out)] == wanted
    assert "TEXT 5" in out.read_text()
    assert {name for name in again.ran if name.startswith("fetch")} == {f"fetch {changed.name}"}


@pytest.mark.usefixtures("server")
def test_the_demo_is_fit_for_training(tmp_path):
    summary = ood_text("demo:600", tmp_path / "ood.txt", **OodTextOptions.demo_parameters)
    assert (summary.rows, summary.notes) == (1000, [])


def test_someone_elses_file_is_never_replaced(tmp_path):
    (tmp_path / "ood.txt").write_text("mine")
    with pytest.raises(BadInput, match="shardmill did not write it"):
        ood_text("demo:600", tmp_path / "ood.txt")
    assert (tmp_path / "ood.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"speaker": "a|b"}, "speaker: it may hold no"),
        ({"speaker": "a\n"}, "speaker: it may hold no"),
        ({"phonemize": True}, "language: phonemizing needs one"),
        ({"for_styletts2": True, "limit": 1}, "limit: StyleTTS2 never draws"),
        ({"dataset": "data/rows.jsonl"}, "is a relative path"),
    ],
)
def test_wrong_options_are_named(given, message):
    with pytest.raises(BadInput, match=message):
        OodTextOptions.parse({"dataset": "/data", "out": "/ood.txt"} | given, deployed=True)


def test_a_local_folder_wins_over_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"dataset": "acme/wiki", "out": "ood.txt"}
    assert OodTextOptions.parse(given).dataset == "hf://datasets/acme/wiki"
    (tmp_path / "acme/wiki").mkdir(parents=True)
    assert OodTextOptions.parse(given).dataset == str(tmp_path / "acme/wiki")


PROSE = ["Größe zählt, sagte er.", 'Sie rief: "Nein; nie."', "Der dritte Satz.", "Und ein vierter."]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.TXT", ("\ufeff" + "\r\n\r\n".join(PROSE)).encode(), {}),
        ("a.txt.gz", gzip.compress("\r".join(PROSE).encode("cp1252")), {"encoding": "cp1252"}),
        (
            "a.csv",
            b"Export\n\nid;Text\n"
            + "".join('1;"{}"\r\n'.format(s.replace('"', '""')) for s in PROSE).encode(),
            {"column": "text"},
        ),
    ],
    ids=["windows", "mac", "spreadsheet"],
)
def test_text_and_csv_give_the_sample_of_a_dataset(tmp_path, name, content, options):
    (path := tmp_path / name).write_bytes(content)
    ood_text(path, out := tmp_path / "ood.txt", limit=4, seed=3, **options)
    shuffled = datasets.Dataset.from_dict({"text": PROSE}).shuffle(seed=3)["text"]
    assert out.read_text(encoding="utf-8") == "".join(f"{text}|anything\n" for text in shuffled)


def test_wrapped_text_is_read_by_paragraph_and_picked_by_diphones(tmp_path):
    paragraphs = [f"The Mill by\nthe {word} turns." for word in ["mill"] * 20 + ["quay", "fjord"]]
    (path := tmp_path / "book.txt").write_text("\n\n".join(paragraphs))
    out = tmp_path / "ood.txt"

    (unbroken := tmp_path / "unbroken.txt").write_text("\n".join(paragraphs))
    with pytest.raises(BadInput, match="no blank line"):
        ood_text(unbroken, out)
    assert ood_text(path, out, sample_by="line").rows == 44
    picked = ood_text(path, out, limit=3, pick="diphones")

    assert sorted(line.split()[4] for line in out.read_text().splitlines()) == [
        "fjord",
        "mill",
        "quay",
    ]
    coverage = picked.manifest.details["coverage"]
    assert coverage["pool"]["diphones"] == coverage["picked"]["diphones"]
    assert picked.manifest.dropped == {"not picked": 19}


def test_text_in_another_encoding_is_refused_by_line(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("Eins.\n\nGröße.".encode("cp1252"))
    with pytest.raises(BadInput, match=r"a\.txt, line 3: not UTF-8\. Set `encoding`"):
        ood_text(path, tmp_path / "ood.txt")
