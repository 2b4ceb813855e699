"""The pooling kernels, which work on dense (images, rows, columns, channels), a few vectors at a time.

Both directions gather, so no two threads write to one place. Tables say what each position gathers from, so
the kernels see only rows and columns, and need not think about stride, padding or edges.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    address,
    advance,
    fma,
    full,
    lanes,
    load,
    scratch,
    store,
    sum_lanes,
    where,
)
from minigrad._kernels.cpu.runtime.target import REGISTERS

# Vectors, of one image or of several, that share each walk through the tables.
SLOTS = REGISTERS.tile_rows // 2


@inline
def _read(table: Array, position: int) -> tuple[int, int, int, int, int]:
    row = address(table, (position,))
    return row[0], row[1], row[2], row[3], row[4]


@inline
def _pair(table: Array, position: int) -> tuple[int, int]:
    row = address(table, (position,))
    return row[0], row[1]


@inline
def _fill_slots(
    group: int, out: Array, x: Array, targets: Pointer, sources: Pointer, counts: Pointer
) -> None:
    """Where each vector of a group starts, and the channels from there on. Spare slots repeat the last."""
    images, _, _, channels = out.shape
    vectors = ceil_div(channels, lanes(out))
    for s in range(SLOTS):
        n, vector = divmod(min(group * SLOTS + s, images * vectors - 1), vectors)
        c = vector * lanes(out)
        targets[s], sources[s], counts[s] = (
            n * (out.size // images) + c,
            n * (x.size // images) + c,
            channels - c,
        )


@inline
def _room(out: Array, j: int, count: int) -> int:
    """How many lanes may be stored at column `j`. A pixel within one vector may run on to the row's end."""
    _, _, width, channels = out.shape
    return (width - j) * channels if channels < lanes(out) else count


@inline
def _let_nan_win(
    y: Pointer, winners: Pointer, x: Pointer, x_shape: Shape, used: int, lines: Array, columns: Array
) -> None:
    """Correct one row of one vector, so that the first NaN in a window is its maximum."""
    _, _, breadth, channels = x_shape
    for j in range(len(columns)):
        wide, left, across, column_tap, _ = _read(columns, j)
        for p in range(len(lines)):
            row, row_tap = _pair(lines, p)
            for q in range(wide):
                for c in range(used):
                    value, at = x[(row * breadth + left + q * across) * channels + c], j * channels + c
                    if math.isnan(value) and not math.isnan(y[at]):
                        y[at], winners[at] = value, row_tap + column_tap + q


@kernel(outputs=2)
def find_maxima(
    start: int, stop: int, y: Array, winners: Array, x: Array, bounds: Array, lines: Array, columns: Array
) -> None:
    (_, height, width, channels), lowest = y.shape, full(y, -np.inf)
    targets, sources, counts = scratch(0, SLOTS), scratch(0, SLOTS), scratch(0, SLOTS)
    best, winner = scratch(lowest, SLOTS), scratch(lowest, SLOTS)
    for item in range(start, stop):
        group, i = divmod(item, height)
        _fill_slots(group, y, x, targets, sources, counts)
        (top, bottom), sums = _pair(bounds, i), full(y, 0)
        for j in range(width):
            wide, left, across, column_tap, _ = _read(columns, j)
            for s in range(SLOTS):
                best[s], winner[s] = (
                    lowest,
                    full(y, _pair(lines, top)[1] + column_tap if top < bottom and wide else 0),
                )
            for p in range(top, bottom):
                row, row_tap = _pair(lines, p)
                cell, tap = address(x, (0, row, left)), full(y, row_tap + column_tap)
                for _ in range(wide):
                    seen = tap
                    for s in range(SLOTS):
                        value = load(advance(cell, sources[s]), counts[s], lowest)
                        winner[s], best[s] = (
                            where(value > best[s], tap, winner[s]),
                            where(value > best[s], value, best[s]),
                        )
                        seen += value
                    cell, tap, sums = advance(cell, across * channels), tap + 1, sums + seen
            for s in range(SLOTS):
                room = _room(y, j, counts[s])
                store(advance(address(y, (0, i, j)), targets[s]), room, best[s])
                store(advance(address(winners, (0, i, j)), targets[s]), room, winner[s])
        for s in range(SLOTS if math.isnan(sum_lanes(sums)) else 0):  # a test a row is cheaper than one a tap
            maxima, places = (
                advance(address(y, (0, i)), targets[s]),
                advance(address(winners, (0, i)), targets[s]),
            )
            image, used = advance(address(x, (0,)), sources[s]), min(counts[s], lanes(y))
            _let_nan_win(maxima, places, image, x.shape, used, lines[top:bottom], columns)


