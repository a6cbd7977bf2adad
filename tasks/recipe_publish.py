"""Publishing a recipe's shards, after any published before, with its state and profile."""

from collections.abc import Sequence
from copy import deepcopy

from shardmill.core import store
from shardmill.core.manifest import Manifest
from shardmill.engine.recipe import profile
from shardmill.engine.recipe.state import STATE_FILE, Fitted
from shardmill.engine.report.model import Section, Table
from shardmill.engine.shard_files import ShardContents, WriteResult, shard_details
from shardmill.engine.statistics.mergeable import merged, merged_by_name
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.plugins.jobs.ctr import doubts, report
from shardmill.plugins.jobs.ctr.additions import Addition, additions_of
from shardmill.plugins.jobs.ctr.built_in import DECISIONS
from shardmill.plugins.jobs.ctr.sidecars import sidecars
from shardmill.tasks.publish import publish
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.split import Tables


def publish_recipe(
    run: Run,
    setup: RunSetup,
    tables: Tables,
    fitted: Fitted,
    written: Sequence[WriteResult],
    sections: Sequence[Section] = (),
) -> Manifest:
    """Publish what a run of a recipe wrote."""
    state = tuple(file for _, file in sorted(fitted.files.items()))
    results = [_as_result(setup.published), *written, WriteResult(files=state)]
    rows = sum(result.rows for result in results)
    require_good_rows(rows, bad_rows_in(written), setup.mode.max_bad_rows, "filtered out")
    profiles = _profiles(run, setup, written)
    warnings = doubts.about_values(
        fitted, profiles.get("latest", profiles["rows"]), not setup.mode.in_fit
    )
    warnings += doubts.about_joins(fitted.recipe, written)
    if setup.mode.samples:
        warnings += doubts.about_splits(fitted.recipe, tables.inputs, is_whole=not setup.published)
    for warning in warnings:
        run.note(warning)
    details = shard_details(fitted.recipe.output.format, results)
    additions = additions_of(setup.published) if setup.published else []
    if tables.inputs:
        files = sum(file.role == "shard" for result in written for file in result.files)
        stems = tuple(tables.stems)
        additions.append(Addition(stems=stems, files=files, rows_per_shard=setup.rows_per_shard))
    proposed = [Table("Proposed recipe", setup.decisions)] if setup.decisions else []
    return publish(
        run,
        inputs=[*(setup.published.inputs if setup.published else ()), *tables.inputs],
        rows=rows,
        results=results,
        dropped=tables.dropped,
        contained=tables.contained,
        details={
            **details,
            "schema": [
                feature | _padding_of(feature["name"], fitted) for feature in details["schema"]
            ],
            "splits": dict(sorted(merged(each.contents for each in results).splits.items())),
            "slots": {
                name: slot.model_dump(exclude_none=True) for name, slot in fitted.slots.items()
            },
            "embedding_sizes": fitted.embedding_sizes(),
            "additions": [each.model_dump(exclude_none=True) for each in additions],
            "recipe": fitted.recipe.model_dump(mode="json", exclude_defaults=True),
            **({DECISIONS: list(setup.decisions)} if setup.decisions else {}),
        },
        sections=[*proposed, *sections, *report.sections_of(fitted, profiles)],
        small_files={
            STATE_FILE: fitted.to_json(),
            profile.PROFILE_FILE: profile.to_json(**profiles),
            **sidecars(fitted, details["schema"]),
        },
    )


def _padding_of(name: str, fitted: Fitted) -> dict[str, object]:
    """What the schema says of a feature's padding: its value, and the end that has it."""
    for output in fitted.plan.outputs:
        if output.name == name and output.feature.pad_to and not output.feature.pack:
            slot = fitted.slots.get(name)
            value = slot.placed_id(slot.padding or 0) if slot else 0
            return {"padding": value, "pad_at": output.feature.pad_at}
    return {}


def _as_result(published: Manifest | None) -> WriteResult:
    if not published:
        return WriteResult()
    details = published.details
    contents = ShardContents(
        features=[
            {key: each[key] for key in ("name", "type", "shape")} for each in details["schema"]
        ],
        first_rows=details.get("first_rows", []),
        splits=details.get("splits", {}),
    )
    files = tuple(file for file in published.files if file.role in ("shard", "rejects"))
    return WriteResult(
        files=files, rows=published.rows, dropped=published.dropped, contents=contents
    )


def _profiles(
    run: Run, setup: RunSetup, written: Sequence[WriteResult]
) -> dict[str, profile.Profile]:
    """The profile of all rows, and with older state, of its own rows and of the latest."""
    files = (f for result in written for f in result.files if f.name == profile.PROFILE_FILE)
    contents = (store.read_bytes(file.uri(run.workspace.root)) for file in files)
    latest = merged_by_name(profile.from_json(content)["rows"] for content in contents)
    if not setup.profiles:
        return {"rows": latest}
    if not latest:  # only a side table is new
        return setup.profiles
    before = deepcopy(setup.profiles["rows"]) if setup.published else {}  # merging uses it up
    return {
        "rows": merged_by_name([before, latest]),
        "baseline": setup.profiles.get("baseline", setup.profiles["rows"]),
        "latest": latest,
    }
