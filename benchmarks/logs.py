"""The generated logs that the benchmarks read. The same arguments always give the same bytes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

# The distinct tokens of each column in the 45.8 million rows of Criteo's Kaggle file.
TOKENS_IN_CRITEO = (
    1_460, 583, 10_131_226, 2_202_607, 305, 23, 12_517, 633, 3, 93_145, 5_683, 8_351_592, 3_194,
    27, 14_992, 5_461_305, 10, 5_652, 2_172, 3, 7_046_546, 17, 15, 286_180, 104, 142_571,
)  # fmt: skip
# The share of rows in which that file has no value, for the columns that have gaps.
GAPS_IN_CRITEO = {
    0.03: ("I5", "C3", "C4", "C12", "C16", "C21", "C24"),
    0.04: ("I7", "I9", "I11"),
    0.12: ("C6",),
    0.22: ("I3", "I4", "I6", "I13"),
    0.44: ("C19", "C20", "C25", "C26"),
    0.45: ("I1", "I10"),
    0.76: ("I12", "C22"),
}
# About the median of each of its counts.
TYPICAL_COUNTS = (2, 4, 7, 4, 1_300, 30, 4, 7, 33, 1, 1, 0.4, 4)
BATCH_ROWS = 200_000
SECONDS_A_DAY, FIRST_SECOND = 86_400, 1_767_225_600


def write_clicks(path: Path, rows: int) -> None:
    """A log in the shape of Criteo's: a label, 13 counts and 26 tokens, with tabs and no header."""
    random = np.random.default_rng(0)
    layout = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for done in range(0, rows, BATCH_ROWS):
            pyarrow.csv.write_csv(_clicks(random, min(BATCH_ROWS, rows - done)), file, layout)


def _clicks(random: np.random.Generator, rows: int) -> pa.Table:
    columns = {}
    for number, typical in enumerate(TYPICAL_COUNTS, 1):
        columns[f"I{number}"] = random.lognormal(np.log(typical), 1.6, rows).astype(np.int64)
    for number, size in enumerate(TOKENS_IN_CRITEO, 1):
        # Zipf's law: the token of rank r comes 1/r as often as the commonest.
        ranks = ((size + 1) ** random.random(rows)).astype(np.uint32)
        # An odd factor scrambles them, and keeps different ranks different.
        scrambled = (ranks + np.uint32(number << 24)) * np.uint32(2_246_822_519)
        columns[f"C{number}"] = np.frombuffer(scrambled.tobytes().hex().encode(), "S8")
    gaps = {name: share for share, names in GAPS_IN_CRITEO.items() for name in names}
    labels = random.random(rows) < np.where(columns["I1"] > 2, 0.35, 0.2)
    arrays = {
        name: pa.array(values, mask=random.random(rows) < gaps.get(name, 0))
        for name, values in columns.items()
    }
    texts = {name: arrays[name].cast(pa.string()) for name in arrays if name.startswith("C")}
    return pa.table({"label": labels.astype(np.int8), **arrays, **texts})


def write_events(folder: Path, rows: int, days: int) -> None:
    """A CSV file for each day of a shop, in time order: user, item, category, time, price, click.

    A few users and items have most rows, and one crawler has 2% of them. A twentieth of the
    catalogue is new each day. A page shows 1.5 items on average, which share their user and time.
    """
    random = np.random.default_rng(0)
    users, items = max(10, rows // 50), max(20, rows // 100)
    folder.mkdir(parents=True, exist_ok=True)
    for day, count in enumerate(np.diff(np.linspace(0, rows, days + 1).astype(np.int64))):
        page = np.cumsum(random.random(count) < 2 / 3)
        pages = page[-1] + 1
        seconds = FIRST_SECOND + day * SECONDS_A_DAY + random.integers(SECONDS_A_DAY, size=pages)
        user = np.where(random.random(pages) < 0.02, 0, 1 + users * random.power(1 / 3, pages))
        user = user.astype(np.int64)[page]
        age = (items * random.power(1 / 3, count)).astype(np.int64)
        item = items + day * (items // 20) - age
        category = item % 50
        columns = {
            "user": (user * 982_451_653 + 10**11) % 10**12,
            "item": item * 15_485_863 % 2_000_000_011,
            "category": category,
            "time": np.sort(seconds)[page],
            "price": (100 + item * 104_729 % 19_900) / 100,
            # Each user likes one category.
            "click": (random.random(count) < np.where(category == user % 50, 0.15, 0.03)) + 0,
        }
        layout = pyarrow.csv.WriteOptions(quoting_header="none")
        pyarrow.csv.write_csv(pa.table(columns), folder / f"day_{day + 1:02}.csv", layout)
