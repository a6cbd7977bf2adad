"""Publishing a recipe's shards, after any published before, with its state and profile."""

from collections import Counter
from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.manifest import Manifest, Receipt, StoredFile
from shardmill.engine.recipe import profile
from shardmill.engine.recipe.state import STATE_FILE, Fitted
from shardmill.engine.shard_files import shard_details
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.plugins.jobs.ctr import report
from shardmill.plugins.jobs.ctr.additions import Addition, additions_of
from shardmill.plugins.jobs.ctr.sidecars import sidecars
from shardmill.tasks.publish import publish
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.split import Tables


def publish_recipe(
    run: Run, setup: RunSetup, tables: Tables, fitted: Fitted, written: Sequence[Receipt]
) -> Manifest:
    receipts = [*_as_receipts(setup.published), *written, Receipt(files=_state_files(fitted))]
    rows = sum(receipt.rows for receipt in receipts)
    require_good_rows(rows, bad_rows_in(written), setup.mode.max_bad_rows, "filtered out")
    profiles = _profiles(run, setup, written)
    for warning in report.warnings_of(fitted, profiles.get("latest", profiles["rows"])):
        run.note(warning)
    details = shard_details(fitted.recipe.output.format, receipts)
    additions = additions_of(setup.published) if setup.published else []
    if tables.inputs:
        files = sum(file.role == "shard" for receipt in written for file in receipt.files)
        stems = tuple(tables.stems)
        additions.append(Addition(stems=stems, files=files, rows_per_shard=setup.rows_per_shard))
    return publish(
        run,
        inputs=[*(setup.published.inputs if setup.published else ()), *tables.inputs],
        rows=rows,
        receipts=receipts,
        dropped=tables.dropped,
        contained=tables.contained,
        details={
            **details,
            "splits": _rows_by_split(receipts),
            "slots": {
                name: slot.model_dump(exclude_none=True) for name, slot in fitted.slots.items()
            },
            "embedding_sizes": fitted.embedding_sizes(),
            "additions": [each.model_dump(exclude_none=True) for each in additions],
            "recipe": fitted.recipe.model_dump(mode="json", exclude_defaults=True),
        },
        sections=report.sections_of(fitted, profiles),
        small_files={
            STATE_FILE: fitted.to_json(),
            profile.PROFILE_FILE: profile.to_json(**profiles),
            **sidecars(fitted, details["schema"]),
        },
    )


def _as_receipts(published: Manifest | None) -> list[Receipt]:
    if not published:
        return []
    files = tuple(file for file in published.files if file.role in ("shard", "rejects"))
    return [
        Receipt(
            files=files, rows=published.rows, dropped=published.dropped, facts=published.details
        )
    ]


def _state_files(fitted: Fitted) -> tuple[StoredFile, ...]:
    return tuple(file for _, file in sorted(fitted.files.items()))


def _rows_by_split(receipts: Sequence[Receipt]) -> dict[str, int]:
    rows = Counter[str]()
    for receipt in receipts:
        rows += receipt.facts.get("splits", {})
    return dict(sorted(rows.items()))


def _profiles(run: Run, setup: RunSetup, written: Sequence[Receipt]) -> dict[str, profile.Profile]:
    """Of all rows; and with older state, of the rows that it was fitted on and of the latest."""
    files = (f for receipt in written for f in receipt.files if f.name == profile.PROFILE_FILE)
    contents = (store.read_bytes(file.uri(run.workspace.root)) for file in files)
    latest = profile.summed(profile.from_json(content)["rows"] for content in contents)
    if not setup.profiles:
        return {"rows": latest}
    if not latest:  # only a side table is new
        return setup.profiles
    return {
        "rows": profile.summed([setup.profiles["rows"] if setup.published else {}, latest]),
        "baseline": setup.profiles.get("baseline", setup.profiles["rows"]),
        "latest": latest,
    }
