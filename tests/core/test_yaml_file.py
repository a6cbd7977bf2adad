"""Users' YAML, with PyYAML as a second reader."""

import re
from pathlib import Path

import pytest
import yaml

from shardmill import BadInput
from shardmill.core.yaml_file import parse_value, read_yaml

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(tmp_path):
    def content_of(text, encoding="utf-8"):
        (tmp_path / "file.yaml").write_text(text, encoding)
        return read_yaml(str(tmp_path / "file.yaml")).content

    return content_of


def shape(value):
    """The structure alone, since the two readers differ in which words are text."""
    if isinstance(value, dict):
        return [(key, shape(each)) for key, each in value.items()]
    return list(map(shape, value)) if isinstance(value, list) else None


def test_shipped_stored_and_documented_files_have_the_structure_that_pyyaml_finds(read):
    folders = "plugins", "deployments", "tests/released"
    texts = [path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.yaml")]
    for page in ROOT.glob("docs/*.md"):
        texts += re.findall(r"```yaml.*?\n(.*?)```", page.read_text(), re.S)

    assert len(texts) > 20
    for text in texts:
        assert shape(read(text)) == shape(yaml.load(text, yaml.BaseLoader))


@pytest.mark.parametrize(
    "text",
    [
        "ops: [log:, {clip:{min: 0}}, categorify:]",
        "{columns:[a, b], pattern: 'x:[0-9]', url: s3://b/k}",
        "note: a:[b]\nlater: {a:}",
        "base: &base {by: user, last: 3}\nhistory: {<<: *base, last: 5}",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_compact_spellings_mean_what_they_mean_to_pyyaml(read, text, encoding):
    assert read(text, encoding) == parse_value(text) == yaml.safe_load(text)


def test_only_plain_numbers_and_booleans_are_not_text(read):
    words = ["on", "no", "007", "0x1f", "0o7", "1:30", "2020-01-01", ".inf", "="]

    assert read(f"[{', '.join(words)}]") == words
    assert read("[1_000, -3, 1e5, .5, True, ~]") == [1000, -3, 1e5, 0.5, True, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "line 2: 'a' is given twice"),
        ("a: &x 1\nb: &x 2", "line 2: &x is given twice"),
        ("a:\n\tb: 1", "line 2.*Indent with spaces"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: !!int", "not YAML"),
        ("a: !!bool maybe", "not YAML"),
        ("%YAML 1.9\n---\na: 1", "not YAML"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)
