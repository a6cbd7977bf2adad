from tests.browser import take_picture
from tests.report.wide import hidden_parts, wide_report


def test_no_figure_of_a_thousand_features_is_hidden(tmp_path, page):
    page.goto(wide_report(tmp_path, 1000).as_uri())

    assert page.locator("#feature-table svg").count() == 1000
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 1400})
        take_picture(page, f"report-1000-{width}")
        assert hidden_parts(page) == []
