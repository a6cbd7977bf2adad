"""Small click logs, and a plain NumPy and pandas model of what the main job makes of them."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

import shardmill

COLUMNS = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def click_rows(count, seed=0):
    random = np.random.default_rng(seed)
    return [
        [
            str(random.integers(2)),
            *(str(random.integers(-3, 500)) if random.random() < 0.8 else "" for _ in range(13)),
            *(
                f"{random.integers(5 + 9 * n):08x}" if random.random() < 0.9 else ""
                for n in range(26)
            ),
        ]
        for _ in range(count)
    ]


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def write_log(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_tsv(click_rows(rows) if isinstance(rows, int) else rows))
    return path


def modelled(rows):
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    ids, offset = [], 0
    for name in COLUMNS[1:14]:
        values = np.array([float(text or "nan") for text in frame[name]])
        filled = np.nan_to_num(values)
        edges = np.full(1000, np.inf)
        if not np.isnan(values).all():
            edges = np.linspace(np.nanmin(values), np.nanmax(values), 1001)[1:]
        ids.append(offset + np.digitize(filled + (1e-8 + 1e-5 * np.abs(filled)), edges))
        offset += 1001
    for name in COLUMNS[14:]:
        known = {token: id for id, token in enumerate(dict.fromkeys(filter(None, frame[name])))}
        ids.append(offset + np.array([known.get(token, len(known)) for token in frame[name]]))
        offset += len(known) + 2
    return {
        "label": frame["label"].astype(int).tolist(),
        "dense_feature": np.column_stack(ids[:13]).tolist(),
        "sparse_feature": np.column_stack(ids[13:]).tolist(),
    }


def read_all(out, split=None):
    [batch] = shardmill.load(out).batches(split, 10**7)
    return {name: values.tolist() for name, values in batch.items()}


def published(out):
    """A digest of every file that a user sees, by name."""
    return {
        str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(out).rglob("*")
        if path.is_file() and ".shardmill" not in path.relative_to(out).parts
    }


def stage(names, prefix):
    return [name for name in names if name.startswith(prefix)]
