"""The threaded matrix product, under `matmul`, linear layers and every pass of convolution.

Its batch, its rows and its summed dimension (the depth) each run over any number of axes of a strided view.
So it multiplies the sliding windows of an image where they lie, with no im2col copy.
"""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.products.gemm import BAND_ROWS, DEPTH, PANEL, TILE_ROWS, multiply, pack
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block, inline, kernel, subroutine
from minigrad._kernels.cpu.runtime.layout import aligned
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    address,
    advance,
    carve,
    fma,
    full,
    lanes,
    load,
    scratch,
    store,
    sum_lanes,
)
from minigrad._kernels.cpu.runtime.work_stealing import call

BLOCK_ROWS = 32 * BAND_ROWS  # the most rows of the result that one item covers
# A deep product with a small result is cut into slabs of depth, to give every thread an item. The cut
# follows from the shapes alone, so the rounding does not depend on the number of threads.
ENOUGH_TILES, MOST_SLABS, SHALLOWEST_SLAB = 1024, 32, 4 * DEPTH
LANEWISE_ROWS, LANEWISE_BLOCK = 3, 192

Form: TypeAlias = Literal["matrices", "lanes", "dots"]
# The address of `function(job, first row, end row, [first column, columns])`, and its job. It is called on
# each finished block of the result, while that is still in the cache.
Epilogue: TypeAlias = tuple[int, int]

# A plan is a table of integers. Its first row holds the sizes, and each other row is a walk through an array.
_SIZES, _OUT_BATCH, _A_BATCH, _B_BATCH, _OUT_ROWS, _A_ROWS, _A_DEPTH, _B_DEPTH = range(8)


