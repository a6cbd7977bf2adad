"""The text sample's stages, run as plain calls."""

from contextlib import closing

from shardmill.core.pool import WorkerPool
from shardmill.options.ood_text import OodTextOptions
from shardmill.stages.ood_source import split_source
from shardmill.stages.ood_text import plan_rules, publish_lines, sample_rows, write_sample
from shardmill.stages.run import Run
from shardmill.stages.runner import InlineRunner
from shardmill.tasks.lifecycle import workspace_of


def warnings_of_a_run(table, out):
    options = OodTextOptions.parse({"dataset": table, "out": out, "column": "text"})
    workspace = workspace_of(OodTextOptions, options.out)
    with workspace.locked(), closing(WorkerPool(1)) as pool:
        run = Run("ood-text", workspace, InlineRunner(pool))
        rules = plan_rules(run, options)
        source = split_source(run, options, rules)
        written = write_sample(run, sample_rows(run, source, rules, options), rules, options)
        publish_lines(run, options, source, written)
    return " ".join(run.warnings)


def test_an_earlier_sample_is_kept_only_if_its_table_has_lost_rows(tmp_path):
    table, out = tmp_path / "texts.csv", tmp_path / "sample.txt"
    table.write_text("n,text\n1,The first line.\n2,The second line.\n")
    warnings_of_a_run(table, out)

    table.write_text(table.read_text() + "3,The third line.\n")
    assert "It is kept as publication" not in warnings_of_a_run(table, out)
    assert len(out.read_text().splitlines()) == 3

    table.write_text("n,text\n4,The fourth line.\n")
    assert "It is kept as publication" in warnings_of_a_run(table, out)
