"""A graph of standard ONNX operators, written as calls: `graph.Add(x, np.float32(1))`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evohash.runtime.extras import require

# Old enough for the runtimes of 2022 on.
OPSET, IR_VERSION = 13, 7


class Graph:
    """A tensor is known by its name. An input that is not a name becomes a constant."""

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
