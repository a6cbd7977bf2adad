import sys

from shardmill.cli.importing import deferring


def test_a_deferred_module_runs_once_when_it_is_first_used(tmp_path, monkeypatch, capsys):
    (tmp_path / "seldom_used.py").write_text("print('ran')\nANSWER = 42\n")
    monkeypatch.syspath_prepend(tmp_path)

    with deferring("seldom_used"):
        import seldom_used

    assert (capsys.readouterr().out, "seldom_used" in sys.modules) == ("", False)
    assert seldom_used.ANSWER == seldom_used.ANSWER == sys.modules.pop("seldom_used").ANSWER == 42
    assert capsys.readouterr().out == "ran\n"
