"""The single-threaded core of every matrix product, for kernels to call. It works on pointers.

`pack` copies `b` into a panel of strips one vector wide, which stays in the second cache. In `multiply`, rows
of `a` stay in the first while the strips pass by, and a tile of the result is summed in registers. Rows and
depth are found through tables of offsets, so `a` can as well be the sliding windows of an image.

Steps count elements, and may be zero or negative. The rows of `out` are dense, and it overlaps no operand.
"""

from __future__ import annotations

from minigrad._kernels.cpu.runtime.jit import inline, subroutine
from minigrad._kernels.cpu.runtime.layout import transpose_block
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    advance,
    copy,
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
from minigrad._kernels.cpu.runtime.target import REGISTERS

TILE_ROWS = REGISTERS.tile_rows  # a tile is this many rows of one vector each
DEPTH = 256  # terms summed in registers before they join the result
PANEL = 8 * DEPTH  # vectors in a panel
BAND_ROWS = 4 * TILE_ROWS  # rows of a transposed `a` that are copied together, to use whole cache lines


@inline
def progression(offsets: Pointer, count: int, step: int) -> None:
    for i in range(count):
        offsets[i] = i * step


@inline
def _consecutive(offsets: Pointer, count: int) -> bool:
    misses = 0
    for i in range(count):
        misses |= offsets[i] - offsets[0] - i
    return misses == 0


@inline
def _strip_width(like: Pointer, columns: int) -> int:
    """A last strip is one register wide if that is enough."""
    narrow: int = length(register(like))
    return narrow if columns <= narrow else lanes(like)


@subroutine
def pack(panel: Pointer, b: Pointer, steps: Pointer, column_step: int, depth: int, columns: int) -> None:
    """Copy the rows of `b` that lie at `steps` into strips. Zeros fill the last strip."""
    zero, narrow, width = full(b, 0), register(b), lanes(b)
    if column_step == 1 or columns == 1:
        for k in range(depth):
            for j in range(0, columns, width):
                source, strip = advance(b, steps[k] + j), advance(panel, j * depth)
                if columns - j > length(narrow):
                    store(advance(strip, k * width), width, load(source, columns - j, zero))
                else:
                    store(advance(strip, k * length(narrow)), width, load(source, columns - j, narrow))
        return
    transposed = _consecutive(steps, depth)
    for j in range(0, columns, width):
        strip, source = advance(panel, j * depth), advance(b, j * column_step)
        step, used = _strip_width(b, columns - j), min(width, columns - j)
        for i in range(depth * step if used < step else 0):
            strip[i] = 0
        if transposed:
            transpose_block(strip, step, advance(source, steps[0]), column_step, used, depth)
        else:
            for k in range(depth):
                for lane in range(used):
                    strip[k * step + lane] = source[steps[k] + lane * column_step]


@inline
def _tile(
    zero: Vector,
    out: Pointer,
    out_rows: Pointer,
    a: Pointer,
    a_rows: Pointer,
    a_steps: Pointer,
    strip: Pointer,
    bias: Pointer,
    rows: int,
    columns: int,
    depth: int,
    biased: bool,
    add: bool,
) -> None:
    """One tile, as wide as `zero`. Constant bounds keep the sums in registers."""
    sums, starts = scratch(zero, TILE_ROWS), scratch(a, TILE_ROWS)
    for row in range(TILE_ROWS):
        real = min(row, rows - 1)  # spare rows repeat the last, and are not stored
        sums[row], starts[row] = zero, advance(a, a_rows[real])
        prefetch(advance(out, out_rows[real]))
        prefetch(advance(out, out_rows[real] + length(zero) // 2))
    for k in range(depth):
        step, values = a_steps[k], load(advance(strip, k * length(zero)), length(zero), zero)
        for row in range(TILE_ROWS):
            sums[row] = fma(starts[row][step], values, sums[row])
    base = load(bias, columns, zero) if biased else zero
    for row in range(TILE_ROWS):
        if row < rows:
            at = advance(out, out_rows[row])
            store(at, columns, sums[row] + (load(at, columns, zero) if add else base))


@subroutine
def multiply(
    band: Pointer,
    out: Pointer,
    out_rows: Pointer,
    a: Pointer,
    a_rows: Pointer,
    a_steps: Pointer,
    panel: Pointer,
    bias: Pointer,
    rows: int,
    columns: int,
    depth: int,
    biased: bool,
    add: bool,
) -> None:
    """Rows of `a` times a panel of at most `DEPTH`. It adds to `out`, or else to `bias` if `biased`.

    `band` is room for `BAND_ROWS * DEPTH` elements.
    """
    width, narrow = lanes(a), register(a)
    band_rows, band_steps = scratch(0, TILE_ROWS), scratch(0, DEPTH)
    progression(band_rows, TILE_ROWS, 1)
    progression(band_steps, depth, TILE_ROWS)
    # Each step through a transposed `a` is to a far cache line, often of the same cache set.
    worthwhile = columns > width and depth > 1 and abs(a_steps[1] - a_steps[0]) > width
    for top in range(0, rows, BAND_ROWS):
        copied = worthwhile and top + BAND_ROWS <= rows and _consecutive(advance(a_rows, top), BAND_ROWS)
        for k in range(depth if copied else 0):
            source = advance(a, a_rows[top] + a_steps[k])
            for row in range(0, BAND_ROWS, TILE_ROWS):
                copy(advance(band, row * depth + k * TILE_ROWS), advance(source, row), TILE_ROWS)
        for row in range(top, min(top + BAND_ROWS, rows), TILE_ROWS):
            if copied:
                left = (advance(band, (row - top) * depth), band_rows, band_steps)
            else:
                left = (a, advance(a_rows, row), a_steps)
            for j in range(0, columns, width):
                right = (advance(panel, j * depth), advance(bias, j), rows - row, columns - j, depth)
                tile = (advance(out, j), advance(out_rows, row)) + left + right + (biased, add)  # noqa: RUF005
                if columns - j > length(narrow):
                    _tile(full(a, 0), *tile)
                else:
                    _tile(narrow, *tile)
