"""Erasing keys from one publication: its shards, its fitted state and all that describes it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardmill.core.manifest import Manifest, StoredFile, verify
from shardmill.dataset.daily.journal import Journal, Part, Publication
from shardmill.dataset.daily.new_features import ABSENT
from shardmill.dataset.daily.recording import continued_journal
from shardmill.dataset.daily.records import side_version_name
from shardmill.dataset.forgetting import rewriting
from shardmill.dataset.forgetting.erasure import Erasure, Erasures, Ids
from shardmill.dataset.forgetting.key_search import KeySearch
from shardmill.dataset.forgetting.keys import Keys, as_derived
from shardmill.dataset.forgetting.uses import reaches_other_keys, uses_of
from shardmill.dataset.shards import shards_of
from shardmill.engine.day_shard import as_day_shard
from shardmill.engine.forgotten import FORGOTTEN, ForgottenKeys, forgotten_files
from shardmill.engine.run_mode import RunMode
from shardmill.engine.side_table import side_table_name
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.options.forget import ForgetOptions
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.fea_map import FEA_MAP
from shardmill.recipe.model import rule_over_all_rows
from shardmill.report.outcome import counted
from shardmill.stages.ctr.dataset import RecipeDataset, files_of_days
from shardmill.stages.ctr.recipe_choice import without_examples
from shardmill.stages.ctr.scrubbed import with_digests
from shardmill.stages.ctr.setup import state_of
from shardmill.stages.ctr.state import write_fea_map
from shardmill.stages.ctr.writing_days import copy_rows
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.row_copies import copied_shard
from shardmill.tables.schema import Schema

find_used = shard_task("erase")(rewriting.find_used)
erase_from_shard = shard_task("erase")(rewriting.erase_from_shard)
erase_from_table = shard_task("erase")(rewriting.erase_from_table)
erase_from_rejects = shard_task("erase")(rewriting.erase_from_rejects)
save_forgotten = shard_task("erase")(rewriting.save_forgotten)


class PublicationErasure:
    """The erasure of some keys from one publication. Its new shards are written aside at once."""

    def __init__(
        self, run: Run, options: ForgetOptions, keys: Mapping[str, Keys], manifest: Manifest
    ) -> None:
        self.run, self._manifest, root = run, manifest, run.workspace.root
        self._fitted, self._profiles = state_of(root, manifest)
        self.journal = continued_journal(manifest, self._fitted, self._profiles["rows"])
        self._uses = uses_of(self._fitted, list(keys))
        self._earlier = ForgottenKeys.load(root, self._fitted.files.values())
        derived = as_derived(keys, self._fitted.plan)
        self.search = KeySearch(
            [*keys.values(), *derived.values()], is_any_spelling=self._uses.keys.are_rewritten
        )
        self._erasures = Erasures(self._fitted, self.journal, self._uses, derived, self._earlier)
        self._erasures.require_exact(manifest, also_unseen=options.also_unseen)

        self._spare_what_others_have()
        self._new_files, self._erased = self._erase_from_shards()
        if sum(self._erased.values()) == manifest.rows:
            raise BadInput(f"These keys have every row of {root}. Delete it instead.")
        self._erase_from_rejects()
        self._tables = self._erasures.tables()
        self._erase_from_side_versions()
        self.is_needed = bool(self._erasures.new or self._new_files or self._tables)

    def dataset(self) -> RecipeDataset:
        """The publication without the keys."""
        run, manifest, plan = self.run, self._manifest, self._fitted.plan
        forgotten = self._earlier.merge(self._erasures.forgotten)
        fitted = self._erase_from_state(forgotten)
        self._erase_from_copies(fitted)
        files = [self._new_files.get(file.name, file) for file in files_of_days(manifest)]
        if any(file.name == FEA_MAP for file in manifest.files):
            files += write_fea_map(run, fitted).files
        journal = _less(
            with_digests(run, self.journal, fitted, self._earlier, forgotten), self._erased
        )
        if reaches_other_keys(plan, self._uses.features) and not rule_over_all_rows(plan.recipe):
            journal = journal.model_copy(update={"is_stale": True})
        details = {name: manifest.details[name] for name in ("format", "schema")}
        return RecipeDataset(
            fitted=fitted,
            journal=journal,
            files=list(filter(None, files)),
            new_records={},
            details=details | {"first_rows": [], ABSENT: manifest.details.get(ABSENT, {})},
            profiles=self._profiles,
            decisions=[
                each | {"why": without_examples(each["why"])}
                for each in manifest.details.get(DECISIONS, ())
            ],
            made_from=manifest,
        )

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

    def _erase_from_side_versions(self) -> None:
        files = {file.name: file for file in self._manifest.files}
        versions = {pair for day in self.journal.counted for pair in day.side_tables.items()}
        found = (
            (index, files.get(side_version_name(index, number)))
            for index, number in sorted(versions)
        )
        rows = {file: self._erasures.in_side_version(index, file) for index, file in found if file}
        calls = (erase_from_table.on(f.name, f, own) for f, own in rows.items() if len(own.numbers))
        self._new_files |= {file.name: file for each in self.run.all(calls) for file in each.files}

    def _erase_from_copies(self, fitted: Fitted) -> None:
        """Copy each copy of rows again, which turns away the forgotten keys."""
        root, calls = self.run.workspace.root, []
        files = {file.name: self._new_files.get(file.name) or file for file in self._manifest.files}
        for day in self.journal.counted:
            names = {
                side_table_name(at): side_version_name(at, n) for at, n in day.side_tables.items()
            }
            tables = {name: files[own] for name, own in names.items() if own in files}
            for file in (files[name] for name in day.copies if name in files):
                if verify(file, root):
                    self._new_files[file.name] = None
                    continue
                shard = as_day_shard(copied_shard(root, file, day.input.uri, 0), side_tables=tables)
                mode = RunMode(samples=False, in_fit=False, max_bad_rows=shard.rows)
                calls.append(
                    copy_rows.on(shard.name, shard, file.name, fitted.of_log(day.log), mode)
                )
        self._new_files |= {file.name: file for each in self.run.all(calls) for file in each.files}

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

    def say_what_went(self) -> None:
        """Tell the user how many keys and rows were erased."""
        rows = sum(self._erased.values())
        keys, known, root = self._erasures.new, self._erasures.known, self.run.workspace.root
        self.run.remark(f"Erased {counted(known, 'key')} and {counted(rows, 'row')} from {root}.")
        if known < keys:
            self.run.note(
                f"Of {counted(keys, 'key')} to forget, {keys - known:,} had no id in {root}. They "
                "are turned away from now on too. If you expected them, check their spelling."
            )


def _less(journal: Journal, erased: Mapping[str, int]) -> Journal:
    """The journal after some rows were erased from shards, by the name of their first file."""

    def of_part(publication: Publication, part: Part) -> dict[str, Any] | None:
        if part.status != "kept" or not (rows := sum(erased.get(name, 0) for name in part.files)):
            return None
        dropped = part.dropped | {FORGOTTEN: part.dropped.get(FORGOTTEN, 0) + rows}
        return {"rows": part.rows - rows, "dropped": dropped}

    def of_publication(publication: Publication) -> dict[str, Any]:
        shared = sum(erased.get(name, 0) for name in publication.shared_files)
        return {"erased_rows": publication.erased_rows + shared}

    return journal.updating(of_part).changing(of_publication)
