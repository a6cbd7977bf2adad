"""The exported model: the plan's graph, alone or in front of a user's model."""

from typing import Any

from shardmill.backends.onnx.graph import (
    IR_VERSION,
    ML_DOMAIN,
    ML_OPSET,
    MOST_BYTES,
    OPSET,
    TEXT,
    TOO_LARGE,
    Tensor,
    element_type,
    onnx,
)
from shardmill.core.extras import import_extra
from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import journal_of
from shardmill.dataset.export.onnx.input_names import feature_of, no_such_feature
from shardmill.dataset.export.onnx.plan import PlanGraph
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plan.plan import OutputFeature
from shardmill.storage import store

EXPORT_VERSION = 1
# A graph's names are all in one space, and a feature is often named as its column is.
OUTPUT_PREFIX = "features."
MODEL_PREFIX = "model/"
# The types that a model may ask for in place of a feature's own, since they lose nothing.
WIDER = {("int32", "int64"), ("float32", "float64")}
RUNTIME_DOMAINS = {"", "ai.onnx", ML_DOMAIN, "com.microsoft"}
FATAL_ONLY = 4
Shape = list[int | str]


def export(fitted: Fitted, manifest: Manifest | None = None, model_uri: str | None = None) -> Any:
    """An ONNX model from raw columns to the features, or on to the outputs of a user's model."""
    from google.protobuf.message import EncodeError

    try:
        model = _built(fitted, manifest, model_uri)
        if model.ByteSize() > MOST_BYTES:
            raise BadInput(TOO_LARGE)
        onnx.checker.check_model(model)
        _require_loadable(model)
    except EncodeError:  # which any copy of a part that is too large raises
        raise BadInput(TOO_LARGE) from None
    except onnx.checker.ValidationError as error:
        raise BadInput(f"The joined model is not valid ONNX: {error}") from None
    return model


def _require_loadable(model: Any) -> None:
    """Refuse a model that ONNX Runtime cannot load. The checker knows nothing of its kernels."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    try:
        runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        # An operator of the user's own needs their library, which only their server has.
        own = {each.domain for each in model.opset_import} - RUNTIME_DOMAINS
        if not any(f"{domain}:" in str(error) for domain in own):
            raise BadInput(
                f"ONNX Runtime {runtime.__version__} cannot load the joined model: {error}"
            ) from None


def _built(fitted: Fitted, manifest: Manifest | None, model_uri: str | None) -> Any:
    helper, plan = onnx.helper, PlanGraph(fitted)
    features = fitted.plan.served_features
    if model_uri:
        model = _at_our_opset(_read(model_uri), model_uri)
        _feed(model, model_uri, plan, features)
    else:
        graph = helper.make_graph([], fitted.recipe.name, [], [])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        model.ir_version, model.producer_name = IR_VERSION, "shardmill"
        for feature, outputs in features.items():
            for name, tensor in plan.feature(feature, outputs).items():
                plan.graph.name(tensor, OUTPUT_PREFIX + name)
                model.graph.output.append(
                    _value_info(OUTPUT_PREFIX + name, tensor.dtype, _shape(name, feature, outputs))
                )
    if taken := plan.inputs.keys() & {output.name for output in model.graph.output}:
        raise BadInput(f"The column {min(taken)!r} has the name of an output. Rename either.")
    model.graph.input.extend(
        _value_info(name, TEXT, ["rows", f"{name}.width"] if plan.inputs[name] else ["rows"])
        for name in dict.fromkeys([*fitted.plan.served_columns, *plan.inputs])
        if name in plan.inputs
    )
    theirs = list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend([*plan.graph.nodes, *theirs])
    model.graph.initializer.extend(plan.graph.constants)
    _import_at_least(model, ML_DOMAIN, ML_OPSET)
    facts = {"shardmill.format_version": EXPORT_VERSION}
    facts |= {"shardmill.publication": journal_of(manifest).number} if manifest else {}
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=str(value))
    return model


def _value_info(name: str, dtype: str, shape: Shape) -> Any:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), shape)


def _shape(name: str, feature: str, outputs: list[OutputFeature]) -> Shape:
    """The shape of one of a feature's tensors."""
    widths = [output.type.shape for output in outputs]
    if name != feature or widths == [None]:
        return ["rows"]
    if isinstance(widths[0], str):
        return [f"{name}.items"]
    return ["rows", sum(width if isinstance(width, int) else 1 for width in widths)]


