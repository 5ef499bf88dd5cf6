"""An encoder as an ONNX model: `vectors` in; `codes`, `query_codes`, `query_planes` and `fingerprint` out."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evohash.export.encoder import (
    QUERIES,
    Added,
    Encoder,
    FedBack,
    Projected,
    Scaled,
    Shifted,
    Softened,
    Step,
    Trees,
    encoder_of,
)
from evohash.export.sql import N_PLANES
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, SUBTRACT, Forest
from evohash.hashers.base import Hasher
from evohash.hashers.planes import STEP_SHARES
from evohash.learning.scaling import LARGEST_SCALED, Scaling
from evohash.runtime.extras import require
from evohash.search.codes import code_bytes

MOST_WEIGHTS = 500_000_000  # a protobuf message holds 2 GB
OPSET, IR_VERSION = 13, 7  # old enough for the runtimes of 2022 on
_ZERO, _ONE = np.float32(0), np.float32(1)


class Graph:
    """Standard operators as calls: `graph.Add(x, np.float32(1))`. A tensor is its name, and the rest constants."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "Writing ONNX")
        self._nodes: list[Any] = []
        self._constants: dict[tuple, Any] = {}

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, name: str = "", **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
            name = name or f"{operator}_{len(self._nodes)}"
            self._nodes.append(self.onnx.helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def _constant(self, array: np.ndarray) -> str:
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = self.onnx.numpy_helper.from_array(array, f"constant_{len(self._constants)}")
        return self._constants[key].name

    def _type(self, dtype: type) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def cast(self, tensor: str, dtype: type) -> str:
        return self.Cast(tensor, to=self._type(dtype))

    def columns(self, tensor: str, start: int, stop: int) -> str:
        return self.Slice(tensor, [start], [stop], [-1])

    def padded(self, table: str, n_columns: int) -> str:
        return self.Pad(table, [0, 0, 0, n_columns]) if n_columns else table

    def serialized(self, inputs: dict[str, tuple], outputs: dict[str, tuple], metadata: dict[str, str]) -> bytes:
        """`inputs` and `outputs` give each name's NumPy type and shape."""
        helper = self.onnx.helper
        ends = (
            [helper.make_tensor_value_info(name, self._type(dtype), shape) for name, (dtype, shape) in end.items()]
            for end in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "evohash", *ends, list(self._constants.values()))
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, producer_name="evohash", ir_version=IR_VERSION, opset_imports=opsets)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def onnx_model(hasher: Hasher) -> bytes:
    encoder = encoder_of(hasher)
    encoder.check_size("ONNX", MOST_WEIGHTS)
    graph, n_bits, width = Graph(), encoder.n_bits, code_bytes(encoder.n_bits)
    vectors, tensors = _finite(graph, "vectors"), dict[Step, str]()
    for step in encoder.steps:
        tensors[step] = _step(graph, encoder, step, [tensors[source] for source in step.sources] or [vectors])
    for name, step in {"codes": encoder.values, "query_codes": encoder.query_values}.items():
        bits = graph.cast(graph.Greater(tensors[step], _ZERO), np.float32)
        graph.Identity(_packed(graph, bits, n_bits), name=name)
    graph.Identity(_planes(graph, tensors[encoder.votes], n_bits), name="query_planes")
    graph.Constant(
        name="fingerprint", value=graph.onnx.numpy_helper.from_array(np.array([encoder.fingerprint], object))
    )

    outputs: dict[str, tuple] = dict.fromkeys(["codes", "query_codes"], (np.uint8, ["rows", width]))
    outputs |= {"query_planes": (np.uint8, ["rows", N_PLANES, width]), "fingerprint": (object, [1])}
    metadata = {"fingerprint": encoder.fingerprint, "method": encoder.method, "metric": encoder.scaling.metric.name}
    metadata |= {"n_bits": str(n_bits)} | ({"columns": json.dumps(encoder.columns)} if encoder.columns else {})
    return graph.serialized({"vectors": (np.float32, ["rows", encoder.n_features])}, outputs, metadata)


def _finite(graph: Graph, vectors: str) -> str:
    """The vectors in float64. ONNX cannot raise, but an index out of bounds is an error that names its node."""
    is_bad = graph.cast(graph.Or(graph.IsNaN(vectors), graph.IsInf(vectors)), np.float32)
    index = graph.cast(graph.ReduceMax(is_bad, axes=[1]), np.int64)
    zeros = graph.Gather(np.zeros(1), index, name="vectors_must_not_hold_NaN_or_infinity")
    return graph.Add(graph.cast(vectors, np.float64), zeros)


def _step(graph: Graph, encoder: Encoder, step: Step, sources: list[str]) -> str:
    source = sources[0]
    match step:
        case Scaled():
            return _scaled(graph, encoder.scaling, source, are_queries=step == QUERIES)
        case Projected():
            sums = graph.MatMul(source, step.weights.astype(np.float32))
            sums = sums if step.bias is None else graph.Add(sums, step.bias.astype(np.float32))
            return graph.Relu(sums) if step.rectified else sums
        case Added():
            return graph.Add(*sources)
        case Shifted():
            return graph.Sub(graph.columns(source, 0, encoder.n_bits), step.thresholds.astype(np.float32))
        case FedBack():
            return _fed_back(graph, source, step.weights.astype(np.float32))
        case Trees():
            return _trees(graph, source, step.forest)
        case Softened():
            relative = graph.Div(graph.Where(graph.IsNaN(sources[1]), _ZERO, sources[1]), step.spreads)
            return graph.Concat(source, graph.Tanh(relative), graph.Tanh(graph.Div(relative, np.float32(3))), axis=1)