@kernel(outputs=1)
def sum_wins(
    start: int, stop: int, dx: Array, g: Array, winners: Array, bounds: Array, lines: Array, columns: Array
) -> None:
    (_, height, width, channels), zero = dx.shape, full(dx, 0)
    targets, sources, counts = scratch(0, SLOTS), scratch(0, SLOTS), scratch(0, SLOTS)
    totals = scratch(zero, SLOTS)
    for item in range(start, stop):
        group, i = divmod(item, height)
        _fill_slots(group, dx, g, targets, sources, counts)
        top, bottom = _pair(bounds, i)
        for j in range(width):
            wide, left, across, column_tap, column_tap_step = _read(columns, j)
            for s in range(SLOTS):
                totals[s] = zero
            for p in range(top, bottom):
                row, row_tap = _pair(lines, p)
                cell, tap = (row * g.shape[2] + left) * channels, full(dx, row_tap + column_tap)
                for _ in range(wide):
                    for s in range(SLOTS):
                        at = cell + sources[s]  # lanes past the pixel are read too, which is quicker
                        won = load(advance(address(winners, (0,)), at), g.size - at, zero) == tap
                        value = load(advance(address(g, (0,)), at), g.size - at, zero)
                        totals[s] += where(won, value, zero)
                    cell, tap = cell + across * channels, tap + column_tap_step
            for s in range(SLOTS):
                store(advance(address(dx, (0, i, j)), targets[s]), _room(dx, j, counts[s]), totals[s])


@kernel(outputs=2)
def sum_links(
    start: int,
    stop: int,
    out: Array,
    flaws: Array,
    x: Array,
    bounds: Array,
    lines: Array,
    columns: Array,
    factors: Array,
    back: bool,
) -> None:
    """`factors` belong to the pooled positions: they divide those of `out`, or going `back`, multiply `x`'s.

    An item's flaw is NaN if its results are not all finite, and otherwise 0.
    """
    (_, height, width, channels), zero = out.shape, full(out, 0)
    targets, sources, counts = scratch(0, SLOTS), scratch(0, SLOTS), scratch(0, SLOTS)
    totals, line = scratch(zero, SLOTS), scratch(zero, SLOTS)  # summing by lines keeps a big window accurate
    for item in range(start, stop):
        group, i = divmod(item, height)
        _fill_slots(group, out, x, targets, sources, counts)
        (top, bottom), poison = _pair(bounds, i), zero
        for j in range(width):
            wide, left, across, _, _ = _read(columns, j)
            for s in range(SLOTS):
                totals[s] = zero
            for p in range(top, bottom):
                row = _pair(lines, p)[0]
                cell = address(x, (0, row, left))
                for s in range(SLOTS):
                    line[s] = zero
                for q in range(wide):
                    factor = (
                        full(out, address(factors, (row, left + q * across))[0]) if back else full(out, 1)
                    )
                    for s in range(SLOTS):
                        line[s] = fma(load(advance(cell, sources[s]), counts[s], zero), factor, line[s])
                    cell = advance(cell, across * channels)
                for s in range(SLOTS):
                    totals[s] += line[s]
            for s in range(SLOTS):
                if not back:
                    totals[s], poison = totals[s] / address(factors, (i, j))[0], poison + totals[s] * zero
                store(advance(address(out, (0, i, j)), targets[s]), _room(out, j, counts[s]), totals[s])
        flaws[item] = sum_lanes(poison)
