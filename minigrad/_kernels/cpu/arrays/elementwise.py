"""Planning a list of elementwise steps for arrays of given shapes and strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._base.large_arrays import SLOW, SLOWNESS
from minigrad._kernels.cpu.arrays import loops, numpy_loops
from minigrad._kernels.cpu.arrays.program import (
    WORKSPACE,
    Argument,
    Axis,
    Call,
    Program,
    Tiling,
    merged_axes,
    outermost_first,
    spread_strides,
)
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE

# Elements in a tile: few enough for intermediate values to stay in the nearest cache, where there are any.
TILE, LONE_TILE = 2048, 8192
# Shorter rows are copied end to end, which costs less than calling NumPy's loop for each.
SHORT_ROW = 128
# The rows and columns of a tile that is transposed.
SQUARE = 64
MOST_STEPS = 24  # so that their values fit in the workspace


class Step(NamedTuple):
    """A ufunc, a vector formula, "cast" or "where". An input is a step's place, or `~i` for operand `i`."""

    function: Any
    inputs: tuple[int, ...]
    dtypes: tuple[DType, ...]  # of the inputs and the result


def _tiling(axes: list[Axis], itemsizes: Sequence[int], size: int) -> Tiling:
    inner = axes[-1]
    for array, itemsize in enumerate(itemsizes):
        if abs(inner.steps[array]) > itemsize:
            for i, axis in enumerate(axes[:-1], -len(axes)):
                if axis.steps[array] == itemsize:
                    columns = min(inner.size, SQUARE * max(1, SQUARE // axis.size))
                    return Tiling(axes, min(axis.size, SQUARE * max(1, SQUARE // columns)), columns, i)
    if inner.size >= size:
        return Tiling(axes, 1, size)
    row_axis = -2
    if axes[-2].size * inner.size < SHORT_ROW:
        row_axis = max(range(-len(axes), -1), key=lambda i: axes[i].size)
    return Tiling(axes, min(axes[row_axis].size, size // inner.size), inner.size, row_axis)


def _copy(source: Argument, target: Argument, dtype: DType) -> Call:
    bits = loops.as_bits(dtype)
    if source.row_step == target.step == dtype.itemsize < abs(source.step):
        return Call(loops.transposing_copy(bits), (source, target))
    return Call(loops.elementwise("cast", loops.kinds_of((source, target), (bits, bits))), (source, target))


def _call(step: Step, arguments: list[Argument]) -> Call:
    function, _, dtypes = step
    if function == "cast" and dtypes[0] == dtypes[1]:
        return _copy(arguments[0], arguments[1], dtypes[0])
    if function == "where":
        dtypes = (dtypes[0], *map(loops.as_bits, dtypes[1:]))
    if callable(function) and not isinstance(function, np.ufunc):
        return Call(loops.vectorized(function, loops.kinds_of(arguments, dtypes)), arguments, SLOWNESS // 2)
    if isinstance(function, str):
        return Call(loops.elementwise(function, loops.kinds_of(arguments, dtypes)), arguments)
    loop = numpy_loops.find(function, dtypes)
    assert loop is not None
    return Call(loop, arguments, SLOWNESS if function in SLOW else 1)


def plan(
    steps: Sequence[Step],
    results: Sequence[int],
    operands: Sequence[Array],
    shape: Shape,
    strides: list[Shape],
) -> Program:
    """A program for the operands, and then for `results` with this shape and these strides."""
    every = [*(spread_strides(x, len(shape)) for x in operands), *strides]
    itemsizes = [x.itemsize for x in operands] + [steps[i].dtypes[-1].itemsize for i in results]
    axes = merged_axes(shape, every, outermost_first(strides[0]))
    lone = len(steps) == 1 and steps[0].function not in SLOW and axes[-1].size >= SHORT_ROW
    tiling = _tiling(axes, itemsizes, LONE_TILE if lone else TILE)
    places = {~i: tiling.argument(i) for i in range(len(operands))}
    places |= {step: tiling.argument(i) for i, step in enumerate(results, len(operands))}
    short = (
        tiling.columns < SHORT_ROW and tiling.has_whole_rows and places[results[0]].is_flat(tiling.columns)
    )
    calls: list[Call] = []
    free: list[Argument] = []
    used = 0

    def temporary(dtype: DType) -> Argument:
        nonlocal used
        for x in free:
            if x.step == dtype.itemsize:
                free.remove(x)
                return x
        # An extra line, since tiles a page apart would share their cache sets.
        lines = math.ceil(tiling.rows * tiling.columns * dtype.itemsize / CACHE_LINE) + 1
        used += lines * CACHE_LINE
        return Argument(WORKSPACE, used - lines * CACHE_LINE, dtype.itemsize, tiling.columns * dtype.itemsize)

    last_uses = {value: i for i, step in enumerate(steps) for value in step.inputs}
    for i, step in enumerate(steps):
        copies = step.function == "cast" and step.dtypes[0] == step.dtypes[1]
        for value, dtype in zip(() if copies else step.inputs, step.dtypes, strict=False):
            x = places[value]
            repeated = short and callable(step.function) and not x.is_flat(tiling.columns)
            if repeated or x.step not in (0, dtype.itemsize):
                places[value] = temporary(dtype)
                calls.append(_copy(x, places[value], dtype))
        if i not in places:
            places[i] = temporary(step.dtypes[-1])
        calls.append(_call(step, [places[value] for value in (*step.inputs, i)]))
        free += [places[x] for x in set(step.inputs) if last_uses[x] == i and places[x].array == WORKSPACE]
    return Program(tiling, calls)
