"""The help and the form put the common options first, and group the rest."""

import re

import pytest

from shardmill.cli.main import COMMANDS, parser_of, run
from shardmill.options import FLOWS, JOBS
from shardmill.options.base import TableOptions
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes


@pytest.mark.parametrize("job", FLOWS)
def test_every_option_is_in_one_group(job):
    options = FLOWS[job].options()

    assert sorted(options.in_order()) == sorted(options.model_fields)
    assert len(options.grouped()["common options"]) <= 8


def test_a_jobs_own_groups_come_before_shared_ones():
    class Options(TableOptions):
        common = ("header",)
        groups = {"colours": ("red",), "bad rows": ("strict",)}
        red: int = 0
        strict: bool = False
        loose: bool = False

    grouped = Options.grouped()

    assert list(grouped)[:4] == ["common options", "colours", "bad rows", "more options"]
    assert grouped["common options"] == ["inputs", "out", "header"]
    assert grouped["bad rows"] == ["strict", "on_bad_row", "max_bad_rows"]
    assert grouped["more options"] == ["loose"]


def test_help_begins_with_the_common_options():
    usage, _, common, *rest = parser_of("ctr").format_help().split("\n\n")

    assert usage == "usage: shardmill ctr INPUT --out OUT [options]"
    assert re.findall(r"^  (\S+)", common, re.M) == [
        "INPUT", "--out", "--label", "--recipe", "--format", "--append",
    ]  # fmt: skip
    assert any(group.startswith("reading text:\n  --delimiter") for group in rest)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_fits_a_screen_and_names_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        run([command, "-h"])

    printed = capsys.readouterr().out
    flags = {each.option_strings[0] for each in parser_of(command)._actions if each.option_strings}
    assert flags <= set(re.findall(r"--?[a-z][\w-]*", printed))
    assert printed.count("\n") <= 40


def test_each_built_in_recipe_is_listed_with_a_sentence(capsys):
    assert run(["recipe", "list"]) == 0

    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(listed) == sorted(built_in_recipes())
    assert all(purpose.endswith(".") and len(purpose) < 80 for purpose in listed.values())
    assert run(["recipe", "show"]) == 2


def test_the_overview_lists_every_command_under_a_heading(capsys):
    assert run(["--help"]) == 0

    _, *groups = capsys.readouterr().out.strip().split("\n\n")
    assert [line.split()[0] for group in groups for line in group.split("\n")[1:]] == [*COMMANDS]


def test_the_form_titles_a_field_by_its_group():
    fields = JOBS["ctr"].flow().parameters.properties
    titles = [each["title"] for each in sorted(fields.values(), key=lambda each: each["position"])]

    assert titles[:3] == ["inputs", "out", "label"]
    assert titles[-1] == "Resources › trace"
    assert fields["grow"]["title"] == "Appending › grow"
