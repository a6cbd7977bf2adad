"""Keep a dataset that has lived through some nights, with every stored format that those need.

    python tests/released/store_nightly.py NAME

Run it for each release, after `store_outputs`. It asks only for what that release has.
"""

import json
import shutil
import sqlite3
import sys
from pathlib import Path

import shardmill

DAY, NIGHTS = 86_400, 3
HAS_CORRECTIONS = "logs" in shardmill.Recipe.model_fields
RECIPE = {
    "time": {"column": "time", "format": "unix"},
    "label": "click",
    "join": [{"path": "items.csv", "on": "item", "columns": ["price"]}],
    "features": [
        {"columns": ["user", "item"], "ops": "categorify"},
        {"columns": ["time", "price"], "type": "int64"},
        {"columns": "click", "names": "clicks", "window": {"by": "user", "take": "sum"}},
    ],
}
if HAS_CORRECTIONS:
    RECIPE["version"] = 3
    RECIPE["time"]["lateness"] = "2d"
    RECIPE["logs"] = {"orders": {"path": "orders", "time": {"column": "time", "format": "unix"}}}
    RECIPE["features"][-1]["window"]["over"] = "2d"
    RECIPE["features"] += [
        {"expr": "price * 2", "names": "doubled"},
        {
            "columns": "item",
            "names": "ordered",
            "window": {"from": "orders", "by": "user", "over": "2d", "take": "distinct"},
        },
    ]
NIGHTLY = {"append": True, "grow": True, "keep": "3", "reuse_ids": True, "settle_seconds": 0}
REQUEST = {"user": "ann", "item": "i1", "time": (NIGHTS + 1) * DAY + 100}


def rows_of(day):
    """Each row's user, item, time and click."""
    users = enumerate(["ann", "bo", "cy", "ann", "bo", "ann"])
    return [(user, f"i{day + n % 2}", day * DAY + n * 60, (day + n) % 2) for n, user in users]


def write_day(inputs, day, rows):
    """A day's file, with all else that the recipe reads."""
    for name in ("days", "orders"):
        (inputs / name).mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{user},{item},{time},{click}\n" for user, item, time, click in rows)
    (inputs / f"days/day{day}.csv").write_text(f"user,item,time,click\n{lines}")
    (inputs / f"orders/day{day}.csv").write_text(f"user,item,time\nann,i{day},{day * DAY + 30}\n")
    (inputs / "items.csv").write_text("item,price\n" + "".join(f"i{n},{n}0\n" for n in range(1, 9)))
    (inputs / "recipe.yaml").write_text(json.dumps(RECIPE))


def plain(batch):
    return {name: values.tolist() for name, values in batch.items()}


def contents_of(out):
    """What a program reads from the dataset. Later releases must read the same."""
    dataset = shardmill.load(out)
    changes = dataset.id_changes(since=1)
    return {
        "rows": plain(next(dataset.batches())),
        "new ids": {table: list(map(int, change.new)) for table, change in changes.items()},
        "served": plain(dataset.transform(REQUEST)),
    }


def main(name):
    from shardmill.core.home import home
    from shardmill.flows.bag import bag
    from shardmill.flows.ctr import ctr
    from shardmill.flows.forget import forget

    folder = Path(__file__).resolve().with_name("outputs") / name
    # Not in its place, whose path the store of events would record.
    inputs, out = home() / "nightly", home() / "nightly-shards"
    for day in range(1, NIGHTS + 1):
        write_day(inputs, day, rows_of(day))
        ctr(inputs / "days", out, recipe=inputs / "recipe.yaml", **NIGHTLY)
    (inputs / "leaving.txt").write_text("cy\n")
    forget(out, column="user", values=inputs / "leaving.txt")
    bag("demo:40", folder / "bootstrap", replace=True, fraction=1)

    dataset, contents = shardmill.load(out), {}
    if HAS_CORRECTIONS:
        event = REQUEST | {"id": 1, "time": REQUEST["time"] - 50, "click": 1}
        dataset.transformer(event_id="id").observe([event])
        contents["fingerprints"] = [
            shardmill.load(out, publication=number).fingerprint for number in (1, 2, 3)
        ]
    loader = dataset.loader(batch_size=4, shuffle=True)
    batches = [plain(batch) for batch in loader]
    contents |= {"state": loader.state_dict(1), "batches": batches[1:], "read": contents_of(out)}
    (folder / "nightly.json").write_text(json.dumps(contents) + "\n")
    shutil.copyfile(inputs / "recipe.yaml", folder / "nightly.yaml")
    for store in out.glob(".online/*.sqlite"):
        sqlite3.connect(store).execute("PRAGMA wal_checkpoint")
    work_files = shutil.ignore_patterns(".shardmill", "*-wal", "*-shm")
    shutil.copytree(out, folder / "nightly", ignore=work_files)
    shutil.rmtree(folder / "bootstrap/.shardmill")


if __name__ == "__main__":
    main(sys.argv[1])
