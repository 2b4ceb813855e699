"""The right-hand side of many small products, copied once into strips of `depth` vectors.

Unlike a panel of blocked.py, each strip stands alone: a product may use fewer columns, or any stretch of the
depth.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.products.blocked import DEPTH, TILE_ROWS
from minigrad._kernels.cpu.runtime.jit import inline, subroutine
from minigrad._kernels.cpu.runtime.layout import dense, transpose_block
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    advance,
    fma,
    full,
    lanes,
    length,
    load,
    prefetch,
    register,
    scratch,
    store,
)

# So few rows are faster one at a time than in a tile that is mostly idle.
FEW_ROWS, STRIPS_AT_ONCE = 3, 4


def whole_vectors(count: int, like: Array) -> int:
    """`count` elements, rounded up to fill their last vector."""
    return count + -count % int(VECTOR_BYTES // like.itemsize)


def as_strips(b: Array) -> Array:
    """The matrix `b` as an array of (strips, depth, lanes)."""
    depth, columns = b.shape
    if spare := whole_vectors(columns, b) - columns:
        padded = np.zeros_like(b, shape=(depth, columns + spare))
        padded[:, :columns] = b
        b = padded
    return dense(b.reshape(depth, -1, VECTOR_BYTES // b.itemsize).swapaxes(0, 1))


@subroutine
def fill_strips(
    strips: Pointer, b: Pointer, b_step: int, transposed: bool, depth: int, columns: int, scale: float
) -> None:
    """Copy `scale * b`. Its rows, or its columns if it is `transposed`, are dense and `b_step` apart."""
    zero, width = full(b, 0), lanes(b)
    for j in range(0, columns, width):
        strip, wide = advance(strips, j * depth), min(width, columns - j)
        source, step = advance(b, j), b_step
        if transposed:
            transpose_block(strip, width, advance(b, j * b_step), b_step, wide, depth)
            source, step = strip, width
        for k in range(depth):
            store(advance(strip, k * width), width, load(advance(source, k * step), wide, zero) * scale)


def _tile_of(height: int, count: int) -> Callable[..., None]:
    """A product of up to `height` rows and `count` strips. Constant bounds keep its sums in registers.

    Every shape of tile adds in the same order, so a row gets the same bits wherever the rows are cut.
    """
    size = height * count

    @inline
    def tile(
        zero: Vector, out: Pointer, out_step: int, a: Pointer, a_row_step: int, a_step: int, strips: Pointer,
        strip_depth: int, rows: int, columns: int, depth: int, add: bool,
    ) -> None:  # fmt: skip
        sums, width, last = scratch(zero, size), lanes(a), (columns - 1) // lanes(a)
        for n in range(size):
            sums[n] = zero
            prefetch(advance(out, n % height * out_step + n // height * width))
            prefetch(advance(out, n % height * out_step + n // height * width + length(zero) // 2))
        for k in range(depth):
            for n in range(size):  # spare rows and strips repeat the last, and are not stored
                i, j = min(n % height, rows - 1), min(n // height, last) if count > 1 else 0
                values = load(advance(strips, (j * strip_depth + k) * width), length(zero), zero)
                sums[n] = fma(advance(a, i * a_row_step)[k * a_step], values, sums[n])
        for n in range(size):
            if n % height < rows and n // height <= last:
                left = n // height * width
                at = advance(out, n % height * out_step + left)
                store(at, columns - left, sums[n] + load(at, columns - left, zero) if add else sums[n])

    return tile


_tall_tile, _flat_tile = _tile_of(TILE_ROWS, 1), _tile_of(1, STRIPS_AT_ONCE)


@subroutine
def times_strips(
    out: Pointer, out_step: int, a: Pointer, a_row_step: int, a_step: int, strips: Pointer, strip_depth: int,
    rows: int, columns: int, depth: int, add: bool,
) -> None:  # fmt: skip
    """`a` times the first `depth` rows of strips that were filled to `strip_depth`."""
    width, tiled = lanes(a), rows - rows % TILE_ROWS if rows % TILE_ROWS <= FEW_ROWS else rows
    for left in range(0, columns, STRIPS_AT_ONCE * width):
        right = min(left + STRIPS_AT_ONCE * width, columns)
        for k in range(0, max(depth, 1), DEPTH):
            deep, adds = min(DEPTH, depth - k), add or k > 0
            for j in range(left, right, width):
                strip = advance(strips, j * strip_depth + k * width)
                for i in range(0, tiled, TILE_ROWS):
                    corner, part = advance(out, i * out_step + j), advance(a, i * a_row_step + k * a_step)
                    sizes = (strip_depth, rows - i, right - j, deep, adds)
                    if right - j > length(register(a)):
                        _tall_tile(full(a, 0), corner, out_step, part, a_row_step, a_step, strip, *sizes)
                    else:
                        _tall_tile(register(a), corner, out_step, part, a_row_step, a_step, strip, *sizes)
            group = advance(strips, left * strip_depth + k * width)
            for i in range(tiled, rows):
                corner, part = advance(out, i * out_step + left), advance(a, i * a_row_step + k * a_step)
                sizes = (strip_depth, 1, right - left, deep, adds)
                _flat_tile(full(a, 0), corner, 0, part, 0, a_step, group, *sizes)
