"""Which edits make a job's tasks run again. Each test edits a real file in a copy of the code."""

import json
import shutil

import pytest

from tests.outside_package import ROOT, install, python

MODULES = ["split", "ctr.fit", "ctr.write", "tokenize", "bag", "seqfile", "ood_text"]
VERSIONS = f"""
import json
from shardmill.tasks.code_version import code_version
print(json.dumps({{name: code_version("shardmill.stages." + name) for name in {MODULES}}}))
"""


@pytest.fixture(scope="module")
def changed_by(tmp_path_factory):
    """Gives the modules of tasks whose version changes with a comment in one file."""
    folder = tmp_path_factory.mktemp("copy")
    shutil.copytree(ROOT / "shardmill", folder / "shardmill", ignore=lambda *_: ["__pycache__"])
    site = install(folder)
    before = json.loads(python(VERSIONS, folder, site))

    def edit(name):
        original = (folder / name).read_text()
        (folder / name).write_text(original + "# A comment.\n")
        after = json.loads(python(VERSIONS, folder, site))
        (folder / name).write_text(original)
        return {module for module in MODULES if after[module] != before[module]}

    return edit


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("plugins/jobs/ood_text/rules.py", {"ood_text"}),
        ("stages/ood_text.py", {"ood_text"}),
        ("plugins/formats/sequencefile/codecs.py", {"seqfile"}),
        ("plugins/jobs/tokenize/tabular_tokens/digits.py", {"tokenize"}),
        ("storage/store.py", set(MODULES)),
        ("cli/main.py", set()),
    ],
)
def test_an_edit_reaches_only_the_tasks_that_use_the_code(changed_by, name, modules):
    assert changed_by(f"shardmill/{name}") == modules


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("shardmill/plugins/ops/hash.py", {"ctr.fit", "ctr.write"}),
        ("shardmill/kernels/delimited.py", {"split", "ctr.fit", "ctr.write", "tokenize", "bag"}),
        ("site-packages/ledgers/folding.py", {"ctr.fit", "ctr.write"}),
        ("site-packages/ledgers/formats.py", {"split", "ctr.write", "tokenize", "bag", "seqfile"}),
    ],
)
def test_an_edit_to_a_plugin_or_its_helper_reaches_the_tasks_that_may_run_it(
    changed_by, name, modules
):
    assert changed_by(name) >= modules