def _scaled(graph: Graph, scaling: Scaling, points: str, *, are_queries: bool) -> str:
    if scaling.metric.ignores_length or scaling.metric.is_inner_product:
        lengths = graph.Sqrt(graph.ReduceSum(graph.Mul(points, points), [1]))
        points = graph.Div(points, graph.Max(lengths, 1e-300))
    if are_queries:
        extra = graph.Add(graph.Mul(lengths, 0.0), scaling.query_extra)
        points = graph.Concat(graph.Mul(points, scaling.query_length), extra, axis=1)
    elif scaling.metric.is_inner_product:
        shares = graph.Div(graph.Min(lengths, scaling.longest), scaling.longest)
        extra = graph.Sqrt(graph.Sub(1.0, graph.Mul(shares, shares)))
        points = graph.Mul(graph.Concat(graph.Mul(points, shares), extra, axis=1), scaling.longest)
    scaled = graph.cast(graph.Mul(graph.Sub(points, scaling.mean), 1 / float(scaling.deviation)), np.float32)
    return graph.Clip(scaled, np.float32(-LARGEST_SCALED), np.float32(LARGEST_SCALED))


def _fed_back(graph: Graph, values: str, weights: np.ndarray) -> str:
    """All stretches take each step together."""
    n_bits, stretch = weights.shape
    weights = np.pad(weights, [(0, -n_bits % stretch), (0, 0)])
    values = graph.Reshape(graph.padded(values, len(weights) - n_bits), [0, len(weights) // stretch, stretch])
    for bit in range(min(stretch, n_bits) - 1):
        signs = graph.Where(graph.Greater(graph.columns(values, bit, bit + 1), _ZERO), _ONE, -_ONE)
        values = graph.Add(values, graph.Mul(signs, weights[bit::stretch]))
    return graph.columns(graph.Reshape(values, [0, len(weights)]), 0, n_bits)


class _Node(NamedTuple):
    opcode: int
    operand: np.float32
    children: list["_Node"]


def _trees(graph: Graph, leaves: str, forest: Forest) -> str:
    """The nodes of one depth and opcode, in all trees, are one operator. Tables are (nodes, rows)."""
    leaves, levels = graph.Transpose(leaves), [forest.fold(_Node)]
    while children := [child for node in levels[-1] for child in node.children]:
        levels.append(children)
    ones, table, places = graph.Slice(graph.Shape(leaves), [1], [2]), "", dict[int, int]()
    for level in reversed(levels):
        groups = defaultdict(list)
        for node in level:
            groups[node.opcode].append(node)
        parts = []
        for opcode, nodes in groups.items():
            operands = np.array([node.operand for node in nodes])
            if opcode == FEATURE:
                parts.append(graph.Gather(leaves, operands.astype(np.int64)))
            elif opcode == CONSTANT:
                parts.append(graph.Expand(operands[:, None], ones))
            else:
                wanted = np.array([[places[id(child)] for child in node.children] for node in nodes])
                parts.append(_operator(graph, opcode, [graph.Gather(table, column) for column in wanted.T]))
        table = graph.Concat(*parts, axis=0)
        places = {id(node): place for place, node in enumerate(node for nodes in groups.values() for node in nodes)}
    return graph.Transpose(graph.Gather(table, [places[id(root)] for root in levels[0]]))


def _operator(graph: Graph, opcode: int, operands: list[str]) -> str:
    first, second = operands[:2]
    if opcode == IF:
        return graph.Where(graph.Less(first, _ZERO), *operands[1:])
    if opcode == QUOTIENT:
        return graph.Div(first, graph.Sqrt(graph.Add(graph.Mul(second, second), _ONE)))
    return {ADD: graph.Add, SUBTRACT: graph.Sub, MULTIPLY: graph.Mul}[opcode](first, second)


def _packed(graph: Graph, bits: str, n_bits: int) -> str:
    """Bytes from a table of 0s and 1s in float32."""
    eights = graph.Reshape(graph.padded(bits, -n_bits % 8), [0, code_bytes(n_bits), 8])
    worths = np.float32(128) / 2 ** np.arange(8, dtype=np.float32)
    return graph.cast(graph.ReduceSum(graph.Mul(eights, worths), [2], keepdims=0), np.uint8)


def _planes(graph: Graph, votes: str, n_bits: int) -> str:
    """As `planes_of`. The trials are (rows, shares, bits)."""
    largest, two = np.float32(2**N_PLANES - 1), np.float32(2)
    sizes = graph.Unsqueeze(graph.Abs(votes), [1])
    sizes = graph.Div(sizes, graph.Max(graph.ReduceMax(sizes, axes=[2]), np.finfo(np.float32).tiny))
    halves = graph.Floor(graph.Mul(sizes, (largest + 1) / two / np.array(STEP_SHARES, np.float32)[:, None]))
    trials = graph.Min(graph.Add(graph.Mul(halves, two), _ONE), largest)
    fits = graph.Div(graph.ReduceSum(graph.Mul(trials, sizes), [2]), graph.ReduceL2(trials, axes=[2]))
    is_best = graph.Equal(graph.ArgMax(fits, axis=1), np.arange(len(STEP_SHARES))[:, None])
    odd = graph.ReduceSum(graph.Mul(trials, graph.cast(is_best, np.float32)), [1], keepdims=0)
    levels = graph.Div(graph.Add(graph.Where(graph.Greater(votes, _ZERO), odd, graph.Neg(odd)), largest), two)
    planes = []
    for _ in range(N_PLANES):
        higher = graph.Floor(graph.Div(levels, two))
        planes.append(graph.Unsqueeze(_packed(graph, graph.Sub(levels, graph.Mul(higher, two)), n_bits), [1]))
        levels = higher
    return graph.Concat(*planes, axis=1)
