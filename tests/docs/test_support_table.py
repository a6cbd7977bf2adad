"""The manual's table of what each back end supports is what they do support."""

import runpy

from tests.docs.pages import ROOT


def test_the_table_of_back_ends_is_current():
    script = runpy.run_path(str(ROOT / "docs/support_table.py"))
    page = (ROOT / "docs/serving.md").read_text()

    assert "| Refused |" in script["TABLE"].search(page)[0]
    assert script["current_page"]() == page, "Run python docs/support_table.py"
