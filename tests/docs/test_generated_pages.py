"""The parts of the manual that are made from the code are current."""

import re
import runpy

from shardmill import Recipe
from shardmill.core.yaml_file import read_yaml
from tests.docs.pages import ROOT

# What the examples of the keys need around them.
RECIPE = {
    "label": "click",
    "time": "time",
    "features": [{"columns": "item", "ops": "categorify"}],
}


def test_the_table_of_back_ends_is_current():
    script = runpy.run_path(str(ROOT / "docs/support_table.py"))
    page = (ROOT / "docs/serving.md").read_text()

    assert "| Refused |" in script["TABLE"].search(page)[0]
    assert script["current_page"]() == page, "Run python docs/support_table.py"


def test_the_recipe_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/recipe_reference.py"))

    assert script["current_page"]() == script["PAGE"].read_text(), "Run docs/recipe_reference.py"


def test_each_example_of_the_recipe_reference_is_valid(tmp_path):
    page = (ROOT / "docs/recipe-reference.md").read_text()
    examples = [
        (section.partition("\n")[0], example)
        for section in page.split("\n### ")
        for line in re.findall(r"^Example: .*", section, re.M)
        for example in re.findall("`(.+?)`", line)
    ]

    assert len(examples) > 15
    for key, example in examples:
        if key.startswith("Op "):
            key, example = "features", f"{{columns: x, ops: [{{{example}}}]}}"
        elif key in ("history", "window"):
            key, example = "features", f"{{columns: x, {key}: {example}}}"
        elif key == "logs":
            example = f"{{{example}}}\nlabel: {{name: y, from: orders, on: user, within: 1d}}"
        value = f"[{example}]" if key in ("features", "derive", "join", "filter") else example
        lines = [f"{key}: {value}"]
        given = re.findall(r"^\w+", lines[0], re.M)
        lines += [f"{name}: {each}" for name, each in RECIPE.items() if name not in given]
        (file := tmp_path / "recipe.yaml").write_text("\n".join(lines))
        read_yaml(str(file)).validate(Recipe)
