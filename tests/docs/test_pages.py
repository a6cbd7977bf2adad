"""The manual's commands and programs run, and print what it says."""

import os
import sys
from pathlib import Path

import pytest

from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.docs.pages import PAGES, agrees, blocks_of, follow, steps_of

RUNNABLE = [page for page in PAGES if any(steps_of(page))]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_page_does_what_it_shows(server, tmp_path, page):
    if any("torch" in block.code for block in blocks_of(page)):
        pytest.importorskip("torch")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    follow(page, tmp_path, environment=os.environ | {"PATH": path})


def test_every_block_is_of_a_known_kind_and_whole_recipes_are_valid(tmp_path):
    for block in (block for page in PAGES for block in blocks_of(page)):
        assert block.language in {"sh", "python", "console", "text", "yaml", "toml", "json", "csv"}
        # A recipe that is saved as a file is run, and may need the page's plugins.
        if block.language == "yaml" and not block.file and "\nfeatures:" in block.code:
            (file := tmp_path / "recipe.yaml").write_text(block.code)
            load_recipe(str(file))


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
