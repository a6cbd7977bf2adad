"""Train a Keras model from shards, and save it so that it scores raw rows.

    python examples/keras_model.py adult.test OUT

The data is UCI's Adult census table (Becker and Kohavi), with no header.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import shardmill
from shardmill.flows.ctr import ctr

COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income"),
]
TOKENS = ["workclass", "education", "marital_status", "occupation", "relationship", "country"]
RECIPE = shardmill.Recipe(
    input={"columns": COLUMNS, "missing": "?"},
    label={"column": "income", "positive": [">50K.", ">50K"], "negative": ["<=50K.", "<=50K"]},
    split={"fractions": {"train": 0.8, "validation": 0.2}},
    shuffle={"seed": 0},
    features=[
        {"columns": ["age", "hours"], "ops": [{"bucketize": {"quantiles": 16}}], "pack": "ids"},
        {"columns": TOKENS, "ops": [{"categorify": {"min_count": 5}}], "pack": "ids"},
        {"cross": ["education", "occupation"], "ops": [{"hash": 256}], "pack": "ids"},
        {
            "columns": ["education_num", "capital_gain", "capital_loss"],
            "ops": ["log", "standardize"],
            "pack": "numbers",
        },
    ],
    output={"shared_ids": True},
)


def build_model(dataset: shardmill.Dataset) -> keras.Model:
    inputs = {
        feature["name"]: keras.Input(feature["shape"], dtype=feature["type"], name=feature["name"])
        for feature in dataset.schema
        if feature["name"] != "income"
    }
    embedded = keras.layers.Embedding(dataset.embedding_sizes["all"], 8)(inputs["ids"])
    joined = keras.layers.concatenate([keras.layers.Flatten()(embedded), inputs["numbers"]])
    hidden = keras.layers.Dense(32, activation="relu")(joined)
    model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["auc"])
    return model


def main(table: str, out: str) -> dict[str, float]:
    keras.utils.set_random_seed(0)
    ctr(table, Path(out, "shards"), recipe=RECIPE)
    dataset = shardmill.load(Path(out, "shards"))
    model = build_model(dataset)
    model.fit(dataset.tf_dataset("train", 256, label="income"), epochs=3, shuffle=False, verbose=0)
    validation = dataset.tf_dataset("validation", label="income")
    auc = model.evaluate(validation, return_dict=True, verbose=0)["auc"]

    preprocessor = dataset.keras_preprocessor()
    serving = keras.Model(preprocessor.input, model(preprocessor.output))
    serving.export(Path(out, "model"), verbose=False)

    raw = pd.read_csv(table, names=COLUMNS, dtype=str, keep_default_na=False)
    requests = {name: tf.constant(raw[name].tolist()) for name in preprocessor.input}
    saved = tf.saved_model.load(Path(out, "model"))
    served = saved.serve(requests)
    difference = np.abs(served - model(dataset.transform(raw))).max()
    return {"validation AUC": auc, "largest difference on raw rows": float(difference)}


if __name__ == "__main__":
    for name, value in main(*sys.argv[1:]).items():
        print(f"{name}: {value:.4g}")
