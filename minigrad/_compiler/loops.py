"""Running a formula over arrays: merging their axes into few loops, and launching the kernel for those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base import dispatch
from minigrad._base.casting import cast, widen
from minigrad._base.devices import Device, cupy, is_gpu_array
from minigrad._base.dtypes import FLOAT64, Array, Shape, accumulator
from minigrad._base.interrupts import import_module
from minigrad._compiler.symbols import BOOL, Formula

# For each loop, whether an array varies along it.
Spans = tuple[bool, ...]


class Nest(NamedTuple):
    """All that a kernel's source depends on, apart from its formula.

    A kernel cuts its innermost loop into blocks. It writes an output that spans that loop in full, and for
    any other the float64 sum of each block.
    """

    rank: int
    inputs: tuple[Spans, ...]
    summed: tuple[bool, ...]


class _Operand(NamedTuple):
    """How to make an array one of a kernel's inputs."""

    key: tuple[Any, ...] | None  # adds the missing axes, and shortens those that are only a broadcast
    shape: Shape
    gather: bool


class _Launch(NamedTuple):
    kernel: Any
    sizes: Shape
    operands: list[_Operand]
    kept: list[Spans]


class Loop:
    """`formula` at each element of `shape`. Each output is summed, or for booleans or-ed, to its `shapes`."""

    def __init__(
        self, formula: Formula, shape: Shape, order: Shape, shapes: Sequence[Shape], device: Device
    ) -> None:
        self.formula, self.shape, self.order, self.shapes, self.device = formula, shape, order, shapes, device
        self.dtypes = [formula.terms[i].dtype for i in formula.outputs]
        self.undo = None if order == tuple(sorted(order)) else tuple(map(order.index, sorted(order)))
        self.ordered = [tuple(kept[i] for i in order) for kept in shapes]
        self.launches: dict[Any, _Launch] = {}

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        current = dispatch.current()
        if not current.kernels:
            return self.interpret(arrays)
        results = self._launch(arrays)
        if current.check:
            for fast, plain in zip(results, self.interpret(arrays), strict=True):
                dtype = plain.dtype if plain.dtype == BOOL else min(fast.dtype, plain.dtype, key=_width)
                dispatch.compare(
                    dispatch.Call("a fused chain", "its kernel", ()), *(cast(x, dtype) for x in (fast, plain))
                )
        return results

    def sources(self) -> list[str]:
        return list(dict.fromkeys(launch.kernel.source for launch in self.launches.values()))

    def _launch(self, arrays: Sequence[Array]) -> list[Array]:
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
                y = _reduce(y, tuple([axis for axis, keep in enumerate(kept) if not keep]), self.dtypes[i])
            y = y.reshape(self.ordered[i])
            results[i] = y if self.undo is None else y.transpose(self.undo)
        return results  # type: ignore[no-any-return]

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
        with dispatch.loading:
            backend = import_module(f"minigrad._compiler.{self.device.type}")
        nest = Nest(len(sizes), tuple(spans), tuple(not keep[-1] for keep in kept))
        return _Launch(backend.Kernel(self.formula, nest), sizes, operands, kept)

    def interpret(self, arrays: Sequence[Array]) -> list[Array]:
        """The reference for the kernels: one array operation for each term."""
        xp, given = np if self.device.type == "cpu" else cupy(), iter(arrays)
        values: list[Array] = []
        for kind, dtype, args, value in self.formula.terms:
            operands = [values[i] for i in args]
            if kind == "input":
                values.append(next(given))
            elif kind == "number":
                values.append(xp.full((), dtype.type(float.fromhex(value)), dtype))
            elif kind == "cast":
                values.append(widen(operands[0]).astype(dtype))
            else:
                values.append(cast(_function(kind, operands[0])(*map(widen, operands)), dtype))
        results = []
        for position, kept, dtype in zip(self.formula.outputs, self.shapes, self.dtypes, strict=True):
            y = xp.broadcast_to(values[position], self.shape).transpose(self.order).copy()
            y = y if self.undo is None else y.transpose(self.undo)
            if axes := tuple(i for i, n in enumerate(self.shape) if n != kept[i]):
                y = _reduce(y if dtype == BOOL else widen(y).astype(FLOAT64), axes, dtype).reshape(kept)
            results.append(y)
        return results


def _width(dtype: Any) -> int:
    return int(accumulator(dtype).itemsize)


def _reduce(y: Array, axes: Shape, dtype: Any) -> Array:
    return y.any(axes, keepdims=True) if dtype == BOOL else widen(y).sum(axes, keepdims=True)


def _function(name: str, like: Array) -> Callable[..., Array]:
    special = "cupyx.scipy.special" if is_gpu_array(like) else "scipy.special"
    return getattr(np if hasattr(np, name) else import_module(special), name)  # type: ignore[no-any-return]
