"""What a click-log run starts from: its recipe, and any state that it must keep to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardmill.core.manifest import (
    MANIFEST,
    InputFile,
    Manifest,
    StoredFile,
    read_manifest,
    require_intact,
)
from shardmill.dataset.daily.journal import Journal, journal_of
from shardmill.dataset.daily.new_features import (
    added_features,
    has_same_rules,
    needs_earlier_rows,
    without_features,
)
from shardmill.dataset.daily.reach import LogName
from shardmill.dataset.daily.recording import continued_journal
from shardmill.dataset.daily.window import RollingWindow
from shardmill.engine import profile
from shardmill.engine.forgotten import forgotten_files
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted, load_fitted
from shardmill.engine.write.tallies import steady_features
from shardmill.errors import BadInput
from shardmill.options.ctr import CtrOptions
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.fea_map import FEA_MAP, require_script_ops
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.model import (
    Recipe,
    looks_across_rows,
    most_block_rows,
    rule_over_all_rows,
)
from shardmill.stages.ctr.recipe_choice import choose_recipe
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted

WHOLE_FILE = 1 << 60


@dataclass(frozen=True)
class RunSetup:
    """A run's plan and mode, and the earlier dataset or state that it builds on."""

    options: CtrOptions
    plan: Plan
    mode: RunMode
    rows_per_shard: int
    # The dataset to append to.
    published: Manifest | None
    # Its state, or else that of the dataset named by `fitted`, with the profile of its rows.
    earlier: Fitted | None
    profiles: dict[str, profile.Profile]
    # The journal of the dataset to append to, or else an empty one.
    journal: Journal
    # The keys that were erased from the output folder, which even a new dataset there keeps out.
    forgotten: tuple[StoredFile, ...] = ()
    # The features that the recipe has and the published dataset lacks.
    new_features: Sequence[str] = ()
    # What a proposed recipe does with each column.
    decisions: Sequence[dict[str, str]] = ()
    # Whether the recipe is Criteo's for want of another.
    is_default: bool = False
    # The inputs, if a proposal has listed them already. Listing may unpack files or run a query.
    files: Sequence[FileRef] = ()
    # The inputs of the dataset named by `fitted`.
    fitted_inputs: Sequence[InputFile] = ()
    # Those of its second logs, by log.
    fitted_logs: Mapping[str, Sequence[InputFile]] = field(default_factory=dict)
    # Whether the recipe comes from `fitted`, and was proposed for that dataset.
    adopts_proposal: bool = False

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def wanted(self) -> Wanted:
        return self.wanted_of(None)

    def plan_of(self, log: LogName) -> Plan:
        """The plan that reads a log's rows."""
        return self.plan.logs[log] if log else self.plan

    def wanted_of(self, log: LogName) -> Wanted:
        """The columns that a log's files need."""
        return self.plan_of(log).wanted(labelled=self.mode.samples, whole=self.mode.samples)

    @property
    def has_inputs(self) -> bool:
        """False for a correction of the dataset alone, which looks for no new day or side table."""
        return bool(self.options.inputs) or not self.published

    @property
    def backfills(self) -> bool:
        """Whether there are new features to compute for the days that are published."""
        return bool(self.new_features) and set(self.new_features).isdisjoint(self.options.accept)

    @property
    def is_shuffled(self) -> bool:
        return bool(self.recipe.shuffle) and self.mode.samples

    @property
    def window(self) -> RollingWindow | None:
        return RollingWindow.parse(self.options.keep) if self.options.keep else None

    @property
    def sampled_features(self) -> tuple[str, ...] | None:
        """The features by which days are compared, to find one that repeats another."""
        if not self.options.append or self.journal.sampled_features is not None:
            return self.journal.sampled_features
        return steady_features(self.plan)

    @property
    def numbers_rows(self) -> bool:
        """Whether a row's result depends on the rows of the inputs before its own."""
        return looks_across_rows(self.recipe) or (self.recipe.draws_by_row and self.mode.samples)

    @property
    def rows_per_block(self) -> int:
        """The most rows to hold at once, where each grows into many values. It divides a shard."""
        return block_rows(self.recipe, self.rows_per_shard)


