"""An ONNX graph under construction, whose tensors take Python's operators."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd._version import __version__
from fastsgd.core.errors import import_extra

_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8  # The least for those, so that older runtimes open the file.


@dataclass(frozen=True)
class Tensor:
    """Operators broadcast as NumPy's do. `/` on integers drops the remainder."""

    graph: "Graph"
    name: str
    dtype: type

    def apply(self, op: str, *others: Any, dtype: type | None = None, **attributes: Any) -> "Tensor":
        """Plain values among `others` become constants of this tensor's type."""
        inputs = [
            other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype) for other in others
        ]
        return self.graph.node(op, [self, *inputs], dtype or self.dtype, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __mod__(self, other: Any) -> "Tensor":
        return self.apply("Mod", other)

    def __xor__(self, other: Any) -> "Tensor":
        return self.apply("BitwiseXor", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply("MatMul", other)

    def __ge__(self, other: Any) -> "Tensor":
        return self.apply("GreaterOrEqual", other, dtype=np.bool_)

    def exceeds(self, size: float) -> "Tensor":
        return self.apply("Abs").apply("Greater", size, dtype=np.bool_)

    def is_nan(self) -> "Tensor":
        return self.apply("IsNaN", dtype=np.bool_)

    def where(self, condition: "Tensor", other: Any) -> "Tensor":
        """`other` where the condition holds, and else this."""
        return self.graph.node("Where", [condition, self.graph.constant(other, self.dtype), self], self.dtype)

    def clip(self, low: float, high: float) -> "Tensor":
        return self.apply("Max", low).apply("Min", high)

    def cast(self, dtype: type) -> "Tensor":
        return self.apply("Cast", dtype=dtype, to=self.graph.element_type(dtype))

    def along(self, op: str, axis: int, **attributes: Any) -> "Tensor":
        return self.apply(op, self.graph.constant([axis], np.int64), **attributes)

    def rows_of(self, table: np.ndarray) -> "Tensor":
        """For indices (rows, n) into a table (size, outputs), the values (rows, n, outputs)."""
        return self.graph.node("Gather", [self.graph.constant(table, np.float64), self], np.float64)

    def looked_up(self, table: Mapping[Any, int], default: int) -> "Tensor":
        keys = {"keys_strings" if self.dtype is object else "keys_int64s": list(table)}
        values = {"values_int64s": list(table.values()), "default_int64": default}
        return self.graph.node("LabelEncoder", [self], np.int64, domain="ai.onnx.ml", **keys, **values)


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.onnx = import_extra("onnx", "onnx", "Exporting to ONNX")
        taken = set(reserved)
        self._names = (name for at in itertools.count() if (name := f"t{at}") not in taken)
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []

    def element_type(self, dtype: type) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: type, width: int) -> Tensor:
        self._inputs.append(
            self.onnx.helper.make_tensor_value_info(name, self.element_type(dtype), ["rows", width])
        )
        return Tensor(self, name, dtype)

    def output(self, name: str, values: Tensor, width: int) -> None:
        """One of width 1 loses that axis."""
        values, shape = (values.along("Squeeze", 1), ["rows"]) if width == 1 else (values, ["rows", width])
        self._nodes.append(self.onnx.helper.make_node("Identity", [values.name], [name]))
        self._outputs.append(
            self.onnx.helper.make_tensor_value_info(name, self.element_type(values.dtype), shape)
        )

    def constant(self, value: Any, dtype: type) -> Tensor:
        self._constants.append(self.onnx.numpy_helper.from_array(np.asarray(value, dtype), next(self._names)))
        return Tensor(self, self._constants[-1].name, dtype)

    def node(self, op: str, inputs: Sequence[Tensor], dtype: type, **attributes: Any) -> Tensor:
        name = next(self._names)
        self._nodes.append(
            self.onnx.helper.make_node(op, [tensor.name for tensor in inputs], [name], **attributes)
        )
        return Tensor(self, name, dtype)

    def side_by_side(self, tensors: Sequence[Tensor]) -> Tensor:
        return self.node("Concat", tensors, tensors[0].dtype, axis=1)

    def serialised(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self._nodes, "fastsgd", self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fastsgd",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())
