"""3x3 convolution at stride 1 in 16 multiplications for a 2x2 tile of outputs, where the plain sum takes 36.

This is Winograd's F(2x2, 3x3). A 4x4 patch and a filter each become 16 planes, by sums along both axes:

    patch    d0 - d2,  d1 + d2,             d2 - d1,             d3 - d1
    filter   w0,       (w0 + w1 + w2) / 2,  (w0 - w1 + w2) / 2,  w2
    outputs  m0 + m1 + m2,  m1 - m2 + m3,   where each plane of m is a matrix product over the channels

It rounds about as well as the plain sum, and no output sees a pixel outside its window. Larger tiles have
neither property. An infinity does turn to NaN, so a result that is not finite is not returned.
"""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.products.gemm import DEPTH, multiply, progression
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block, inline, kernel, subroutine
from minigrad._kernels.cpu.runtime.layout import transpose_block
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    address,
    advance,
    carve,
    elements,
    fma,
    full,
    itemsize,
    lanes,
    load,
    prefetch,
    scratch,
    store,
    sum_lanes,
)

# A plane is strips of one vector of channels for each tile. The spare vector keeps planes in different sets.
STRIPS, TILES = 8, 64  # of inputs, in a block of the convolution
OUTPUT_STRIPS = 2
_PLANE, _SUMS_PLANE = STRIPS * TILES + 1, OUTPUT_STRIPS * TILES + 1
_FOUR_PLANES, _SUMS = 4 * _PLANE, 16 * _SUMS_PLANE
_MOST_CHANNELS = STRIPS * VECTOR_BYTES // 4


@inline
def _vector(row: Pointer, offset: int, inside: bool, count: int) -> Vector:
    return load(advance(row, offset), count, full(row, 0)) if inside else full(row, 0)


@inline
def _put(planes: Pointer, step: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    store(planes, lanes(a), a)
    store(advance(planes, step), lanes(a), b)
    store(advance(planes, 2 * step), lanes(a), c)
    store(advance(planes, 3 * step), lanes(a), d)


@inline
def _four(planes: Pointer, step: int) -> tuple[Vector, Vector, Vector, Vector]:
    width, zero = lanes(planes), full(planes, 0)
    a, b = load(planes, width, zero), load(advance(planes, step), width, zero)
    return a, b, load(advance(planes, 2 * step), width, zero), load(advance(planes, 3 * step), width, zero)


@subroutine
def spread(
    planes: Pointer, x: Array, i: int, block: Shape, grid: Shape, padding: Shape, is_gradient: bool
) -> None:
    """Fill the four planes of row `i`, for a `block` of (first tile, tiles, first channel, channels).

    The gradient of the outputs spreads too, as g0, g0 + g1, g0 - g1, g1.
    """
    (first, tiles, start, channels), (down, across), (_, height, breadth, pixel) = block, grid, x.shape
    upper, lower = ((0, 0, 0, 1)[i], (-1, 1, 1, -1)[i]) if is_gradient else (i, (2, 2, 1, 1)[i])
    sign, width = full(x, 1 if i == 1 else -1), lanes(x)
    d = scratch(sign, 4)
    n, y, z = first // (down * across), first // across % down, first % across
    for tile in range(tiles):
        top, left = 2 * y - padding[0], 2 * z - padding[1]
        p, q = address(x, (n, top + upper, left, start)), address(x, (n, top + lower, left, start))
        has_p, has_q = 0 <= top + upper < height, lower >= 0 and 0 <= top + lower < height
        interior = (
            has_p and (has_q or lower < 0) and left >= 0 and left + (2 if is_gradient else 4) <= breadth
        )
        for c in range(0, channels, width):
            if interior and c + width <= channels and is_gradient:
                for j in range(2):
                    d[j] = fma(
                        sign, _vector(q, j * pixel + c, has_q, width), _vector(p, j * pixel + c, True, width)
                    )
            elif interior and c + width <= channels:
                u, v = _four(advance(p, c), pixel), _four(advance(q, c), pixel)
                for j in range(4):
                    d[j] = fma(sign, v[j], u[j])
            else:
                for j in range(4):
                    inside = 0 <= left + j < breadth and (j < 2 or not is_gradient)
                    d[j] = _vector(p, j * pixel + c, inside and has_p, channels - c)
                    d[j] = fma(sign, _vector(q, j * pixel + c, inside and has_q, channels - c), d[j])
            at = advance(planes, c * tiles + tile * width)
            if is_gradient:
                _put(at, _PLANE * width, d[0], d[0] + d[1], d[0] - d[1], d[1])
            else:
                _put(at, _PLANE * width, d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1])
        n, y, z = (n, y, z + 1) if z + 1 < across else (n, y + 1, 0) if y + 1 < down else (n + 1, 0, 0)


