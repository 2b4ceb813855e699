"""Running a formula over GPU arrays: merging their axes into few loops, and launching their kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigrad._base.dtypes import Array, Shape
from minigrad._compiler.fusion.cuda import Kernel, Nest, Spans
from minigrad._compiler.fusion.symbols import Formula


class _Operand(NamedTuple):
    """How to make an array one of a kernel's inputs."""

    key: tuple[Any, ...] | None  # adds the missing axes, and shortens those that are only a broadcast
    shape: Shape
    gather: bool


class _Launch(NamedTuple):
    kernel: Kernel
    sizes: Shape
    operands: list[_Operand]
    kept: list[Spans]


class Loop:
    """`formula` at each element of `shape`. Each output is summed to its `shapes`."""

    def __init__(self, formula: Formula, shape: Shape, order: Shape, shapes: Sequence[Shape]) -> None:
        self.formula, self.shape, self.order, self.shapes = formula, shape, order, shapes
        self.undo = None if order == tuple(sorted(order)) else tuple(map(order.index, sorted(order)))
        self.ordered = [tuple(kept[i] for i in order) for kept in shapes]
        self.launches: dict[Any, _Launch] = {}

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        key = tuple([x.strides for x in arrays])
        if (launch := self.launches.get(key)) is None:
            launch = self.launches[key] = self._plan(arrays)
        inputs = []
        for x, (index, shape, gather) in zip(arrays, launch.operands, strict=True):
            x = x if index is None else x[index]
            x = x if self.undo is None else x.transpose(self.order)
            inputs.append((x.copy() if gather else x).reshape(shape))
        results = launch.kernel(inputs, launch.sizes)
        for i, (y, kept) in enumerate(zip(results, launch.kept, strict=True)):
            if not all(kept):
                y = y.sum(tuple([axis for axis, keep in enumerate(kept) if not keep]), keepdims=True)
            y = y.reshape(self.ordered[i])
            results[i] = y if self.undo is None else y.transpose(self.undo)
        return results

    def _plan(self, arrays: Sequence[Array]) -> _Launch:
        rank, keys, strides = len(self.shape), [], []
        for x in arrays:
            missing = rank - x.ndim
            own = [stride if n > 1 else 0 for n, stride in zip(x.shape, x.strides, strict=True)]
            cuts = [
                slice(None) if stride or n == 1 else slice(1) for n, stride in zip(x.shape, own, strict=True)
            ]
            keys.append((*(None,) * missing, *cuts) if missing or slice(1) in cuts else None)
            strides.append([0] * missing + own)

        # Neighbouring axes make one loop if every array steps through them evenly.
        loops: list[list[int]] = []
        for axis in (axis for axis in self.order if self.shape[axis] > 1):
            outer = loops[-1][-1] if loops else None
            if (
                outer is not None
                and all(steps[outer] == steps[axis] * self.shape[axis] for steps in strides)
                and all((kept[outer] > 1) == (kept[axis] > 1) for kept in self.shapes)
            ):
                loops[-1].append(axis)
            else:
                loops.append([axis])
        sizes = tuple(math.prod(self.shape[axis] for axis in loop) for loop in loops) or (1,)
        spans = [tuple(steps[loop[-1]] != 0 for loop in loops) or (True,) for steps in strides]
        kept = [tuple(shape[loop[-1]] > 1 for loop in loops) or (True,) for shape in self.shapes]
        operands = []
        for x, key, steps, own_spans in zip(arrays, keys, strides, spans, strict=True):
            shape = tuple(n if varies else 1 for n, varies in zip(sizes, own_spans, strict=True))
            operands.append(_Operand(key, shape, bool(loops) and steps[loops[-1][-1]] not in (0, x.itemsize)))
        nest = Nest(len(sizes), tuple(spans), tuple(not keep[-1] for keep in kept))
        return _Launch(Kernel(self.formula, nest), sizes, operands, kept)
