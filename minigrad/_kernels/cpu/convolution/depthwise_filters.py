"""The weight's gradient of a depthwise convolution. A vector holds neighbouring channels of one pixel.

It is bound by memory, so the image is not padded first. An item copies the patch under a block of outputs
into the cache, zeros and all. The batch is the first of four axes, and has one tap.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution.axes import UNIT, Axis, Window, column, in_three_axes
from minigrad._kernels.cpu.convolution.copies import dense_steps, offsets, transpose, zeros
from minigrad._kernels.cpu.convolution.direct import MOST_SLABS, sum_slabs
from minigrad._kernels.cpu.convolution.plans import Plan, planned, shared
from minigrad._kernels.cpu.convolution.tiles import SPARE, get, multiply_lanes
from minigrad._kernels.cpu.llvm.target import REGISTERS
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
                output = _dot(corner, p.out_steps) + _dot((n, z, y), p.out_steps)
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


def correlator(window: Window, shape: Shape, steps: Shape, itemsize: int) -> Callable[[Array, Array], Array]:
    """As `direct.correlator`, for an `x` whose channels are dense."""
    (batch, channels), x_steps = shape[:2], (steps[0], *in_three_axes(steps[2:], 0))
    window = (Axis(batch, batch, 1, 0, 1, 1), *in_three_axes(window, UNIT))
    pitch = even_block(channels, PIXEL_BYTES // itemsize, REGISTERS.size // itemsize)
    block, taps, outputs = _block(window, pitch * itemsize), column(window, "taps"), column(window, "outputs")
    blocks, patch_steps = (
        tuple(map(ceil_div, outputs, block)),
        dense_steps((*map(Axis.span, window, block), pitch))[:-1],
    )
    across, count = ceil_div(channels, pitch), math.prod(taps)
    slabs = min(math.prod(blocks), ceil_div(MOST_SLABS, across))
    plan = Plan(
        slabs * across, math.prod(outputs) * channels * (count + 16) * itemsize // 48, channels=channels,
        pitch=pitch, across=across, block=block, blocks=blocks, all_blocks=math.prod(blocks), slabs=slabs,
        taps=count, inputs=column(window, "inputs"), outputs=outputs, origin=column(window, "origin"),
        stride=column(window, "stride"), span=tuple([axis.span(1) for axis in window]), x_steps=x_steps,
        block_steps=dense_steps(blocks), patch_steps=patch_steps, in_filters=np.arange(count) * channels,
        window_steps=column(window, "stride", patch_steps), out_steps=dense_steps((*outputs, channels)),
        in_patch=np.pad(offsets(taps, column(window, "dilation", patch_steps)), (0, SPARE)),
    )  # fmt: skip

    def correlate(g: Array, x: Array) -> Array:
        parts = memory.empty((slabs, 1, count, channels), g.dtype)
        _correlate(plan, parts, x, g, zeros(channels, g.dtype))
        return transpose(sum_slabs(parts))

    return correlate