def shard_rows(recipe: Recipe, options: CtrOptions) -> int:
    """The most rows in a shard, which is a whole number of blocks."""
    rows = WHOLE_FILE if recipe.output.whole_files else options.rows_per_shard
    return rows - rows % block_rows(recipe, rows)


def block_rows(recipe: Recipe, rows_per_shard: int) -> int:
    """The most rows in a block."""
    return min(rows_per_shard, most_block_rows(recipe) or rows_per_shard)


def set_up_correction(run: Run, **given: Any) -> RunSetup:
    """The setup of an append that has no inputs, and takes all else from the dataset itself."""
    root = run.workspace.root
    if not (published := run.workspace.published()):
        raise BadInput(f"{root} holds no dataset. Give the folder that `ctr` wrote to.")
    earlier, profiles = state_of(root, published)
    journal = continued_journal(published, earlier, profiles["rows"])
    has_one_run = sum(bool(each.days) for each in journal.publications) == 1
    is_adopted = bool(journal.adopted) or (
        "baseline" in profiles and journal.publications[0].cause is None and has_one_run
    )
    if rule := rule_over_all_rows(earlier.recipe):
        raise BadInput(f"Under `{rule}`, each day depends on all others. Run `ctr` over them all.")
    options = CtrOptions.model_construct(
        inputs=[],
        out=root,
        append=True,
        fitted=(journal.adopted or root) if is_adopted else None,
        fea_map=any(file.name == FEA_MAP for file in published.files),
        rows_per_shard=next(
            (each.rows_per_shard for each in reversed(journal.publications) if each.rows_per_shard),
            None,
        )
        or CtrOptions.model_fields["rows_per_shard"].default,
        **given,
    )
    bad_rows = options.skippable(earlier.recipe.input.max_bad_rows)
    return RunSetup(
        options,
        earlier.plan,
        RunMode(samples=not is_adopted, in_fit=False, max_bad_rows=bad_rows),
        shard_rows(earlier.recipe, options),
        published,
        earlier,
        profiles,
        journal,
        tuple(forgotten_files(published.files)),
        decisions=published.details.get(DECISIONS, ()),
    )


