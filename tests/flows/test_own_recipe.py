"""An append that names no recipe takes the dataset's own."""

from tests.serverless import rows_in, run_job

RECIPE = {
    "label": "click",
    "time": {"column": "time", "format": "unix"},
    "features": [
        {"columns": "item", "ops": "categorify"},
        {"columns": "click", "names": "clicks", "window": {"by": "user", "take": "sum"}},
    ],
}


def test_a_written_recipe_need_be_given_only_once(tmp_path):
    days = [tmp_path / "day1.csv", tmp_path / "day2.csv"]
    days[0].write_text("time;user;item;click\n1;ann;a;1\n2;bo;b;0\n")
    days[1].write_text("time;user;item;click\n3;ann;c;0\n4;bo;a;1\n")
    run_job(days[0], tmp_path / "out", recipe=RECIPE, append=True)
    (tmp_path / "out.yaml").unlink()

    run_job(days, tmp_path / "out", append=True, grow=True)

    rows = rows_in(tmp_path / "out")
    assert [row["clicks"] for row in rows] == [0, 0, 1, 0]
    assert [row["item"] for row in rows] == [0, 1, 4, 0]
