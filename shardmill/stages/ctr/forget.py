"""Erasing keys from a dataset: from each publication that it keeps, and all beside them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import cast

from shardmill.core.history import Snapshot
from shardmill.core.identity import digest
from shardmill.core.manifest import Manifest, TaskResult
from shardmill.core.workspace import Workspace
from shardmill.dataset.daily.journal import Publication, journal_of
from shardmill.dataset.daily.recording import facts_of
from shardmill.dataset.forgetting.exports import Export, exports_in
from shardmill.dataset.forgetting.keys import Keys
from shardmill.dataset.snapshots import earlier_snapshots
from shardmill.errors import BadInput
from shardmill.options.forget import ForgetOptions
from shardmill.serving.mapped import remove_derived_files
from shardmill.stages.ctr import pipeline
from shardmill.stages.ctr.dataset import publish_dataset
from shardmill.stages.ctr.erasing import PublicationErasure
from shardmill.stages.ctr.recipe_choice import withhold_examples
from shardmill.stages.ctr.setup import set_up_correction
from shardmill.stages.run import Run
from shardmill.stages.task import Call, Result
from shardmill.storage import store


class _OnceRun(Run):
    """A run that makes each call once, since publications share most of their files."""

    def __init__(self, run: Run) -> None:
        vars(self).update(vars(run))
        self._results: dict[str, TaskResult] = {}

    def all(self, calls: Iterable[Call[Result]], *, single_threaded: bool = False) -> list[Result]:
        keyed = [(digest([call.task.name, call.args]), call) for call in calls]
        new = {key: call for key, call in keyed if key not in self._results}
        self._results |= zip(new, super().all(new.values()), strict=True)
        return [cast(Result, self._results[key]) for key, _ in keyed]


class Forgetting:
    """The erasure of some keys from a run's dataset, and from its earlier publications.

    Making one checks it and writes the new files aside. Only `carry_out` changes the dataset.
    """

    def __init__(self, run: Run, options: ForgetOptions, keys: Mapping[str, Keys]) -> None:
        root, history = run.workspace.root, run.workspace.history
        if not (manifest := run.workspace.published()):
            raise BadInput(f"{root} holds no dataset. Give the folder that `ctr` wrote to.")
        self.run, self._manifest, once = run, manifest, _OnceRun(run)
        self._current = PublicationErasure(once, options, keys, manifest)
        self.search, self._exports = self._current.search, self._stale_exports()
        self._earlier: list[tuple[Snapshot, PublicationErasure | None]] = []
        for snapshot in earlier_snapshots(history, manifest):
            try:
                self._earlier.append(
                    (snapshot, PublicationErasure(once, options, keys, snapshot.manifest))
                )
            except BadInput as error:
                if snapshot.is_pinned:
                    raise BadInput(
                        f"Publication {snapshot.number} may hold the keys too. If you do not need "
                        f"it, delete {history.uri_of(snapshot.number)}. As it is: {error}"
                    ) from None
                self._earlier.append((snapshot, None))

    def carry_out(self) -> Manifest:
        """Publish the dataset without the keys, and remove whatever else may hold them."""
        run, manifest, current = self.run, self._manifest, self._current
        history, number = run.workspace.history, current.journal.number
        for snapshot, erasure in self._earlier:
            if not erasure:
                store.remove(history.uri_of(snapshot.number))
                run.remark(
                    f"Removed publication {snapshot.number}, from which the keys could not be "
                    "erased exactly."
                )
            elif erasure.is_needed:
                publish_dataset(run, erasure.dataset(), snapshot=snapshot)
        if current.is_needed:
            dataset = current.dataset()
            current.say_what_went()
            publish_dataset(run, dataset, snapshot=Snapshot(number=number, manifest=manifest))
            latest = Publication(number=number + 1, cause="forget", **facts_of(dataset.fitted))
            manifest = publish_dataset(
                run, replace(dataset, journal=dataset.journal.adding(latest)), is_saved=True
            )
        else:
            run.remark(f"These keys had been erased from {run.workspace.root} already.")
            history.prune(manifest, range(number))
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
            if self._current.is_needed or each.publication != self._current.journal.number
        ]
        if kept := [each.uri for each in stale if each.has_model]:
            raise BadInput(
                f"{kept[0]} may hold the keys, and also holds a model that shardmill cannot make "
                "again. Nothing was changed. Delete it, and export it anew afterwards."
            )
        return stale


def without_their_events(run: Run, manifest: Manifest) -> Manifest:
    """Write again the rows of other keys that saw the forgotten ones, if the inputs are there."""
    if not journal_of(manifest).is_stale:
        return manifest
    try:
        fitted = pipeline.fit(run, pipeline.split(run, set_up_correction(run)))
        return pipeline.publish(run, fitted, pipeline.write(run, fitted))
    except BadInput as error:
        run.remark(f"Other keys' windows and histories still count the keys' events. {error}")
        return manifest
    finally:
        run.workspace.clear_work()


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
