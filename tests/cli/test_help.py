"""The help and the form put the common options first, and group the rest."""

import re

import pytest

from shardmill.cli.main import COMMANDS, parser_of, run
from shardmill.options import FLOWS, JOBS
from shardmill.options.base import TableOptions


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
    assert grouped["bad rows"] == ["strict", "max_bad_rows", "on_bad_row"]
    assert grouped["more options"] == ["rows_per_shard", "loose"]


def test_help_begins_with_the_common_options():
    usage, _, common, *rest = parser_of("ctr").format_help().split("\n\n")

    assert usage == "usage: shardmill ctr INPUT --out OUT [options]"
    assert re.findall(r"^  (\S+)", common, re.M) == [
        "INPUT", "--out", "--label", "--recipe", "--format", "--append", "--rows-per-shard",
    ]  # fmt: skip
    assert any(group.startswith("reading text:\n  --delimiter") for group in rest)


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
