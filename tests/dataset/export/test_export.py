import json
import sys

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnx import TensorProto, helper, numpy_helper

import shardmill
from shardmill.cli.main import run
from tests.onnx_runtimes import HERE, check_runtime
from tests.serverless import run_job

ROWS = {"item": ["a", "b", "a", ""], "price": ["1", "2.5", "", "40"], "day": ["2024-02-29"] * 4}
FEATURES = [
    {"columns": "item", "ops": "categorify"},
    {"columns": "price", "ops": "log"},
    {"columns": "day", "ops": {"date_part": "weekday"}},
]


def fitted(folder, features=FEATURES, rows=ROWS, **recipe):
    pq.write_table(pa.table(rows), folder / "rows.parquet")
    run_job(folder / "rows.parquet", folder / "out", recipe={"features": features} | recipe)
    return folder / "out"


@pytest.fixture
def export(tmp_path, capsys):
    """Runs the command, and gives a session of its model, or else its error."""

    def command(out, *flags, to=tmp_path / "joined.onnx"):
        failed = run(["export", str(out), "--to", str(to), *map(str, flags), "--json"])
        result = json.loads(capsys.readouterr().out)
        return result["error"] if failed else onnxruntime.InferenceSession(result["model"])

    return command


def results(session, **columns):
    return session.run(
        None, {e.name: np.array(columns[e.name], object) for e in session.get_inputs()}
    )


def write_model(path, opset=13, item="item", price=(TensorProto.FLOAT, ["n", 1])):
    """score = weights[item] + price."""
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["weights", item], ["weight"]),
            helper.make_node("Add", ["weight", "price"], ["score"]),
        ],
        "model",
        [
            helper.make_tensor_value_info(item, TensorProto.INT64, ["n"]),
            helper.make_tensor_value_info("price", *price),
        ],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["n", 1])],
        [numpy_helper.from_array(np.arange(400, dtype=np.float32)[:, None] * 10, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def test_another_process_gets_the_shards_features_from_the_model(tmp_path):
    check_runtime([sys.executable, HERE / "run_model.py"], tmp_path)

    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {"", "ai.onnx.ml"}


@pytest.mark.parametrize("opset", [13, 22])
def test_it_goes_in_front_of_a_model_with_only_the_features_that_needs(tmp_path, export, opset):
    out = fitted(tmp_path, [*FEATURES, {"columns": "item", "names": "unused", "ops": {"hash": 9}}])

    session = export(out, "--model", write_model(tmp_path / "own.onnx", opset))

    features = shardmill.load(out).transform(ROWS)
    expected = features["item"].astype(np.float32) * 10 + features["price"]
    assert [each.name for each in session.get_inputs()] == ["item", "price"]
    assert session.get_outputs()[0].name == "score"
    np.testing.assert_allclose(results(session, **ROWS)[0].ravel(), expected, 2**-23)


def test_a_model_that_does_not_fit_is_refused(tmp_path, export):
    out, own = fitted(tmp_path), tmp_path / "own.onnx"

    assert "Did you mean 'item'" in export(out, "--model", write_model(own, item="items"))
    wide = write_model(own, price=(TensorProto.FLOAT, ["n", 3]))
    assert "takes price as float ['any', 3], but the feature is float32" in export(
        out, "--model", wide
    )
    assert "is the model to read" in export(out, "--model", own, to=own)
    assert "ends in .onnx" in export(out, to=out / "manifest.json")
    assert "not a whole ONNX model" in export(out, "--model", out / "manifest.json")
    assert "does not exist" in export(out, "--model", tmp_path / "absent.onnx")
    assert not (tmp_path / "joined.onnx").exists()


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"ops": {"hash": 5}}, "Feature item: the op `hash` cannot be exact in ONNX"),
        ({"ops": {"categorify": {"unseen_buckets": 2}}}, "`unseen_buckets` needs a hash"),
        ({"ops": {"hash": 5}, "history": {"by": "day", "last": 2}}, "the op `hash` cannot be"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(tmp_path, export, feature, message):
    assert message in export(fitted(tmp_path, [{"columns": "item"} | feature]))


def test_a_bad_value_fails_the_run_and_names_its_column(tmp_path, export):
    session = export(fitted(tmp_path))

    for column, value in [("price", "12 kg"), ("price", "1e200"), ("day", "2023-02-29")]:
        with pytest.raises(Exception, match=f"column {column}: expected a"):
            results(session, **ROWS | {column: [value] * 4})
    assert [len(each) for each in results(session, item=[], price=[], day=[])] == [0] * 3


def test_marks_in_numbers_and_vectors_are_read_as_in_the_shards(tmp_path, export):
    amounts = ["1.234.567,5", "12,25", "-1.000", ""]
    vectors = pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.float64(), 2))
    features = [{"columns": "amount"}, {"columns": "vector", "ops": {"fill": 9}}]
    out = fitted(
        tmp_path, features, {"amount": amounts, "vector": vectors}, input={"thousands": "."}
    )

    found = results(
        export(out), amount=amounts, vector=[["1", "2"], ["", ""], ["", "3"], ["4", "5"]]
    )

    assert found[0].tolist() == [1234567.5, 12.25, -1000, 0]
    assert found[1].tolist() == [[1, 2], [9, 9], [9, 3], [4, 5]]


