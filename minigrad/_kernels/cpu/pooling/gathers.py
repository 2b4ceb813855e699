"""The pooling kernels, which work on dense (images, rows, columns, channels), in the order of memory.

Both directions gather, so no two threads write different values to one place. Tables say what each position
gathers from, so the kernels need not think about stride, padding or edges. A unit of work is one chunk of one
pixel's channels, and an item is up to `units` of them along a row.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    Vector,
    address,
    fma,
    full,
    itemsize,
    load,
    prefetch,
    store,
    sum_lanes,
    where,
    zeros,
)


def chunk_of(x: Array) -> int:
    """How many channels are done together: up to four registers, and at least one."""
    lanes = REGISTERS.size // x.itemsize
    return int(lanes * (4 if x.shape[3] >= 4 * lanes else 2 if x.shape[3] >= 2 * lanes else 1))


@inline
def _read(table: Array, position: int, count: int) -> tuple[int, ...]:
    row = address(table, (position,))
    return tuple(row[i] for i in range(count))


@inline
def _span(item: int, out: Array, chunk: int, units: int) -> tuple[int, ...]:
    """An item's image and row, its first pixel and channel, and its units."""
    _, height, width, channels = out.shape
    chunks = ceil_div(channels, chunk)
    row, part = divmod(item, ceil_div(width * chunks, units))
    j, first = divmod(part * units, chunks)
    return *divmod(row, height), j, first * chunk, min(units, width * chunks - part * units)


@inline
def _next(j: int, edge: int, chunk: int, channels: int) -> tuple[int, int]:
    return (j, edge + chunk) if edge + chunk < channels else (j + 1, 0)


class Kernels(NamedTuple):
    find_maxima: Kernel
    sum_wins: Kernel
    sum_links: Kernel


@functools.cache
def kernels(chunk: int, narrow: bool) -> Kernels:
    """A last chunk overlaps the one before. A `narrow` pixel is less than one, and runs on into the next."""

    @inline
    def get(x: Array, at: int, zero: Vector) -> Vector:
        # A window has more streams than the processor can follow by itself.
        for line in range(2 * chunk, 3 * chunk, CACHE_LINE // itemsize(x)):
            prefetch(address(x, ()) + at + line)
        return load(address(x, ()) + at, x.size - at if narrow else chunk, zero)

    @inline
    def put(out: Array, pixel: tuple[int, int, int], c: int, left: int, values: Vector) -> None:
        """There are `left` units in the item, with this one."""
        store(address(out, pixel) + c, left * out.shape[3] if narrow else chunk, values)

    @kernel(outputs=2)
    def find_maxima(
        start: int, stop: int, y: Array, winners: Array, x: Array, bounds: Array, lines: Array,
        columns: Array, units: int,
    ) -> None:  # fmt: skip
        """The first NaN in a window is its maximum."""
        (_, rows, breadth, channels), zero = x.shape, zeros(y.dtype, chunk)
        for item in range(start, stop):
            n, i, j, edge, count = _span(item, y, chunk, units)
            top, bottom = _read(bounds, i, 2)
            for unit in range(count):
                c = 0 if narrow else min(edge, channels - chunk)
                wide, left, across, column_tap = _read(columns, j, 4)
                first = _read(lines, top, 2)[1] + column_tap if top < bottom and wide else 0
                best, winner = full(zero, -np.inf), full(zero, first)
                for p in range(top, bottom):
                    row, row_tap = _read(lines, p, 2)
                    at = ((n * rows + row) * breadth + left) * channels + c
                    tap = full(zero, row_tap + column_tap)
                    for _ in range(wide):
                        value = get(x, at, zero)
                        wins = ~(value <= best) & (best == best)
                        best, winner = where(wins, value, best), where(wins, tap, winner)
                        at, tap = at + across * channels, tap + 1
                put(y, (n, i, j), c, count - unit, best)
                put(winners, (n, i, j), c, count - unit, winner.astype(np.int32))
                j, edge = _next(j, edge, chunk, channels)

    @kernel(outputs=1)
    def sum_wins(
        start: int, stop: int, dx: Array, g: Array, winners: Array, bounds: Array, lines: Array,
        columns: Array, units: int,
    ) -> None:  # fmt: skip
        (_, rows, breadth, channels), zero, taps = g.shape, zeros(dx.dtype, chunk), zeros(np.int32, chunk)
        for item in range(start, stop):
            n, i, j, edge, count = _span(item, dx, chunk, units)
            top, bottom = _read(bounds, i, 2)
            for unit in range(count):
                c, total = 0 if narrow else min(edge, channels - chunk), zero
                wide, left, across, column_tap, tap_step = _read(columns, j, 5)
                for p in range(top, bottom):
                    row, row_tap = _read(lines, p, 2)
                    at, tap = ((n * rows + row) * breadth + left) * channels + c, row_tap + column_tap
                    for _ in range(wide):
                        total += where(get(winners, at, taps) == tap, get(g, at, zero), zero)
                        at, tap = at + across * channels, tap + tap_step
                put(dx, (n, i, j), c, count - unit, total)
                j, edge = _next(j, edge, chunk, channels)

    @kernel(outputs=2)
    def sum_links(
        start: int, stop: int, out: Array, flaws: Array, x: Array, bounds: Array, lines: Array,
        columns: Array, factors: Array, back: bool, units: int,
    ) -> None:  # fmt: skip
        """`factors` belong to the pooled positions: they divide `out`, or going `back`, multiply `x`.

        An item's flaw is 0 if its results are all finite.
        """
        (_, rows, breadth, channels), zero = x.shape, zeros(out.dtype, chunk)
        for item in range(start, stop):
            n, i, j, edge, count = _span(item, out, chunk, units)
            (top, bottom), poison = _read(bounds, i, 2), zero
            for unit in range(count):
                c, total = 0 if narrow else min(edge, channels - chunk), zero
                wide, left, across = _read(columns, j, 3)
                for p in range(top, bottom):
                    row, line = _read(lines, p, 1)[0], zero  # summing by lines keeps a big window accurate
                    at = ((n * rows + row) * breadth + left) * channels + c
                    for q in range(wide):
                        values = get(x, at + q * across * channels, zero)
                        line = fma(values, factors[row, left + q * across], line) if back else line + values
                    total += line
                if not back:
                    total, poison = total / factors[i, j], fma(total, 0, poison)
                put(out, (n, i, j), c, count - unit, total)
                j, edge = _next(j, edge, chunk, channels)
            flaws[item] = sum_lanes(poison)

    return Kernels(find_maxima, sum_wins, sum_links)
