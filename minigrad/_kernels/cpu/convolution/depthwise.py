"""Convolution with one channel to a group. A vector holds neighbouring channels of one pixel.

Such a layer is bound by memory, so it is not padded first. An item copies the patch under its outputs
into the cache, zeros and all. The batch is the first of four axes, and has one tap.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution.axes import Axis, Window, column
from minigrad._kernels.cpu.convolution.copies import dense_steps, offsets, transpose, zeros
from minigrad._kernels.cpu.convolution.direct import MOST_SLABS, sum_slabs
from minigrad._kernels.cpu.convolution.plans import Plan, planned, shared
from minigrad._kernels.cpu.convolution.tiles import SPARE, get, multiply_lanes
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block, inline
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    join,
    length,
    register,
    scratch,
    store,
)
from minigrad._kernels.cpu.runtime.target import REGISTERS
from minigrad._kernels.cpu.runtime.threads import WORKSPACE_BYTES

PIXEL_BYTES, PATCH_BYTES, MOST_PIXELS = 384, 96 << 10, 512


def fits(window: Window) -> bool:
    """Whether the patch under one output does."""
    return math.prod(axis.span(1) for axis in window) * PIXEL_BYTES <= WORKSPACE_BYTES


@inline
def _dot(indices: Shape, steps: Shape) -> int:
    return indices[0] * steps[0] + (_dot(indices[1:], steps[1:]) if len(indices) > 1 else 0)


@inline
def _stage(p: Any, block: int, patch: Pointer, x: Pointer, channels: int, tables: tuple[Pointer, ...]) -> int:
    """Copy a block's patch. List where its windows start there and where its outputs lie, and count them."""
    corner = tuple(block // p.block_steps[i] % p.blocks[i] * p.block[i] for i in range(4))
    sizes = tuple(min(p.block[i], p.outputs[i] - corner[i]) for i in range(4))
    first = tuple(p.origin[i] + corner[i] * p.stride[i] for i in range(4))
    _, planes, rows, width = tuple((sizes[i] - 1) * p.stride[i] + p.span[i] for i in range(4))
    before, count, (windows, outputs) = min(max(-first[3], 0), width), 0, tables
    end, origin = (
        max(min(p.inputs[3] - first[3], width), before),
        x + (_dot(first, p.x_steps) + before * p.x_steps[3]),
    )
    for n in range(sizes[0]):
        for z in range(planes):
            for y in range(rows):
                inside = 0 <= first[1] + z < p.inputs[1] and 0 <= first[2] + y < p.inputs[2]
                row, after = patch + _dot((n, z, y), p.patch_steps), end if inside else before
                source = origin + _dot((n, z, y), p.x_steps)
                _stage_row(row, p.pitch, source, p.x_steps[3], before, after, width, channels)
        for z in range(sizes[1]):
            for y in range(sizes[2]):
                window = _dot((n, z, y), p.window_steps)
                output = p.first_output + _dot(corner, p.out_steps) + _dot((n, z, y), p.out_steps)
                _progress(windows + count, window, p.window_steps[3], sizes[3])
                _progress(outputs + count, output, p.out_steps[3], sizes[3])
                count += sizes[3]
    for i in range(SPARE):
        windows[count + i] = 0
    return count


@inline
def _progress(table: Pointer, first: int, step: int, count: int) -> None:
    for i in range(0, count, 4):
        store(table + i, 4, join(tuple(step * j for j in range(4))) + (first + i * step))


@shared
def _stage_row(
    row: Pointer, pitch: int, x: Pointer, step: int, before: int, after: int, width: int, channels: int
) -> None:
    """Pixels `before` to `after` are copied, in whole registers, and the others are zeros."""
    lanes, target = length(register(x)), row + before * pitch
    for c in range(0, before * pitch, lanes):
        store(row + c, lanes, register(x))
    runs, run = (1, (after - before) * pitch) if step == pitch == channels else (after - before, channels)
    for j in range(runs):
        for c in range(0, run, lanes):
            store(target + j * pitch + c, lanes, get(x + j * step + c, run - c))
    for c in range(after * pitch, width * pitch, lanes):
        store(row + c, lanes, register(x))


@planned
def _convolve(
    start: int, stop: int, patch: Pointer, p: Any, out: Pointer, x: Pointer, filters: Pointer, bias: Pointer
) -> None:
    """An item is a block of pixels and of channels."""
    windows, outputs = scratch(0, MOST_PIXELS + SPARE), scratch(0, MOST_PIXELS + SPARE)
    for item in range(start, stop):
        c = item % p.across * p.pitch
        channels = min(p.pitch, p.channels - c)
        pixels = _stage(p, item // p.across, patch, x + c, channels, (windows, outputs))
        operands = patch, windows, p.in_patch, filters + c, p.in_filters
        multiply_lanes(out + c, outputs, *operands, bias + c, 0, pixels, channels, p.taps)


@planned
def _correlate(
    start: int, stop: int, patch: Pointer, p: Any, out: Pointer, x: Pointer, g: Pointer, zeros: Pointer
) -> None:
    """An item is a slab of blocks of pixels, and a block of channels."""
    windows, outputs = scratch(0, MOST_PIXELS + SPARE), scratch(0, MOST_PIXELS + SPARE)
    for item in range(start, stop):
        slab, c = item // p.across, item % p.across * p.pitch
        channels, first = min(p.pitch, p.channels - c), p.all_blocks * slab // p.slabs
        sums = out + (slab * p.taps * p.channels + c)
        for block in range(first, p.all_blocks * (slab + 1) // p.slabs):
            pixels = _stage(p, block, patch, x + c, channels, (windows, outputs))
            operands = patch, p.in_patch, windows, g + c, outputs
            multiply_lanes(sums, p.in_filters, *operands, zeros, block - first, p.taps, channels, pixels)


def _block(window: Window, pixel_bytes: int) -> Shape:
    """The outputs of an item. It halves the axis where that copies the fewest pixels twice, until it fits."""
    block = [axis.outputs for axis in window]

    def patch(block: list[int]) -> int:
        return math.prod(axis.span(size) for axis, size in zip(window, block, strict=True))

    room = min(WORKSPACE_BYTES, max(PATCH_BYTES, 4 * patch([1] * len(block)) * pixel_bytes))
    while math.prod(block) > MOST_PIXELS or patch(block) * pixel_bytes > room:
        halved = [
            [*block[:i], ceil_div(size, 2), *block[i + 1 :]] for i, size in enumerate(block) if size > 1
        ]
        # Long rows are read faster.
        block = min(halved, key=lambda each: patch(each) / math.prod(each) * (1 + 4 / each[-1]))
    return tuple(block)


def _plan(
    window: Window,
    shape: Shape,
    steps: Shape,
    out_shape: Shape,
    tap_steps: Shape,
    itemsize: int,
    summed: bool,
) -> tuple[Plan, int]:
    """The plan of either kernel, and the slabs that it makes if the pixels are `summed`."""
    (batch, channels), (image, *out_pixel, _), spare = (
        shape[:2],
        dense_steps(out_shape),
        (0,) * (3 - len(window)),
    )
    window = (*[Axis(size, size, 1, 0, 1, 1) for size in (batch, *[1] * len(spare))], *window)
    x_steps, out_steps = (steps[0], *spare, *steps[2:]), (image, *spare, *out_pixel)
    tap_steps = (0, *spare, *tap_steps)
    pitch = even_block(channels, PIXEL_BYTES // itemsize, REGISTERS.size // itemsize)
    block, taps = _block(window, pitch * itemsize), column(window, "taps")
    blocks = tuple([ceil_div(axis.outputs, size) for axis, size in zip(window, block, strict=True)])
    patch_steps = dense_steps((*map(Axis.span, window, block), pitch))[:-1]
    in_filters = offsets(taps, column(window, "tap_step", tap_steps)) + sum(
        column(window, "first_tap", tap_steps)
    )
    across, count = ceil_div(channels, pitch), math.prod(blocks)
    slabs = min(count, ceil_div(MOST_SLABS, across)) if summed else count
    cost = math.prod(column(window, "outputs")) * channels * (math.prod(taps) + 16) * itemsize // 48
    return Plan(
        slabs * across, cost, channels=channels, pitch=pitch, across=across, block=block, blocks=blocks,
        all_blocks=count, slabs=slabs, taps=math.prod(taps), inputs=column(window, "inputs"),
        outputs=column(window, "outputs"), origin=column(window, "origin"), stride=column(window, "stride"),
        span=tuple([axis.span(1) for axis in window]), x_steps=x_steps, block_steps=dense_steps(blocks),
        patch_steps=patch_steps, window_steps=column(window, "stride", patch_steps),
        out_steps=column(window, "output_step", out_steps),
        first_output=sum(column(window, "first_output", out_steps)), in_filters=in_filters * channels,
        in_patch=np.pad(offsets(taps, column(window, "dilation", patch_steps)), (0, SPARE)),
    ), slabs  # fmt: skip


def convolver(
    windows: list[Window], shape: Shape, steps: Shape, out_shape: Shape, kernel: Shape, itemsize: int
) -> Callable[..., bool]:
    """As `direct.convolver`, for an `x` whose channels are dense."""
    plans = [
        _plan(each, shape, steps, out_shape, dense_steps(kernel), itemsize, False)[0] for each in windows
    ]

    def convolve(out: Array, x: Array, weight: Array, bias: Array) -> bool:
        filters = transpose(weight.reshape(1, len(weight), -1))
        for plan in plans:
            _convolve(plan, out, x, filters, bias)
        return True

    return convolve


def correlator(window: Window, shape: Shape, steps: Shape, itemsize: int) -> Callable[[Array, Array], Array]:
    """As `direct.correlator`, for an `x` whose channels are dense."""
    window = tuple([axis._replace(first_tap=0) for axis in window])
    out_shape, taps = (shape[0], *column(window, "outputs"), shape[1]), column(window, "taps")
    plan, slabs = _plan(window, shape, steps, out_shape, dense_steps(taps), itemsize, True)

    def correlate(g: Array, x: Array) -> Array:
        parts = memory.empty((slabs, 1, math.prod(taps), shape[1]), g.dtype)
        _correlate(plan, parts, x, g, zeros(shape[1], g.dtype))
        return transpose(sum_slabs(parts))

    return correlate
