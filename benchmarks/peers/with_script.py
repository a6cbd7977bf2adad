"""The baseline: the usual pandas + TensorFlow script's steps, each done in that script's way.

It copies the input into split files, fits in a Python loop over lines, rewrites each split file
as ids with pandas, and builds one tf.train.Example a row from NumPy arrays.
Its faults are left out.
"""

import pickle
import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
NAMES = ["label", *COUNTS, *TOKENS]
LINES_PER_FILE = 4_600_000


def split(source: Path, out: Path) -> list[Path]:
    parts = []
    with source.open() as lines:
        for number in count(1):
            if not (chunk := list(islice(lines, LINES_PER_FILE))):
                break
            parts.append(out / f"train_{number:02}.txt")
            parts[-1].write_text("".join(chunk))
    return parts


def fit(parts: list[Path]) -> dict[str, dict]:
    fitted: dict[str, dict] = {}
    for part in parts:
        with part.open() as lines:
            for line in lines:
                fields = line.rstrip("\n").split("\t")
                for place in range(14, 40):
                    if fields[place]:
                        ids = fitted.setdefault(NAMES[place], {})
                        if ids.get(fields[place]) is None:
                            ids[fields[place]] = len(ids)
                for place in range(1, 14):
                    if text := fields[place]:
                        bounds = fitted.setdefault(NAMES[place], {})
                        bounds["min"] = min(bounds.setdefault("min", float(text)), float(text))
                        bounds["max"] = max(bounds.setdefault("max", float(text)), float(text))
    for name in TOKENS:
        fitted[name]["-1"] = len(fitted[name])
    return fitted


def rewrite_as_ids(part: Path, fitted: dict[str, dict]) -> None:
    frame = pd.read_csv(part, sep="\t", names=NAMES, dtype=dict.fromkeys(TOKENS, str))
    offset = 0
    for name in COUNTS:
        values = frame[name].fillna(0).to_numpy(float)
        edges = np.linspace(fitted[name]["min"], fitted[name]["max"], 1001)[1:]
        frame[name] = offset + np.digitize(values + (1e-8 + 1e-5 * np.abs(values)), edges)
        offset += 1001
    for name in TOKENS:
        tokens = frame[name].fillna("-1")
        frame[name] = offset + tokens.map(lambda token, name=name: fitted[name][token])
        offset += len(fitted[name]) + 1
    frame.to_csv(part, sep="\t", header=False, index=False)


def write_records(part: Path) -> None:
    def feature(texts: list[str]) -> tf.train.Feature:
        return tf.train.Feature(int64_list=tf.train.Int64List(value=np.array(texts, np.int64)))

    with part.open() as lines, tf.io.TFRecordWriter(str(part.with_suffix(".tfrecord"))) as writer:
        for line in lines:
            fields = line.rstrip("\n").split("\t")
            features = {
                "label": feature(fields[:1]),
                "dense_feature": feature(fields[1:14]),
                "sparse_feature": feature(fields[14:]),
            }
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())


def main(source: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    parts = split(source, out)
    fitted = fit(parts)
    (out / "fea_map.pkl").write_bytes(pickle.dumps(fitted))
    for part in parts:
        rewrite_as_ids(part, fitted)
        write_records(part)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
