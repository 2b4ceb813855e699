"""The general matrix product, in blocks that fit the host's caches.

An item packs a block of `b` into a panel of strips one vector wide, which stays in the second cache. A few
rows of `a` stay in the first while the strips pass by, and a tile of the result is summed in registers.
Rows of `a` that are dense are read in place. So a layer's weights are best taken as `a`, which gives the
transposed result: then only the input is packed.
"""

from __future__ import annotations

import functools

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.llvm.target import CACHES, REGISTERS
from minigrad._kernels.cpu.products.formats import locate, read, scale_and_shift, step, unravel
from minigrad._kernels.cpu.products.instructions import Instruction, dot
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel, subroutine
from minigrad._kernels.cpu.runtime.layout import transpose_block
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    address,
    advance,
    carve,
    fma,
    full,
    itemsize,
    lanes,
    length,
    load,
    prefetch,
    register,
    scratch,
    store,
)
from minigrad._kernels.cpu.runtime.threads import WORKSPACE_BYTES
from minigrad._kernels.cpu.runtime.work_stealing import call

TILE_ROWS = REGISTERS.tile_rows  # a tile is this many rows of one vector each
BAND_ROWS = 4 * TILE_ROWS  # rows of `a` that are copied together, where they have to be
STORED_ROWS = 2 * BAND_ROWS  # rows of a transposed result that are stored together, as whole cache lines
UNROLLED = 4
DEPTH = 256  # the most terms that are summed in registers. Longer running totals would lose accuracy.
# A tile's rows take up to 3/8 of the first cache.
DEPTH_BYTES = min(8 * DEPTH, 3 * CACHES.first // (8 * TILE_ROWS) // CACHE_LINE * CACHE_LINE)
# The workspace holds the panel, the band, and the block of a transposed result.
PANEL_BYTES = min(CACHES.second // 2, WORKSPACE_BYTES // 2)
_BAND_BYTES = BAND_ROWS * (DEPTH_BYTES + CACHE_LINE)
RESULT_BYTES = WORKSPACE_BYTES - PANEL_BYTES - _BAND_BYTES


@subroutine
def _copy(
    out: Pointer, pitch: int, x: Pointer, row_step: int, column_step: int, rows: int, columns: int
) -> None:
    """Copy a block into dense rows, which have room for whole registers. A narrow format's rows are dense."""
    zero = register(out)
    if itemsize(x) != itemsize(out) or column_step == 1 or columns == 1:
        for i in range(rows):
            for j in range(0, columns, length(zero)):
                prefetch(advance(x, (i + rows) * row_step + j))
                values = read(advance(x, i * row_step + j), columns - j, zero)
                store(advance(out, i * pitch + j), length(zero), values)
    elif row_step == 1:
        transpose_block(out, pitch, x, column_step, columns, rows)
    else:
        for i in range(rows):
            for j in range(columns):
                out[i * pitch + j] = x[i * row_step + j * column_step]


@inline
def _fetch(x: Pointer, row_step: int, rows: int, columns: int, to_write: bool = False) -> None:
    """Ask for all of a block at once. A transposition would wait for each line, often from another core."""
    for i in range(rows):
        for j in range(0, columns + CACHE_LINE // itemsize(x) - 1, CACHE_LINE // itemsize(x)):
            prefetch(advance(x, i * row_step + min(j, columns - 1)), to_write)


@inline
def _pack(panel: Pointer, b: Pointer, row_step: int, column_step: int, depth: int, columns: int) -> None:
    width, zero = lanes(panel), full(panel, 0)
    if itemsize(b) != itemsize(panel) or column_step == 1:
        for k in range(depth):
            for j in range(0, columns, width):
                prefetch(advance(b, (k + 8) * row_step + j))
                values = read(advance(b, k * row_step + j), columns - j, zero)
                store(advance(panel, j * depth + k * width), width, values)
        return
    for j in range(0, columns, width):
        strip, used = advance(panel, j * depth), min(width, columns - j)
        for k in range(depth if used < width else 0):  # leftovers could be subnormal, which is slow
            store(advance(strip, k * width), width, zero)
        if row_step == 1:
            _fetch(advance(b, j * column_step), column_step, used, depth)
        _copy(strip, width, advance(b, j * column_step), row_step, column_step, depth, used)


@inline
def _add_terms(
    sums: tuple[Vector, ...],
    rows: tuple[Pointer, ...],
    strip: Pointer,
    k: int,
    instruction: Instruction | None,
) -> tuple[Vector, ...]:
    """`sums` has a register for each row and each part of the strip."""
    zero, parts = full(sums[0], 0), len(sums) // TILE_ROWS
    b = tuple(
        load(advance(strip, k * lanes(strip) + j * length(zero)), length(zero), zero) for j in range(parts)
    )
    a = tuple(full(zero, row[k]) for row in rows)
    if instruction is None:
        return tuple(fma(a[n // parts], b[n % parts], sums[n]) for n in range(len(sums)))
    a, b = tuple(x.view(np.int32) for x in a), tuple(x.view(np.int32) for x in b)
    return tuple(dot(instruction, sums[n], a[n // parts], b[n % parts]) for n in range(len(sums)))


@inline
def _tile(
    parts: int, out: Pointer, out_step: int, a: Pointer, a_step: int, strip: Pointer, rows: int, columns: int,
    depth: int, add: bool, instruction: Instruction | None, ahead: Pointer, spread: int,
) -> None:  # fmt: skip
    """One tile, `parts` registers wide. Spare rows repeat the last, and are not stored."""
    zero = register(out)
    starts = tuple(advance(a, min(i, rows - 1) * a_step) for i in range(TILE_ROWS))
    for i in range(TILE_ROWS):
        prefetch(advance(out, i * out_step), True)
        prefetch(advance(out, i * out_step + parts * length(zero) - 1), True)
    sums, whole = (zero,) * (TILE_ROWS * parts), depth - depth % UNROLLED
    for first in range(0, whole, UNROLLED):
        coming = advance(ahead, first + (first // UNROLLED & 3) * spread)
        prefetch(coming)
        prefetch(advance(coming, a_step))
        for k in range(UNROLLED):
            sums = _add_terms(sums, starts, strip, first + k, instruction)
    for k in range(whole, depth):
        sums = _add_terms(sums, starts, strip, k, instruction)
    if rows >= TILE_ROWS and columns >= parts * length(zero):
        for n in range(len(sums)):
            at = advance(out, n // parts * out_step + n % parts * length(zero))
            store(at, length(zero), sums[n] + load(at, length(zero), zero) if add else sums[n])
        return
    spilled = scratch(zero, len(sums))
    for n in range(len(sums)):
        spilled[n] = sums[n]
    for i in range(min(rows, TILE_ROWS)):
        for j in range(0, min(columns, parts * length(zero)), length(zero)):
            at, total = advance(out, i * out_step + j), spilled[i * parts + j // length(zero)]
            store(at, columns - j, total + load(at, columns - j, zero) if add else total)


@subroutine
def _multiply(
    out: Pointer, out_step: int, a: Pointer, a_step: int, panel: Pointer, rows: int, columns: int, depth: int,
    add: bool, instruction: Instruction | None,
) -> None:  # fmt: skip
    """Dense rows of `a` times a panel."""
    # Each tile fetches two of the next rows, which evens out the wait for memory, or if need be all.
    spread = 2 * a_step if 2 * ceil_div(columns, lanes(out)) < TILE_ROWS else 0
    for top in range(0, rows, TILE_ROWS):
        for j in range(0, columns, lanes(out)):
            operands = advance(out, top * out_step + j), out_step, advance(a, top * a_step), a_step
            ahead = advance(
                a, (top + TILE_ROWS + (0 if spread else min(2 * j // lanes(out), TILE_ROWS - 2))) * a_step
            )
            tile = (
                *operands,
                advance(panel, j * depth),
                rows - top,
                columns - j,
                depth,
                add,
                instruction,
                ahead,
                spread,
            )
            if columns - j > lanes(out) // 2:
                _tile(REGISTERS.per_vector, *tile)
            else:
                _tile(REGISTERS.per_vector // 2, *tile)


@inline
def _multiply_rows(
    out: Pointer, out_step: int, a: Pointer, row_step: int, column_step: int, band: Pointer, panel: Pointer,
    rows: int, columns: int, depth: int, add: bool, instruction: Instruction | None,
) -> None:  # fmt: skip
    """`_multiply`, for rows that may first have to be copied to the `band`."""
    pitch, sizes = (DEPTH_BYTES + CACHE_LINE) // itemsize(out), (columns, depth, add, instruction)
    if itemsize(a) == itemsize(out) and column_step == 1:
        _multiply(out, out_step, a, row_step, panel, rows, *sizes)
        return
    for i in range(0, rows, BAND_ROWS):
        height = min(BAND_ROWS, rows - i)
        if row_step == 1:
            _fetch(advance(a, i), column_step, depth, height)
        _copy(band, pitch, advance(a, i * row_step), row_step, column_step, height, depth)
        _multiply(advance(out, i * out_step), out_step, band, pitch, panel, height, *sizes)


@functools.cache
def blocked(instruction: Instruction | None = None) -> Kernel:
    """The kernel. For an `instruction`, each float32 of the operands is two bfloat16 along the depth."""

    @kernel(outputs=1, workspace=True)
    def _blocked(
        start: int, stop: int, out: Array, a: Array, b: Array, scale: Array, bias: Array, plan: Array,
        epilogue: int, job: int, workspace: Pointer,
    ) -> None:  # fmt: skip
        """An item is a block of one matrix of one slab. `out` has an axis of slabs, then two of batch."""
        block_rows, block_columns, block_depth, transposed = plan[0], plan[1], plan[2], plan[3]
        (all_rows, all_depth), all_columns, slabs = a.shape[2:], b.shape[3], len(out)
        blocks = ceil_div(all_rows, block_rows), ceil_div(all_columns, block_columns)
        panel, band = carve(workspace, out, 0), carve(workspace, out, PANEL_BYTES // VECTOR_BYTES)
        result, span = advance(band, _BAND_BYTES // itemsize(out)), scratch(0, 2)
        deep = ceil_div(all_depth, block_depth)
        for item in range(start, stop):
            slab, outer, inner, down, across = unravel(item, (*out.shape[:3], *blocks))
            top, left, matrix = down * block_rows, across * block_columns, out[slab, outer, inner]
            rows, columns = min(block_rows, all_rows - top), min(block_columns, all_columns - left)
            sums, sums_step = address(matrix, (top, left)), step(matrix, 0)
            if transposed:
                sums, sums_step = result, block_columns
            first, end = deep * slab // slabs * block_depth, deep * (slab + 1) // slabs * block_depth
            for k in range(first, end, block_depth):
                depth = min(block_depth, all_depth - k)
                _pack(panel, locate(b, (outer, inner, k, left)), step(b, 2), step(b, 3), depth, columns)
                for i in range(0, rows, STORED_ROWS):
                    height, part = min(STORED_ROWS, rows - i), advance(sums, i * sums_step)
                    target, finishing = (
                        address(matrix, (left, top + i)),
                        transposed and k + block_depth >= end,
                    )
                    if finishing:
                        _fetch(target, step(matrix, 0), columns, height, True)
                    corner, sizes = (
                        (outer, inner, top + i, k),
                        (height, columns, depth, k > first, instruction),
                    )
                    _multiply_rows(
                        part, sums_step, locate(a, corner), step(a, 2), step(a, 3), band, panel, *sizes
                    )
                    if finishing:
                        transpose_block(target, step(matrix, 0), part, sums_step, height, columns)
            if transposed:
                top, left, rows, columns = left, top, columns, rows
            scale_and_shift(matrix, top, top + rows, left, left + columns, scale, bias)
            if epilogue:
                span[0], span[1] = left, columns
                call(epilogue, job, top, top + rows, span)

    return _blocked
