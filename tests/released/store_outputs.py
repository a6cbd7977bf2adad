"""Keep a small output of each flow, for every later release to open.

    python -m tests.released.store_outputs NAME

Run it for each release, with a SHARDMILL_HOME whose path may be published.
"""

import json
import shutil
import sys
from pathlib import Path

from shardmill import Recipe
from shardmill.core.home import home
from shardmill.core.yaml_file import dump_yaml
from shardmill.options import FLOWS, JOBS
from tests.recipes import EVERY_OP
from tests.released.test_promises import contents_of

TABLE = "y,n,t,u,hex,when\n" + "".join(
    f"{row % 2},{row * 1.5 - 3},{'abcab'[row % 5]},a|{'xy'[row % 2]},{row:x}f,{row * 10**7}\n"
    for row in range(12)
)

OVER_TIME = Recipe(
    time={"column": "when", "format": "unix"},
    sessions={"by": "t", "gap": "200d"},
    features=[
        {"columns": "hex", "history": {"by": "t", "last": 3}, "ops": "categorify"},
        {"columns": "n", "names": "sum", "window": {"by": "t", "over": "900d", "take": "sum"}},
        {"columns": "n", "names": "most", "window": {"by": "t", "take": "max"}},
        {"columns": "session", "ops": "text"},
    ],
)


def main(folder):
    folder.mkdir(parents=True)
    recipe = {"version": 1, "label": "y", "features": EVERY_OP}
    home().mkdir(parents=True, exist_ok=True)
    for place in (folder, home()):
        (place / "recipe.yaml").write_text(dump_yaml(recipe) + "\n")
        (place / "table.csv").write_text(TABLE)
    own = {
        "ctr": {"inputs": home() / "table.csv", "recipe": folder / "recipe.yaml", "append": True},
        "ood-text": {"dataset": "demo:20", "limit": 3},
        "tokenize": {"inputs": "demo:12"},
        "seqfile": {"inputs": "demo:2"},
        "bag": {"inputs": "demo:40"},
    }
    for name, job in JOBS.items():
        out = folder / name / ("lines.txt" * job.options().out_is_file)
        job.flow()(**job.options().demo_parameters | own[name], out=out)
    JOBS["ctr"].flow()(home() / "table.csv", folder / "events", recipe=OVER_TIME)
    FLOWS["seqfile-pack"].flow()("demo:2", folder / "seqfile-pack", resize="8")
    for task in list(folder.glob("*/.*shardmill")):
        shutil.rmtree(task)
    (folder / "contents.json").write_text(json.dumps(contents_of(folder)) + "\n")


if __name__ == "__main__":
    main(Path(__file__).with_name("outputs") / sys.argv[1])
