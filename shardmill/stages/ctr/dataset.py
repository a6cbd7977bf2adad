"""The manifest, small files and report of a recipe's dataset, from its journal and its state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.core.history import KEPT_PUBLICATIONS
from shardmill.core.manifest import InputFile, Manifest, StoredFile, TaskResult
from shardmill.dataset.daily.journal import Journal, days_of_all_logs, journal_of
from shardmill.dataset.daily.new_features import ABSENT
from shardmill.dataset.daily.records import RECORDS_FOLDER, record_names
from shardmill.dataset.publications import rows_by_split
from shardmill.dataset.shards import first_rows_of
from shardmill.engine import profile
from shardmill.engine.state import STATE_FILE, Fitted
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.days_report import sections_of_days, sections_of_logs
from shardmill.plugins.jobs.ctr.sidecars import sidecars
from shardmill.report.audit import AUDIT_FILE, Audit
from shardmill.report.model import Section, Table
from shardmill.stages.ctr.audit import audit_sections, whole_audit
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.tables.preview import PREVIEW_ROWS

JOB = "ctr"


@dataclass(frozen=True)
class RecipeDataset:
    """A dataset that is about to be published."""

    fitted: Fitted
    # With this publication as its last.
    journal: Journal
    # Shards, rejects, records and exports. Those of days that the journal has expired are left out.
    files: Sequence[StoredFile]
    new_records: dict[str, bytes]
    # The shards' format, schema and first rows, and the features that some of them lack.
    details: dict[str, Any]
    profiles: dict[str, profile.Profile]
    decisions: Sequence[dict[str, str]]
    # That of the new rows. Without it, the shards are audited.
    audit: Audit | None = None
    # The publication whose audit has the earlier days' totals. Default: the current one.
    made_from: Manifest | None = None


def files_of_days(manifest: Manifest) -> list[StoredFile]:
    """A dataset's files that stay from one publication to the next: shards, rejects and records."""
    return [
        file
        for file in manifest.files
        if file.role in ("shard", "rejects") or file.name.startswith(RECORDS_FOLDER)
    ]


def publish_dataset(
    run: Run,
    dataset: RecipeDataset,
    sections: Sequence[Section] = (),
    contained: Sequence[InputFile] = (),
    **history: Any,
) -> Manifest:
    """Publish a dataset. `history` has any settings of `publish` for its snapshots."""
    fitted, journal = dataset.fitted, dataset.journal
    records = record_names(journal)
    names = {name for each in journal.publications for name in each.files} | records
    of_days = set(files_of_days(_draft(dataset.files, {})))
    files = [file for file in dataset.files if file.name in names or file not in of_days]
    present = run.workspace.published()
    if not history.get("snapshot"):
        files, journal = _with_latest_split(fitted, files, journal, present)
    details = _details(run.workspace.root, dataset, files)
    details |= journal.to_details()
    proposed = [Table("Proposed recipe", dataset.decisions)] if dataset.decisions else []
    is_daily = len(journal.publications) > 1 or dataset.new_records
    over_time = sections_of_days(journal) if is_daily else []
    has_logs = present and present.job == JOB and present.details.get("recipe", {}).get("logs")
    earlier = journal_of(present) if present and has_logs else Journal()
    profiles, draft = dataset.profiles, _draft(files, details)
    audit = whole_audit(
        run, dataset.audit, fitted, journal, draft, profiles["rows"], dataset.made_from or present
    )
    audited = audit_sections(audit, fitted, journal, details["splits"], profiles, over_time)
    return publish(
        run,
        job=JOB,
        inputs=[day.input for day in journal.kept],
        rows=journal.rows,
        results=[TaskResult(files=(*files, *(file for _, file in sorted(fitted.files.items()))))],
        dropped=journal.dropped,
        contained=[
            *contained,
            *(
                day.input
                for day in days_of_all_logs(journal.publications)
                if day.status != "skipped"
            ),
        ],
        details=details,
        sections=[*audited, *sections_of_logs(fitted.recipe, journal), *proposed, *sections],
        small_files={
            STATE_FILE: fitted.to_json(),
            AUDIT_FILE: audit.to_json(),
            profile.PROFILE_FILE: profile.to_json(**dataset.profiles),
            **sidecars(fitted, details["schema"], store.name(run.workspace.root), run.note),
            **{name: content for name, content in dataset.new_records.items() if name in records},
        },
        number=journal.number,
        keeps=journal.kept_publications or KEPT_PUBLICATIONS,
        earlier_inputs=[day.input for day in earlier.counted if day.log and day.status == "kept"],
        **history,
    )


def _with_latest_split(
    fitted: Fitted, files: list[StoredFile], journal: Journal, present: Manifest | None
) -> tuple[list[StoredFile], Journal]:
    """Give each shard the split that `latest` has for its period now, and record the moves."""
    split, hour = fitted.recipe.split, journal.publications[-1].last_hour
    if not split or not split.latest or hour is None:
        return files, journal
    splits = {f.name: split.split_of_shard(f.name, hour) for f in files if f.split}
    new, was = (
        set(journal.publications[-1].files),
        {f.name: f.split for f in (present.shards if present else ())},
    )
    moved = tuple(
        f.name
        for f in files
        if f.name not in new and f.name in was and was[f.name] != splits.get(f.name)
    )
    return (
        [file.model_copy(update={"split": splits.get(file.name)}) for file in files],
        journal.changing(
            lambda each: (
                {"moved_files": tuple(dict.fromkeys([*each.moved_files, *moved]))}
                if each.number == journal.number
                else {}
            )
        ),
    )


def _details(root: str, dataset: RecipeDataset, files: list[StoredFile]) -> dict[str, Any]:
    fitted, details = dataset.fitted, dict(dataset.details)
    absent = details.pop(ABSENT, {})
    if absent := {file.name: absent[file.name] for file in files if file.name in absent}:
        details[ABSENT] = absent
    details["schema"] = [each | _padding_of(each["name"], fitted) for each in details["schema"]]
    draft = _draft(files, details)
    has_lost_shards = len(draft.shards) < len(_draft(dataset.files, {}).shards)
    if draft.shards and (has_lost_shards or not details["first_rows"]):
        details["first_rows"] = first_rows_of(root, draft, PREVIEW_ROWS)
    return {
        **details,
        "splits": rows_by_split(draft),
        "slots": {
            name: slot.model_dump(mode="json", exclude_none=True)
            for name, slot in fitted.slots.items()
        },
        "embedding_sizes": fitted.embedding_sizes(),
        "recipe": fitted.recipe.model_dump(mode="json", exclude_defaults=True),
        **({DECISIONS: list(dataset.decisions)} if dataset.decisions else {}),
    }


def _draft(files: Sequence[StoredFile], details: dict[str, Any]) -> Manifest:
    """Enough of a manifest to read some shards by."""
    return Manifest(job=JOB, inputs=(), rows=0, files=tuple(files), details=details)


def _padding_of(name: str, fitted: Fitted) -> dict[str, object]:
    """What the schema says of a feature's padding: its value, and the end that has it."""
    for output in fitted.plan.outputs:
        if output.name == name and output.feature.pad_to and not output.feature.pack:
            slot = fitted.slots.get(name)
            value = slot.placed_id(slot.padding or 0) if slot else 0
            return {"padding": value, "pad_at": output.feature.pad_at}
    return {}
