"""What a click-log run starts from: its recipe, and any state that it must keep to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardmill.core.manifest import (
    MANIFEST,
    InputFile,
    Manifest,
    StoredFile,
    read_manifest,
    require_intact,
)
from shardmill.dataset.daily.journal import Journal
from shardmill.dataset.daily.new_features import added_features, without_features
from shardmill.dataset.daily.recording import continued_journal
from shardmill.dataset.daily.window import RollingWindow
from shardmill.engine import profile
from shardmill.engine.batch import RunMode
from shardmill.engine.forgotten import forgotten_files
from shardmill.engine.state import Fitted, load_fitted
from shardmill.engine.write.tallies import steady_features
from shardmill.errors import BadInput
from shardmill.options.ctr import CtrOptions
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.fea_map import require_script_ops
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.hours import HOUR, HOURS_A_DAY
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

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def wanted(self) -> Wanted:
        return self.plan.wanted(labelled=self.mode.samples, whole=self.mode.samples)

    @property
    def window(self) -> RollingWindow | None:
        return RollingWindow.parse(self.options.keep) if self.options.keep else None

    @property
    def horizon(self) -> int | None:
        """The time from which stored pasts must serve. Under a window, that is the last day's."""
        hour = self.journal.last_hour
        return (hour - HOURS_A_DAY) * HOUR if self.options.keep and hour is not None else None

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


def set_up_run(run: Run, options: CtrOptions) -> RunSetup:
    """Load the recipe and any earlier state, and refuse them if they disagree."""
    root = run.workspace.root
    earlier = None
    fitted_inputs: Sequence[InputFile] = ()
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

    journal, new_features = Journal(), list[str]()
    if published:
        given = earlier
        earlier, profiles = state_of(root, published)
        new_features = _added_to(root, plan.recipe, earlier, given)
        journal = continued_journal(published, earlier, profiles["rows"])
    mode = RunMode(
        samples=not options.fitted,
        in_fit=not options.fitted and not published,
        max_bad_rows=options.skippable(recipe.input.max_bad_rows),
    )
    if options.append and (rule := rule_over_all_rows(recipe)) and (mode.samples or recipe.group):
        raise BadInput(f"Under `{rule}`, a new day would change earlier rows. Run without append.")
    if earlier:
        plan = Plan(plan.recipe, earlier.plan.schema)
        fitted_plan = Plan(without_features(plan.recipe, new_features), plan.schema)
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
    return given.model_copy(update=update)


def state_of(root: str, manifest: Manifest) -> tuple[Fitted, dict[str, profile.Profile]]:
    """A dataset's fitted state and its profiles."""
    fitted = load_fitted(root, manifest)
    return fitted, profile.from_json(
        store.read_bytes(manifest.file(profile.PROFILE_FILE).uri(root))
    )


def _added_to(root: str, recipe: Recipe, published: Fitted, given: Fitted | None) -> list[str]:
    """The features that a recipe adds to a published one. Any other change is refused."""
    # How files are read, and where side tables lie, may change from day to day.
    free: Any = {
        "input": True,
        "order": True,
        "features": True,
        "join": {"__all__": {"path", "input"}},
    }
    same_rules = recipe.model_dump(exclude=free) == published.recipe.model_dump(exclude=free)
    added = added_features(recipe, published.recipe) if same_rules else None
    if added is None or (given and given.steps != published.steps):
        raise BadInput(
            f"{root} was written with another recipe, format or fitted state, and appending can "
            "only add features. Give the same ones, or run without append to start over."
        )
    return added
