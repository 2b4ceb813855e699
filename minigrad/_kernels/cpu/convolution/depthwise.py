"""Convolution with one channel to a group. A vector holds neighbouring channels of one pixel.

A tile is `TILE` outputs along a row. A run of neighbouring taps stays in registers while the inputs slide by,
so each is loaded once for the whole run. Padding is skipped rather than made, which needs finite weights.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution.axes import UNIT, Window, column, in_three_axes
from minigrad._kernels.cpu.convolution.copies import dense_steps, transpose
from minigrad._kernels.cpu.convolution.plans import Plan, planned
from minigrad._kernels.cpu.convolution.tiles import get, put
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline
from minigrad._kernels.cpu.runtime.simd import Pointer, Vector, fma, length, likely, register, reinterpret

TILE, LONGEST_RUN, ITEM_TILES = 8, 7, 16


@inline
def _slide(
    sums: tuple[Vector, ...],
    x: Pointer,
    step: int,
    inside: int,
    taps: tuple[Vector, ...],
    stride: int,
    count: int,
) -> tuple[Vector, ...]:
    """Add a run of taps to a tile. The bits of `inside` say which of the inputs are not padding."""
    for j in tuple(range((TILE - 1) * stride + len(taps))):
        if likely(inside & 1 << j != 0):
            pixel = get(x, count)
            sums = tuple(
                fma(pixel, taps[j - i * stride], total) if 0 <= j - i * stride < len(taps) else total
                for i, total in enumerate(sums)
            )
        x += step
    return sums


@inline
def _list_runs(runs: Pointer, p: Any, z: int, y: int) -> int:
    """The runs of taps that meet the image from one row of outputs: their inputs, filters and masks."""
    found = 0
    for run in range(p.all_runs):
        each = p.runs + 5 * run
        plane, row = z * p.stride[0] + each[0], y * p.stride[1] + each[1]
        if 0 <= plane < p.inputs[0] and 0 <= row < p.inputs[1]:
            at = runs + 3 * found
            at[0], at[1], at[2] = plane * p.x_steps[1] + row * p.x_steps[2] + each[2], each[3], each[4]
            found += 1
    return found


@functools.cache
def _kernel(run: int, stride: int, narrow: bool) -> Callable[..., None]:
    """For runs of so many taps. `narrow` images have too few channels to fill a register."""

    def convolve(
        start: int,
        stop: int,
        workspace: Pointer,
        p: Any,
        out: Pointer,
        x: Pointer,
        filters: Pointer,
        bias: Pointer,
    ) -> None:
        """An item is some tiles of one row."""
        runs, lanes = reinterpret(workspace, INDEX), length(register(out))
        count = p.channels if narrow else lanes
        for item in range(start, stop):
            row, first = item // p.across, item % p.across * ITEM_TILES
            n, z, y = (
                row // p.outputs[1] // p.outputs[0],
                row // p.outputs[1] % p.outputs[0],
                row % p.outputs[1],
            )
            found = _list_runs(runs, p, z, y)
            line = out + (p.first_output + n * p.out_steps[0] + z * p.out_steps[1] + y * p.out_steps[2])
            for tile in range(first, min(first + ITEM_TILES, p.tiles)):
                source = x + (n * p.x_steps[0] + tile * TILE * p.stride[2] * p.x_steps[3])
                for edge in range(0, p.channels, lanes):
                    c = min(edge, p.channels - count)  # the last register overlaps the one before
                    sums = (get(bias + c, count),) * TILE
                    for i in range(found):
                        each = runs + 3 * i
                        taps = tuple(get(filters + (c + each[1] + t * p.tap_step), count) for t in range(run))
                        inside = p.masks[each[2] + tile]
                        sums = _slide(sums, source + (c + each[0]), p.step, inside, taps, stride, count)
                    at = line + (tile * TILE * p.out_steps[3] + c)
                    for i in range(TILE):
                        if likely(i < p.outputs[2] - tile * TILE):
                            put(at, count, sums[i])
                        at += p.out_steps[3]

    return planned(convolve)


def _plan(window: Window, shape: Shape, steps: Shape, out_shape: Shape, kernel: Shape, itemsize: int) -> Any:
    """The kernel for a window, and its plan."""
    (batch, channels), (image, *out_pixel, _), last = shape[:2], dense_steps(out_shape), window[-1]
    window, x_steps = in_three_axes(window, UNIT), in_three_axes(steps[2:], 0)
    out_steps, tap_steps = (
        in_three_axes(tuple(out_pixel), 0),
        in_three_axes(dense_steps((*kernel, channels))[:-1], 0),
    )
    slides = last.dilation == 1 and last.stride <= 2
    run = max(size for size in range(1, LONGEST_RUN + 1) if last.taps % size == 0) if slides else 1
    stride, spacing = (last.stride, 1) if run > 1 else (1, last.stride)
    taps = np.indices((window[0].taps, window[1].taps, last.taps // run)).reshape(3, -1).T * (1, 1, run)
    origins = taps * column(window, "dilation") + column(window, "origin")
    filters = (taps * column(window, "tap_step") + column(window, "first_tap")) @ tap_steps
    tiles, reads = ceil_div(last.outputs, TILE), np.arange((TILE - 1) * stride + run)
    pixels = (
        np.add.outer(np.unique(origins[:, 2]), np.arange(tiles) * TILE * last.stride)[..., None]
        + reads * spacing
    )
    masks = ((pixels >= 0) & (pixels < last.inputs)) @ (1 << reads)
    runs = np.column_stack([origins * (1, 1, x_steps[2]), filters, taps[:, 2] // run * tiles])
    rows, across = batch * window[0].outputs * window[1].outputs, ceil_div(tiles, ITEM_TILES)
    work = len(runs) * run * 5 + 30  # cycles, for a tile of one register
    plan = Plan(
        rows * across, rows * tiles * ceil_div(channels * itemsize, REGISTERS.size) * work,
        channels=channels, across=across, tiles=tiles, all_runs=len(runs), runs=runs, masks=masks,
        inputs=column(window, "inputs"), outputs=column(window, "outputs"), stride=column(window, "stride"),
        x_steps=(steps[0], *x_steps), step=spacing * x_steps[2], tap_step=last.tap_step * tap_steps[2],
        out_steps=(image, *column(window, "output_step", out_steps)),
        first_output=sum(column(window, "first_output", out_steps)),
    )  # fmt: skip
    return _kernel(run, stride, channels * itemsize < REGISTERS.size), plan


def convolver(
    windows: list[Window], shape: Shape, steps: Shape, out_shape: Shape, kernel: Shape, itemsize: int
) -> Callable[..., bool]:
    """As `direct.convolver`, for an `x` whose channels are dense."""
    launches = [_plan(window, shape, steps, out_shape, kernel, itemsize) for window in windows]

    def convolve(out: Array, x: Array, weight: Array, bias: Array) -> bool:
        filters = transpose(weight.reshape(1, len(weight), -1))
        for run, plan in launches:
            run(plan, out, x, filters, bias)
        return True

    return convolve