@inline
def _list_channels(offsets: Pointer, channels: int, tiles: int, width: int) -> None:
    for c in range(channels):
        offsets[c] = c // width * tiles * width + c % width


@kernel(outputs=1)
def _spread_filters(start: int, stop: int, out: Array, weight: Array, flip: bool) -> None:
    """(outputs, inputs, 9) to (16, blocks, strips, a block's inputs, lanes). An item is one strip."""
    outputs, inputs, _ = weight.shape
    strips, deep, width = out.shape[2], out.shape[3], lanes(out)
    plane, step = out.strides[0] // itemsize(out), weight.strides[0] // itemsize(out)
    taps, rows = scratch(full(out, 0), 9), scratch(full(out, 0), 12)
    for item in range(start, stop):
        block, strip = divmod(item, strips)
        depth, wide = min(deep, inputs - block * deep), min(width, outputs - strip * width)
        for k in range(9):
            taps[k] = full(out, 0)
        for c in range(depth):
            source = address(weight, (strip * width, block * deep + c))
            transpose_block(elements(taps), width, source, step, wide, 9)
            for j in range(3):
                a, b, d = (
                    (taps[8 - j], taps[5 - j], taps[2 - j]) if flip else (taps[j], taps[3 + j], taps[6 + j])
                )
                rows[j], rows[3 + j], rows[6 + j], rows[9 + j] = a, (a + d + b) * 0.5, (a + d - b) * 0.5, d
            for i in range(4):
                a, b, d = rows[3 * i], rows[3 * i + 1], rows[3 * i + 2]
                at = advance(address(out, (4 * i, block)), (strip * depth + c) * width)
                _put(at, plane, a, (a + d + b) * 0.5, (a + d - b) * 0.5, d)


@inline
def _collect(y: Array, sums: Pointer, bias: Array, block: Shape, grid: Shape) -> Vector:
    """Write the outputs of a block from its 16 planes. Return zeros, or NaN if any was not finite."""
    (first, tiles, start, channels), (down, across), width = block, grid, lanes(y)
    zero, plane = full(y, 0), _SUMS_PLANE * width
    poison, halves = zero, scratch(zero, 8)
    for tile in range(tiles):
        n, i, j = (first + tile) // (down * across), (first + tile) // across % down, (first + tile) % across
        for c in range(0, channels, width):
            base = load(address(bias, (start + c,)), channels - c, zero) if bias.size else zero
            for row in range(4):
                m = _four(advance(sums, 4 * row * plane + tile * OUTPUT_STRIPS * width + c), plane)
                halves[row], halves[4 + row] = m[0] + m[1] + m[2], m[1] - m[2] + m[3]
            for side in range(min(2, y.shape[2] - 2 * j)):
                m = _four(elements(advance(halves, 4 * side)), width)
                upper, lower = m[0] + m[1] + m[2] + base, m[1] - m[2] + m[3] + base
                poison = fma(upper + lower, zero, poison)
                store(address(y, (n, 2 * i, 2 * j + side, start + c)), channels - c, upper)
                if 2 * i + 1 < y.shape[1]:
                    store(address(y, (n, 2 * i + 1, 2 * j + side, start + c)), channels - c, lower)
    return poison


