"""The examples in the docstrings of these jobs' public names give what they show."""

import doctest

import pytest

import shardmill

NAMES = [
    name
    for name in shardmill.__all__
    if getattr(shardmill, name).__module__.startswith("shardmill.plugins.")
]


@pytest.mark.parametrize("name", NAMES)
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()

    for examples in doctest.DocTestFinder().find(getattr(shardmill, name)):
        runner.run(examples)

    assert runner.tries > runner.failures == 0
