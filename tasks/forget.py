"""Erasing keys from one dataset: its shards, its fitted state and all that describes it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Manifest, StoredFile
from shardmill.core.workspace import Workspace
from shardmill.dataset.serving.mapped import remove_derived_files
from shardmill.dataset.shards import shards_of
from shardmill.engine.daily.forgotten import Forgotten, forgotten_files
from shardmill.engine.daily.journal import FORGOTTEN, Day, Journal, Publication
from shardmill.engine.daily.new_features import ABSENT
from shardmill.engine.daily.recording import continued_journal, facts_of
from shardmill.engine.events.pasts import past_files
from shardmill.engine.forgetting import rewriting
from shardmill.engine.forgetting.erasure import Erasures
from shardmill.engine.forgetting.keys import Keys, keys_to_erase
from shardmill.engine.forgetting.uses import uses_of
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.report.outcome import counted
from shardmill.options.forget import ForgetOptions
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.fea_map import FEA_MAP
from shardmill.tasks.recipe_choice import withhold_examples, without_examples
from shardmill.tasks.recipe_dataset import RecipeDataset, files_of_days, publish_dataset
from shardmill.tasks.recipe_plan import state_of
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.state import write_fea_map

erase_from_shard = shard_task("erase")(rewriting.erase_from_shard)
erase_from_table = shard_task("erase")(rewriting.erase_from_table)
erase_from_rejects = shard_task("erase")(rewriting.erase_from_rejects)
save_forgotten = shard_task("erase")(rewriting.save_forgotten)


class Forgetting:
    """The erasure of some keys from a run's dataset. Making one checks it, and changes nothing."""

    def __init__(self, run: Run, options: ForgetOptions, keys: Keys) -> None:
        root, column = run.workspace.root, options.column
        if not (manifest := run.workspace.published()):
            raise BadInput(f"{root} holds no dataset. Give the folder that `ctr` wrote to.")
        self.run, self._manifest, self._column = run, manifest, column
        self._fitted, self._profiles = state_of(root, manifest)
        self._journal = continued_journal(manifest, self._fitted, self._profiles["rows"])
        self._uses = uses_of(self._fitted, column)
        self._earlier = Forgotten.load(root, manifest.files)
        self._keys, self._mentions = keys_to_erase(keys, column, self._fitted.plan, self._earlier)
        self._erasures = Erasures(self._fitted, self._journal, self._uses, self._keys, column)
        self._erasures.require_exact(manifest, also_unseen=options.also_unseen)

    def carry_out(self) -> Manifest:
        """Publish the dataset without the keys, and remove whatever else may hold them."""
        run, manifest = self.run, self._manifest
        if len(self._keys):
            manifest = self._publish()
        else:
            run.remark(f"These keys had been erased from {run.workspace.root} already.")
        # Also where there was nothing to publish: an earlier run may have been killed just here.
        withhold_examples(run)
        remove_derived_files(run.workspace.root)
        run.workspace.clear_work()
        return manifest

    def _publish(self) -> Manifest:
        run, manifest = self.run, self._manifest
        new_files, erased = self._erase_from_shards()
        if sum(erased.values()) == manifest.rows:
            raise BadInput(f"These keys have every row of {run.workspace.root}. Delete it instead.")
        rejects = [file for file in manifest.files if file.role == "rejects"]
        for result in run.all(erase_from_rejects.on(f.name, f, self._mentions) for f in rejects):
            new_files |= {file.name: file for file in result.files}
        files = [new_files.get(file.name, file) for file in files_of_days(manifest)]
        fitted = self._erase_from_state()
        if any(file.name == FEA_MAP for file in manifest.files):
            files += write_fea_map(run, fitted).files
        self._say_what_went(sum(erased.values()))
        latest = Publication(number=self._journal.number + 1, **facts_of(fitted))
        details = {name: manifest.details[name] for name in ("format", "schema")}
        dataset = RecipeDataset(
            fitted=fitted,
            journal=_less(self._journal, erased).adding(latest),
            files=list(filter(None, files)),
            new_records={},
            details=details | {"first_rows": [], ABSENT: manifest.details.get(ABSENT, {})},
            profiles=self._profiles,
            decisions=[
                each | {"why": without_examples(each["why"])}
                for each in manifest.details.get(DECISIONS, ())
            ],
        )
        return publish_dataset(run, dataset, open_to_readers=None)

    def _erase_from_shards(self) -> tuple[dict[str, StoredFile | None], dict[str, int]]:
        """Each changed file, as None if it has no row left, and the rows erased from each shard."""
        manifest, calls = self._manifest, []
        splits = dict.fromkeys(file.split for file in manifest.shards)
        shards = [shard for split in splits for shard in shards_of(manifest, split)]
        for shard in shards:
            schema = [
                each for each in manifest.details["schema"] if each["name"] not in shard.absent
            ]
            erasure = self._erasures.of(shard.files[0].name)
            call = erase_from_shard.on(
                shard.stem, shard.stem, shard.files, manifest.details["format"], schema, erasure
            )
            calls.append(call.reading(sum(file.bytes for file in shard.files)))
        new_files: dict[str, StoredFile | None] = {}
        erased = {}
        for shard, result in zip(shards, self.run.all(calls), strict=True):
            erased[shard.files[0].name] = result.erased
            if result.erased:
                new_files |= dict.fromkeys(file.name for file in shard.files)
            new_files |= {file.name: file for file in result.files}
        return new_files, erased

    def _erase_from_state(self) -> Fitted:
        fitted, uses, new = self._fitted, self._uses, Forgotten.of(self._column, self._keys)
        tables = {fitted.steps[step].table or "": [use] for step, use in uses.steps.items()}
        tables |= {name: [use] for name, use in uses.side_tables.items()}
        for track, own in uses.tracks.items():
            tables |= {file.name: own for file in past_files(fitted.files, track)}
        calls = (erase_from_table.on(n, fitted.files[n], own, new) for n, own in tables.items())
        results = dict(zip(tables, self.run.all(calls), strict=True))
        listed = self.run.one(save_forgotten.on("keys", self._earlier.merge(new)))

        stale = forgotten_files(fitted.files.values())
        files = {name: file for name, file in fitted.files.items() if file not in stale}
        files |= {file.name: file for each in (*results.values(), listed) for file in each.files}
        steps = dict(fitted.steps)
        for name in uses.steps:
            facts = dict(steps[name].facts)
            if "tokens" in facts:
                facts["tokens"] -= results[steps[name].table or ""].erased
            # A warning may quote a token.
            steps[name] = steps[name].model_copy(update={"facts": facts, "warning": None})
        return replace(fitted, steps=steps, files=files)

    def _say_what_went(self, rows: int) -> None:
        keys, known, root = len(self._keys), self._erasures.known, self.run.workspace.root
        self.run.remark(f"Erased {counted(known, 'key')} and {counted(rows, 'row')} from {root}.")
        if known < keys:
            self.run.note(
                f"Of {counted(keys, 'key')} to forget, {keys - known:,} had no id in {root}. They "
                "are turned away from now on too. If you expected them, check their spelling."
            )


def of_copy(run: Run, copy: Workspace, options: ForgetOptions, keys: Keys) -> Forgetting:
    """The erasure from a replaced dataset, which the user may rather delete than keep."""
    try:
        copy.recover()
        return Forgetting(run.in_workspace(copy), options, keys)
    except BadInput as error:
        raise BadInput(
            f"{copy.root} is an earlier dataset that may hold the keys too. Delete it if you do "
            f"not need it. As it is: {error}"
        ) from None


def _less(journal: Journal, erased: Mapping[str, int]) -> Journal:
    """The journal after some rows were erased from shards, by the name of their first file."""

    def of_day(day: Day) -> Day:
        if day.status != "kept" or not (rows := sum(erased.get(name, 0) for name in day.files)):
            return day
        dropped = Counter(day.dropped) + Counter({FORGOTTEN: rows})
        return day.model_copy(update={"rows": day.rows - rows, "dropped": dict(dropped)})

    def of_publication(publication: Publication) -> dict[str, Any]:
        shared = sum(erased.get(name, 0) for name in publication.shared_files)
        return {
            "days": tuple(map(of_day, publication.days)),
            "erased_rows": publication.erased_rows + shared,
        }

    return journal.changing(of_publication)
