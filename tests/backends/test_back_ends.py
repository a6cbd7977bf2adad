"""The shards, the transformer, Keras and ONNX Runtime give the same features."""

import json
import os
import random
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import tensorflow as tf

import shardmill
from shardmill import BadInput, Recipe
from shardmill.core.manifest import read_manifest
from shardmill.dataset.export.onnx.model import export
from shardmill.dataset.keras_layer import preprocessor
from shardmill.dataset.transform import Transformer
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import load_fitted
from shardmill.plan.plan import Plan
from shardmill.stages.split import split_tables
from shardmill.storage import store
from tests.back_ends import listed, run_onnx
from tests.direct import read_back
from tests.direct_run import DirectRun, fit, write
from tests.random_recipes import SIDE, random_recipe, random_rows
from tests.serverless import run_job

SEEDS = range(int(os.environ.get("SHARDMILL_TEST_RECIPES", 6)))
NOT_IN_KERAS = "normalize_text"
NOT_IN_ONNX = "normalize_text|lower|extract|hash|unseen_buckets"


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return store.stat(str(path))


def with_jumps(fitted):
    """As after growth in a shared range: each slot goes on behind all the others."""
    free, slots = max(slot.end for slot in fitted.slots.values()), {}
    for name, slot in fitted.slots.items():
        slots[name] = slot.model_copy(update={"size": 1}).grown_to(slot.size, free + 1)
        free = max(free, slots[name].end)
    return replace(fitted, slots=slots)


def as_tensors(rows, names):
    """Text columns, and lists as matrices padded with empty text."""
    columns = {name: [row[name] for row in rows] for name in names}
    if "tags" in columns:
        width = max(map(len, columns["tags"]))
        columns["tags"] = [tags + [""] * (width - len(tags)) for tags in columns["tags"]]
    return {name: np.array(values, object) for name, values in columns.items()}


def in_keras(fitted, schema, rows):
    model = preprocessor(fitted, schema)
    inputs = {n: tf.constant(v, tf.string) for n, v in as_tensors(rows, model.input).items()}
    found = model(inputs).items()
    return listed({n: v.to_list() if hasattr(v, "to_list") else v.numpy() for n, v in found})


def in_onnx(session, rows):
    return run_onnx(session, as_tensors(rows, [each.name for each in session.get_inputs()]))


def without(fitted, pattern):
    """The same state for the features, and whole packs, in which a pattern is not found."""
    features = fitted.recipe.features
    is_out = [
        bool(re.search(pattern, f.model_dump_json().replace('"unseen_buckets":1', "")))
        for f in features
    ]
    packs = {f.pack for f, out in zip(features, is_out, strict=True) if out} - {None}
    kept = tuple(
        f for f, out in zip(features, is_out, strict=True) if not out and f.pack not in packs
    )
    plan = Plan(fitted.recipe.model_copy(update={"features": kept}), fitted.plan.schema)
    return replace(fitted, plan=plan), any(is_out)