@subroutine
def _prefetch_block(x: Array, block: Shape, grid: Shape, shift: int, part: int, parts: int) -> None:
    """Start fetching a `part` of the pixels under a block, so that they arrive while the products run."""
    (first, tiles, start, channels), (down, across) = block, grid
    for tile in range(first + tiles * part // parts, first + tiles * (part + 1) // parts):
        corner = address(
            x, (tile // (down * across), tile // across % down * 2 + shift, tile % across * 2, start)
        )
        for pixel in 0, x.shape[3], x.shape[2] * x.shape[3], (x.shape[2] + 1) * x.shape[3]:
            for c in range(0, channels, memory.CACHE_LINE // itemsize(x)):
                prefetch(advance(corner, pixel + c))


@kernel(outputs=2, workspace=True)
def _convolve(
    start: int, stop: int, y: Array, flaws: Array, x: Array, filters: Array, bias: Array, sizes: Array,
    workspace: Pointer,
) -> None:  # fmt: skip
    """An item is a block of tiles and of outputs."""
    padding, most = (sizes[0], sizes[1]), sizes[2]
    grid, width = (ceil_div(y.shape[1], 2), ceil_div(y.shape[2], 2)), lanes(y)
    total, wide, deep = len(y) * grid[0] * grid[1], OUTPUT_STRIPS * width, filters.shape[3]
    planes, sums = carve(workspace, y, 0), carve(workspace, y, _FOUR_PLANES)
    band = carve(workspace, y, _FOUR_PLANES + _SUMS)
    sum_rows, rows, steps = scratch(0, TILES), scratch(0, TILES), scratch(0, DEPTH)
    progression(sum_rows, TILES, wide)
    progression(rows, TILES, width)
    blocks, across = ceil_div(total, most), ceil_div(y.shape[3], wide)
    by_tiles = total > y.shape[3]  # neighbouring items share whichever of the two operands is the larger
    for item in range(start, stop):
        first, left = (item // across, item % across) if by_tiles else (item % blocks, item // blocks)
        first, left = first * most, left * wide
        tiles, columns = min(most, total - first), min(wide, y.shape[3] - left)
        for c in range(0, x.shape[3], deep):
            depth = min(deep, x.shape[3] - c)
            _list_channels(steps, depth, tiles, width)
            for k in range(16):
                if k % 4 == 0:
                    spread(planes, x, k // 4, (first, tiles, c, depth), grid, padding, False)
                out, a = advance(sums, k * _SUMS_PLANE * width), advance(planes, k % 4 * _PLANE * width)
                panel = advance(address(filters, (k, c // deep)), left * depth)
                whole = ceil_div(columns, width) * width
                if c == 0:
                    _prefetch_block(y, (first, tiles, left, columns), grid, 0, k, 16)
                if by_tiles and left == 0:
                    _prefetch_block(x, (first + tiles, tiles, c, depth), grid, 1, k, 16)
                multiply(band, out, sum_rows, a, rows, steps, panel, out, tiles, whole, depth, False, c > 0)
        flaws[item] = sum_lanes(_collect(y, sums, bias, (first, tiles, left, columns), grid))


@kernel(outputs=1, workspace=True)
def _correlate(
    start: int, stop: int, out: Array, g: Array, x: Array, sizes: Array, workspace: Pointer
) -> None:
    """`out` is (slabs of tiles, 16, outputs, inputs). An item is some rows of planes of a block."""
    slabs, _, outputs, inputs = out.shape
    padding, high, wide, parts = (sizes[0], sizes[1]), sizes[2], sizes[3], sizes[4]
    grid, width = (ceil_div(g.shape[1], 2), ceil_div(g.shape[2], 2)), lanes(g)
    total, down, across = len(g) * grid[0] * grid[1], ceil_div(outputs, high), ceil_div(inputs, wide)
    most = min(2 * TILES, STRIPS * TILES // ceil_div(max(high, wide), width))
    gradients, patches = carve(workspace, g, 0), carve(workspace, g, _FOUR_PLANES)
    band = carve(workspace, g, 2 * _FOUR_PLANES)
    out_rows, rows, steps = scratch(0, _MOST_CHANNELS), scratch(0, _MOST_CHANNELS), scratch(0, DEPTH)
    progression(out_rows, high, out.strides[2] // itemsize(out))
    progression(steps, DEPTH, width)
    for item in range(start, stop):
        slab, part = item // (parts * down * across), item % parts
        top, left = item // (parts * across) % down * high, item // parts % across * wide
        height, columns = min(high, outputs - top), min(wide, inputs - left)
        begin, end = total * slab // slabs, total * (slab + 1) // slabs
        for first in range(begin, end, most):
            tiles = min(most, end - first)
            _list_channels(rows, height, tiles, width)
            for k in range(16 * part // parts, 16 * (part + 1) // parts):
                if k % 4 == 0:
                    spread(gradients, g, k // 4, (first, tiles, top, height), grid, (0, 0), True)
                    spread(patches, x, k // 4, (first, tiles, left, columns), grid, padding, False)
                if parts == 1:
                    _prefetch_block(g, (first + tiles, tiles, top, height), grid, 0, k, 16)
                    _prefetch_block(x, (first + tiles, tiles, left, columns), grid, 1, k, 16)
                corner, skip = address(out, (slab, k, top, left)), k % 4 * _PLANE * width
                a, panel, add = advance(gradients, skip), advance(patches, skip), first > begin
                whole = ceil_div(columns, width) * width
                multiply(band, corner, out_rows, a, rows, steps, panel, a, height, whole, tiles, False, add)


@kernel(outputs=2)
def _collect_filters(start: int, stop: int, dw: Array, flaws: Array, planes: Array) -> None:
    """(slabs, 16, outputs, inputs) to (outputs, inputs, 9). An item is an output."""
    inputs, zero, width = planes.shape[3], full(dw, 0), lanes(dw)
    m, rows, taps = scratch(zero, 4), scratch(zero, 12), scratch(zero, 9)
    for o in range(start, stop):
        poison = zero
        for c in range(0, inputs, width):
            for i in range(4):
                for j in range(4):
                    m[j] = zero
                    for slab in range(len(planes)):
                        m[j] += load(address(planes, (slab, 4 * i + j, o, c)), inputs - c, zero)
                mean = (m[1] + m[2]) * 0.5
                rows[i], rows[4 + i], rows[8 + i] = m[0] + mean, (m[1] - m[2]) * 0.5, mean + m[3]
            for j in range(3):
                a, b, d, e = _four(elements(advance(rows, 4 * j)), width)
                mean = (b + d) * 0.5
                taps[j], taps[3 + j], taps[6 + j] = a + mean, (b - d) * 0.5, mean + e
                poison = fma(taps[j] + taps[3 + j] + taps[6 + j], zero, poison)
            transpose_block(address(dw, (o, c)), 9, elements(taps), width, 9, min(width, inputs - c))
        flaws[o] = sum_lanes(poison)


def _tiles(y: Array) -> int:
    return len(y) * ceil_div(y.shape[1], 2) * ceil_div(y.shape[2], 2)


def convolve(y: Array, x: Array, weight: Array, bias: Array | None, padding: Shape, flip: bool) -> bool:
    """Fill `y` and say whether it is finite. Images are dense NHWC, and `weight` is (outputs, inputs, 9)."""
    (outputs, inputs, _), tiles, width = weight.shape, _tiles(y), VECTOR_BYTES // y.itemsize
    deep, strips = even_block(inputs, min(DEPTH, STRIPS * width), width), ceil_div(outputs, width)
    shape = (ceil_div(inputs, deep), strips, deep, width)
    planes = memory.empty((16, int(np.prod(shape)) + width), y.dtype)
    filters = planes[:, :-width].reshape(16, *shape)
    _spread_filters.run(filters, weight, flip, count=shape[0] * strips, cost=weight.size)
    across = ceil_div(strips, OUTPUT_STRIPS)
    most = even_block(tiles, min(TILES, max(16, tiles * across // threads.get_num_threads())), 8)
    flaws = np.empty(ceil_div(tiles, most) * across, y.dtype)
    biases = flaws[:0] if bias is None else np.array(bias)
    sizes, cost = np.array([*padding, most]), 16 * tiles * inputs * strips
    _convolve.run(y, flaws, x, filters, biases, sizes, count=len(flaws), cost=cost)
    return not flaws.any()


def correlate(dw: Array, g: Array, x: Array, padding: Shape) -> bool:
    """Fill `dw`, (outputs, inputs, 9), with the weight's gradient, and say whether it is finite."""
    (outputs, inputs, _), tiles, width = dw.shape, _tiles(g), VECTOR_BYTES // g.itemsize
    high, wide = (even_block(size, STRIPS // 2 * width, width) for size in (outputs, inputs))
    # While all 16 planes of sums stay in the cache, one item does them all, and reads each pixel once.
    parts = 1 if high * wide <= (2 * width) ** 2 and tiles >= 32 * TILES else 4
    blocks = parts * ceil_div(outputs, high) * ceil_div(inputs, wide)
    slabs = max(1, min(16 // blocks, tiles // (2 * TILES)))  # from the shapes alone, as the rounding must be
    whole = ceil_div(inputs, width) * width
    planes = memory.empty((slabs, 16, outputs * whole + width), g.dtype)
    planes = planes[..., :-width].reshape(slabs, 16, outputs, whole)[..., :inputs]
    cost = 16 * tiles * outputs * ceil_div(inputs, width)
    _correlate.run(planes, g, x, np.array([*padding, high, wide, parts]), count=slabs * blocks, cost=cost)
    flaws = np.empty(outputs, g.dtype)
    _collect_filters.run(dw, flaws, planes, count=outputs, cost=planes.size // 2)
    return not flaws.any()
