"""One graph for all sizes, from the graphs that several sizes gave.

Python hides where a size came from: `len(x)` is a plain number by the time that an op sees it. So the model
is traced at several sizes. The graphs must have the same nodes, and each constant that differs between them
must follow a simple formula of the graph's own axes at every one. Nodes for that formula then replace it.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from minigrad._base.dtypes import FLOAT64, Array
from minigrad.onnx._builder import END, INT64, Builder, Node, Symbol, wide
from minigrad.onnx._errors import ExportError, Unsupported

# The length of an axis in each trace.
Lengths = tuple[int, ...]


def size_error(origin: str, reason: object) -> ExportError:
    return ExportError(
        f"onnx.export: cannot export {origin} with dynamic axes: {reason}. Export with that axis fixed"
    )


def _same(a: Array, b: Array) -> bool:
    return a is b or (a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes())


def _form(node: Node) -> object:
    if node.kind == "Constant":
        return node.attributes["name"], node.attributes["value"].dtype, node.attributes["value"].ndim
    return node.kind, node.inputs, node.attributes


class Merger:
    def __init__(self, traces: Sequence[Builder], input_names: Sequence[str]) -> None:
        self.traces = traces
        self.builder = Builder(traces[0].opset, prefix="/size/")
        self.axes: dict[Lengths, tuple[str, int]] = {}  # the first tensor to have each varying axis
        self.measured: dict[Lengths, Symbol] = {}
        self.fixed: dict[str, Array] = {}
        for name in input_names:
            self._note_axes(name)

    def run(self) -> list[Node]:
        for nodes in itertools.zip_longest(*(trace.nodes for trace in self.traces)):
            node = next(each for each in nodes if each is not None)
            self.builder.origin = node.origin
            try:
                if any(other is None or _form(other) != _form(node) for other in nodes):
                    raise Unsupported("its settings or its number of axes change with the size")
                self._merge(nodes)
            except Unsupported as reason:
                raise size_error(node.origin, reason) from None
        return self.builder.nodes

    def _merge(self, nodes: Sequence[Node]) -> None:
        node = nodes[0]
        if node.kind == "Constant":
            arrays = [each.attributes["value"] for each in nodes]
            if all(_same(arrays[0], array) for array in arrays):
                self.fixed[node.outputs[0]] = arrays[0]
            else:
                formula = self.builder.cast(self._array(arrays), arrays[0].dtype)
                node = Node("Identity", [formula.name], node.outputs, {}, node.origin)
        elif node.kind == "Slice":
            self._check_bounds(node)
        self.builder.nodes.append(node)
        for name in node.outputs:
            self._note_axes(name)

    def _lengths(self, name: str) -> list[Lengths]:
        return list(zip(*(trace.shapes.get(name, ()) for trace in self.traces), strict=False))

    def _note_axes(self, name: str) -> None:
        for axis, lengths in enumerate(self._lengths(name)):
            if len(set(lengths)) > 1:
                self.axes.setdefault(lengths, (name, axis))

    def _check_bounds(self, node: Node) -> None:
        """Below 100, the length of `x[:100]` could not be told from that of `x`."""
        lengths = self._lengths(node.inputs[0])
        for name in node.inputs[1:3] if lengths else ():
            for axis, bound in zip(self.fixed[node.inputs[3]], self.fixed.get(name, ()), strict=False):
                if min(lengths[axis]) < max(lengths[axis]) <= abs(bound) < END:
                    raise Unsupported(f"the bound {bound} needs an example that is longer than that")

    def _length(self, lengths: Lengths) -> Symbol:
        if lengths not in self.measured:
            g, (name, axis) = self.builder, self.axes[lengths]
            self.measured[lengths] = g.node("Gather", g.node("Shape", Symbol(g, name, INT64)), axis)
        return self.measured[lengths]

    def _products(self) -> Iterator[tuple[Sequence[Lengths], Array]]:
        for count in (1, 2, 3):
            for factors in itertools.combinations_with_replacement(self.axes, count):
                yield factors, np.prod(np.array(factors, float), axis=0)

    def _product(self, factors: Sequence[Lengths]) -> Symbol:
        return functools.reduce(operator.mul, map(self._length, factors))

    def _number(self, numbers: Sequence[Array | int]) -> Symbol:
        """`a * n + b` in integers, or `a * n ** p` in floats, where `n` is a product of lengths."""
        g, values = self.builder, np.array(numbers)
        dtype = FLOAT64 if wide(values.dtype).kind == "f" else INT64
        if all(_same(values[0], value) for value in values):
            return g.constant(values[0], dtype)
        y = values.astype(float)
        for factors, n in self._products():
            low, high = n.argmin(), n.argmax()
            with np.errstate(all="ignore"):
                slope = np.rint((y[high] - y[low]) / (n[high] - n[low]))
                offset = y[low] - slope * n[low]
                if (slope * n + offset == y).all():
                    result = g.cast(self._product(factors), dtype)
                    result = result if slope == 1 else result * slope
                    return result + offset if offset else result
                for power in (1, -1, 0.5, -0.5) if dtype == FLOAT64 else ():
                    scale = y[high] / n[high] ** power
                    if np.allclose(scale * n**power, y, 4 * np.finfo(wide(values.dtype)).eps, 0):
                        return g.node("Pow", g.cast(self._product(factors), dtype), power) * float(scale)
        shown = ", ".join(f"{value:g}" for value in y)
        raise Unsupported(
            f"a number computed in Python ({shown} at the sizes tried) follows no simple formula"
        )

    def _vector(self, rows: Sequence[Sequence[int] | Array]) -> Symbol:
        items = [self.builder.unsqueeze(self._number(column), 0) for column in zip(*rows, strict=True)]
        return self.builder.node("Concat", *items, axis=0)

    def _array(self, arrays: list[Array]) -> Symbol:
        g, shapes = self.builder, [array.shape for array in arrays]
        lengths = list(zip(*shapes, strict=True))
        varying = [axis for axis, each in enumerate(lengths) if len(set(each)) > 1]
        if not varying and arrays[0].size <= 64:
            return g.reshape(self._vector([array.ravel() for array in arrays]), shapes[0])
        filled = [array for array in arrays if array.size]
        largest = max(arrays, key=np.size)
        corner = tuple(slice(1 if axis in varying else None) for axis in range(largest.ndim))
        # Filled with one number, or repeated along the axes that vary.
        if len(filled) == len(arrays) and all((array == array.flat[0]).all() for array in arrays):
            return g.node("Expand", self._number([array.flat[0] for array in arrays]), self._vector(shapes))
        if all((array == largest[corner]).all() for array in filled):
            return g.node("Expand", g.constant(largest[corner]), self._vector(shapes))
        pattern = None
        if len(varying) == 1 and len(filled) == len(arrays) and largest.dtype != bool:
            pattern = self._ramp(arrays, varying[0])
        elif largest.ndim > 1 and min(largest.shape[-2:]) > 1:
            pattern = self._triangles(filled, largest, lengths)
        if pattern is None:
            raise Unsupported(
                f"an array made outside the graph, of shape {shapes[0]}, changes with the size. "
                "Build it with minigrad's ops from arange, zeros, ones or full"
            )
        return g.node("Expand", pattern, self._vector(shapes))

    def _ramp(self, arrays: list[Array], axis: int) -> Symbol | None:
        """Evenly spaced numbers along one axis, as `arange` gives."""
        g, rows = self.builder, [np.moveaxis(array, axis, -1) for array in arrays]
        longest = max(rows, key=np.size)
        step = float(longest.flat[1]) - float(longest.flat[0])
        if not all((row == row.flat[0] + step * np.arange(row.shape[-1])).all() for row in rows):
            return None
        start = self._number([row.flat[0] for row in rows])
        counts = g.node("Range", 0, self._number([row.shape[-1] for row in rows]), 1)
        return g.unsqueeze(g.cast(counts, start.dtype) * step + start, *range(1, longest.ndim - axis))

    def _triangles(self, arrays: list[Array], largest: Array, lengths: list[Lengths]) -> Symbol | None:
        """One number below the diagonal, one on it and one above: a causal mask, or `eye`."""
        g, first = self.builder, largest.reshape(-1, *largest.shape[-2:])[0]
        numbers = first[[1, 0, 0], [0, 0, 1]]
        for array in arrays:
            down, across = np.indices(array.shape[-2:])
            if not (array == numbers[np.sign(across - down) + 1]).all():
                return None
        rows, columns = (g.node("Range", 0, self._number(each), 1) for each in lengths[-2:])
        return g.node("Gather", g.constant(numbers), g.node("Sign", columns - g.unsqueeze(rows, 1)) + 1)
