"""A made-up table of card payments in ten columns, for the demo and the benchmark."""

import os

import numpy as np
import pyarrow as pa
from pyarrow import csv

_BLOCK_ROWS = 100_000
_ROWS_PER_CARD = 40
_CHANNELS = ["chip", "swipe", "online", "contactless"]
_CITIES = [f"{side} {town}" for side in ("East", "West", "Old") for town in ("Ash", "Elm", "Yew")]


def write_payments(folder: str, rows: int) -> str:
    """Write a table of payments in a folder, and give its path."""
    path = os.path.join(folder, "payments.csv")
    random = np.random.default_rng(0)
    with open(path, "wb") as file:
        for start in range(0, rows, _BLOCK_ROWS):
            block = _payments(random, np.arange(start, min(start + _BLOCK_ROWS, rows)))
            csv.write_csv(
                block, file, csv.WriteOptions(include_header=not start, quoting_style="none")
            )
    return path


def _payments(random: np.random.Generator, numbers: np.ndarray) -> pa.Table:
    size = len(numbers)
    return pa.table(
        {
            "card": numbers // _ROWS_PER_CARD,
            "day": random.integers(1, 366, size),
            "minute": random.integers(0, 24 * 60, size),
            "amount": random.lognormal(3, 1.2, size).round(2),
            "balance": random.normal(2000, 1500, size).round(2),
            "distance": pa.array(
                random.exponential(12, size).round(1), mask=random.random(size) < 0.03
            ),
            "channel": pa.array(_CHANNELS).take(random.integers(0, len(_CHANNELS), size)),
            "city": pa.array(_CITIES).take(random.integers(0, len(_CITIES), size)),
            "merchant": pa.array([f"m{n}" for n in range(2000)]).take(
                random.zipf(1.3, size) % 2000
            ),
            "fraud": pa.array(["no", "yes"]).take((random.random(size) < 0.01).astype(np.int8)),
        }
    )
