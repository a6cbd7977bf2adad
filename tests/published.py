"""Datasets of given features, written by the real shard writer but without a job."""

import json
from pathlib import Path

import pyarrow as pa

import shardmill
from shardmill.core.manifest import Manifest
from shardmill.core.task_context import TaskContext
from shardmill.tables.format import features_of
from shardmill.tables.schema import schema_of
from shardmill.tables.shard_files import shard_files


def publish(folder, shards, format_name="tfrecord", batch_rows=1000, **details):
    """Write a shard for each dict of columns. The last one gives the dataset's schema."""
    task = TaskContext(str(folder), "files")
    for number, columns in enumerate(shards):
        batch = pa.record_batch(columns)
        with shard_files(task, format_name) as files:
            for start in range(0, len(batch), batch_rows):
                part = features_of(batch.slice(start, batch_rows))
                files.write(f"part_{number:03}", files.encode(part))
    details |= {"format": format_name, "schema": schema_of(features_of(batch))}
    rows = sum(len(pa.record_batch(columns)) for columns in shards)
    manifest = Manifest(job="test", inputs=(), rows=rows, files=task.files, details=details)
    Path(folder, "manifest.json").write_bytes(manifest.to_json())
    return shardmill.load(folder)


def edited(folder, change):
    """The dataset, once a function has changed the content of its manifest."""
    path = Path(folder, "manifest.json")
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    return shardmill.load(folder)


def without_blocks(manifest):
    """Make a manifest one of version 1."""
    manifest["format_version"] = 1
    for file in manifest["files"]:
        file.pop("blocks", None)