def _walk(shape: Shape, strides: Shape, itemsize: int) -> list[int]:
    """Several axes read as one: their number, then the size and step of each, from the innermost out."""
    axes: list[int] = []
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if axes and stride == axes[-2] * axes[-1] * itemsize:
            axes[-2] *= size
        elif size > 1:
            axes += [size, stride // itemsize]
    return [len(axes) // 2, *axes] if axes else [1, 1, 0]


@inline
def _offset(walk: Pointer, index: int) -> int:
    offset = 0
    for axis in range(walk[0]):
        size = walk[2 * axis + 1]
        offset, index = offset + index % size * walk[2 * axis + 2], index // size
    return offset


@subroutine
def _list_offsets(offsets: Pointer, walk: Pointer, first: int, count: int) -> None:
    """Where `count` entries of a walk lie, from `first` on."""
    size, step, done = walk[1], walk[2], 0
    run = size - first % size
    while done < count:
        offset = _offset(walk, first + done)
        for entry in range(min(run, count - done)):
            offsets[done + entry] = offset + entry * step
        done, run = done + run, size


@kernel(outputs=1, workspace=True)
def _product(
    start: int,
    stop: int,
    out: Array,
    a: Array,
    b: Array,
    bias: Array,
    plan: Array,
    epilogue: int,
    job: int,
    workspace: Pointer,
) -> None:
    """An item is one block of one matrix of one slab of `out`."""
    n = address(plan, (_SIZES,))
    slabs, batch, all_rows, all_columns, all_depth = n[0], n[1], n[2], n[3], n[4]
    block_rows, block_columns, block_depth, column_step, slab_step = n[5], n[6], n[7], n[8], n[9]
    down, across = ceil_div(all_rows, block_rows), ceil_div(all_columns, block_columns)
    deep = ceil_div(all_depth, block_depth)
    a_rows, out_rows = scratch(0, BLOCK_ROWS), scratch(0, BLOCK_ROWS)
    a_steps, b_steps = scratch(0, DEPTH), scratch(0, DEPTH)
    panel, band = carve(workspace, a, 0), carve(workspace, a, PANEL)

    for item in range(start, stop):
        slab, matrix = item // (across * down * batch), item // (across * down) % batch
        top, left = item // across % down * block_rows, item % across * block_columns
        rows, columns = min(block_rows, all_rows - top), min(block_columns, all_columns - left)
        _list_offsets(a_rows, address(plan, (_A_ROWS,)), top, rows)
        _list_offsets(out_rows, address(plan, (_OUT_ROWS,)), top, rows)
        corner = slab * slab_step + _offset(address(plan, (_OUT_BATCH,)), matrix) + left
        out_start, biases = advance(address(out, (0,)), corner), address(bias, (matrix * all_columns + left,))
        a_start = advance(address(a, (0,)), _offset(address(plan, (_A_BATCH,)), matrix))
        b_start = advance(address(b, (0,)), _offset(address(plan, (_B_BATCH,)), matrix) + left * column_step)
        first = deep * slab // slabs
        for block in range(first, deep * (slab + 1) // slabs):
            depth = min(block_depth, all_depth - block * block_depth)
            _list_offsets(a_steps, address(plan, (_A_DEPTH,)), block * block_depth, depth)
            _list_offsets(b_steps, address(plan, (_B_DEPTH,)), block * block_depth, depth)
            pack(panel, b_start, b_steps, column_step, depth, columns)
            sizes = (rows, columns, depth, block == 0 and bias.size > 0, block > first)
            multiply(band, out_start, out_rows, a_start, a_rows, a_steps, panel, biases, *sizes)
        if epilogue:
            b_steps[0], b_steps[1] = left, columns
            call(epilogue, job, top, top + rows, b_steps)


@kernel(outputs=0)
def _finish(start: int, stop: int, epilogue: int, job: int, columns: int) -> None:
    span = scratch(0, 2)
    span[0], span[1] = 0, columns
    call(epilogue, job, start, stop, span)


@kernel(outputs=1)
def _lanewise(start: int, stop: int, out: Array, a: Array, b: Array, bias: Array, plan: Array) -> None:
    """As `_product`, but each column has its own `a`, one element on from the last column's."""
    n = address(plan, (_SIZES,))
    slabs, batch, all_rows, columns, all_depth = n[0], n[1], n[2], n[3], n[4]
    block_rows, block_depth, slab_step, summed = n[5], n[7], n[9], n[10] > 0
    down, deep, zero = ceil_div(all_rows, block_rows), ceil_div(all_depth, block_depth), full(a, 0)
    a_rows, out_rows = scratch(0, BLOCK_ROWS), scratch(0, BLOCK_ROWS)
    a_steps, b_steps = scratch(0, DEPTH), scratch(0, DEPTH)
    sums, starts = scratch(zero, LANEWISE_ROWS), scratch(address(a, (0,)), LANEWISE_ROWS)

    for item in range(start, stop):
        slab, top, matrix = item // (batch * down), item // batch % down * block_rows, item % batch
        rows, first = min(block_rows, all_rows - top), deep * slab // slabs
        _list_offsets(a_rows, address(plan, (_A_ROWS,)), top, rows)
        _list_offsets(out_rows, address(plan, (_OUT_ROWS,)), top, rows)
        out_start = advance(
            address(out, (0,)), slab * slab_step + _offset(address(plan, (_OUT_BATCH,)), matrix)
        )
        a_start = advance(address(a, (0,)), _offset(address(plan, (_A_BATCH,)), matrix))
        b_start = advance(address(b, (0,)), _offset(address(plan, (_B_BATCH,)), matrix))
        for block in range(first, deep * (slab + 1) // slabs):
            depth, biased = min(block_depth, all_depth - block * block_depth), block == 0 and bias.size > 0
            _list_offsets(a_steps, address(plan, (_A_DEPTH,)), block * block_depth, depth)
            _list_offsets(b_steps, address(plan, (_B_DEPTH,)), block * block_depth, depth)
            for row in range(0, rows, LANEWISE_ROWS):
                for j in range(0, columns, lanes(a)):
                    for i in range(LANEWISE_ROWS):
                        sums[i], starts[i] = zero, advance(a_start, a_rows[min(row + i, rows - 1)] + j)
                    for k in range(depth):
                        factors = load(advance(b_start, b_steps[k] + j), columns - j, zero)
                        for i in range(LANEWISE_ROWS):
                            sums[i] = fma(
                                load(advance(starts[i], a_steps[k]), columns - j, zero), factors, sums[i]
                            )
                    for i in range(LANEWISE_ROWS):
                        if row + i < rows and summed:
                            at = advance(out_start, out_rows[row + i])
                            if block == first and j == 0:
                                at[0] = bias[matrix] if biased else 0
                            at[0] += sum_lanes(sums[i])
                        elif row + i < rows:
                            at = advance(out_start, out_rows[row + i] + j)
                            base = address(bias, (matrix * columns + j,)) if biased else at
                            before = load(base, columns - j, zero) if biased or block > first else zero
                            store(at, columns - j, sums[i] + before)


def _blocks(matrices: int, rows: int, columns: int, width: int, most: int, workers: int) -> tuple[int, int]:
    """The rows and columns of an item. Smaller ones share out better, but copy `b` or read `a` more often."""

    def time(block: tuple[int, int]) -> float:
        items = matrices * ceil_div(rows, block[0]) * ceil_div(columns, block[1])
        rounds = ceil_div(items, workers) + (workers > 1) / 8  # some thread always starts late
        return rounds * (block[0] + 12) * (block[1] + width // 2)

    heights = {even_block(rows, BLOCK_ROWS >> shift, BAND_ROWS) for shift in range(6)}
    widths = {even_block(columns, max(most >> shift, 1) * width, width) for shift in range(4)}
    return min(((height, wide) for height in sorted(heights) for wide in sorted(widths)), key=time)


class _Plan(NamedTuple):
    table: Array
    slabs: int
    items: int
    cost: int


@functools.lru_cache(maxsize=1024)
def _plan(
    shapes: tuple[Shape, Shape], strides: tuple[Shape, ...], size: int, axes: int, form: Form, workers: int
) -> _Plan:
    """`shapes` are those of `out` and `b`, and `size` is that of an element."""
    outer, inner, columns, width = shapes[0][:-1], shapes[1][axes:-1], shapes[1][-1], VECTOR_BYTES // size
    batch, rows, depth = math.prod(outer[:axes]), math.prod(outer[axes:]), math.prod(inner)
    tiles = batch * ceil_div(rows, TILE_ROWS) * ceil_div(columns, width)
    slabs = max(1, min(ENOUGH_TILES // tiles, MOST_SLABS, depth // SHALLOWEST_SLAB))
    slabs = 1 << slabs.bit_length() - 1  # this shares out evenly on most machines
    block_depth = even_block(depth, DEPTH, 1 if slabs > 1 or depth <= DEPTH else 16)
    if form == "matrices":
        block = _blocks(slabs * batch, rows, columns, width, PANEL // block_depth, workers)
    else:
        block = even_block(rows, LANEWISE_BLOCK), columns
    out, a, b = strides
    if slabs > 1:  # the kernel writes to a dense stack of partial results
        out = tuple(size * math.prod(shapes[0][axis + 1 :]) for axis in range(len(out)))
    walks = [(outer[:axes], each[:axes]) for each in (out, a, b)]
    walks += [(outer[axes:], each[axes : len(outer)]) for each in (out, a)]
    walks += [(inner, a[len(outer) :][: len(inner)]), (inner, b[axes:-1])]
    sizes = [slabs, batch, rows, columns, depth, *block, block_depth, b[-1] // size, math.prod(shapes[0])]
    lines = [[*sizes, form == "dots"], *(_walk(*walk, size) for walk in walks)]
    longest = max(map(len, lines))
    table = np.array([line + [0] * (longest - len(line)) for line in lines], np.intp)
    items = slabs * batch * ceil_div(rows, block[0]) * ceil_div(columns, block[1])
    return _Plan(table, slabs, items, TILE_ROWS * tiles * (depth + 10))


def _start(x: Array) -> Array:
    """A vector that starts where `x` does, so that one compilation serves any number of axes."""
    return x[(0,) * (x.ndim - 1)]


def contract(
    out: Array,
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    batch_axes: int = 0,
    form: Form = "matrices",
    epilogue: Epilogue = (0, 0),
) -> None:
    """Fill `out` with `bias` plus a sum over `k`. `batch`, `row` and `k` each stand for any number of axes.

    matrices   out[batch, row, n] = bias[batch, n] + sum(a[batch, row, k] * b[batch, k, n])
    lanes      out[batch, row, n] = bias[batch, n] + sum(a[batch, row, k, n] * b[batch, k, n])
    dots       out[batch, row, 0] = bias[batch] + sum(a[batch, row, k, n] * b[batch, k, n]), over n as well

    The arrays are aligned and not empty. Any strides will do, but n is dense except in the `b` of matrices.
    An `epilogue` is for one product of matrices.
    """
    shapes, strides = (out.shape, b.shape), (out.strides, a.strides, b.strides)
    plan = _plan(shapes, strides, out.itemsize, batch_axes, form, threads.get_num_threads())
    parts = out if plan.slabs == 1 else memory.empty((plan.slabs, *out.shape), out.dtype)
    biases = _start(a)[:0] if bias is None else aligned(bias).ravel()
    arrays = (_start(parts), _start(a), _start(b), biases, plan.table)
    if form == "matrices":
        _product.run(*arrays, *(epilogue if plan.slabs == 1 else (0, 0)), count=plan.items, cost=plan.cost)
    else:
        _lanewise.run(*arrays, count=plan.items, cost=plan.cost)
    if plan.slabs > 1:
        with np.errstate(all="ignore"):
            parts.sum(axis=0, out=out)
        if epilogue[0]:
            _finish.run(*epilogue, out.shape[-1], count=out.size // out.shape[-1], cost=out.size)


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias` for matrices, or stacks of them that broadcast, of one dtype and not empty."""
    a, b = aligned(a), aligned(b)
    if b.ndim == 2:  # the whole stack is rows of one product
        out = memory.empty((*a.shape[:-1], b.shape[1]), a.dtype)
        contract(out, a, b, bias)
        return out
    batch = a.shape[:-2]
    if batch != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    out = memory.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    biases = None if bias is None else np.broadcast_to(bias, (*batch, b.shape[-1]))
    contract(out, a, b, biases, batch_axes=len(batch))
    return out
