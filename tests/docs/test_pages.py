"""The manual's commands and programs run, and print what it says."""

import os
import re
import sys
from pathlib import Path

import pytest

from shardmill.cli.main import COMMANDS, parser_of
from tests.docs.pages import FENCE, PAGES, agrees, blocks_of, follow, steps_of

RUNNABLE = [
    pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.name != "README.md"))
    for page in PAGES
    if any(steps_of(page))
]
# Of NeMo and the fuzzer.
OTHERS_FLAGS = {"--append-eod", "--first-seed"}


@pytest.mark.parametrize("page", RUNNABLE)
def test_a_page_does_what_it_shows(server, warm, tmp_path, page):
    if any("torch" in block.code for block in blocks_of(page)):
        pytest.importorskip("torch")
    path = os.pathsep.join(map(str, [warm.parent, Path(sys.executable).parent, os.environ["PATH"]]))

    follow(page, tmp_path, environment=os.environ | {"PATH": path})


def test_every_block_is_run_or_saved():
    for page in PAGES:
        blocks = blocks_of(page)
        commands = "".join(block.code for block in blocks if not block.file)

        assert {b.language for b in blocks if not b.file} <= {"sh", "python", "console", "text"}
        assert all(b.file in commands for b in blocks if b.language in ("yaml", "csv")), page


def test_commands_and_flags_in_the_text_exist():
    flags = {name: parser_of(name)._option_string_actions.keys() for name in COMMANDS}
    for page in (page for page in PAGES if page.name != "performance.md"):
        for code in re.findall(r"`((?:shardmill |--)[^`]+)`", FENCE.sub("", page.read_text())):
            first, *rest = code.split()
            known = flags[rest[0]] if first == "shardmill" else OTHERS_FLAGS.union(*flags.values())

            assert set(re.findall(r"--[\w-]+", code)) <= known, (page.name, code)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nfalse\necho fine\n```\n", "failed"),
        ("```python\nraise SystemExit(3)\n```\n", "failed"),
        ("```python\nprint(1 + 1)\n```\n\n```text\n3\n```\n", "but this printed"),
    ],
)
def test_a_wrong_page_is_found_out(tmp_path, text, complaint):
    (page := tmp_path / "page.md").write_text(text)

    with pytest.raises(AssertionError, match=complaint):
        follow(page, tmp_path)


def test_only_paths_and_fractions_may_differ():
    assert agrees("4 rows in 2.1 s: .../out", "4 rows in 13.0 s:  /tmp/a/out\n")
    assert not agrees("4 rows in 2.1 s: .../out", "5 rows in 2.1 s: /tmp/a/out")
