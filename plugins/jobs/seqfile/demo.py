"""Demo input: coloured rings, as SequenceFiles of BigDL's raw images or as image files."""

import struct
from collections.abc import Iterator

import numpy as np

from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.jobs.seqfile.images import as_image_file
from shardmill.storage import store

_COLOURS = {"red": (40, 40, 220), "green": (60, 170, 40), "blue": (220, 90, 30)}
_SIDE = 32
_PARTS = 2


def write_demo(folder: str, rows: int) -> str:
    """Write SequenceFiles of images in a folder, and give their own folder."""
    parts = store.join(folder, "rings")
    for part in range(_PARTS):
        write_sequence_file(store.join(parts, f"part-{part:05}"), _rings(range(part, rows, _PARTS)))
    store.write_bytes(store.join(parts, "_SUCCESS"), b"")
    return parts


def write_demo_images(folder: str, rows: int) -> str:
    """Write PNG files in a folder for each split and class, and give the folder of the splits."""
    root = store.join(folder, "rings")
    for number, (key, value) in enumerate(_rings(range(rows))):
        split, colour = "val" if number % 5 == 4 else "train", key.partition("_")[0]
        content = as_image_file(value, "png", quality=100)[0]
        store.write_bytes(store.join(root, split, colour, f"{number}.png"), content)
    return root


def _rings(numbers: range) -> Iterator[tuple[str, bytes]]:
    random = np.random.default_rng(numbers.start)
    down, across = np.mgrid[:_SIDE, :_SIDE]
    for number in numbers:
        label = int(random.choice(len(_COLOURS), p=[0.5, 0.3, 0.2]))
        name, colour = list(_COLOURS.items())[label]
        x, y, radius = random.uniform([12, 12, 5], [20, 20, 10])
        is_ring = abs(np.hypot(across - x, down - y) - radius) < 2
        pixels = np.where(is_ring[..., None], colour, 240).astype(np.uint8)
        yield f"{name}_{number}\n{label + 1}", struct.pack(">ii", _SIDE, _SIDE) + pixels.tobytes()
