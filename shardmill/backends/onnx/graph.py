"""An ONNX graph that is built by writing expressions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array

onnx = import_extra("onnx", "onnx")

# The first with StringSplit, StringConcat and RegexFullMatch, and the file format that it needs.
OPSET, IR_VERSION = 20, 9
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2
TEXT, NUMBER, INTEGER, BOOL = "object", "float64", "int64", "bool"
# Protocol Buffers' limit for one message.
MOST_BYTES = 2**31 - 1
TOO_LARGE = (
    "With its tables the model is over 2 GB, which no ONNX file can hold. "
    "Bound the vocabularies with `max_size`, or use `transformer`."
)


def element_type(dtype: str) -> int:
    """ONNX's number for a NumPy type."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """The nodes and constants of a model in the making."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # What is being computed, which goes into the nodes' names and so into a runtime's errors.
        self.subject = ""
        # The least that the tokens will take, to refuse a model before all of it is built.
        self.token_bytes = 0
        self._known: dict[object, Tensor] = {}
        self._numbers = count()

    def add(
        self,
        operator: str,
        inputs: Sequence["Tensor"],
        dtype: str,
        *,
        name: str = "",
        **settings: Any,
    ) -> "Tensor":
        """Add a node, and give its first result."""
        number = next(self._numbers)
        outputs = [f"shardmill/{number}"]
        if operator == "StringSplit":
            outputs.append(f"shardmill/{number}.counts")
        name = f"{self.subject}: {name or operator} ({number})"
        names = [each.name for each in inputs]
        self.nodes.append(onnx.helper.make_node(operator, names, outputs, name, **settings))
        return Tensor(self, outputs[0], dtype)

    def constant(self, value: Any, dtype: str = INTEGER) -> "Tensor":
        array = np.asarray(value, dtype)
        key = (dtype, array.shape, repr(array.tolist())) if array.size < 8 else object()
        if key not in self._known:
            self._known[key] = Tensor(self, f"shardmill/constant.{len(self.constants)}", dtype)
            self.constants.append(onnx.numpy_helper.from_array(array, self._known[key].name))
        return self._known[key]

    def branch(self, compute: Callable[[], "Tensor"]) -> Any:
        """The nodes that a function adds, taken out as a graph of their own for an If."""
        start = len(self.nodes)
        result = compute().then("Identity")
        nodes, self.nodes[start:] = self.nodes[start:], []
        output = onnx.helper.make_tensor_value_info(result.name, element_type(result.dtype), None)
        return onnx.helper.make_graph(nodes, result.name, [], [output])

    def name(self, tensor: "Tensor", name: str) -> None:
        """Give a tensor a name by which it is known outside."""
        self.nodes.append(onnx.helper.make_node("Identity", [tensor.name], [name]))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Plain values beside it become constants of its type."""

    graph: Graph
    name: str
    dtype: str

    def then(self, operator: str, *others: Any, dtype: str = "", **settings: Any) -> "Tensor":
        """Apply an operator to this tensor and others."""
        inputs = [self, *map(self._like, others)]
        return self.graph.add(operator, inputs, dtype or self.dtype, **settings)

    def at(self, operator: str, *places: Any, **settings: Any) -> "Tensor":
        """Apply an operator whose other inputs are axes, shapes or indices."""
        tensors = (p if isinstance(p, Tensor) else self.graph.constant(p) for p in places)
        return self.then(operator, *tensors, **settings)

    def __add__(self, other: Any) -> "Tensor":
        return self.then("StringConcat" if self.dtype == TEXT else "Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.then("Div", other)

    def __mod__(self, other: Any) -> "Tensor":
        return self.then("Mod", other)

    def __floordiv__(self, other: Any) -> "Tensor":
        return self.then("Sub", self % other).then("Div", other)

    def __lt__(self, other: Any) -> "Tensor":
        return self.then("Less", other, dtype=BOOL)

    def __gt__(self, other: Any) -> "Tensor":
        return self.then("Greater", other, dtype=BOOL)

    def __ge__(self, other: Any) -> "Tensor":
        return self.then("GreaterOrEqual", other, dtype=BOOL)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.then("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.then("Or", other)

    def __invert__(self) -> "Tensor":
        return self.then("Not")

    def __abs__(self) -> "Tensor":
        return self.then("Abs")

    def equals(self, other: Any) -> "Tensor":
        return self.then("Equal", other, dtype=BOOL)

    def is_missing(self) -> "Tensor":
        return self.equals("") if self.dtype == TEXT else self.then("IsNaN", dtype=BOOL)

    def matches(self, pattern: str) -> "Tensor":
        return self.then("RegexFullMatch", dtype=BOOL, pattern=pattern)

    def cast(self, dtype: str) -> "Tensor":
        if dtype == self.dtype:
            return self
        return self.then("Cast", dtype=dtype, to=element_type(dtype))

    def unless(self, condition: "Tensor", other: Any) -> "Tensor":
        """This tensor, but `other` where the condition holds."""
        return self.graph.add("Where", [condition, self._like(other), self], self.dtype)

    def if_any(self, mask: "Tensor", other: Callable[[], "Tensor"]) -> "Tensor":
        """This tensor, or if a flat mask has a true value, another that is only then computed."""
        return mask.choose(other, lambda: self, self.dtype)

    def choose(
        self, if_any: Callable[[], "Tensor"], if_none: Callable[[], "Tensor"], dtype: str
    ) -> "Tensor":
        """Compute one of two tensors, by whether this flat mask has a true value."""
        is_any = self.cast(INTEGER).then("ReduceSum", keepdims=0).cast(BOOL)
        first, second = self.graph.branch(if_any), self.graph.branch(if_none)
        return is_any.then("If", dtype=dtype, then_branch=first, else_branch=second)

    def requiring(self, is_good: "Tensor", problem: str) -> "Tensor":
        """This tensor, once a flat mask is all true. If it is not, the run fails.

        ONNX has no assertion. An index out of range is an error, which names its node.
        """
        faults = (~is_good).cast(INTEGER).then("ReduceSum", keepdims=0)
        never = self.graph.constant([False], BOOL).at("Gather", faults, name=problem)
        return self.unless(never, self)

    def upright(self) -> "Tensor":
        """A flat tensor as a matrix of one column."""
        return self.at("Unsqueeze", [1])

    def flat(self) -> "Tensor":
        return self.at("Reshape", [-1])

    def size(self, axis: int = 0) -> "Tensor":
        return self.then("Shape", dtype=INTEGER).at("Gather", axis)

    def places(self, axis: int = 0) -> "Tensor":
        """0, 1, 2 and so on along an axis."""
        return self.graph.constant(0).then("Range", self.size(axis), 1)

    def spread(self, value: Any, dtype: str) -> "Tensor":
        """One value, in this tensor's shape."""
        return self.graph.constant(value, dtype).then("Expand", self.then("Shape", dtype=INTEGER))

    def picks(self, table: Any, dtype: str) -> "Tensor":
        """The rows of a table at these indices, of which -1 is the last."""
        return self.graph.constant(table, dtype).at("Gather", self)

    def looked_up(self, tokens: list[str], ids: Array, absent: int = -1) -> "Tensor":
        """Each text's id."""
        if not tokens:
            return self.spread(absent, INTEGER)
        self.graph.token_bytes += sum(map(len, tokens))
        if self.graph.token_bytes > MOST_BYTES:
            raise BadInput(TOO_LARGE)
        table = {"keys_strings": tokens, "values_int64s": ids.tolist(), "default_int64": absent}
        return self.graph.add("LabelEncoder", [self], INTEGER, domain=ML_DOMAIN, **table)

    def edges_reached(self, edges: Array) -> "Tensor":
        """How many of some ascending edges each number reaches. NaN reaches none."""
        if not len(edges):
            return self.spread(0, INTEGER)

        def reached(some: Array | Tensor) -> Tensor:
            is_reached = self.upright().then("GreaterOrEqual", some, dtype=BOOL)
            return is_reached.cast(INTEGER).at("ReduceSum", [1], keepdims=0)

        if len(edges) <= 64:
            return reached(edges)
        # In two steps: among the first edges of blocks, and then within one block.
        width = int(np.sqrt(len(edges))) + 1
        blocks = np.r_[edges, np.full(-len(edges) % width, np.nan)].reshape(-1, width)
        block = reached(blocks[1:, 0])
        return block * width + reached(block.picks(blocks, NUMBER))

    def _like(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)
