"""Convolution with one channel to a group. A vector holds neighbouring channels of one pixel.

Such a layer is bound by memory, so it is not padded first. An item copies the patch under its outputs
into the cache, zeros and all. The batch counts as one more axis, with one tap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution.axes import Axis, Window, column
from minigrad._kernels.cpu.convolution.copies import clear, dense_steps, offsets, transpose, zeros
from minigrad._kernels.cpu.convolution.direct import MOST_SLABS, sum_slabs
from minigrad._kernels.cpu.convolution.tiles import SPARE, multiply_lanes
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.llvm.kernels import Kernel, Plan
from minigrad._kernels.cpu.llvm.language import (
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    scratch,
    vectors,
    where,
)
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block
from minigrad._kernels.cpu.runtime.target import REGISTERS
from minigrad._kernels.cpu.runtime.threads import WORKSPACE_BYTES

PIXEL_BYTES, PATCH_BYTES, MOST_PIXELS = 384, 96 << 10, 512


def fits(window: Window) -> bool:
    """Whether the patch under one output does."""
    return math.prod(axis.span(1) for axis in window) * PIXEL_BYTES <= WORKSPACE_BYTES


def _nest(sizes: list[Value], *walks: tuple[Value, list[Value]]) -> Iterator[tuple[list[Value], list[Value]]]:
    """Loops over `sizes`. Yield their indices, and the offset of each walk: a start, and a step for each."""
    if not sizes:
        yield [], [start for start, _ in walks]
        return
    for i in loop(0, sizes[0]):
        for indices, places in _nest(
            sizes[1:], *[(start + i * steps[0], steps[1:]) for start, steps in walks]
        ):
            yield [i, *indices], places


def _stage(
    p: Any, block: Value, patch: Pointer, x: Pointer, channels: Value
) -> tuple[Pointer, Pointer, Value]:
    """Copy a block's patch. Return where its windows start there, where its outputs lie, and their number."""
    corner: list[Value] = []
    for blocks, size in zip(p.blocks[::-1], p.block[::-1], strict=True):
        corner, block = [block % blocks * size, *corner], block // blocks
    sizes = [
        minimum(size, total - first) for size, total, first in zip(p.block, p.outputs, corner, strict=True)
    ]
    firsts = [origin + i * stride for origin, i, stride in zip(p.origin, corner, p.stride, strict=True)]
    spans = [(n - 1) * stride + span for n, stride, span in zip(sizes, p.stride, p.span, strict=True)]
    zero = constant(0)
    start = sum((i * step for i, step in zip(firsts, p.x_steps, strict=True)), zero)
    before = minimum(maximum(0 - firsts[-1], 0), spans[-1])
    end = maximum(minimum(p.inputs[-1] - firsts[-1], spans[-1]), before)
    for indices, (source, target) in _nest(spans[:-1], (start, p.x_steps), (zero, p.patch_steps)):
        inside, row = zero.equals(0), patch + target
        for i, first, inputs in zip(indices, firsts, p.inputs, strict=False):
            inside &= (first + i >= 0) & (first + i < inputs)
        after = where(inside, end, before)
        clear(row, before * p.pitch)
        for j in loop(before, after):
            pixel, place = x + source + j * p.x_steps[-1], row + j * p.pitch
            for c, count in vectors(channels, x.lanes):
                (place + c).store((pixel + c).load(count))
        clear(row + after * p.pitch, (spans[-1] - after) * p.pitch)
    windows, outputs, done = scratch(INDEX, MOST_PIXELS + SPARE), scratch(INDEX, MOST_PIXELS), Variable(0)
    start = sum((i * step for i, step in zip(corner, p.out_steps, strict=True)), p.first_output)
    for _, places in _nest(sizes, (zero, p.window_steps), (start, p.out_steps)):
        windows[done.value], outputs[done.value] = places
        done.value += 1
    (windows + done.value).store(constant(0, INDEX, SPARE))
    return windows, outputs, done.value


@Kernel
def _convolve(
    start: Value,
    stop: Value,
    patch: Pointer,
    p: Any,
    out: Pointer,
    x: Pointer,
    filters: Pointer,
    bias: Pointer,
) -> None:
    """An item is a block of pixels and of channels."""
    for item in loop(start, stop):
        c = item % p.across * p.pitch
        channels = minimum(p.pitch, p.channels - c)
        windows, outputs, pixels = _stage(p, item // p.across, patch, x + c, channels)
        operands = patch, windows, p.in_patch, filters + c, p.in_filters
        multiply_lanes(out + c, outputs, *operands, bias + c, 0, pixels, channels, p.taps)


@Kernel
def _correlate(
    start: Value, stop: Value, patch: Pointer, p: Any, out: Pointer, x: Pointer, g: Pointer, zeros: Pointer
) -> None:
    """An item is a slab of blocks of pixels, and a block of channels."""
    for item in loop(start, stop):
        slab, c = item // p.across, item % p.across * p.pitch
        channels, first = minimum(p.pitch, p.channels - c), p.all_blocks * slab // p.slabs
        sums = out + (slab * p.taps * p.channels + c)
        for block in loop(first, p.all_blocks * (slab + 1) // p.slabs):
            windows, outputs, pixels = _stage(p, block, patch, x + c, channels)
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
    (batch, channels), out_steps = shape[:2], dense_steps(out_shape)[:-1]
    window, tap_steps = (Axis(batch, batch, 1, 0, 1, 1), *window), (0, *tap_steps)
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
        span=tuple([axis.span(1) for axis in window]), x_steps=(steps[0], *steps[2:]),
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
