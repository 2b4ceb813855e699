"""3x3 convolution at stride 1 in 16 multiplications for a 2x2 tile of outputs, where the plain sum takes 36.

This is Winograd's F(2x2, 3x3). A 4x4 patch and a filter each become 16 planes, by sums along both axes:

    patch    d0 - d2,  d1 + d2,             d2 - d1,             d3 - d1
    filter   w0,       (w0 + w1 + w2) / 2,  (w0 - w1 + w2) / 2,  w2
    outputs  m0 + m1 + m2,  m1 - m2 + m3,   where each plane of m is a matrix product over the channels

It rounds about as well as the plain sum, and no output sees a pixel outside its window. Larger tiles have
neither property. An infinity does turn to NaN, so a result that is not finite is not returned.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
from minigrad._kernels.cpu.convolution.tiles import ROWS, SPARE, multiply, strip_width
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.llvm.kernels import Kernel, Plan, subroutine
from minigrad._kernels.cpu.llvm.language import (
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    loop,
    minimum,
    scratch,
    vectors,
    when,
    where,
)
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, even_block

# A block has up to this many tiles, inputs and outputs. The spare line keeps planes in different cache sets.
BLOCK, WIDTH = 64, strip_width(4)
PLANE, FILTER_PLANE = BLOCK * BLOCK + 16, BLOCK * WIDTH + 16
# With fewer channels, the transforms cost more than they save.
FEWEST_CHANNELS = 16


def suits(window: Window, batch: int, inputs: int, outputs: int, fewest_tiles: int) -> bool:
    if [(axis.taps, axis.stride, axis.dilation, axis.output_step) for axis in window] != [(3, 1, 1, 1)] * 2:
        return False
    tiles, pixels = batch * math.prod(_grid(window)), batch * math.prod(column(window, "outputs"))
    return min(inputs, outputs) >= FEWEST_CHANNELS and tiles >= fewest_tiles and 18 * tiles + 48 < 9 * pixels


def _grid(window: Window) -> Shape:
    return tuple([ceil_div(axis.outputs, 2) for axis in window])


def _both_ways(transform: Callable[..., Sequence[Value]], square: Sequence[Value]) -> list[Value]:
    side = math.isqrt(len(square))
    rows = [transform(*square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(*each) for each in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _image(window: Window, steps: Shape, patches: bool) -> Array:
    """How the tiles lie in an image whose `steps` are (N, H, W): as patches of inputs, or else as outputs."""
    sizes, origin = (
        (column(window, "inputs"), column(window, "origin"))
        if patches
        else (column(window, "outputs"), (0, 0))
    )
    return np.array([*_grid(window), *sizes, *origin, *steps])


def _tiles(
    x: Pointer, image: Pointer, first: Value, tiles: Value, side: int, outside: Pointer
) -> Iterator[tuple[Value, list[Pointer]]]:
    """Loop over tiles, and yield each one's pixels. Those beyond the image are at `outside`."""
    down, across, height, width, top, left, image_step, row_step, step = (image[i] for i in range(9))
    n, i, j = Variable(first // across // down), Variable(first // across % down), Variable(first % across)
    for tile in loop(0, tiles):
        ys, zs = ([2 * at.value + (edge + k) for k in range(side)] for at, edge in ((i, top), (j, left)))
        rows = [(x + n.value * image_step + y * row_step, (y >= 0) & (y < height)) for y in ys]
        columns = [(z * step, (z >= 0) & (z < width)) for z in zs]
        yield tile, [where(a & b, row + offset, outside) for row, a in rows for offset, b in columns]
        j.value += 1
        with when(j.value.equals(across)):
            wraps = (i.value + 1).equals(down)
            n.value, i.value, j.value = (
                n.value + wraps.astype(INDEX),
                where(wraps, 0, i.value + 1),
                constant(0),
            )


@subroutine
def _spread_patches(
    planes: Pointer, x: Pointer, image: Pointer, zeros: Pointer, first: Value, tiles: Value, channels: Value
) -> None:
    """Fill 16 planes of (tiles, BLOCK)."""
    for tile, pixels in _tiles(x, image, first, tiles, 4, zeros):
        for c, count in vectors(channels, x.lanes):
            patch, at = [(pixel + c).load(count) for pixel in pixels], planes + (tile * BLOCK + c)
            for k, value in enumerate(_both_ways(lambda a, b, c, d: (a - c, b + c, c - b, d - b), patch)):
                (at + k * PLANE).store(value)


@subroutine
def _spread_filters(
    planes: Pointer, room: Pointer, weight: Pointer, taps: Pointer, places: Pointer, order: Value,
    inputs: Value, outputs: Value,
) -> None:  # fmt: skip
    """Fill 16 planes of (inputs, WIDTH). `taps` and `places` are the tables that `pack` takes."""

    def transform(a: Value, b: Value, c: Value) -> tuple[Value, ...]:
        mean = (a + c) * 0.5
        return a, fma(b, 0.5, mean), fma(b, -0.5, mean), c

    for first in loop(0, inputs, 16):  # few enough to stay in the nearest cache
        some = minimum(16, inputs - first)
        pack(room, WIDTH, weight, taps + first * 9, places, order, some * 9, outputs)
        for c in loop(0, some):
            for j in loop(0, outputs, room.lanes):
                first_tap, at = room + (c * 9 * WIDTH + j), planes + ((first + c) * WIDTH + j)
                for k, value in enumerate(
                    _both_ways(transform, [(first_tap + t * WIDTH).load() for t in range(9)])
                ):
                    (at + k * FILTER_PLANE).store(value)


@Kernel
def _spread_all_filters(
    start: Value, stop: Value, workspace: Pointer, p: Any, out: Pointer, weight: Pointer
) -> None:
    """An item is a strip of outputs and a block of inputs."""
    for item in loop(start, stop):
        j, c = item // p.deep * WIDTH, item % p.deep * p.depth
        sizes = minimum(p.depth, p.inputs - c), minimum(WIDTH, p.outputs - j)
        corner = weight + (j * p.output_step + c * p.input_step)
        _spread_filters(
            out + item * (16 * FILTER_PLANE), workspace, corner, p.taps, p.places, p.order, *sizes
        )


@Kernel
def _convolve(
    start: Value, stop: Value, workspace: Pointer, p: Any, out: Pointer, flaws: Pointer, x: Pointer,
    weight: Pointer, bias: Pointer, zeros: Pointer,
) -> None:  # fmt: skip
    """An item is a block of tiles and of outputs. `weight` is spread already, or the plan `spreads` it."""
    patches, sums, filters = (workspace + i * 16 * PLANE for i in range(3))
    poison, unused = Variable(constant(0, FLOAT32, out.lanes)), scratch(FLOAT32, BLOCK)
    for item in loop(start, stop):
        first, left = item // p.across * p.block, item % p.across * p.width
        tiles, outputs = minimum(p.block, p.tiles - first), minimum(p.width, p.outputs - left)
        for part in loop(0, p.deep):
            c = part * p.depth
            inputs = minimum(p.depth, p.inputs - c)
            _spread_patches(patches, x + c, p.x_image, zeros, first, tiles, inputs)
            for j in loop(0, outputs, WIDTH):
                columns = minimum(WIDTH, outputs - j)
                with when(p.spreads > 0):
                    corner = weight + ((left + j) * p.output_step + c * p.input_step)
                    _spread_filters(
                        filters,
                        filters + 16 * FILTER_PLANE,
                        corner,
                        p.taps,
                        p.places,
                        p.order,
                        inputs,
                        columns,
                    )
                spread = weight + ((left + j) // WIDTH * p.deep + part) * (16 * FILTER_PLANE)
                whole = (columns + (out.lanes - 1)) & -out.lanes
                for k in loop(0, 16):
                    strip = where(p.spreads > 0, filters, spread) + k * FILTER_PLANE
                    target, source = sums + (k * PLANE + j), patches + k * PLANE
                    multiply(
                        target,
                        p.rows,
                        source,
                        p.rows,
                        p.steps,
                        strip,
                        WIDTH,
                        zeros,
                        part,
                        tiles,
                        whole,
                        inputs,
                    )
        for tile, pixels in _tiles(out + left, p.out_image, first, tiles, 2, unused):
            for j, count in vectors(outputs, out.lanes):
                planes = [(sums + (tile * BLOCK + j) + k * PLANE).load(count) for k in range(16)]
                values = _both_ways(lambda a, b, c, d: (a + b + c, b - c + d), planes)
                poison.value = fma(sum(values[1:], values[0]), 0, poison.value)
                base = (bias + left + j).load(count)
                for pixel, value in zip(pixels, values, strict=True):
                    (pixel + j).store(value + base, count)
    note_flaws(flaws, poison.value)


@Kernel
def _correlate(
    start: Value, stop: Value, workspace: Pointer, p: Any, out: Pointer, flaws: Pointer, g: Pointer,
    x: Pointer, zeros: Pointer,
) -> None:  # fmt: skip
    """`out` is (slabs of tiles, outputs, inputs, 9), and an item is a block of one slab."""
    patches, sums, gradients = (workspace + i * 16 * PLANE for i in range(3))
    poison = Variable(constant(0, FLOAT32, out.lanes))

    def to_taps(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, ...]:
        mean = (b + c) * 0.5
        return a + mean, (b - c) * 0.5, mean + d

    for item in loop(start, stop):
        slab, top, left = (
            item // p.across // p.down,
            item // p.across % p.down * p.height,
            item % p.across * p.width,
        )
        inputs, outputs = minimum(p.height, p.inputs - top), minimum(p.width, p.outputs - left)
        begin, end = p.tiles * slab // p.slabs, p.tiles * (slab + 1) // p.slabs
        for first in loop(begin, end, p.block):
            tiles = minimum(p.block, end - first)
            _spread_patches(patches, x + top, p.x_image, zeros, first, tiles, inputs)
            for tile, pixels in _tiles(g + left, p.out_image, first, tiles, 2, zeros):
                for j, count in vectors(outputs, out.lanes):
                    at = gradients + ((j & -WIDTH) * BLOCK + tile * WIDTH + (j & WIDTH - 1))
                    square = [(pixel + j).load(count) for pixel in pixels]
                    for k, value in enumerate(_both_ways(lambda a, b: (a, a + b, a - b, b), square)):
                        (at + k * PLANE).store(value)
            for k in loop(0, 16):
                for j in loop(0, outputs, WIDTH):
                    whole = (minimum(WIDTH, outputs - j) + (out.lanes - 1)) & -out.lanes
                    operands = (
                        patches + k * PLANE,
                        p.steps,
                        p.rows,
                        gradients + (k * PLANE + j * BLOCK),
                        WIDTH,
                    )
                    multiply(
                        sums + (k * PLANE + j), p.rows, *operands, zeros, first - begin, inputs, whole, tiles
                    )
        for c in loop(0, inputs):
            taps = patches + c * (9 * (BLOCK + 16))
            for j in loop(0, outputs, out.lanes):
                values = _both_ways(to_taps, [(sums + (c * BLOCK + j) + k * PLANE).load() for k in range(16)])
                poison.value = fma(sum(values[1:], values[0]), 0, poison.value)
                for t, value in enumerate(values):
                    (taps + j + t * (BLOCK + 16)).store(value)
        corner = out + ((slab * p.outputs + left) * p.inputs + top) * 9
        transpose_block(corner, 9 * p.inputs, patches, BLOCK + 16, outputs, 9 * inputs)
    note_flaws(flaws, poison.value)


def _layout(window: Window, shape: Shape, steps: Shape, outputs: int) -> dict[str, Any]:
    """The fields that both kernels' plans have."""
    height, width = column(window, "outputs")
    return {
        "tiles": shape[0] * math.prod(_grid(window)),
        "inputs": shape[1],
        "outputs": outputs,
        "x_image": _image(window, (steps[0], *steps[2:]), True),
        "out_image": _image(window, (height * width * outputs, width * outputs, outputs), False),
        "steps": np.arange(BLOCK + SPARE),
        "rows": np.arange(BLOCK + SPARE) * BLOCK,
    }


def convolver(
    window: Window, shape: Shape, steps: Shape, outputs: int, weight_steps: Shape, workers: int
) -> Callable[..., bool]:
    """As `direct.convolver`, but the function says whether its result is finite. The channels are dense."""
    fields, inputs = _layout(window, shape, steps, outputs), shape[1]
    tiles, depth, strips = fields["tiles"], even_block(inputs, BLOCK, 16), ceil_div(outputs, WIDTH)
    blocks, deep, width = ceil_div(tiles, BLOCK), ceil_div(inputs, depth), even_block(outputs, BLOCK, WIDTH)
    # Filters that serve few tiles are spread as they are used, and so never go through memory.
    if spreads := blocks == 1 or (blocks == 2 and inputs * outputs > 128 * 128):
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