@pytest.mark.parametrize("kind", ["branch", "function"])
def test_a_model_keeps_its_branches_and_its_own_functions(tmp_path, export, kind):
    def floats(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"])

    def branch(operator):
        node = helper.make_node(operator, ["price", "two"], [operator])
        return helper.make_graph([node], operator, [], [floats(operator)])

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    body = [helper.make_node("Add", ["x", "x"], ["y"])]
    functions = [helper.make_function("own", "Twice", ["x"], ["y"], body, opsets[:1])]
    node = helper.make_node("Twice", ["price"], ["score"], domain="own")
    if kind == "branch":
        branches = {"then_branch": branch("Mul"), "else_branch": branch("Sub")}
        node, functions = helper.make_node("If", ["yes"], ["score"], **branches), []
    weights = {"two": np.float32([2]), "yes": np.array(True)}
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph([node], "model", [floats("price")], [floats("score")], constants)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)
    onnx.save(model, tmp_path / "model.onnx")

    [scores] = results(export(fitted(tmp_path), "--model", tmp_path / "model.onnx"), **ROWS)

    np.testing.assert_allclose(scores, 2 * np.log1p([1, 2.5, 0, 40]), rtol=1e-6)


def write_graph(path, nodes, outputs, *domains):
    price = helper.make_tensor_value_info("price", TensorProto.FLOAT, ["n", 1])
    opsets = [helper.make_opsetid("", 20), *(helper.make_opsetid(name, 1) for name in domains)]
    graph = helper.make_graph(nodes, "model", [price], outputs)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def test_a_model_may_give_maps_and_an_output_that_it_also_uses(tmp_path, export):
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, number))
    nodes = [
        helper.make_node("Neg", ["price"], ["loss"]),
        helper.make_node(
            "ZipMap", ["loss"], ["named"], "", "", "ai.onnx.ml", classlabels_strings=["k"]
        ),
    ]
    loss = helper.make_tensor_value_info("loss", TensorProto.FLOAT, ["n", 1])
    outputs = [loss, helper.make_value_info("named", maps)]
    model = write_graph(tmp_path / "model.onnx", nodes, outputs, "ai.onnx.ml")

    session = export(fitted(tmp_path, [{"columns": "price"}]), "--model", model)

    assert session.run(["named"], {"price": np.array(["2.5"], object)}) == [[{"k": -2.5}]]


def test_a_model_that_the_runtime_cannot_load_is_not_written(tmp_path, export):
    # Valid ONNX, for which ONNX Runtime has no kernel.
    nodes = [
        helper.make_node("Cast", ["price"], ["wide"], to=TensorProto.DOUBLE),
        helper.make_node("Selu", ["wide"], ["selu"]),
        helper.make_node("Hardmax", ["selu"], ["score"]),
    ]
    score = helper.make_tensor_value_info("score", TensorProto.DOUBLE, ["n", 1])
    model = write_graph(tmp_path / "model.onnx", nodes, [score])

    assert "cannot load the joined model" in export(fitted(tmp_path), "--model", model)
    assert not (tmp_path / "joined.onnx").exists()


def test_a_model_with_an_operator_of_its_own_is_written(tmp_path):
    nodes = [helper.make_node("Rank", ["price"], ["score"], domain="com.example")]
    score = helper.make_tensor_value_info("score", TensorProto.FLOAT, ["n", 1])
    model = write_graph(tmp_path / "model.onnx", nodes, [score], "com.example")
    flags = ["--model", str(model), "--to", str(tmp_path / "joined.onnx")]

    assert run(["export", str(fitted(tmp_path)), *flags]) == 0
