"""One reader's shuffled epoch, in a process of its own. Peers run it without shardmill.

    loader_readers.py prepare PEER ROWS.npy FOLDER   writes the rows in the peer's best format
    loader_readers.py READER VARIANT FOLDER SAMPLES.npy SECONDS

Peers get each row as one array of 40 int32, which is the least work for them.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

BATCH_ROWS = 4096
WIDTHS = {"label": 1, "dense_feature": 13, "sparse_feature": 26}
WIDTH = sum(WIDTHS.values())
BUFFER_ROWS = 100_000
SAMPLED_STEPS = 16


def shardmill(folder: str, variant: str) -> Iterable[Any]:
    from shardmill import load

    if variant == "tf_dataset":
        return load(folder).tf_dataset("train", BATCH_ROWS, shuffle=True)
    loader = load(folder).loader("train", BATCH_ROWS, shuffle=True)
    if variant == "resumed":
        loader.load_state_dict(loader.state_dict(steps=len(loader) // 2))
    return loader


def tf_data(folder: str, variant: str) -> Iterable[Any]:
    """Files are interleaved, and records are batched before they are parsed, in any order."""
    import tensorflow as tf

    parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    spec = {name: tf.io.FixedLenFeature([width], tf.int64) for name, width in WIDTHS.items()}
    records = tf.data.Dataset.list_files(f"{folder}/*.tfrecord", seed=0).interleave(
        lambda file: tf.data.TFRecordDataset(file, buffer_size=4 << 20),
        cycle_length=16,
        **(parallel if variant == "parallel reads" else {}),
    )
    batches = records.shuffle(BUFFER_ROWS, seed=0).batch(BATCH_ROWS)
    parsed = batches.map(lambda batch: tf.io.parse_example(batch, spec), **parallel)
    return parsed.prefetch(tf.data.AUTOTUNE)


def datasets(folder: str, variant: str) -> Iterable[Any]:
    from datasets import load_from_disk

    rows = load_from_disk(folder)
    if variant == "indexed":
        shuffled = rows.shuffle(0, keep_in_memory=True)
    else:
        shuffled = rows.to_iterable_dataset(64).shuffle(0, buffer_size=BUFFER_ROWS)
    tables = shuffled.with_format("arrow").iter(BATCH_ROWS)
    return (t["row"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH) for t in tables)


def streaming(folder: str, workers: str) -> Iterable[Any]:
    from streaming import StreamingDataset

    rows = StreamingDataset(local=folder, shuffle=True, batch_size=BATCH_ROWS)
    return _data_loader(rows, workers, lambda batch: np.array([each["row"] for each in batch]))


def litdata(folder: str, workers: str) -> Iterable[Any]:
    from litdata import StreamingDataset, TokensLoader

    rows = StreamingDataset(folder, item_loader=TokensLoader(WIDTH), shuffle=True, drop_last=False)
    return _data_loader(rows, workers, np.array)


def _data_loader(rows: Any, workers: str, collate: Any) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    return DataLoader(rows, BATCH_ROWS, num_workers=int(workers.split()[0]), collate_fn=collate)


def prepare(peer: str, rows: np.ndarray, folder: str) -> None:
    if peer == "datasets":
        import pyarrow as pa
        from datasets import Dataset

        table = pa.table({"row": pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)})
        Dataset(table, fingerprint="rows").save_to_disk(folder)
    elif peer == "streaming":
        from streaming import MDSWriter

        with MDSWriter(out=folder, columns={"row": f"ndarray:int32:{WIDTH}"}) as writer:
            for row in rows:
                writer.write({"row": row})
    else:
        from litdata import TokensLoader
        from litdata.streaming import Cache

        cache = Cache(folder, chunk_bytes="64MB", item_loader=TokensLoader(WIDTH))
        for number, start in enumerate(range(0, len(rows), BATCH_ROWS)):
            cache[number] = rows[start : start + BATCH_ROWS].ravel()
        cache.done()
        cache.merge()


def as_matrix(batch: Any) -> np.ndarray:
    """A batch of any reader, with a row's 40 ids side by side."""
    parts = [batch[name] for name in WIDTHS] if isinstance(batch, dict) else [batch]
    return np.column_stack(list(map(np.asarray, parts))).astype(np.int32)


def time_epoch(make: Callable[[], Iterable[Any]], samples: Path, seconds: float) -> dict[str, Any]:
    """Take batches until the epoch or the time ends, and save some of them."""
    kept, rows, first = [], 0, 0.0
    started, is_whole = time.perf_counter(), True
    for step, batch in enumerate(make()):
        first = first or time.perf_counter() - started
        rows += (count := len(batch["label"] if isinstance(batch, dict) else batch))
        if step % SAMPLED_STEPS == 0 and count == BATCH_ROWS and len(kept) < 64:
            kept.append(as_matrix(batch))
        if time.perf_counter() - started - first > seconds:
            is_whole = False
            break
    wall = time.perf_counter() - started
    np.save(samples, kept)
    return {"rows": rows, "seconds": wall, "first": first, "is_whole": is_whole}


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare(sys.argv[2], np.load(sys.argv[3]), sys.argv[4])
    else:
        name, variant, folder, samples, seconds = sys.argv[1:]
        reader = {f.__name__: f for f in (shardmill, tf_data, datasets, streaming, litdata)}[name]
        make = partial(reader, folder, variant)
        if name in ("shardmill", "tf_data"):  # which load kernels, or trace, on first use
            time_epoch(make, Path(samples), 0.5)
        else:
            import_module(name)
        print(json.dumps(time_epoch(make, Path(samples), float(seconds))))
