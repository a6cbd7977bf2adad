"""Erasing keys from one dataset: its shards, its fitted state and all that describes it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.core.workspace import Workspace
from shardmill.dataset.daily.journal import Day, Journal, Publication
from shardmill.dataset.daily.new_features import ABSENT
from shardmill.dataset.daily.recording import continued_journal, facts_of
from shardmill.dataset.forgetting import rewriting
from shardmill.dataset.forgetting.erasure import Erasure, Erasures, Ids
from shardmill.dataset.forgetting.exports import Export, exports_in
from shardmill.dataset.forgetting.key_search import KeySearch
from shardmill.dataset.forgetting.keys import Keys, as_derived
from shardmill.dataset.forgetting.uses import uses_of
from shardmill.dataset.shards import shards_of
from shardmill.engine.forgotten import FORGOTTEN, ForgottenKeys, forgotten_files
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.options.forget import ForgetOptions
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.fea_map import FEA_MAP
from shardmill.report.outcome import counted
from shardmill.serving.mapped import remove_derived_files
from shardmill.stages.ctr.dataset import RecipeDataset, files_of_days, publish_dataset
from shardmill.stages.ctr.recipe_choice import withhold_examples, without_examples
from shardmill.stages.ctr.scrubbed import with_digests
from shardmill.stages.ctr.setup import state_of
from shardmill.stages.ctr.state import write_fea_map
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.tables.schema import Schema

find_used = shard_task("erase")(rewriting.find_used)
erase_from_shard = shard_task("erase")(rewriting.erase_from_shard)
erase_from_table = shard_task("erase")(rewriting.erase_from_table)
erase_from_rejects = shard_task("erase")(rewriting.erase_from_rejects)
save_forgotten = shard_task("erase")(rewriting.save_forgotten)


class Forgetting:
    """The erasure of some keys from a run's dataset.

    Making one checks it and writes the new files aside. Only `carry_out` changes the dataset.
    """

    def __init__(self, run: Run, options: ForgetOptions, keys: Mapping[str, Keys]) -> None:
        root = run.workspace.root
        if not (manifest := run.workspace.published()):
            raise BadInput(f"{root} holds no dataset. Give the folder that `ctr` wrote to.")
        self.run, self._manifest = run, manifest
        self._fitted, self._profiles = state_of(root, manifest)
        self._journal = continued_journal(manifest, self._fitted, self._profiles["rows"])
        self._uses = uses_of(self._fitted, list(keys))
        self._earlier = ForgottenKeys.load(root, manifest.files)
        derived = as_derived(keys, self._fitted.plan)
        self.search = KeySearch(
            [*keys.values(), *derived.values()], is_any_spelling=self._uses.keys.are_rewritten
        )
        self._erasures = Erasures(self._fitted, self._journal, self._uses, derived, self._earlier)
        self._erasures.require_exact(manifest, also_unseen=options.also_unseen)

        self._spare_what_others_have()
        self._new_files, self._erased = self._erase_from_shards()
        if sum(self._erased.values()) == manifest.rows:
            raise BadInput(f"These keys have every row of {root}. Delete it instead.")
        self._erase_from_rejects()
        self._tables = self._erasures.tables()
        self._is_needed = bool(self._erasures.new or self._new_files or self._tables)
        self._exports = self._stale_exports()

    def carry_out(self) -> Manifest:
        """Publish the dataset without the keys, and remove whatever else may hold them."""
        run, manifest = self.run, self._manifest
        if self._is_needed:
            manifest = self._publish()
        else:
            run.remark(f"These keys had been erased from {run.workspace.root} already.")
        # Also where there was nothing to publish: an earlier run may have been killed just here.
        for export in self._exports:
            store.remove(export.uri)
            run.remark(
                f"Removed {export.uri}, which may have held the keys. To make it again, run "
                f"`shardmill export {run.workspace.root} --to {export.uri}`."
            )
        withhold_examples(run)
        remove_derived_files(run.workspace.root)
        run.workspace.clear_work()
        return manifest

    def _stale_exports(self) -> list[Export]:
        """The exports in the folder that may hold the keys. A user's model is never deleted."""
        stale = [
            each
            for each in exports_in(self.run.workspace)
            if self._is_needed or each.publication != self._journal.number
        ]
        if kept := [each.uri for each in stale if each.has_model]:
            raise BadInput(
                f"{kept[0]} may hold the keys, and also holds a model that shardmill cannot make "
                "again. Nothing was changed. Delete it, and export it anew afterwards."
            )
        return stale

    def _publish(self) -> Manifest:
        run, manifest = self.run, self._manifest
        files = [self._new_files.get(file.name, file) for file in files_of_days(manifest)]
        forgotten = self._earlier.merge(self._erasures.forgotten)
        fitted = self._erase_from_state(forgotten)
        if any(file.name == FEA_MAP for file in manifest.files):
            files += write_fea_map(run, fitted).files
        journal = with_digests(run, self._journal, fitted, self._earlier, forgotten)
        self._say_what_went(sum(self._erased.values()))
        latest = Publication(number=journal.number + 1, **facts_of(fitted))
        details = {name: manifest.details[name] for name in ("format", "schema")}
        dataset = RecipeDataset(
            fitted=fitted,
            journal=_less(journal, self._erased).adding(latest),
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

    def _shards(self) -> Iterator[tuple[Any, Schema, list[Ids]]]:
        """Each shard, with its schema and the ids by which the keys' rows are known in it."""
        manifest = self._manifest
        for split in dict.fromkeys(file.split for file in manifest.shards):
            for shard in shards_of(manifest, split):
                schema = [f for f in manifest.details["schema"] if f["name"] not in shard.absent]
                yield shard, schema, self._erasures.rows_of(shard.files[0].name)

    def _spare_what_others_have(self) -> None:
        """Read the shards once more, if only they can tell whose some tokens are."""
        if not (doubts := self._erasures.in_doubt()):
            return
        format_name = self._manifest.details["format"]
        results = self.run.all(
            find_used.on(shard.stem, shard.files, format_name, schema, rows, doubts).reading(
                sum(file.bytes for file in shard.files)
            )
            for shard, schema, rows in self._shards()
        )
        self._erasures.spare({n: {i for each in results for i in each.ids[n]} for n in doubts})

    def _erase_from_shards(self) -> tuple[dict[str, StoredFile | None], dict[str, int]]:
        """Each changed file, as None if it has no row left, and the rows erased from each shard."""
        shards, replaced = list(self._shards()), self._erasures.replaced()
        format_name = self._manifest.details["format"]
        results = self.run.all(
            erase_from_shard.on(
                shard.stem, shard.stem, shard.files, format_name, schema, Erasure(rows, replaced)
            ).reading(sum(file.bytes for file in shard.files))
            for shard, schema, rows in shards
        )
        new_files: dict[str, StoredFile | None] = {}
        erased = {}
        for (shard, _, _), result in zip(shards, results, strict=True):
            erased[shard.files[0].name] = result.erased
            if result.erased:
                new_files |= dict.fromkeys(file.name for file in shard.files)
            new_files |= {file.name: file for file in result.files}
        return new_files, erased

    def _erase_from_rejects(self) -> None:
        rejects = [file for file in self._manifest.files if file.role == "rejects"]
        for result in self.run.all(erase_from_rejects.on(f.name, f, self.search) for f in rejects):
            self._new_files |= {file.name: file for file in result.files}

    def _erase_from_state(self, forgotten: ForgottenKeys) -> Fitted:
        fitted, tables = self._fitted, self._tables
        results = self.run.all(
            erase_from_table.on(name, fitted.files[name], rows) for name, rows in tables.items()
        )
        listed = self.run.one(save_forgotten.on("keys", forgotten))

        stale = forgotten_files(fitted.files.values())
        files = {name: file for name, file in fitted.files.items() if file not in stale}
        files |= {file.name: file for each in (*results, listed) for file in each.files}
        steps = dict(fitted.steps)
        for name in self._uses.steps:
            facts, rows = dict(steps[name].facts), tables.get(steps[name].table or "")
            if rows and "tokens" in facts:
                facts["tokens"] -= len(rows.numbers)
            # A warning may quote a token.
            steps[name] = steps[name].model_copy(update={"facts": facts, "warning": None})
        return replace(fitted, steps=steps, files=files)

    def _say_what_went(self, rows: int) -> None:
        keys, known, root = self._erasures.new, self._erasures.known, self.run.workspace.root
        self.run.remark(f"Erased {counted(known, 'key')} and {counted(rows, 'row')} from {root}.")
        if known < keys:
            self.run.note(
                f"Of {counted(keys, 'key')} to forget, {keys - known:,} had no id in {root}. They "
                "are turned away from now on too. If you expected them, check their spelling."
            )


def of_copy(
    run: Run, copy: Workspace, options: ForgetOptions, keys: Mapping[str, Keys]
) -> Forgetting:
    """The erasure from an output inside the dataset's folder, which the user may rather delete."""
    try:
        copy.recover()
        return Forgetting(run.in_workspace(copy), options, keys)
    except BadInput as error:
        raise BadInput(
            f"{copy.root} is an earlier dataset or another output that may hold the keys too. "
            f"Delete it if you do not need it, or move it away. As it is: {error}"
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
