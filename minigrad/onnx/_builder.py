"""A list of ONNX nodes, and symbols that add to it with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, HALVES, Array, DType, Shape
from minigrad._base.trees import leaves
from minigrad._graph import Step
from minigrad.onnx._errors import Unsupported

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
END = 2**63 - 1  # a slice's open end

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_COUNTS = {"Shape", "ArgMax", "ArgMin"}
# ONNX Runtime has no float64 kernels for these.
_FLOAT32_ONLY = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv", "ConvTranspose", "Cosh", "Elu",
    "Erf", "GRU", "Gelu", "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid", "HardSwish",
    "InstanceNormalization", "LRN", "LSTM", "LeakyRelu", "Mish", "RNN", "Resize", "Selu", "Sinh", "Softplus",
    "Softsign", "Tan",
}  # fmt: skip


@dataclass
class Node:
    """An ONNX node, or with the kind "Constant" an initializer."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    origin: str  # the op that it came from, and where that ran


def _operator(kind: str, *, swap: bool = False) -> Callable[[Symbol, Any], Symbol]:
    return lambda x, y: x.builder.node(kind, *((y, x) if swap else (x, y)))


@dataclass(eq=False)
class Symbol:
    """A tensor of the graph. Only those that stand for traced values know their shape."""

    builder: Builder
    name: str
    dtype: DType
    shape: Shape = ()

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __matmul__ = _operator("And"), _operator("Or"), _operator("MatMul")
    equals = _operator("Equal")

    def __neg__(self) -> Symbol:
        return self.builder.node("Neg", self)

    def __abs__(self) -> Symbol:
        return self.builder.node("Abs", self)

    def __invert__(self) -> Symbol:
        return self.builder.node("Not", self)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def wide(dtype: DType) -> DType:
    """The dtype to compute in: engines have few kernels for narrow ones."""
    if dtype in HALVES:
        return FLOAT32
    return dtype if dtype.kind == "f" or dtype == np.int32 else INT64


@dataclass
class Builder:
    opset: int
    prefix: str = "/"
    nodes: list[Node] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    narrowed: set[str] = field(default_factory=set)  # the kinds of node that run float64 in float32
    # The step that is being translated: its description, its first result's form, and it in every trace.
    origin: str = ""
    dtype: DType = FLOAT32
    shape: Shape = ()
    peers: Sequence[Step] = ()

    def always(self, test: Callable[[Step], Any]) -> bool:
        """Whether this step passes a test at every traced size. Choices that look at sizes go by this."""
        return all(map(test, self.peers))

    def _append(self, kind: str, inputs: list[str], count: int, attributes: dict[str, Any]) -> list[str]:
        stem = f"{self.prefix}{kind}_{len(self.nodes)}"
        outputs = [f"{stem}_{i}" if i else stem for i in range(count)]
        self.nodes.append(Node(kind, inputs, outputs, attributes, self.origin))
        return outputs

    def constant(self, values: Any, dtype: Any = None, name: str | None = None) -> Symbol:
        if isinstance(values, list | tuple) and any(isinstance(x, Symbol) for x in leaves(values)):
            raise Unsupported("it was given a list of tensors; stack them")
        with np.errstate(over="ignore"):
            array: Array = np.asarray(values) if dtype is None else np.asarray(values).astype(dtype)
        (output,) = self._append("Constant", [], 1, {"value": array, "name": name})
        return Symbol(self, output, array.dtype, array.shape)

    def cast(self, x: Any, dtype: Any) -> Symbol:
        if not isinstance(x, Symbol):
            return self.constant(x, np.dtype(dtype))
        if x.dtype == dtype:
            return x
        (output,) = self._append("Cast", [x.name], 1, {"to": np.dtype(dtype)})
        return Symbol(self, output, np.dtype(dtype), x.shape)

    def several(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Symbol]:
        """A node's outputs. Numbers take the dtype of the first symbol, and lists are int64."""
        dtype = next(x.dtype for x in inputs[kind == "Where" :] if isinstance(x, Symbol))
        if dtype == FLOAT64 and kind in _FLOAT32_ONLY:
            self.narrowed.add(kind)
            narrow = [
                self.cast(x, FLOAT32) if isinstance(x, Symbol) and x.dtype == dtype else x for x in inputs
            ]
            return [self.cast(y, dtype) for y in self.several(kind, count, *narrow, **attributes)]

        def name(x: Any) -> str:
            if x is None or isinstance(x, Symbol):
                return "" if x is None else x.name
            return self.constant(x, INT64 if isinstance(x, list | tuple) else dtype).name

        outputs = self._append(kind, list(map(name, inputs)), count, attributes)
        result = BOOL if kind in _TESTS else INT64 if kind in _COUNTS else dtype
        return [Symbol(self, output, result) for output in outputs]

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Symbol:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def where(self, condition: Symbol, x: Any, y: Any) -> Symbol:
        return self.node("Where", condition, x, y)

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        return self.node("Reshape", x, list(shape), allowzero=int(-1 not in shape))

    def unsqueeze(self, x: Symbol, *axes: int) -> Symbol:
        return self.node("Unsqueeze", x, axes) if axes else x

    def transpose(self, x: Symbol, order: Sequence[int]) -> Symbol:
        return x if list(order) == sorted(order) else self.node("Transpose", x, perm=list(order))

    def part(self, x: Symbol, axis: int, start: int, stop: int = END) -> Symbol:
        return self.node("Slice", x, [start], [stop], [axis])

    def arange(self, count: int) -> Symbol:
        return self.node("Range", 0, self.constant(count, INT64), 1)

    def reduce(self, kind: str, x: Symbol, axes: Sequence[int], keepdims: bool = True) -> Symbol:
        if not axes:  # to ONNX, that would mean all of them
            return x
        if self.opset < 18 and kind != "Sum":
            return self.node(f"Reduce{kind}", x, axes=list(axes), keepdims=int(keepdims))
        return self.node(f"Reduce{kind}", x, list(axes), keepdims=int(keepdims))
