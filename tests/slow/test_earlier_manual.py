"""The programs in an earlier release's manual still run, and print what it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.cli.main import parser_of
from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.docs.pages import ROOT, blocks_of, follow, steps_of

RELEASE = "b0d90b2a4aaf17615a7550f4c53fe614420d53e2"
# The programs that no longer run, by what the changelog calls them.
WITH_UPGRADE_STEPS = ["examples/scoring_server.py", "tests.fuzz.sequencefile"]


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def pages_of_the_release():
    names = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").split()
    return [name for name in names if name.endswith(".md")]


@pytest.mark.parametrize("name", pages_of_the_release())
def test_a_page_of_the_release(server, tmp_path, name):
    # How many tasks a run takes is no promise.
    text = re.sub(r"\d+ tasks ran", "... tasks ran", git("show", f"{RELEASE}:{name}"))
    (page := tmp_path / "page.md").write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    if any(steps_of(page)):
        follow(page, tmp_path, environment=os.environ | {"PATH": path})
    for block in blocks_of(page):
        if block.language == "yaml" and not block.file and "\nfeatures:" in block.code:
            (file := tmp_path / "shown.yaml").write_text(block.code)
            load_recipe(str(file))
        if block.language == "console":
            require_known(block.code.replace("\\\n", ""))


def require_known(commands):
    """These need the reader's own files, so check only that their programs and flags exist."""
    for command in re.findall(r"^(?:\S+=\S+ )?shardmill (.*)", commands, re.M):
        name, *arguments = shlex.split(command, comments=True)
        parser_of(name).parse_args(arguments)
    for program in re.findall(r"python (?:-m )?((?:examples|tests|benchmarks)\S*)", commands):
        if program in WITH_UPGRADE_STEPS:
            assert program in (ROOT / "CHANGELOG.md").read_text()
        else:
            path = ROOT / program.removesuffix(".py").replace(".", "/")
            assert path.is_dir() or path.with_suffix(".py").exists()
