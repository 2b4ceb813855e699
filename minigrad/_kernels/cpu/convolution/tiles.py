"""Sums of products, a tile of registers at a time.

Rows and depth are found through tables of offsets, so `a` can as well be the windows of an image. Its table
of rows runs on for `SPARE` entries past the last, and those point at readable memory too. Every shape of
tile adds in the same order, so an element gets the same bits wherever the work is cut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from minigrad._kernels.cpu.llvm.kernels import subroutine
from minigrad._kernels.cpu.llvm.language import (
    Pointer,
    Value,
    Variable,
    branches,
    constant,
    fma,
    loop,
    minimum,
    scratch,
    vectors,
    when,
    where,
)
from minigrad._kernels.cpu.runtime.target import REGISTERS

# A strip of columns is this many registers wide.
STRIP = REGISTERS.per_vector
# The rows of a tile one strip wide, of a short one, and of one a single register wide, whose left factors
# the compiler loads all at once.
ROWS, FEW_ROWS, NARROW_ROWS = REGISTERS.tile_rows, 4, min(8, (REGISTERS.number - 1) // 2)
SPARE = 16
LANEWISE_ROWS = 9  # the taps of a 3x3 filter

# The left ones are loaded as they are needed, since registers cannot hold them all.
Factors: TypeAlias = tuple[Iterable[Value], list[Value]]


def strip_width(itemsize: int) -> int:
    return int(STRIP * REGISTERS.size // itemsize)


def _sums(
    depth: Value, height: int, width: int, zero: Value, factors: Callable[[Value], Factors]
) -> list[list[Value]]:
    """The sum over `k` of the outer products of `factors(k)`."""
    sums = [[Variable(zero) for _ in range(width)] for _ in range(height)]
    for k in loop(0, depth):
        left, right = factors(k)
        for row, a in zip(sums, left, strict=True):
            for total, b in zip(row, right, strict=True):
                total.value = fma(a, b, total.value)
    return [[total.value for total in row] for row in sums]


@subroutine
def _store_part(
    out: Pointer, out_rows: Pointer, sums: Pointer, bias: Pointer, adds: Value, rows: Value, columns: Value
) -> None:
    for j, count in vectors(columns, out.lanes):
        for i in loop(0, rows):
            at = out + out_rows[i] + j
            base = where(adds > 0, at, bias + j).load(count)
            at.store((sums + (i * STRIP * out.lanes + j)).load() + base, count)


def _store(
    out: Pointer, out_rows: Pointer, sums: list[list[Value]], bias: Pointer, adds: Value, rows: Value,
    columns: Value,
) -> None:  # fmt: skip
    """Store a tile, of which only `rows` and `columns` may exist."""
    lanes, height, width = out.lanes, len(sums), len(sums[0]) * out.lanes
    for whole in branches((rows >= height) & (columns >= width)):
        if whole:
            for i, row in enumerate(sums):
                at = out + out_rows[i]
                base = where(adds > 0, at, bias)
                for j, total in enumerate(row):
                    (at + j * lanes).store(total + (base + j * lanes).load())
        else:
            spilled = scratch(out.dtype, height * STRIP * lanes)
            for i, row in enumerate(sums):
                for j, total in enumerate(row):
                    (spilled + (i * STRIP + j) * lanes).store(total)
            _store_part(out, out_rows, spilled, bias, adds, minimum(rows, height), minimum(columns, width))


@subroutine
def multiply(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, strip: Pointer,
    pitch: Value, bias: Pointer, adds: Value, rows: Value, columns: Value, depth: Value,
) -> None:  # fmt: skip
    """`out[out_rows[i] + j] = sum(a[a_rows[i] + a_steps[k]] * strip[k * pitch + j])`, for one strip.

    If `adds`, that is added to what `out` holds, and otherwise to `bias[j]`.
    """
    lanes = out.lanes

    def tile(top: Value, left: Value, height: int, width: int) -> None:
        starts, targets = [a + (a_rows + top)[i] for i in range(height)], out_rows + top
        for i in range(height):
            for j in range(0, width * lanes, 64 // out.dtype.itemsize):
                (out + left + targets[i] + j).prefetch()

        def factors(k: Value) -> Factors:
            step, line = a_steps[k], strip + left + k * pitch
            right = [(line + j * lanes).load() for j in range(width)]
            return (start[step] for start in starts), right

        sums = _sums(depth, height, width, constant(0, out.dtype, lanes), factors)
        _store(out + left, targets, sums, bias + left, adds, rows - top, columns - left)

    for wide in branches(columns > STRIP * lanes // 2):
        if wide:
            # Short tiles do the last rows, unless a tall one wastes less.
            rest = rows % ROWS
            tall = where(((rest + (FEW_ROWS - 1)) & -FEW_ROWS) < ROWS, rows - rest, rows)
            for top in loop(0, tall, ROWS):
                tile(top, constant(0), ROWS, STRIP)
            for top in loop(tall, rows, FEW_ROWS):
                tile(top, constant(0), FEW_ROWS, STRIP)
        else:
            for left in loop(0, columns, lanes):
                for top in loop(0, rows, NARROW_ROWS):
                    tile(top, left, NARROW_ROWS, 1)


def _lane_sums(
    a: Pointer,
    a_rows: Pointer,
    a_steps: Pointer,
    b: Pointer,
    b_steps: Pointer,
    depth: Value,
    count: Value | None,
) -> list[list[Value]]:
    starts = [a + a_rows[i] for i in range(LANEWISE_ROWS)]

    def factors(k: Value) -> Factors:
        step, right = a_steps[k], (b + b_steps[k]).load(count)
        return ((start + step).load() for start in starts), [right]

    return _sums(depth, LANEWISE_ROWS, 1, constant(0, a.dtype, a.lanes), factors)


@subroutine
def multiply_lanes(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, b: Pointer,
    b_steps: Pointer, bias: Pointer, adds: Value, rows: Value, columns: Value, depth: Value,
) -> None:  # fmt: skip
    """As `multiply`, of `a[a_rows[i] + a_steps[k] + j] * b[b_steps[k] + j]`. `a` has whole vectors."""
    for top in loop(0, rows, LANEWISE_ROWS):
        for j, count in vectors(columns, out.lanes):
            sums = _lane_sums(a + j, a_rows + top, a_steps, b + j, b_steps, depth, count)
            _store(out + j, out_rows + top, sums, bias + j, adds, rows - top, columns - j)


@subroutine
def multiply_dots(
    out: Pointer, out_rows: Pointer, a: Pointer, a_rows: Pointer, a_steps: Pointer, b: Pointer,
    b_steps: Pointer, bias: Pointer, adds: Value, rows: Value, depth: Value,
) -> None:  # fmt: skip
    """As `multiply_lanes` for one vector of columns, which are summed too."""
    for top in loop(0, rows, LANEWISE_ROWS):
        for i, (total,) in enumerate(_lane_sums(a, a_rows + top, a_steps, b, b_steps, depth, None)):
            with when(top + i < rows):
                at = out + out_rows[top + i]
                at.store(total.total() + where(adds > 0, at, bias)[0])
