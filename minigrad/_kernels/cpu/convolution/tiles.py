"""Sums of products, a tile of registers at a time.

Rows and depth are found through tables of offsets, so `a` can as well be the windows of an image. Its table
of rows runs on for `SPARE` entries past the last, and those point at readable memory too. Every shape of
tile adds in the same order, so an element gets the same bits wherever the work is cut.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from minigrad._kernels.cpu.convolution.plans import shared
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    elements,
    fma,
    halves,
    itemsize,
    length,
    load,
    prefetch,
    register,
    scratch,
    store,
    sum_lanes,
    where,
)

# A strip of columns is this many registers wide.
STRIP = REGISTERS.per_vector
# The rows of a tile one strip wide, of a short one, and of one a single register wide, whose left factors
# the compiler loads all at once.
ROWS, FEW_ROWS, NARROW_ROWS = REGISTERS.tile_rows, 4, min(8, (REGISTERS.number - 1) // 2)
SPARE = 16
LANEWISE_ROWS = 9  # the taps of a 3x3 filter
MANY = 64  # more elements than a register holds

Tile: TypeAlias = tuple[tuple[Vector, ...], ...]


def strip_width(itemsize: int) -> int:
    return int(STRIP * REGISTERS.size // itemsize)


@inline
def get(x: Pointer, count: int = MANY) -> Vector:
    """One register, with zeros past `count`."""
    return load(x, count, register(x))


@inline
def put(out: Pointer, count: int, values: Vector) -> None:
    """As `store`, but in halves, quarters and so on where masked stores are slow or missing."""
    if count >= length(values) or REGISTERS.size == 64:
        store(out, count, values)
    else:
        _put_part(out, count, values)


@inline
def _put_part(out: Pointer, count: int, values: Vector) -> None:
    half = length(values) // 2
    if half == 1:
        if count & 1:
            out[0] = halves(values)[0]
    else:
        low, high = halves(values)
        if count & half:
            store(out, half, low)
        _put_part(out + (count & half), count, where(count & half != 0, high, low))


@shared
def _store_part(
    out: Pointer,
    out_rows: Pointer,
    sums: Pointer,
    step: int,
    bias: Pointer,
    adds: int,
    rows: int,
    columns: int,
) -> None:
    for j in range(0, columns, length(register(out))):
        for i in range(rows):
            at = out + (out_rows[i] + j)
            put(at, columns - j, get(sums + (i * step + j)) + get(where(adds, at, bias + j), columns - j))


@inline
def _store(
    out: Pointer, out_rows: Pointer, sums: Tile, bias: Pointer, adds: int, rows: int, columns: int
) -> None:
    """Store a tile, of which only `rows` and `columns` may exist."""
    lanes, height, width = length(sums[0][0]), len(sums), len(sums[0])
    if (rows >= height) & (columns >= width * lanes):
        for i, row in enumerate(sums):
            at = out + out_rows[i]
            base = where(adds, at, bias)
            for j, total in enumerate(row):
                store(at + j * lanes, lanes, total + get(base + j * lanes))
    else:
        spilled = scratch(sums[0][0], height * width)
        for n, total in enumerate(sum(sums, ())):
            spilled[n] = total
        sizes = min(rows, height), min(columns, width * lanes)
        _store_part(out, out_rows, elements(spilled), width * lanes, bias, adds, *sizes)


@inline
def _add_row(sums: tuple[Vector, ...], a: Any, b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return tuple(fma(a, b[j], total) for j, total in enumerate(sums))


@inline
def _tile(
    height: int, width: int, out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer,
    strip: Pointer, pitch: int, bias: Pointer, adds: int, rows: int, columns: int, depth: int,
) -> None:  # fmt: skip
    lanes, sums = length(register(out)), ((register(out),) * width,) * height
    starts = tuple(a + a_rows[i] for i in range(height))
    for i in tuple(range(height)):
        for j in range(0, width * lanes, CACHE_LINE // itemsize(out)):
            prefetch(out + out_rows[i] + j)
    for k in range(depth):
        step, b = a_steps[k], tuple(get(strip + k * pitch + j * lanes) for j in range(width))
        sums = tuple(_add_row(row, starts[i][step], b) for i, row in enumerate(sums))
    _store(out, out_rows, sums, bias, adds, rows, columns)


@shared
def multiply(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, strip: Pointer,
    pitch: int, bias: Pointer, adds: int, rows: int, columns: int, depth: int,
) -> None:  # fmt: skip
    """`out[out_rows[i] + j] = sum(a[a_rows[i] + a_steps[k]] * strip[k * pitch + j])`, for one strip.

    If `adds`, that is added to what `out` holds, and otherwise to `bias[j]`.
    """
    lanes, right = length(register(out)), (a_steps, strip, pitch, bias, adds)
    if columns > STRIP * lanes // 2:
        # Short tiles do the last rows, unless a tall one wastes less.
        tall = rows - rows % ROWS if ceil_div(rows % ROWS, FEW_ROWS) * FEW_ROWS < ROWS else rows
        for i in range(0, tall, ROWS):
            _tile(ROWS, STRIP, out, out_rows + i, a, a_rows + i, *right, rows - i, columns, depth)
        for i in range(tall, rows, FEW_ROWS):
            _tile(FEW_ROWS, STRIP, out, out_rows + i, a, a_rows + i, *right, rows - i, columns, depth)
    else:
        for j in range(0, columns, lanes):
            part = a_steps, strip + j, pitch, bias + j, adds
            for i in range(0, rows, NARROW_ROWS):
                _tile(
                    NARROW_ROWS, 1, out + j, out_rows + i, a, a_rows + i, *part, rows - i, columns - j, depth
                )


@inline
def _lane_sums(
    a: Pointer, a_rows: Pointer, a_steps: Pointer, b: Pointer, b_steps: Pointer, depth: int, count: int
) -> Tile:
    sums, starts = ((register(a),),) * LANEWISE_ROWS, tuple(a + a_rows[i] for i in range(LANEWISE_ROWS))
    for k in range(depth):
        step, factors = a_steps[k], (get(b + b_steps[k], count),)
        sums = tuple(_add_row(row, get(starts[i] + step), factors) for i, row in enumerate(sums))
    return sums


@shared
def multiply_lanes(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, b: Pointer,
    b_steps: Pointer, bias: Pointer, adds: int, rows: int, columns: int, depth: int,
) -> None:  # fmt: skip
    """As `multiply`, of `a[a_rows[i] + a_steps[k] + j] * b[b_steps[k] + j]`. `a` has whole registers."""
    lanes = length(register(out))
    for i in range(0, rows, LANEWISE_ROWS):
        for j in range(0, columns, lanes):
            operands = a + j, a_rows + i, a_steps, b + j, b_steps, depth
            sums = (
                _lane_sums(*operands, lanes) if columns - j >= lanes else _lane_sums(*operands, columns - j)
            )
            _store(out + j, out_rows + i, sums, bias + j, adds, rows - i, columns - j)


@shared
def multiply_dots(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, b: Pointer,
    b_steps: Pointer, bias: Pointer, adds: int, rows: int, depth: int,
) -> None:  # fmt: skip
    """As `multiply_lanes` for one register of columns, which are summed too."""
    for top in range(0, rows, LANEWISE_ROWS):
        for i, row in enumerate(_lane_sums(a, a_rows + top, a_steps, b, b_steps, depth, MANY)):
            if top + i < rows:
                at = out + out_rows[top + i]
                at[0] = sum_lanes(row[0]) + where(adds, at, bias)[0]
