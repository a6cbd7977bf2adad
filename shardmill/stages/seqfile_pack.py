"""The stages of packing images into SequenceFiles."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from shardmill.core.manifest import InputFile, Manifest
from shardmill.core.pool import WorkerPool
from shardmill.core.table import require_few_shards
from shardmill.core.workspace import REQUESTS_AT_ONCE
from shardmill.errors import BadInput
from shardmill.options.seqfile_pack import SeqfilePackOptions
from shardmill.plugins.jobs.seqfile import report
from shardmill.plugins.jobs.seqfile.classes import LABELS, labels_of, read_classes
from shardmill.plugins.jobs.seqfile.images import pillow
from shardmill.plugins.jobs.seqfile.pack import (
    PackResult,
    PackSettings,
    groups_of,
    pack_group,
    version_of,
)
from shardmill.plugins.jobs.seqfile.tree import ImageFolder, list_tree
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store

NOTED_FILES = 20

write_group = shard_task("write")(pack_group)


def list_images(run: Run, options: SeqfilePackOptions) -> ImageFolder:
    """The tree's classes and images, once what they need is known to be installed."""
    if options.values == "bgr" or options.resize:
        pillow()
    classes = read_classes(options.classes) if options.classes else ()
    return list_tree(options.folder, options.seed, classes, run.note)


def pack_files(run: Run, tree: ImageFolder, options: SeqfilePackOptions) -> list[PackResult]:
    """Write the SequenceFiles, a task for each."""
    settings = PackSettings(
        **options.model_dump(include={"values", "quality", "layout", "codec"}),
        value_class=options.value_class or ("Text" if options.values == "bgr" else "BytesWritable"),
        resize=options.size,
        skip_bad=options.on_bad_row == "skip",
    )
    groups = list(groups_of(options.folder, tree, options.rows_per_shard))
    require_few_shards(len(groups))
    run.workspace.require_ours(group.name for group in groups)
    with closing(WorkerPool(1 if store.is_local(options.folder) else REQUESTS_AT_ONCE)) as pool:
        versions = list(pool.map(version_of, groups))
    return run.all(
        write_group.on(group.name, group, version, settings)
        for group, version in zip(groups, versions, strict=True)
    )


def publish_images(
    run: Run, folder: str, tree: ImageFolder, written: Sequence[PackResult]
) -> Manifest:
    """Publish the files, with the classes and all that was left out."""
    bad = [problem for result in written for problem in result.skipped]
    if not (rows := sum(result.rows for result in written)):
        raise BadInput(f"No rows: every image is damaged. {bad[0]}")
    skipped = bad + [f"{name!r} is not an image in a class's folder." for name in tree.passed_over]
    for problem in skipped[:NOTED_FILES]:
        run.note(problem)
    if skipped[NOTED_FILES:]:
        run.note(f"{len(skipped) - NOTED_FILES:,} more files were left out. See the manifest.")
    details: dict[str, Any] = {LABELS: labels_of(tree.classes), "skipped": skipped}
    splits: Counter[str] = Counter()
    for file in (file for result in written for file in result.files):
        if file.split:
            splits[file.split] += file.rows or 0
    found = Counter(image.label for images in tree.images.values() for image in images)
    return publish(
        run,
        inputs=[InputFile(uri=folder, rows=rows + len(skipped))],
        rows=rows,
        results=written,
        dropped={"not images": len(tree.passed_over)},
        details=details | ({"splits": dict(splits)} if splits else {}),
        sections=report.count_sections(
            "Images found by class", {name: found[n] for name, n in details[LABELS].items()}
        ),
    )
