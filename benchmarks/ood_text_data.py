"""A dataset shaped like PL-BERT's processed Wikipedia, with made-up words."""

import json
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

BATCH_ROWS = 1000
SHARD_BYTES = 500_000_000  # `save_to_disk`'s default
VOCABULARY = 30_000
MEAN_TOKENS = 500


def words(random: np.random.Generator, alphabet: str, lengths: np.ndarray) -> list[str]:
    return ["".join(random.choice(list(alphabet), length)) for length in lengths]


def make(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    lengths = random.integers(1, 8, VOCABULARY)
    spelt = words(random, "abcdeefghiiklmnnorrsstuvwzäü", lengths)
    tokens = pa.array(["##" * (random.random() < 0.2) + word for word in spelt])
    phonemes = pa.array(words(random, "abdefhiklmnstuvzɛəɪɾˈː", lengths + 1))

    def batch(first: int) -> pa.RecordBatch:
        count = min(BATCH_ROWS, rows - first)
        sizes = random.lognormal(np.log(MEAN_TOKENS) - 0.5, 1.0, count).astype(np.int32) + 1
        offsets = np.concatenate([[0], sizes.cumsum()]).astype(np.int32)
        ids = (VOCABULARY ** random.random(offsets[-1], np.float32)).astype(np.int32) - 1
        numbers = range(first, first + count)
        return pa.record_batch(
            {
                "id": [str(number) for number in numbers],
                "url": [f"https://example.org/wiki/{number}" for number in numbers],
                "title": [f"Article {number}" for number in numbers],
                "inputs": pa.ListArray.from_arrays(offsets, tokens.take(ids)),
                "input_ids": pa.ListArray.from_arrays(offsets, ids),
                "phonemes": pa.ListArray.from_arrays(offsets, phonemes.take(ids)),
            }
        )

    # `save_to_disk` writes the metadata; the rows are streamed, as they may not fit in memory.
    sample = batch(0)
    datasets.Dataset(pa.Table.from_batches([sample])).save_to_disk(folder)
    next(folder.glob("*.arrow")).unlink()
    shard_rows = max(1, SHARD_BYTES // sample.nbytes) * BATCH_ROWS
    state = json.loads((folder / "state.json").read_text()) | {"_data_files": []}
    for start in range(0, rows, shard_rows):
        name = f"data-{start // shard_rows:05}.arrow"
        state["_data_files"].append({"filename": name})
        with pa.ipc.new_stream(folder / name, sample.schema) as writer:
            for first in range(start, min(start + shard_rows, rows), BATCH_ROWS):
                writer.write_batch(batch(first))
    (folder / "state.json").write_text(json.dumps(state))
