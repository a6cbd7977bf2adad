"""A click log in Criteo's shape: a label, 13 counts and 26 hashed tokens, some of them missing."""

import os

import numpy as np

BATCH_ROWS = 50_000
VOCABULARIES = np.geomspace(4, 200_000, 26).astype(np.int64)[np.arange(26) * 7 % 26]


def write_click_log(folder: str, rows: int) -> str:
    """Write a log of Criteo's shape in a folder, and give its path."""
    random = np.random.default_rng(0)
    path = os.path.join(folder, "train.txt")
    with open(path, "w") as file:
        for start in range(0, rows, BATCH_ROWS):
            size = min(BATCH_ROWS, rows - start)
            counts = random.lognormal(np.linspace(0, 4, 13), 1.2, (size, 13)).astype(np.int64)
            ranks = (VOCABULARIES ** random.random((size, 26))).astype(np.int64)
            # A model can learn the label from the first count and the first token.
            odds = np.exp(0.6 * np.log1p(counts[:, 0]) - 0.9 * ranks[:, 0])
            labels = (random.random(size) < odds / (1 + odds)).astype(np.int64)
            hashes = ((ranks * 26 + np.arange(26)) * 2_654_435_761).astype(">u4")
            tokens = np.frombuffer(hashes.tobytes().hex().encode(), "S8").reshape(size, 26)
            cells = np.column_stack([labels.astype("S8"), counts.astype("S8"), tokens])
            cells[random.random((size, 40)) < np.arange(40) % 4 * 0.08] = b""
            file.writelines(b"\t".join(row).decode() + "\n" for row in cells.tolist())
    return path
