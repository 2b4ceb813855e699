"""Convolution as a matrix product whose left side is the sliding windows, read where they lie.

The right side is packed a strip at a time, just before use and into the nearest cache. So no copy of a weight
outlives the call, or even reaches memory.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution.axes import Window, column
from minigrad._kernels.cpu.convolution.copies import (
    BY_COLUMN,
    Padding,
    dense_steps,
    offsets,
    order_of,
    pack,
    transpose,
    zeros,
)
from minigrad._kernels.cpu.convolution.plans import Plan, planned, shared
from minigrad._kernels.cpu.convolution.tiles import (
    NARROW_ROWS,
    ROWS,
    SPARE,
    multiply,
    multiply_dots,
    strip_width,
)
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    itemsize,
    join,
    scratch,
    store,
)

DEPTH = 256  # terms summed in registers before they join the result
PANEL = 128  # columns that are packed together where they are neighbours in memory
BLOCK_ROWS, BAND_ROWS = 480, 240  # the most in an item, and in one that copies them
# A deep product with a small result is cut into slabs of depth, to give every thread an item. The cut
# follows from the shapes alone, so the rounding does not depend on the number of threads.
ENOUGH_TILES, MOST_SLABS, SHALLOWEST_SLAB = 1024, 32, 4 * DEPTH


def _walk(shape: Shape, steps: Shape) -> Array:
    """Several axes as runs of evenly spaced entries: a run's length, its step, and where each run starts."""
    axes = [(size, step) for size, step in zip(shape, steps, strict=True) if size > 1]
    length, step = axes.pop() if axes else (1, 1)
    while axes and axes[-1][1] == length * step:
        length *= axes.pop()[0]
    return np.concatenate([(length, step), offsets(*zip(*axes, (1, 0), strict=True))])