def assert_alike(found, expected, fitted):
    """Equal, but for the bound that the manual gives for floats after a logarithm."""
    assert list(found) == list(fitted.plan.served_features)
    for name, outputs in fitted.plan.served_features.items():
        nodes = [node for output in outputs for node in output.node.lineage]
        if outputs[0].name in fitted.slots or all(n.op.is_exact for n in nodes if n.op):
            assert found[name] == expected[name], name
        else:
            bound = 1e-12 if outputs[0].feature.type == "float64" else 2**-23
            np.testing.assert_allclose(found[name], expected[name], bound, 1e-12, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_recipes_give_the_same_features_everywhere(seed, tmp_path):
    recipe = Recipe(**random_recipe(seed, write_lines(tmp_path / "side.jsonl", SIDE).uri))
    training = random_rows(seed, 300, recipe.input.decimal)
    # Quantiles have their edges on the training values, so some of those are served too.
    rows = training[:60] + random_rows(-1 - seed, 40, recipe.input.decimal)
    with closing(DirectRun(tmp_path, workers=1)) as run:

        def shards_of(name, table):
            files = [write_lines(tmp_path / name, table)]
            return split_tables(
                run, files, recipe.input, Plan(recipe).wanted(labelled=True), 999
            ).shards

        fitted = fit(run, Plan(recipe), shards_of("train.jsonl", training), RunMode())[
            0
        ].with_slots(0)
        fitted = with_jumps(fitted) if recipe.output.shared_ids and fitted.slots else fitted
        mode = RunMode(samples=False, in_fit=False)
        written = write(run, shards_of("later.jsonl", rows), fitted, mode, 999)
    expected = read_back(run.workspace.root, recipe, written)[None]
    del expected["y"]

    def of_rows(chosen):
        return {name: [values[at] for at in chosen] for name, values in expected.items()}

    transformer = Transformer(fitted)
    table = pa.Table.from_pylist(rows)
    assert listed(transformer(rows)) == expected
    assert listed(transformer(table.to_pydict())) == expected
    assert listed(transformer(table)) == expected
    assert listed(transformer(pa.concat_tables([table] * 3))) == of_rows([*range(100)] * 3)
    for at in range(0, 100, 5):
        assert listed(transformer(rows[at])) == of_rows([at])
        typed = {name: as_json_would(name, value) for name, value in rows[at].items()}
        assert listed(transformer(typed)) == of_rows([at])
        shared = random.Random(at).sample(sorted(rows[at]), at % len(rows[at]) + 1)
        context = {name: rows[at][name] for name in shared}
        candidates = [{n: v for n, v in row.items() if n not in context} for row in rows[:3]]
        whole = transformer([row | context for row in candidates])
        assert listed(transformer(candidates, context=context)) == listed(whole)

    for back_end, lacks in (("Keras", NOT_IN_KERAS), ("ONNX", NOT_IN_ONNX)):
        part, is_refused = without(fitted, lacks)
        schema = list(written[0].contents.features)
        build = (lambda state: preprocessor(state, schema)) if back_end == "Keras" else export  # noqa: B023
        if is_refused:
            with pytest.raises(
                BadInput, match=f"op `({lacks}|categorify)` cannot be exact in {back_end}"
            ):
                build(fitted)
        if back_end == "Keras":
            assert_alike(in_keras(part, schema, rows), expected, part)
        else:
            session = onnxruntime.InferenceSession(export(part).SerializeToString())
            assert_alike(in_onnx(session, rows), expected, part)
            for at in range(60, 100):
                assert_alike(in_onnx(session, [rows[at]]), of_rows([at]), part)


def test_log_square_steps_up_at_the_same_numbers_everywhere(tmp_path):
    near = np.exp(np.sqrt(np.arange(1, 1960, 3)))[:, None] * (1 + np.arange(-40, 40) * 2e-16)
    rows = [{"n": repr(number)} for number in [*near.ravel().tolist(), -2.5, 2.0, 2.1, 1e40]]
    write_lines(tmp_path / "rows.jsonl", rows[:5])
    features = [{"columns": "n", "ops": "log_square"}]
    run_job(tmp_path / "rows.jsonl", tmp_path / "out", recipe={"features": features})
    dataset = shardmill.load(tmp_path / "out")
    fitted = load_fitted(str(tmp_path / "out"), read_manifest(str(tmp_path / "out")))
    session = onnxruntime.InferenceSession(export(fitted).SerializeToString())

    expected = listed(dataset.transform(rows))

    assert in_onnx(session, rows) == expected
    assert in_keras(fitted, dataset.schema, rows) == expected


def as_json_would(name, value):
    """A value with its own type, as a client would send it."""
    # As a number, -1.0 is the marker -1. As text it is not.
    if name in ("m", "id", "unix", "x") and re.fullmatch(r"(?!-1\.0$)-?\d+(\.\d+)?", value):
        return json.loads(value)
    return value or None


def test_kept_nans_and_serial_dates_are_the_same_everywhere(tmp_path):
    rows = [
        {"x": "0", "at": "45658.4166666"},
        {"x": "", "at": "45659.99999999"},
        {"x": "2.5", "at": ""},
    ]
    hour = {"date_part": {"part": "hour", "format": "excel"}}
    features = [
        {"columns": "x", "ops": {"fill": "nan"}},
        {"columns": "x", "names": "zero", "ops": {"fill": 0}},
        {"columns": "at", "names": "hour", "ops": [hour, {"fill": "nan"}]},
    ]
    out = tmp_path / "out"
    manifest = run_job(
        write_lines(tmp_path / "rows.jsonl", rows).uri, out, recipe={"features": features}
    ).manifest
    fitted = load_fitted(str(out), manifest)
    session = onnxruntime.InferenceSession(export(fitted).SerializeToString())

    for found in (
        listed(next(shardmill.load(out).batches())),
        listed(Transformer(fitted)(rows)),
        in_keras(fitted, manifest.details["schema"], rows),
        in_onnx(session, rows),
    ):
        expected = {"x": [0, np.nan, 2.5], "zero": [0, 0, 2.5], "hour": [10, 0, np.nan]}
        np.testing.assert_equal(found, expected)
