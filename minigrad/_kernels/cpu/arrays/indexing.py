"""Gathers and scatter-adds, by an integer array for each of some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._base.large_arrays import key_for
from minigrad._kernels.cpu.arrays import loops, numpy_loops
from minigrad._kernels.cpu.arrays.elementwise import LONE_TILE
from minigrad._kernels.cpu.arrays.interpreter import FAILED
from minigrad._kernels.cpu.arrays.program import (
    Axis,
    Call,
    Program,
    Tiling,
    can_write,
    corner,
    dense_strides,
    is_distinct,
    merged_axes,
    outermost_first,
    spread_strides,
)
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.runtime import threads
from minigrad._kernels.cpu.runtime.memory import allocator

# Threads share a scatter by bands of its target. Each reads every index, which pays for rows this long.
SHORTEST_BANDED_ROW = 16


class _Space(NamedTuple):
    """The shape of `x[indices]`, the axes of it that the indices span, and everyone's strides in it."""

    shape: Shape
    spanned: range
    strides: list[Shape]  # of the indices, and then of `x`


def _space(x: Array, indices: Sequence[Array], axes: Shape) -> _Space:
    common = np.broadcast(*indices).shape
    rest = [i for i in range(x.ndim) if i not in axes]
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # as in NumPy, for indices that are apart

    def spliced(outside: Sequence[int], inside: Shape) -> Shape:
        return (*outside[:first], *inside, *outside[first:])

    strides = [spliced([0] * len(rest), spread_strides(index, len(common))) for index in indices]
    strides.append(spliced([x.strides[i] for i in rest], (0,) * len(common)))
    return _Space(spliced([x.shape[i] for i in rest], common), range(first, first + len(common)), strides)


def _program(
    tiling: Tiling, x: Array, indices: Sequence[Array], axes: Shape, adds: bool, banded: bool
) -> Program:
    dtypes = [INDEX] * (2 * banded) + [index.dtype for index in indices]
    dtypes += [x.dtype if adds else loops.as_bits(x.dtype)] * 2
    arguments = tiling.arguments(*range(len(dtypes)))
    loop = loops.indexed(adds, banded, loops.kinds_of(arguments, dtypes))
    data = np.array([(x.shape[i], x.strides[i]) for i in axes], np.int64)
    return Program(tiling, [Call(loop._replace(data=data.ctypes.data, owner=data), arguments)])


def gather(x: Array, *indices: Array, axes: Shape, order: Any) -> Callable[..., Array]:
    shape, _, every = _space(x, indices, axes)
    like = corner(x)[key_for(x, [np.zeros_like(corner(index)) for index in indices], axes)]
    layout = range(len(shape)) if order == "C" else outermost_first(like.strides)
    strides = dense_strides(shape, layout, x.itemsize)
    merged, allocate = merged_axes(shape, [*every, strides], layout), allocator(shape, x.dtype, strides)
    columns = min(merged[-1].size, LONE_TILE)
    program = _program(Tiling(merged, LONE_TILE // columns, columns), x, indices, axes, False, False)

    def run(x: Array, *indices: Array) -> Array:
        if program.run(*indices, x, out := allocate()) & FAILED:
            return x[key_for(x, indices, axes)]  # raises NumPy's error for the index
        return out

    return run


def _plan_scatter(
    total: Array, values: Array, indices: Sequence[Array], axes: Shape, bands: int
) -> tuple[Program, tuple[Array, ...]]:
    shape, spanned, every = _space(total, indices, axes)
    strides = np.broadcast_to(values, shape).strides
    # Each element gets its values in the order of the indices. The other axes follow the target's memory.
    rest = [i for i in outermost_first(every[-1]) if i not in spanned]
    inner = rest[-1:] if rest and every[-1][rest[-1]] == total.itemsize else []
    order = [*rest[: len(rest) - len(inner)], *spanned, *inner]
    merged = merged_axes(shape, [*every, strides], order, spanned)
    bounds: tuple[Array, ...] = ()
    columns = merged[-1]
    alone = not any(axis.independent and axis.size > 1 for axis in merged[:-1])
    if bands > 1 and alone and columns.independent and columns.size >= SHORTEST_BANDED_ROW:
        edges = np.arange(bands + 1, dtype=np.int64) * total.shape[axes[0]] // bands
        merged = [axis._replace(steps=(0, 0, *axis.steps)) for axis in merged]
        merged.insert(0, Axis(bands, (edges.itemsize,) * 2 + (0,) * (len(every) + 1)))
        bounds = edges[:-1], edges[1:]
    tiling = Tiling(merged, max(1, LONE_TILE // columns.size), columns.size)
    return _program(tiling, total, indices, axes, True, bool(bounds)), bounds


def scatter_add(total: Array, values: Array, *indices: Array, axes: Shape) -> Callable[..., None] | None:
    try:
        program, bounds = _plan_scatter(total, values, indices, axes, threads.get_num_threads())
    except ValueError:  # the values do not broadcast
        return None

    def run(total: Array, values: Array, *indices: Array) -> None:
        if not can_write(total, values, *indices):
            np.add.at(total, key_for(total, indices, axes), values)
        elif (errors := program.run(*bounds, *indices, total, values)) & FAILED:
            total[key_for(total, indices, axes)]  # raises NumPy's error for the index
        elif errors:
            numpy_loops.report_errors(b"at", errors)

    return run if is_distinct(total) else None
