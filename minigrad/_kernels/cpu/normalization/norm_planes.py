"""Norms whose groups are made of dense runs. A group is measured and written while it is in the cache.

`x` is (planes, length). A group is `pieces` planes, `gap` apart: channels of one sample if they are
neighbours, or else one channel of every sample. Plane p has weight `p % weights`, unless `by_position`.
"""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime.jit import inline, kernel
from minigrad._kernels.cpu.runtime.simd import address, fma, full, lanes, load, store, sum_lanes

BLOCK = 1024  # elements summed in their own dtype before the total moves to float64


@inline
def set_moments(moments: Array, group: int, pivot: float, offset: float, square: float) -> None:
    """Record a group from the averages of `x - pivot` and of its square."""
    moments[0, group] = pivot + offset
    moments[1, group] = (pivot - moments[0, group]) + offset
    moments[2, group] = math.sqrt(abs(square - offset * offset))


@inline
def inverse_spread(moments: Array, group: int, eps: float) -> float:
    return 1 / math.sqrt(float(moments[2, group]) * moments[2, group] + eps)


@kernel(outputs=2)
def forward(
    start: int, stop: int, y: Array, moments: Array, x: Array, weight: Array, bias: Array,
    pieces: int, gap: int, by_position: bool, eps: float, center: bool,
) -> None:  # fmt: skip
    length, zero, share = x.shape[1], full(x, 0), 1 / (pieces * x.shape[1])
    for group in range(start, stop):
        first = group * pieces if gap == 1 else group
        # One pass about 0 is accurate if the mean is within the spread. If not, it finds a better pivot.
        moments[0, group] = 0
        for _ in range(3):
            pivot, total, squares = full(x, moments[0, group]), 0.0, 0.0
            for piece in range(pieces):
                plane = first + piece * gap
                for block in range((length + BLOCK - 1) // BLOCK):
                    sums = sums_of_squares = zero
                    for i in range(block * BLOCK, min((block + 1) * BLOCK, length), lanes(x)):
                        d = load(address(x, (plane, i)), length - i, pivot) - pivot
                        sums, sums_of_squares = sums + d, fma(d, d, sums_of_squares)
                    total, squares = total + sum_lanes(sums), squares + sum_lanes(sums_of_squares)
            offset = total * share if center else 0.0
            set_moments(moments, group, moments[0, group], offset, squares * share)
            if 2 * offset * offset <= squares * share:
                break
        mean, excess = full(x, moments[0, group]), full(x, moments[1, group])
        inverse, channel = full(x, inverse_spread(moments, group, eps)), first % weight.size
        for piece in range(pieces):
            plane = first + piece * gap
            gain, shift = full(x, weight[channel]), full(x, bias[channel])
            for i in range(0, length, lanes(x)):
                if by_position:
                    gain = load(address(weight, (i,)), length - i, zero)
                    shift = load(address(bias, (i,)), length - i, zero)
                score = ((load(address(x, (plane, i)), length - i, mean) - mean) - excess) * inverse
                store(address(y, (plane, i)), length - i, fma(score, gain, shift))
            channel += gap < weight.size


@kernel(outputs=2)
def backward(
    start: int, stop: int, dx: Array, parts: Array, g: Array, x: Array, weight: Array, moments: Array,
    pieces: int, gap: int, by_position: bool, eps: float, center: bool, run: int,
) -> None:  # fmt: skip
    """An item is `run` groups. `parts` gets the parameters' gradients: (2, items or samples, weights)."""
    length, zero, share = x.shape[1], full(x, 0), 1 / (pieces * x.shape[1])
    for group in range(start * run, min(stop * run, moments.shape[1])):
        first, item = group * pieces if gap == 1 else group, group // run
        mean, excess = full(x, moments[0, group]), full(x, moments[1, group])
        inverse = full(x, inverse_spread(moments, group, eps))
        stretch = shift = 0.0
        sample, channel = divmod(first, weight.size)
        for piece in range(pieces):
            plane, along, total = first + piece * gap, 0.0, 0.0
            for block in range((length + BLOCK - 1) // BLOCK):
                products = sums = zero
                for i in range(block * BLOCK, min((block + 1) * BLOCK, length), lanes(x)):
                    slope = load(address(g, (plane, i)), length - i, zero)
                    score = ((load(address(x, (plane, i)), length - i, mean) - mean) - excess) * inverse
                    if by_position:
                        dweight, dbias = address(parts, (0, item, i)), address(parts, (1, item, i))
                        store(dweight, length - i, fma(slope, score, load(dweight, length - i, zero)))
                        store(dbias, length - i, slope + load(dbias, length - i, zero))
                        slope = slope * load(address(weight, (i,)), length - i, zero)
                    products, sums = fma(slope, score, products), sums + slope
                along, total = along + sum_lanes(products), total + sum_lanes(sums)
            if not by_position:
                row, column = (sample, channel + piece) if gap < weight.size else (sample + piece, channel)
                parts[0, row, column], parts[1, row, column] = along, total
                along, total = along * weight[column], total * weight[column]
            stretch, shift = stretch + along, shift + total
        stretches, shifts = full(x, stretch * share), full(x, shift * share if center else 0.0)
        for piece in range(pieces):
            plane, gain = first + piece * gap, full(x, weight[channel])
            for i in range(0, length, lanes(x)):
                if by_position:
                    gain = load(address(weight, (i,)), length - i, zero)
                score = ((load(address(x, (plane, i)), length - i, mean) - mean) - excess) * inverse
                slope = load(address(g, (plane, i)), length - i, zero) * gain
                store(address(dx, (plane, i)), length - i, (slope - fma(score, stretches, shifts)) * inverse)
            channel += gap < weight.size