def set_up_run(run: Run, options: CtrOptions) -> RunSetup:
    """Load the recipe and any earlier state, and refuse them if they disagree."""
    root = run.workspace.root
    earlier, adopts_proposal = None, False
    fitted_inputs: Sequence[InputFile] = ()
    fitted_logs: dict[str, list[InputFile]] = {}
    profiles: dict[str, profile.Profile] = {}
    if options.fitted and not store.exists(options.fitted):
        raise BadInput(
            f"{options.fitted} does not exist. Give an earlier output, or a fea_map.pkl."
        )
    if options.fitted and (store.is_folder(options.fitted) or options.fitted.endswith(MANIFEST)):
        folder = options.fitted.removesuffix(f"/{MANIFEST}")
        if folder == root:
            raise BadInput("`fitted` is the output folder itself. Choose another, or use append.")
        manifest = read_manifest(folder)
        (earlier, profiles), fitted_inputs = state_of(folder, manifest), manifest.inputs
        adopts_proposal = (
            bool(fitted_inputs and DECISIONS in manifest.details) and not options.recipe
        )
        for day in journal_of(manifest).counted if earlier.recipe.logs else ():
            if day.log:
                fitted_logs.setdefault(day.log, []).append(day.input)

    present = run.workspace.published()
    published = present if options.append else None
    decisions: Sequence[dict[str, str]] = ()
    files: Sequence[FileRef] = ()
    is_default = False
    if earlier:
        recipe = earlier.recipe
        if options.recipe:
            recipe = _with_fitted_features(run, load_recipe(options.recipe), recipe, options)
    elif options.recipe or options.fitted:
        recipe = load_recipe(options.recipe or "criteo-kaggle")
    else:
        recipe, decisions, is_default, files = choose_recipe(run, options, published)
    recipe = recipe.model_copy(update={"input": options.table_input(recipe.input)})
    plan = Plan(recipe.with_format(options.format))
    if options.fea_map:
        require_script_ops(plan)

    if options.keep and RollingWindow.parse(options.keep).hours and not recipe.time:
        raise BadInput(
            f"--keep {options.keep} needs the recipe's `time`. Name that column there, or give a "
            "number of inputs, such as --keep 30."
        )

    if options.final and not recipe.labels_from_logs:
        raise BadInput("--final is for a label `from` a second log, and the recipe has none.")
    if options.restate and not published:
        raise BadInput(f"{root} holds no dataset yet, so there is nothing to restate.")

    journal, new_features = Journal(), list[str]()
    if published:
        given = earlier
        earlier, profiles = state_of(root, published)
        new_features = _added_to(root, plan.recipe, earlier, given)
        journal = continued_journal(published, earlier, profiles["rows"])
        _require_backfill_where_needed(plan.recipe, new_features, options.accept)
    mode = RunMode(
        samples=not options.fitted,
        in_fit=not options.fitted and not published,
        max_bad_rows=options.skippable(recipe.input.max_bad_rows),
    )
    if options.append and (rule := rule_over_all_rows(recipe)) and (mode.samples or recipe.group):
        raise BadInput(f"Under `{rule}`, a new day would change earlier rows. Run without append.")
    if earlier:
        plan = Plan(plan.recipe, earlier.plan.schema)
        fitted_plan = Plan(without_features(plan.recipe, new_features, earlier.recipe), plan.schema)
        earlier = replace(earlier, plan=fitted_plan)
    forgotten = tuple(forgotten_files(present.files if present else ()))
    require_intact(forgotten, root)
    return RunSetup(
        options,
        plan,
        mode,
        shard_rows(recipe, options),
        published,
        earlier,
        profiles,
        journal,
        forgotten,
        new_features,
        decisions,
        is_default,
        files,
        fitted_inputs,
        fitted_logs,
        adopts_proposal,
    )


def _with_fitted_features(run: Run, given: Recipe, fitted: Recipe, options: CtrOptions) -> Recipe:
    """A recipe for later data: its own row rules, and the features and output that were fitted."""
    over_time = {"features", "time", "sessions", "group"}
    if given.model_dump(include=over_time) != fitted.model_dump(include=over_time):
        raise BadInput(f"{options.fitted} was fitted with another recipe. Leave out `recipe`.")
    if given.with_format(fitted.output.format).output != fitted.output:
        run.note(f"The recipe's `output` was not used: ids are laid out as in {options.fitted}.")
    reading = fitted.input.model_copy(update=given.input.model_dump(exclude_unset=True))
    update = {"input": reading, "output": fitted.output, "join": given.join or fitted.join}
    update["logs"] = fitted.logs | given.logs
    return given.model_copy(update=update)


def state_of(root: str, manifest: Manifest) -> tuple[Fitted, dict[str, profile.Profile]]:
    """A dataset's fitted state and its profiles."""
    fitted = load_fitted(root, manifest)
    return fitted, profile.from_json(
        store.read_bytes(manifest.file(profile.PROFILE_FILE).uri(root))
    )


def _added_to(root: str, recipe: Recipe, published: Fitted, given: Fitted | None) -> list[str]:
    """The features that a recipe adds to a published one. Any other change is refused."""
    added = (
        added_features(recipe, published.recipe)
        if has_same_rules(recipe, published.recipe)
        else None
    )
    if added == [] and len(recipe.join) > len(published.recipe.join):
        added = None
    if added is None or (given and given.steps != published.steps):
        raise BadInput(
            f"{root} was written with another recipe, format or fitted state, and appending can "
            "only add features. Give the same ones, or run without append to start over."
        )
    return added


def _require_backfill_where_needed(
    recipe: Recipe, added: Sequence[str], accept: Sequence[str]
) -> None:
    if set(added).isdisjoint(accept):
        return
    for name in added:
        if needs_earlier_rows(recipe, name):
            raise BadInput(
                f"The new feature {name} would be wrong without the days before, so it cannot be "
                "left out of them. Leave the new features out of --accept."
            )
