"""Fitting a recipe to a table in memory, and encoding later tables with what it has learnt."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import pyarrow as pa
import xxhash

from shardmill.core.names import positions
from shardmill.dataset.daily.journal import Journal
from shardmill.encoder import running
from shardmill.encoder.running import TABLE_NAME, EncodedRows, as_input, run_in_memory
from shardmill.encoder.state import EncoderState, LazyAudit
from shardmill.engine.clock import time_text
from shardmill.engine.events import state_files
from shardmill.engine.profile import Profile
from shardmill.engine.run_mode import RunMode
from shardmill.engine.sample import Sample
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.options.ctr import CtrOptions
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.audit.auditing import audit_of, totals_by_split
from shardmill.plugins.jobs.ctr.ordering import require_known_order
from shardmill.plugins.jobs.ctr.proposal import propose
from shardmill.recipe.model import Recipe, looks_across_rows
from shardmill.report.audit import Audit
from shardmill.report.outcome import counted
from shardmill.stages.ctr import pipeline
from shardmill.stages.ctr.across_rows import AcrossRows
from shardmill.stages.ctr.day_shards import DayShards
from shardmill.stages.ctr.planning import plan_run
from shardmill.stages.ctr.setup import WHOLE_FILE, RunSetup
from shardmill.stages.ctr.state import without_past_of_logs

_DEFAULTS = CtrOptions.model_construct(inputs=[], out="", settle_seconds=0)


class Fit(NamedTuple):
    """What a fit has learnt, its own rows encoded, and its warnings."""

    learnt: EncoderState
    rows: EncodedRows
    warnings: list[str]


def proposed_recipe(table: pa.Table, labels: list[str]) -> tuple[Recipe, list[str]]:
    """The recipe that `--label` would propose, and its doubts. No label is guessed."""
    with run_in_memory(len(table)) as run:
        files = [as_input(run, table)]
        proposal = propose(files, running.READING, labels, "parquet", guesses_label=False)
    del proposal.keys["input"]["format"]  # a saved recipe reads files of any format
    return Recipe.model_validate(proposal.keys), proposal.doubts


def fit(table: pa.Table, recipe: Recipe) -> Fit:
    """Fit a recipe, as a run does."""
    plan = _plan_of(recipe.model_dump_json(exclude_none=True))
    setup = RunSetup(_DEFAULTS, plan, RunMode(), WHOLE_FILE, None, None, {}, Journal())
    with run_in_memory(len(table)) as run:
        shards = running.split(run, setup, as_input(run, table))
        require_known_order(recipe, shards.tables.shards[0])
        fitted = pipeline.fit(run, shards)
        rows = running.encode(run, fitted, draws_sample=True)
        digest = _digest_of(table, fitted.state.plan)
        learnt = EncoderState.of(fitted.state, rows.schema, rows.profile, digest)
        hour = fitted.agenda.mode.last_hour
        audit = LazyAudit(partial(_audit, rows.sample, learnt.state, rows.profile, hour))
        return Fit(replace(learnt, audit=audit), rows, run.warnings)


def transform(table: pa.Table, learnt: EncoderState) -> EncodedRows:
    """Encode later rows, as a run with `fitted` does. None is dropped if that can be helped."""
    plan, recipe = learnt.state.plan, learnt.state.recipe
    is_same_table = learnt.rows_digest is not None and _digest_of(table, plan) == learnt.rows_digest
    if is_same_table:  # its rows are their own past
        own = {name: each for name, each in learnt.tables.items() if not _is_past(name)}
        learnt = replace(
            learnt, tables=own, state=replace(learnt.state, last_time=None, exact_from=None)
        )
    elif learnt.rows_digest is not None and not recipe.time:
        raise BadInput(
            "Without a `time` in the recipe, it is not known whether these rows come after those "
            "of the fit, whose events their histories and windows would see. Name a column of "
            "times there. A row number will do."
        )
    # Rows that see each other need the row rules. Otherwise each stands alone, as a request does.
    filters = looks_across_rows(recipe) or recipe.explode is not None
    mode = RunMode(filters=filters, samples=False, in_fit=False, events=not recipe.group)
    with run_in_memory(len(table)) as run:
        state = without_past_of_logs(learnt.placed(run.workspace.root))
        profiles = {"rows": learnt.profile}
        setup = RunSetup(_DEFAULTS, plan, mode, WHOLE_FILE, None, state, profiles, Journal())
        given = running.split(run, setup, as_input(run, table))
        agenda = plan_run(
            run, setup, given.arrivals, DayShards(run, setup, given.arrivals), (), state
        )
        across = AcrossRows(run, agenda)
        across.before_fit(state)
        across.after_fit(state)
        if late := across.late.get(TABLE_NAME):
            assert state.last_time is not None
            raise BadInput(
                f"{TABLE_NAME} has {counted(int(late.value), 'row')} from before "
                f"{time_text(state.last_time)}, where the fit's rows end, so histories and windows "
                "would see the future. Split by time, as `TimeSeriesSplit` does on a sorted table."
            )
        return running.encode(run, pipeline.FittedInput(given.tables, agenda, state, across, None))


def _audit(sample: Sample, fitted: Fitted, profile: Profile, last_hour: int | None) -> Audit:
    """An encoder keeps no journal, so its totals go by split, and not by period."""
    audit = audit_of(sample, fitted, profile, last_hour)
    totals = {TABLE_NAME: totals_by_split(fitted, audit, last_hour)}
    return audit.model_copy(update={"totals": totals})


@lru_cache(maxsize=8)
def _plan_of(recipe: str) -> Plan:
    """Cross-validation fits one recipe many times, and compiling is much of a small fit."""
    return Plan(Recipe.model_validate_json(recipe))


def _is_past(name: str) -> bool:
    return name.startswith(state_files.FOLDER)


def _digest_of(table: pa.Table, plan: Plan) -> str | None:
    """A digest of the columns that features read, for a recipe with histories or windows."""
    if not plan.look_backs and not plan.recipe.sessions:
        return None
    found = positions(plan.wanted(labelled=False).required, table.column_names)
    digest = xxhash.xxh3_128()
    for name, places in sorted(found.items()):
        for at in places:
            # Concatenating makes a slice or a chunked column a plain array.
            column = pa.concat_arrays(table.column(at).chunks)
            digest.update(pa.record_batch([column], [name]).serialize())
    return digest.hexdigest()
