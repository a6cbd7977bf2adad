"""Other languages and scripts, headings, the cap for a row, and picking by diphones."""

import json
import random
import unicodedata
from collections import Counter

import pytest

from shardmill import BadInput
from shardmill.plugins.jobs.ood_text import diphones, report, styletts2
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.plugins.jobs.ood_text.phonemes import phonemize
from shardmill.plugins.jobs.ood_text.rules import Rules
from shardmill.plugins.jobs.ood_text.sentences import split_sentences
from shardmill.plugins.jobs.ood_text.symbol_maps import built_in_map, parsed_map, respeller
from tests.plugins.jobs.ood_text.test_sample import column, draw

SYMBOLS = "".join(styletts2.SYMBOLS)
SENTENCES = {
    "cmn": "北京今天天气很冷，我们只是吃了一点中国菜",
    "cs": "Tři sta třicet tři stříbrných stříkaček stříkalo přes řeku.",
    "de": "Der Sturm wurde durch die Nacht nicht schwächer.",
    "es": "El niño pequeño come jamón y bebe agua junto al río.",
    "fr-fr": "Un bon vin blanc se boit lentement, pendant que les enfants chantent.",
    "hi": "मैं हिंदी में बड़ी किताबें पढ़ता हूँ",
    "it": "Gli gnocchi della nonna sono i migliori di tutta la città.",
    "ja": "きょうは とても さむい です ね",
    "pl": "Pięć małych dzieci idzie wąską ścieżką przez łąkę.",
    "pt-br": "A mãe não põe limão no pão de manhã.",
    "ru": "Съешь ещё этих мягких французских булок.",
    "th": "วันนี้อากาศดีมาก",
    "vi": "Hôm nay trời rất đẹp và chúng tôi đi dạo ở Hà Nội.",
}


@pytest.mark.usefixtures("espeak")
def test_chinese_gets_its_own_sounds():
    # Read as English, "jing" starts with the sound of "jam".
    assert "tɕ" in (phonemes := phonemize("北京今天天气很冷", "cmn"))
    assert "dʒ" not in phonemes


@pytest.mark.usefixtures("espeak")
@pytest.mark.parametrize(
    ("text", "language"),
    [("We flew to 北京 in May.", "en-us"), ("東京はさむい", "ja"), ("Er sagte: Привет.", "de")],
)
def test_letters_that_a_voice_would_spell_out_cost_their_sentence(text, language):
    _, summary = draw(column([text, "a", "b"]), Rules(phonemize=True, language=language))
    assert summary.dropped == {"other language": 1}
    assert "Check --language" in " ".join(report.notes(summary, limit=2, total=3))


@pytest.mark.usefixtures("espeak")
def test_a_loanword_and_a_lone_greek_letter_stay():
    for text, language in [("J'aime le football.", "fr-fr"), ("The value of π is known.", "en-us")]:
        assert not isinstance(phonemes := phonemize(text, language), FilterResult)
        assert "(" not in phonemes


@pytest.mark.usefixtures("espeak")
@pytest.mark.parametrize("language", ["de", "fr-fr", "vi"])
def test_decomposed_accents_sound_as_composed_ones(language):
    text = f"{SENTENCES[language]} Été"
    assert phonemize(unicodedata.normalize("NFD", text), language) == phonemize(text, language)


@pytest.mark.usefixtures("espeak")
def test_german_ur_is_kept():
    assert phonemize("Es wurde durch den Sturm kalt?", "de").count("ʊɾ") == 3


@pytest.mark.usefixtures("espeak")
@pytest.mark.parametrize("language", SENTENCES)
def test_the_built_in_map_leaves_only_the_trainers_symbols(language):
    rules = Rules(
        phonemize=True, language=language, symbols=SYMBOLS, symbol_map=built_in_map(language)
    )
    (line,), _ = draw(column([SENTENCES[language]]), rules)
    assert line.count(".") == SENTENCES[language].count(".")


def test_each_dropped_or_stripped_symbol_is_named_with_its_count():
    rows = ["bɔ̃ vɛ̃", "a-b", "ab", "ba"]
    _, dropping = draw(column(rows), Rules(symbols=SYMBOLS))
    _, stripping = draw(column(rows), Rules(symbols=SYMBOLS, on_unknown_symbol="strip"))

    assert dropping.dropped_symbols == stripping.stripped_symbols == {"\u0303": 2, "-": 1}
    for summary in (dropping, stripping):
        assert "U+0303 COMBINING TILDE 2" in " ".join(report.notes(summary, limit=2, total=4))
    with pytest.raises(BadInput, match=r"No rows.*COMBINING TILDE 2.*--symbol-map"):
        draw(column(rows[:1]), Rules(symbols=SYMBOLS))


def test_a_users_map_takes_the_longest_key_and_replaces_once():
    entries = {"a": "b", "b": "a", "a.": r"\1", "(": ""}
    assert respeller(parsed_map("map", json.dumps(entries)))("ab (a.)") == r"ba \1)"
    for wrong in ('["a"]', '{"a": "|"}', '{"": "a"}', '{"a": 1}', "{"):
        with pytest.raises(BadInput, match="not a JSON object"):
            parsed_map("map", wrong)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_headings_stay_apart_and_wrapped_lines_join(newline):
    text = (
        "Geschichte\nFrühe Jahre\nDie Stadt wurde vor langer Zeit von Kaufleuten aus dem fernen\n"
        "Norden gegründet. Sie wuchs.\nWirtschaft\n1900 kam die Bahn.\nEr ging,\nAnna blieb."
    )
    assert split_sentences(text.replace("\n", newline), "de") == [
        "Geschichte",
        "Frühe Jahre",
        "Die Stadt wurde vor langer Zeit von Kaufleuten aus dem fernen Norden gegründet.",
        "Sie wuchs.",
        "Wirtschaft",
        "1900 kam die Bahn.",
        "Er ging, Anna blieb.",
    ]


def test_few_rows_get_a_note_and_a_cap_spreads_the_lines():
    rows = [" ".join(f"Article {a} says {n} things." for n in range(200)) for a in range(50)]
    _, narrow = draw(column(rows), Rules(split_sentences=True), limit=300)
    texts, spread = draw(column(rows), Rules(split_sentences=True, max_lines_per_row=6), limit=300)

    assert "from 2 of the 50 rows" in " ".join(report.notes(narrow, limit=300, total=50))
    assert "of the 50 rows" not in " ".join(report.notes(spread, limit=300, total=50))
    assert set(Counter(text.split()[1] for text in texts).values()) == {6}
    assert len({text.split()[3] for text in texts}) > 100


def test_a_diphone_is_two_sounds_whatever_their_stress():
    _, coverage = diphones.pick(["ˈaːb a, b", "aːˌb a. b!"], 1)
    # With A for the long vowel and . for a pause: .A Ab ba a. .b b.
    assert coverage["pool"].diphones == coverage["picked"].diphones == 6


def test_picked_lines_cover_more_than_random_ones():
    rng = random.Random(0)
    weights = [1 / rank**2 for rank in range(1, 27)]
    rows = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", weights, k=30)) for _ in range(400)]

    def pairs(lines):
        return len({f".{line}."[at : at + 2] for line in lines for at in range(len(line) + 1)})

    picked, coverage = diphones.pick(rows, 40)

    assert len(set(picked)) == 40
    assert coverage["picked"].diphones == pairs(rows[at] for at in picked)
    assert coverage["random"].diphones == pairs(rows[:40])
    assert coverage["picked"].diphones > 1.5 * coverage["random"].diphones