def _read(uri: str) -> Any:
    from google.protobuf.message import DecodeError

    if not store.exists(uri):
        raise BadInput(f"{uri} does not exist. Give the file of an ONNX model.")
    try:
        model = onnx.load_from_string(store.read_bytes(uri))
        if store.is_local(uri):  # PyTorch keeps the weights in a file beside the model
            onnx.load_external_data_for_model(model, store.parent(uri))
        onnx.checker.check_model(model)
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(f"{uri} is not a whole ONNX model: {error}") from None
    return model


def _at_our_opset(model: Any, uri: str) -> Any:
    """A user's model, with operators new enough to stand in one graph with those for text."""
    version = next((each.version for each in model.opset_import if not each.domain), OPSET)
    if version < OPSET:
        from onnx.inliner import inline_local_functions

        try:
            # The converter drops a model's own functions, and leaves the calls to them.
            model = inline_local_functions(model) if model.functions else model
            model = onnx.version_converter.convert_version(model, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise BadInput(
                f"{uri} has opset {version}, and cannot be converted ({error}). "
                f"Export it with opset {OPSET} or later."
            ) from None
    _import_at_least(model, "", OPSET)
    model.ir_version = max(model.ir_version, IR_VERSION)
    return model


def _import_at_least(model: Any, domain: str, version: int) -> None:
    found = [each for each in model.opset_import if each.domain == domain]
    for each in found or [model.opset_import.add(domain=domain)]:
        each.version = max(each.version, version)


def _feed(model: Any, uri: str, plan: PlanGraph, features: dict[str, list[OutputFeature]]) -> None:
    """Replace a model's inputs by the features of their names. Its outputs keep theirs."""
    graph = model.graph
    weights = {each.name for each in graph.initializer}
    inputs = [each.name for each in graph.input if each.name not in weights]
    outputs = [each.name for each in graph.output]
    # Alone, ONNX renames the weights too late for the branches of an If or a Loop that use them.
    renamed = {name: MODEL_PREFIX + name for name in weights}
    onnx.compose.add_prefix_graph(graph, MODEL_PREFIX, inplace=True, name_map=renamed)
    declared = {each.name: each.type.tensor_type for each in graph.input}
    for name in inputs:
        feature = feature_of(uri, name, features)
        if name not in (tensors := plan.feature(feature, features[feature])):
            raise no_such_feature(uri, name, features)
        shape = _shape(name, feature, features[feature])
        fitting = _as_declared(tensors[name], shape, declared[MODEL_PREFIX + name])
        if not fitting:
            wanted = declared[MODEL_PREFIX + name]
            kind = onnx.TensorProto.DataType.Name(wanted.elem_type).lower()
            sizes = [size.dim_value or "any" for size in wanted.shape.dim]
            raise BadInput(
                f"{uri} takes {name} as {kind} {sizes}, but the feature is "
                f"{tensors[name].dtype} {shape}. Export it for that, and any number of rows."
            )
        plan.graph.name(fitting, MODEL_PREFIX + name)
    del graph.input[:]
    made = {name for node in graph.node for name in node.output}
    for output, name in zip(graph.output, outputs, strict=True):
        # Identity takes no map, such as a classifier's ZipMap gives, so its maker is renamed.
        if output.name in made:
            _rename(graph, output.name, name)
        else:
            graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
            output.name = name


def _rename(graph: Any, old: str, new: str) -> None:
    """Rename a value wherever a graph or its branches have it."""
    for value in (*graph.output, *graph.value_info):
        value.name = new if value.name == old else value.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for setting in node.attribute:
            for branch in (*setting.graphs, *([setting.g] if setting.HasField("g") else ())):
                _rename(branch, old, new)


def _as_declared(tensor: Tensor, shape: Shape, declared: Any) -> Tensor | None:
    """A feature in the type and shape of a model's input, if that changes no value."""
    if not declared.elem_type:
        return None
    dtype = str(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    sizes = [size.dim_value for size in declared.shape.dim]
    if shape == ["rows"] and len(sizes) == 2:
        tensor, shape = tensor.upright(), ["rows", 1]
    fits = len(sizes) == len(shape) and all(
        size in (0, own) for size, own in zip(sizes, shape, strict=True)
    )
    is_lossless = dtype == tensor.dtype or (tensor.dtype, dtype) in WIDER
    return tensor.cast(dtype) if fits and is_lossless else None
