"""3x3 convolution at stride 1 in 16 multiplications for a 2x2 tile of outputs, where the plain sum takes 36.

This is Winograd's F(2x2, 3x3). A 4x4 patch and a filter each become 16 planes, by sums along both axes:

    patch    d0 - d2,  d1 + d2,             d2 - d1,             d3 - d1
    filter   w0,       (w0 + w1 + w2) / 2,  (w0 - w1 + w2) / 2,  w2
    outputs  m0 + m1 + m2,  m1 - m2 + m3,   where each plane of m is a matrix product over the channels

It rounds about as well as the plain sum, and no output sees a pixel outside its window. Larger tiles have
neither property. An infinity does turn to NaN, so a result that is not finite is not returned.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import FLOAT32, Array, Shape
from minigrad._kernels.cpu.convolution.axes import Window, column
from minigrad._kernels.cpu.convolution.copies import (
    note_flaws,
    offsets,
    order_of,
    pack,
    transpose_block,
    zeros,
)
from minigrad._kernels.cpu.convolution.direct import sum_slabs
from minigrad._kernels.cpu.convolution.plans import Plan, planned, shared
from minigrad._kernels.cpu.convolution.tiles import ROWS, SPARE, get, multiply, put, strip_width
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block, inline
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    fma,
    register,
    scratch,
    store,
    where,
)

# A block has up to this many tiles, inputs and outputs. The spare line keeps planes in different cache sets.
BLOCK, WIDTH, LANES = 64, strip_width(4), REGISTERS.size // 4
PLANE, FILTER_PLANE, PITCH = BLOCK * BLOCK + 16, BLOCK * WIDTH + 16, BLOCK + 16
# With fewer channels, the transforms cost more than they save.
FEWEST_CHANNELS = 16

Square: TypeAlias = tuple[Vector, ...]  # row after row


def suits(window: Window, batch: int, channels: int, fewest_tiles: int) -> bool:
    if [(axis.taps, axis.stride, axis.dilation, axis.output_step) for axis in window] != [(3, 1, 1, 1)] * 2:
        return False
    tiles, pixels = batch * math.prod(_grid(window)), batch * math.prod(column(window, "outputs"))
    return channels >= FEWEST_CHANNELS and tiles >= fewest_tiles and 18 * tiles + 48 < 9 * pixels


def _grid(window: Window) -> Shape:
    return tuple([ceil_div(axis.outputs, 2) for axis in window])


@inline
def _both_ways(transform: Callable[..., Square], square: Square) -> Square:
    side = math.isqrt(len(square))
    rows = tuple(transform(*square[i : i + side]) for i in range(0, len(square), side))
    columns = tuple(transform(*each) for each in zip(*rows, strict=True))
    return sum(tuple(zip(*columns, strict=True)), ())


@inline
def _of_patch(a: Vector, b: Vector, c: Vector, d: Vector) -> Square:
    return a - c, b + c, c - b, d - b


@inline
def _of_filter(a: Vector, b: Vector, c: Vector) -> Square:
    mean = (a + c) * 0.5
    return a, fma(b, 0.5, mean), fma(b, -0.5, mean), c


@inline
def _of_gradient(a: Vector, b: Vector) -> Square:
    return a, a + b, a - b, b


@inline
def _to_outputs(a: Vector, b: Vector, c: Vector, d: Vector) -> Square:
    return a + b + c, b - c + d


@inline
def _to_taps(a: Vector, b: Vector, c: Vector, d: Vector) -> Square:
    mean = (b + c) * 0.5
    return a + mean, (b - c) * 0.5, mean + d


def _image(window: Window, steps: Shape, patches: bool) -> Array:
    """How the tiles lie in an image whose `steps` are (N, H, W): as patches of inputs, or else as outputs."""
    sizes, origin = (
        (column(window, "inputs"), column(window, "origin"))
        if patches
        else (column(window, "outputs"), (0, 0))
    )
    return np.array([*_grid(window), *sizes, *origin, *steps])


@inline
def _locate(image: Pointer, tile: int) -> Shape:
    rows, j = divmod(tile, image[1])
    return *divmod(rows, image[0]), j


@inline
def _next(image: Pointer, n: int, i: int, j: int) -> Shape:
    return (n, i, j + 1) if j + 1 < image[1] else (n, i + 1, 0) if i + 1 < image[0] else (n + 1, 0, 0)


@inline
def _pixels(x: Pointer, image: Pointer, place: Shape, side: int, outside: Pointer) -> tuple[Pointer, ...]:
    """A tile's pixels. Those beyond the image are at `outside`."""
    (n, i, j), (height, width, top, left, image_step, row_step, step) = (
        place,
        tuple(image[k] for k in range(2, 9)),
    )
    ys, zs = tuple(2 * i + top + k for k in range(side)), tuple(2 * j + left + k for k in range(side))
    rows = tuple((x + (n * image_step + y * row_step), (y >= 0) & (y < height)) for y in ys)
    columns = tuple((z * step, (z >= 0) & (z < width)) for z in zs)
    return tuple(where(a & b, row + at, outside) for (row, a), (at, b) in itertools.product(rows, columns))


