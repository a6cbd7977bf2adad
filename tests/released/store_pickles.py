"""Pickle the public objects and save a Keras model as users do, for later releases to load.

    python tests/released/store_pickles.py NAME

Run it for each release, after `store_outputs`. It asks only for what that release has.
"""

import json
import pickle
import sys
from pathlib import Path

import pandas as pd

import shardmill

# Stands for the folder of the release's stored outputs.
OUTPUTS = "{outputs}"
CONFIGS = [
    {"name": "age", "code_type": "int", "args": {"code_len": 2, "base": 10}},
    {"name": "city", "code_type": "category"},
    *(
        {"name": kind, "code_type": "float", "args": {"code_len": 2, "base": 10, "transform": kind}}
        for kind in ("quantile", "robust", "yeo-johnson")
    ),
]
VALUES = {"age": [17, 90], "city": ["Bonn", "Oslo"]}
VALUES |= {each["name"]: [1.0, 2.5, 9.0] for each in CONFIGS[2:]}
ROW_RULES = {
    "label": "y",
    "filter": [{"column": "n", "at_least": 0}],
    "split": {"fractions": {"train": 0.8, "test": 0.2}},
    "downsample": {"keep_negatives": 0.5},
    "shuffle": {"seed": 1},
    "features": [{"columns": ["t"], "ops": ["categorify"]}],
}
TIME_RULES = {
    "derive": [{"column": "t", "ops": "lower"}],
    "time": "when",
    "sessions": {"by": "t", "gap": "1h"},
    "negatives": {"column": "u", "by": "t"},
    "features": [
        {"columns": "u", "history": {"by": "t", "last": 3}, "ops": "categorify"},
        {"columns": "n", "window": {"by": "t", "take": "max"}},
    ],
}


def objects(outputs):
    dataset = shardmill.load(outputs / "ctr")
    codes = shardmill.ColumnCodes.get_column_codes(CONFIGS, VALUES)
    recipe = json.loads((outputs / "ctr/fitted/state.json").read_text())["recipe"]
    join = {"path": str(outputs / "table.csv"), "on": "hex", "columns": ["n"]}
    found = {
        "dataset": dataset,
        "recipe": shardmill.Recipe.model_validate(recipe),
        "row_rules": shardmill.Recipe(**ROW_RULES, join=[join]),
        "codes": codes,
        "tokenizer": shardmill.TabularTokenizer(codes),
        "bags": shardmill.BaggingProvider(10, 0.7),
        "ranking": shardmill.RankingBaggingProvider([0, 3, 5, 10], 0.7),
    }
    if "sessions" in shardmill.Recipe.model_fields:
        found["time_rules"] = shardmill.Recipe(**TIME_RULES)
    if hasattr(dataset, "transformer"):
        found["transformer"] = dataset.transformer()
    if hasattr(shardmill, "BagSplitter"):
        found["splitter"] = shardmill.BagSplitter(bags=2, fraction=0.5)
    if hasattr(shardmill, "Encoder"):
        encoder = shardmill.Encoder(recipe=outputs / "recipe.yaml")
        found["encoder"] = encoder.fit(pd.read_csv(outputs / "table.csv", dtype=str))
    return found


def main(name):
    outputs = Path(__file__).resolve().with_name("outputs") / name
    folder = Path(__file__).with_name("pickles") / name
    folder.mkdir(parents=True)
    for kind, value in objects(outputs).items():
        # Protocol 0 stores no lengths, so a path in it can be replaced.
        content = pickle.dumps(value, 0).replace(bytes(outputs), OUTPUTS.encode())
        (folder / f"{kind}.pickle").write_bytes(content)
    shardmill.load(outputs / "ctr").keras_preprocessor().save(folder / "preprocessor.keras")


if __name__ == "__main__":
    main(sys.argv[1])