@shared
def _list_offsets(table: Pointer, walk: Pointer, first: int, count: int) -> None:
    """Where `count` entries of a walk lie, from `first` on, and then `SPARE` zeros."""
    size, step = walk[0], walk[1]
    ramp = join(tuple(step * i for i in range(4)))
    for run in range(first // size, (first + count - 1) // size + 1):
        shift, base = run * size - first, walk[2 + run]
        for i in range(max(-shift, 0), min(size, count - shift), 4):
            store(table + (shift + i), 4, ramp + (base + i * step))
    for i in range(SPARE):
        table[count + i] = 0


@planned
def _product(
    start: int, stop: int, workspace: Pointer, p: Any, out: Pointer, a: Pointer, b: Pointer, bias: Pointer
) -> None:
    """An item is one block of one matrix of one slab of `out`."""
    a_rows, out_rows = scratch(0, BLOCK_ROWS + SPARE), scratch(0, BLOCK_ROWS + SPARE)
    a_steps, b_steps = scratch(0, DEPTH + SPARE), scratch(0, DEPTH + SPARE)
    panel, band, width = workspace, workspace + DEPTH * (PANEL + 16), strip_width(itemsize(out))
    for item in range(start, stop):
        corners, block = p.corners + item % p.matrices * 4, item // p.matrices
        left, top = block % p.across * p.block_columns, block // p.across % p.down * p.block_rows
        slab, rows = block // p.across // p.down, min(p.block_rows, p.rows - top)
        right, first = min(left + p.block_columns, p.columns), p.deep * slab // p.slabs
        target, filters, biases = out + (slab * p.slab_step + corners[0]), b + corners[2], bias + corners[3]
        _list_offsets(a_rows, p.a_rows, 0 if p.copies else top, rows)
        _list_offsets(out_rows, p.out_rows, top, rows)
        for part in range(first, p.deep * (slab + 1) // p.slabs):
            depth, adds, source = (
                min(p.block_depth, p.depth - part * p.block_depth),
                part - first,
                a + corners[1],
            )
            _list_offsets(a_steps, p.a_steps, part * p.block_depth, depth)
            _list_offsets(b_steps, p.b_steps, part * p.block_depth, depth)
            if p.dots:
                operands = source, a_rows, a_steps, filters, b_steps
                multiply_dots(target, out_rows, *operands, biases, adds, rows, depth)
                continue
            if p.copies:
                pack(band, BAND_ROWS, source + top, a_steps, a_rows, BY_COLUMN, depth, rows)
                _list_offsets(a_steps, p.band_steps, 0, depth)
                source = band
            for edge in range(left, right, p.panel):
                pack(
                    panel,
                    p.pitch,
                    filters,
                    b_steps,
                    p.places + edge,
                    p.order,
                    depth,
                    min(p.panel, right - edge),
                )
                for j in range(edge, min(edge + p.panel, right), width):
                    factors = source, a_rows, a_steps, panel + (j - edge), p.pitch
                    multiply(
                        target + j, out_rows, *factors, biases + j, adds, rows, min(width, right - j), depth
                    )


class _Axes(NamedTuple):
    """The axes that make up the rows or the depth, with their steps through each of two arrays."""

    shape: Shape
    first: Shape
    second: Shape


def _slabs(matrices: int, rows: int, columns: int, depth: int, itemsize: int) -> int:
    tiles = matrices * ceil_div(rows, ROWS) * ceil_div(columns, strip_width(itemsize))
    slabs = max(1, min(ENOUGH_TILES // tiles, MOST_SLABS, depth // SHALLOWEST_SLAB))
    return 1 << slabs.bit_length() - 1  # this shares out evenly on most machines


def _plan(
    corners: Array, rows: _Axes, depth: _Axes, places: Array, itemsize: int, workers: int,
    slabs: int = 1, slab_step: int = 0, dots: bool = False,
) -> Plan:  # fmt: skip
    """`rows` go through `out` and `a`, and `depth` through `a` and `b`.

    `corners` has a row for each matrix, which says where it starts in `out`, `a`, `b` and the bias.
    `places` are those of the columns in `b`.
    """
    columns = len(places)
    height, terms, width = math.prod(rows.shape), math.prod(depth.shape), strip_width(itemsize)
    a_rows, b_steps = _walk(rows.shape, rows.second), _walk(depth.shape, depth.second)
    # Each step through a transposed `a` is to a far cache line, often of the same set.
    copies = tuple(a_rows[:2]) == (height, 1) and columns > 2 * width and height > 64
    unit, matrices = ROWS if 2 * columns > width else NARROW_ROWS, len(corners) * slabs

    def time(block: Shape) -> float:
        """Smaller blocks share out better, but pack `b` or read `a` more often."""
        items = matrices * ceil_div(height, block[0]) * ceil_div(columns, block[1])
        rounds = ceil_div(items, workers) + (workers > 1) / 8  # some thread always starts late
        return rounds * (block[0] + 12) * (block[1] + width // 2)

    # A block of `a` stays in the second cache while the strips pass by.
    most = BAND_ROWS if copies or (terms > DEPTH // 2 and 1 in depth.first[-1:]) else BLOCK_ROWS
    heights = {min(most, even_block(height, most >> shift, unit)) for shift in range(5)}
    widths = {ceil_div(columns, parts * width) * width for parts in (1, 2, 4, 8, 16, 32)}
    block_rows, block_columns = min(itertools.product(sorted(heights), sorted(widths)), key=time)
    block_depth = even_block(terms, DEPTH, 1 if slabs > 1 else 16)
    down, across = ceil_div(height, block_rows), ceil_div(columns, block_columns)
    order = order_of(np.array([0, b_steps[1] if b_steps[0] == terms else 0]), places)
    panel = min(PANEL, block_columns) if order == BY_COLUMN else width
    cost = len(corners) * (height + 12) * ceil_div(columns, width) * (terms + 10)
    return Plan(
        matrices * down * across, cost, corners=corners, matrices=len(corners), slabs=slabs,
        slab_step=slab_step, rows=height, block_rows=block_rows, down=down, columns=columns,
        block_columns=block_columns, across=across, depth=terms, block_depth=block_depth,
        deep=ceil_div(terms, block_depth), out_rows=_walk(rows.shape, rows.first), a_rows=a_rows,
        a_steps=_walk(depth.shape, depth.first), b_steps=b_steps, copies=copies, dots=dots,
        band_steps=_walk((DEPTH,), (BAND_ROWS,)),
        places=places, order=order, panel=panel, pitch=panel | 16 if panel > width else width,
    )  # fmt: skip


def _padding(shape: Shape, steps: Shape, itemsize: int, windows: list[Window]) -> tuple[Padding, list[int]]:
    """The padding that serves all the `windows`, and where each of them starts in its result."""
    margins = np.max([[axis.margins() for axis in window] for window in windows], axis=0)
    overlaps = any(axis.taps > 1 and axis.stride < axis.span(1) for axis in windows[0])
    pad = Padding(shape, steps, itemsize, margins.tolist(), overlaps)
    return pad, [np.dot(margins[:, 0] + column(each, "origin"), pad.steps[2:]) for each in windows]


def convolver(
    windows: list[Window], shape: Shape, steps: Shape, out_shape: Shape, weight_steps: Shape, groups: int,
    itemsize: int, workers: int,
) -> Callable[..., bool]:  # fmt: skip
    """A function of `(out, x, weight, bias)`. `out` is (N, ..., C), and `x` has `shape` and `steps`.

    `weight_steps` are those between groups, outputs, inputs, and the taps of each axis.
    """
    pad, origins = _padding(shape, steps, itemsize, windows)
    (image, channel, *pixel), (out_image, *out_pixel, _) = pad.steps, dense_steps(out_shape)
    inputs, outputs = shape[1] // groups, out_shape[-1] // groups
    by_group = np.outer(range(groups), (outputs, inputs * channel, weight_steps[0], outputs))
    # Few outputs cannot fill a vector, so inputs do. That takes a channels-last copy of the small weight.
    lanes, kernel = REGISTERS.size // itemsize, weight_steps[1:3]
    if dots := groups == 1 == channel and 2 * outputs <= lanes and inputs % lanes == 0:
        order = offsets((outputs, min(kernel), inputs), (kernel[0], 1, kernel[1]))
        by_group = np.outer(range(outputs), (1, 0, min(kernel) * inputs, 1))
        weight_steps = (0, 1, lanes, *[step * inputs for step in weight_steps[3:]])
        inputs, outputs, channel = inputs // lanes, 1, lanes
    alike = defaultdict(list)  # windows of one size are matrices of one product
    for window, origin in zip(windows, origins, strict=True):
        firsts = (
            column(window, "first_output", tuple(out_pixel)),
            column(window, "first_tap", weight_steps[3:]),
        )
        corner = by_group + np.array([sum(firsts[0]), origin, sum(firsts[1]), 0])
        alike[column(window, "outputs"), column(window, "taps")].append(corner)
    window, plans = windows[0], []
    for (size, taps), corners in alike.items():
        out_rows, a_rows = column(window, "output_step", tuple(out_pixel)), column(window, "stride", pixel)
        a_steps, b_steps = column(window, "dilation", pixel), column(window, "tap_step", weight_steps[3:])
        rows = _Axes((shape[0], *size), (out_image, *out_rows), (image, *a_rows))
        depth = _Axes((inputs, *taps), (channel, *a_steps), (weight_steps[2], *b_steps))
        if dots:
            depth = _Axes(*[(*each[1:], each[0]) for each in depth])
        plans.append(
            _plan(
                np.concatenate(corners),
                rows,
                depth,
                np.arange(outputs) * weight_steps[1],
                itemsize,
                workers,
                dots=dots,
            )
        )

    def convolve(out: Array, x: Array, weight: Array, bias: Array) -> bool:
        x, weight = pad(x), weight.take(order) if dots else weight
        for plan in plans:
            _product(plan, out, x, weight, bias)
        return True

    return convolve


def correlator(
    window: Window, shape: Shape, steps: Shape, outputs: int, groups: int, examples: int, itemsize: int,
    workers: int,
) -> Callable[[Array, Array], Array]:  # fmt: skip
    """A function from a dense (N, ..., C) gradient and `x` to the weight's gradient, in C order.

    The batch is that of so many `examples`, each of which gets its own.
    """
    pad, (origin,) = _padding(shape, steps, itemsize, [window])
    (image, channel, *pixel), taps = pad.steps, column(window, "taps")
    pixels = (shape[0] // examples, *column(window, "outputs"))
    x_steps, g_steps = (image, *column(window, "stride", pixel)), dense_steps((*pixels, outputs))[:-1]
    inputs, columns, matrices = shape[1] // groups, outputs // groups, (examples, groups)
    terms = inputs * math.prod(taps)
    places = offsets(matrices, (groups * terms * columns, terms * columns))
    in_x = origin + offsets(matrices, (pixels[0] * image, inputs * channel))
    in_g = offsets(matrices, (pixels[0] * g_steps[0], columns))
    dilation, count = column(window, "dilation", pixel), math.prod(pixels)
    # With the windows as columns the result needs no transposing, but several taps must be gathered.
    cheap = (
        inputs >= min(columns, 2 * strip_width(itemsize))
        if terms == inputs
        else columns >= min(192, count // 2)
    )
    if upright := cheap:
        rows, depth = _Axes((columns,), (terms,), (1,)), _Axes(pixels, g_steps, x_steps)
        corners, matrix, in_b = (in_g, in_x), (columns, terms), offsets((inputs, *taps), (channel, *dilation))
    else:
        in_out, *others = dense_steps((inputs, *taps, columns))[:-1]
        rows, depth = (
            _Axes((*taps, inputs), (*others, in_out), (*dilation, channel)),
            _Axes(pixels, x_steps, g_steps),
        )
        corners, matrix, in_b = (in_x, in_g), (terms, columns), np.arange(columns)
    slabs, table = (
        _slabs(len(places), *matrix, count, itemsize),
        np.column_stack([places, *corners, 0 * places]),
    )
    plan = _plan(table, rows, depth, in_b, itemsize, workers, slabs, len(places) * terms * columns)

    def correlate(g: Array, x: Array) -> Array:
        parts = memory.empty((slabs, len(places), *matrix), g.dtype)
        _product(plan, parts, *((g, pad(x)) if upright else (pad(x), g)), zeros(matrix[1], g.dtype))
        return sum_slabs(parts) if upright else transpose(sum_slabs(parts))

    return correlate


def sum_slabs(parts: Array) -> Array:
    if len(parts) == 1:
        return parts[0]
    with np.errstate(all="ignore"):
        return parts.sum(axis=0)