@inline
def _read(pixels: tuple[Pointer, ...], c: int, count: int) -> Square:
    if count >= LANES:
        return tuple(get(pixel + c) for pixel in pixels)
    return tuple(get(pixel + c, min(count, LANES - 1)) for pixel in pixels)


@inline
def _write(planes: Pointer, step: int, square: Square) -> None:
    for k, values in enumerate(square):
        store(planes + k * step, LANES, values)


@inline
def _poisoned(poison: Vector, square: Square) -> Vector:
    total = square[0]
    for values in square[1:]:
        total += values
    return fma(total, 0, poison)


@shared
def _spread_patches(
    planes: Pointer, x: Pointer, image: Pointer, zeros: Pointer, first: int, tiles: int, channels: int
) -> None:
    """Fill 16 planes of (tiles, BLOCK)."""
    place = _locate(image, first)
    for tile in range(tiles):
        pixels, place = _pixels(x, image, place, 4, zeros), _next(image, *place)
        for c in range(0, channels, LANES):
            _write(planes + (tile * BLOCK + c), PLANE, _both_ways(_of_patch, _read(pixels, c, channels - c)))


@shared
def _spread_gradients(
    planes: Pointer, g: Pointer, image: Pointer, zeros: Pointer, first: int, tiles: int, channels: int
) -> None:
    """Fill 16 planes of (strips, BLOCK tiles, WIDTH)."""
    place = _locate(image, first)
    for tile in range(tiles):
        pixels, place = _pixels(g, image, place, 2, zeros), _next(image, *place)
        for c in range(0, channels, LANES):
            at = planes + ((c & -WIDTH) * BLOCK + tile * WIDTH + (c & WIDTH - 1))
            _write(at, PLANE, _both_ways(_of_gradient, _read(pixels, c, channels - c)))


@shared
def _spread_filters(
    planes: Pointer, room: Pointer, weight: Pointer, taps: Pointer, places: Pointer, order: int, inputs: int,
    outputs: int,
) -> None:  # fmt: skip
    """Fill 16 planes of (inputs, WIDTH). `taps` and `places` are the tables that `pack` takes."""
    for first in range(0, inputs, 16):  # few enough to stay in the nearest cache
        some = min(16, inputs - first)
        pack(room, WIDTH, weight, taps + first * 9, places, order, some * 9, outputs)
        for c in range(some):
            for j in range(0, outputs, LANES):
                square = tuple(get(room + (c * 9 * WIDTH + j) + t * WIDTH) for t in range(9))
                _write(planes + ((first + c) * WIDTH + j), FILTER_PLANE, _both_ways(_of_filter, square))


@shared
def _collect_outputs(
    out: Pointer,
    flaws: Pointer,
    image: Pointer,
    sums: Pointer,
    bias: Pointer,
    first: int,
    tiles: int,
    outputs: int,
) -> None:
    place, poison, unused = _locate(image, first), register(out), scratch(out[0], BLOCK)
    for tile in range(tiles):
        pixels, place = _pixels(out, image, place, 2, unused), _next(image, *place)
        for j in range(0, outputs, LANES):
            square = _both_ways(
                _to_outputs, tuple(get(sums + (tile * BLOCK + j) + k * PLANE) for k in range(16))
            )
            poison, base = _poisoned(poison, square), get(bias + j, outputs - j)
            for k in range(4):
                put(pixels[k] + j, outputs - j, square[k] + base)
    note_flaws(flaws, poison)


@shared
def _collect_taps(taps: Pointer, flaws: Pointer, sums: Pointer, inputs: int, outputs: int) -> None:
    """Fill (inputs, 9, PITCH)."""
    poison = register(taps)
    for c in range(inputs):
        for j in range(0, outputs, LANES):
            square = _both_ways(_to_taps, tuple(get(sums + (c * BLOCK + j) + k * PLANE) for k in range(16)))
            poison = _poisoned(poison, square)
            _write(taps + (c * 9 * PITCH + j), PITCH, square)
    note_flaws(flaws, poison)


