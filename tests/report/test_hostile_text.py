from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shardmill.cli.text import as_text, printable
from shardmill.core.manifest import Manifest
from shardmill.report.markdown import as_markdown, has_markup, markdown_table
from shardmill.report.model import Bars, Notes, Pictures, Table
from shardmill.report.page import as_page

HOSTILE = '"></svg></td><script>x</script> ![i](http://a.example/i) `c` *b* &amp;\n# h'


def sections(text):
    return [
        Table(text, [{text: text}]),
        Notes(text, [text]),
        Bars(text, [text], [1]),
        Pictures(text, [(text, b"\x89PNG")]),
    ]


def tags_and_text(page):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [n for n, _ in attributes]))
    parser.handle_data = texts.append
    parser.feed(page)
    return tags, "".join(texts)


def test_text_stays_text_in_the_page():
    hostile, plain = (
        tags_and_text(
            as_page(Manifest(job="ctr", inputs=(), rows=1, dropped={text: 1}), sections(text))
        )
        for text in (HOSTILE, "x" * len(HOSTILE))
    )

    assert hostile[0] == plain[0]
    assert HOSTILE in hostile[1]


def test_text_stays_text_in_artifacts():
    hostile, plain = (
        tags_and_text(MarkdownIt().render("\n\n".join(map(as_markdown, sections(text)))))
        for text in (HOSTILE, "plain")
    )

    assert hostile[0] == plain[0]
    assert HOSTILE.replace("\n", " ") in hostile[1]


def test_text_cannot_steer_a_terminal():
    assert printable(as_text({"token": "\x1b[2J\rx\ny"})) == "token: \\u001b[2J\\u000dx\\ny"


@given(st.text("ab1 _*-+.)#>[]()!<&;`~|\\\n", min_size=1))
def test_a_cell_stays_in_a_table_artifact_only_if_markdown_leaves_it_alone(cell):
    if not has_markup(Table("", [{"a": cell}])):
        tags, text = tags_and_text(MarkdownIt().enable("strikethrough").render(cell))

        assert (tags, text.strip()) == ([("p", [])], cell.strip())


def test_names_paths_and_numbers_are_no_markup():
    row = {"a": "/data/day_1/train_03.tfrecord", "b": -1.5, "c": "xxh3:9f", "d": None, "e": "1.5"}

    assert not has_markup(Table("", [row]))


def test_text_stays_text_in_a_markdown_table():
    hostile, plain = (
        tags_and_text(MarkdownIt().enable("table").render(markdown_table(Table("", [{t: t}]))))
        for t in (f"{HOSTILE} | x", "plain")
    )

    assert hostile[0] == plain[0]
    assert hostile[1].count(f"{HOSTILE} | x".replace("\n", " ")) == 2