@inline
def _whole(columns: int) -> int:
    """The columns of a strip, rounded up to whole registers."""
    return min(WIDTH, columns + LANES - 1 & -LANES)


@inline
def _spread_strip(planes: Pointer, room: Pointer, p: Any, weight: Pointer, j: int, c: int) -> None:
    corner, sizes = (
        j * p.output_step + c * p.input_step,
        (min(p.depth, p.inputs - c), min(WIDTH, p.outputs - j)),
    )
    _spread_filters(planes, room, weight + corner, p.taps, p.places, p.order, *sizes)


@planned
def _spread_all_filters(start: int, stop: int, room: Pointer, p: Any, out: Pointer, weight: Pointer) -> None:
    """An item is a strip of outputs and a block of inputs."""
    for item in range(start, stop):
        _spread_strip(
            out + item * 16 * FILTER_PLANE, room, p, weight, item // p.deep * WIDTH, item % p.deep * p.depth
        )


@planned
def _convolve(
    start: int, stop: int, workspace: Pointer, p: Any, out: Pointer, flaws: Pointer, x: Pointer,
    weight: Pointer, bias: Pointer, zeros: Pointer,
) -> None:  # fmt: skip
    """An item is a block of tiles and of outputs. `weight` is spread already, or the plan `spreads` it."""
    patches, sums, room = tuple(workspace + i * 16 * PLANE for i in range(3))
    for item in range(start, stop):
        first, left = item // p.across * p.block, item % p.across * p.width
        tiles, outputs = min(p.block, p.tiles - first), min(p.width, p.outputs - left)
        for part in range(p.deep):
            inputs = min(p.depth, p.inputs - part * p.depth)
            _spread_patches(patches, x + part * p.depth, p.x_image, zeros, first, tiles, inputs)
            for j in range(0, outputs, WIDTH):
                filters = (
                    room if p.spreads else weight + ((left + j) // WIDTH * p.deep + part) * 16 * FILTER_PLANE
                )
                if p.spreads:
                    _spread_strip(room, room + 16 * FILTER_PLANE, p, weight, left + j, part * p.depth)
                for k in range(p.planes):
                    operands = patches + k * PLANE, p.rows, p.steps, filters + k * FILTER_PLANE, WIDTH
                    multiply(
                        sums + k * PLANE + j,
                        p.rows,
                        *operands,
                        zeros,
                        part,
                        tiles,
                        _whole(outputs - j),
                        inputs,
                    )
        _collect_outputs(out + left, flaws, p.out_image, sums, bias + left, first, tiles, outputs)


@planned
def _correlate(
    start: int, stop: int, workspace: Pointer, p: Any, out: Pointer, flaws: Pointer, g: Pointer, x: Pointer,
    zeros: Pointer,
) -> None:  # fmt: skip
    """`out` is (slabs of tiles, outputs, inputs, 9), and an item is a block of one slab."""
    patches, sums, gradients = tuple(workspace + i * 16 * PLANE for i in range(3))
    for item in range(start, stop):
        slab, top, left = (
            item // p.across // p.down,
            item // p.across % p.down * p.height,
            item % p.across * p.width,
        )
        inputs, outputs = min(p.height, p.inputs - top), min(p.width, p.outputs - left)
        begin, end = p.tiles * slab // p.slabs, p.tiles * (slab + 1) // p.slabs
        for first in range(begin, end, p.block):
            tiles = min(p.block, end - first)
            _spread_patches(patches, x + top, p.x_image, zeros, first, tiles, inputs)
            _spread_gradients(gradients, g + left, p.out_image, zeros, first, tiles, outputs)
            for k in range(p.planes):
                for j in range(0, outputs, WIDTH):
                    operands = patches + k * PLANE, p.steps, p.rows, gradients + k * PLANE + j * BLOCK, WIDTH
                    sizes = inputs, _whole(outputs - j), tiles
                    multiply(sums + k * PLANE + j, p.rows, *operands, zeros, first - begin, *sizes)
        _collect_taps(patches, flaws, sums, inputs, outputs)
        corner = out + ((slab * p.outputs + left) * p.inputs + top) * 9
        transpose_block(corner, 9 * p.inputs, patches, PITCH, outputs, 9 * inputs)


def _layout(window: Window, shape: Shape, steps: Shape, outputs: int) -> dict[str, Any]:
    """The fields that both kernels' plans have."""
    height, width = column(window, "outputs")
    return {
        "tiles": shape[0] * math.prod(_grid(window)),
        "planes": 16,  # as a constant, its loops would be unrolled
        "inputs": shape[1],
        "outputs": outputs,
        "x_image": _image(window, (steps[0], *steps[2:]), True),
        "out_image": _image(window, (height * width * outputs, width * outputs, outputs), False),
        "steps": np.arange(BLOCK + SPARE),
        "rows": np.arange(BLOCK + SPARE) * BLOCK,
    }


def convolver(
    window: Window, shape: Shape, steps: Shape, out_shape: Shape, weight_steps: Shape, workers: int
) -> Callable[..., bool]:
    """As `direct.convolver`, but the function says whether its result is finite. The channels are dense."""
    inputs, outputs = shape[1], out_shape[-1]
    fields = _layout(window, shape, steps, outputs)
    tiles, depth, strips = fields["tiles"], even_block(inputs, BLOCK, 16), ceil_div(outputs, WIDTH)
    blocks, deep, width = ceil_div(tiles, BLOCK), ceil_div(inputs, depth), even_block(outputs, BLOCK, WIDTH)
    # Filters that are small or serve few tiles are spread as they are used, and so never go through memory.
    spreads = blocks <= 2 or (blocks - 1) * inputs * outputs <= 32768
    if spreads and blocks <= 2:
        width = min(width, ceil_div(strips * blocks, workers) * WIDTH)
    elif blocks < 4 * workers:
        blocks += -blocks % (workers // math.gcd(workers, ceil_div(outputs, width)))
    block, across = min(BLOCK, ceil_div(tiles, blocks * ROWS) * ROWS), ceil_div(outputs, width)
    taps = offsets((BLOCK, 3, 3), (weight_steps[2], *column(window, "tap_step", weight_steps[3:])))
    places = np.arange(WIDTH) * weight_steps[1]
    fields |= {
        "taps": taps + sum(column(window, "first_tap", weight_steps[3:])), "depth": depth, "deep": deep,
        "places": places, "order": order_of(taps, places),
        "output_step": weight_steps[1], "input_step": weight_steps[2],
    }  # fmt: skip
    spreading = Plan(strips * deep, 8 * inputs * outputs, **fields)
    items, cost = ceil_div(tiles, block) * across, 16 * (tiles + 8) * inputs * strips
    plan = Plan(items, cost, **fields, spreads=spreads, block=block, width=width, across=across)

    def convolve(out: Array, x: Array, weight: Array, bias: Array) -> bool:
        filters, flaws = weight, np.zeros(1, INDEX)
        if not spreads:
            filters = memory.empty((strips * deep, 16, FILTER_PLANE), FLOAT32)
            _spread_all_filters(spreading, filters, weight)
        _convolve(plan, out, flaws, x, filters, bias, zeros(BLOCK, FLOAT32))
        return not flaws[0]

    return convolve


def correlator(window: Window, shape: Shape, steps: Shape, outputs: int) -> Callable[[Array, Array], Array]:
    """As `direct.correlator`, but the function gives None for a result that is not finite."""
    fields, inputs = _layout(window, shape, steps, outputs), shape[1]
    tiles, height, width = fields["tiles"], even_block(inputs, BLOCK, 16), even_block(outputs, BLOCK, WIDTH)
    down, across = ceil_div(inputs, height), ceil_div(outputs, width)
    slabs = max(
        1, min(16 // (down * across), tiles // (2 * BLOCK))
    )  # from the shapes alone, as rounding must be
    slabs = 1 << slabs.bit_length() - 1
    plan = Plan(
        slabs * down * across, 16 * tiles * inputs * ceil_div(outputs, WIDTH), **fields, slabs=slabs,
        down=down, across=across, height=height, width=width, block=even_block(ceil_div(tiles, slabs), BLOCK),
    )  # fmt: skip

    def correlate(g: Array, x: Array) -> Array:
        parts, flaws = memory.empty((slabs, outputs, 9 * inputs), FLOAT32), np.zeros(1, INDEX)
        _correlate(plan, parts, flaws, g, x, zeros(BLOCK, FLOAT32))
        return None if flaws[0] else sum_slabs(parts)

    return correlate
