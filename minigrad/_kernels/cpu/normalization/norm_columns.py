"""Norms of channels-last memory, in three steps: sum bands of rows, combine the bands, write the result.

`x` is (batch, rows, channels), and a group is every row of `span` neighbouring channels. Bands depend only on
the shape, so the thread count changes no sum. The last step evaluates, from a table of five terms for each
channel, `((x - MEAN) - EXCESS) * SCALE + SHIFT + g * GAIN`.
"""

from __future__ import annotations

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.normalization.norm_planes import inverse_spread, set_moments
from minigrad._kernels.cpu.runtime.jit import ceil_div, kernel
from minigrad._kernels.cpu.runtime.simd import address, fma, full, lanes, load, store

MEAN, EXCESS, SCALE, SHIFT, GAIN = range(5)
ROWS = 4  # read side by side. Going down a whole column would defeat the prefetcher and the cache.


@kernel(outputs=1)
def sum_bands(start: int, stop: int, sums: Array, x: Array, g: Array, means: Array, band: int) -> None:
    """For each band and channel: a pivot, and the sums of `u` and of `u * (x - pivot)`.

    Going back, `u` is `g` and the pivot is from `means`. With no `g`, it is `x` less the band's own mean.
    """
    _, rows, channels = x.shape
    zero = full(x, 0)
    for item in range(start, stop):
        sample, index = divmod(item, sums.shape[1])
        top, bottom = index * band, min((index + 1) * band, rows)
        for first in range(top, top + 1 if g.size else bottom, ROWS):
            for c in range(0, channels, lanes(x)):
                at, left = address(sums, (sample, index, 0, c)), channels - c
                if g.size:
                    store(at, left, load(address(means, (sample, c)), left, zero))
                    continue
                total = load(at, left, zero) if first > top else zero
                for row in range(first, min(first + ROWS, bottom)):
                    total += load(address(x, (sample, row, c)), left, zero)
                store(at, left, total if first + ROWS < bottom else total / (bottom - top))
        for first in range(top, bottom, ROWS):
            for c in range(0, channels, lanes(x)):
                at, also = address(sums, (sample, index, 1, c)), address(sums, (sample, index, 2, c))
                left = channels - c
                pivot = load(address(sums, (sample, index, 0, c)), left, zero)
                total, products = (
                    (load(at, left, zero), load(also, left, zero)) if first > top else (zero, zero)
                )
                for row in range(first, min(first + ROWS, bottom)):
                    d = load(address(x, (sample, row, c)), left, zero) - pivot
                    u = load(address(g, (sample, row, c)), left, zero) if g.size else d
                    total, products = total + u, fma(u, d, products)
                store(at, left, total)
                store(also, left, products)


@kernel(outputs=2)
def combine(
    start: int, stop: int, terms: Array, moments: Array, sums: Array, weight: Array, bias: Array,
    rows: int, band: int, span: int, eps: float, center: bool,
) -> None:  # fmt: skip
    for group in range(start, stop):
        sample, first = divmod(group * span, weight.size)
        pivot, total, squares = float(sums[sample, 0, 0, first]) if center else 0.0, 0.0, 0.0
        for index in range(sums.shape[1]):
            count = min(band, rows - index * band)
            for c in range(first, first + span):
                gap, own = 1.0 * sums[sample, index, 0, c] - pivot, sums[sample, index, 1, c]
                total += own + count * gap
                squares += sums[sample, index, 2, c] + gap * (2.0 * own + count * gap)
        set_moments(moments, group, pivot, total / (rows * span) if center else 0.0, squares / (rows * span))
        inverse = inverse_spread(moments, group, eps)
        for c in range(first, first + span):
            terms[MEAN, sample, c], terms[EXCESS, sample, c] = moments[0, group], moments[1, group]
            terms[SCALE, sample, c], terms[SHIFT, sample, c] = inverse * weight[c], bias[c]


@kernel(outputs=2)
def combine_backward(
    start: int, stop: int, terms: Array, parts: Array, sums: Array, weight: Array, moments: Array,
    rows: int, span: int, eps: float, center: bool,
) -> None:  # fmt: skip
    """`parts` gets each sample's share of the parameters' gradients."""
    for group in range(start, stop):
        sample, first = divmod(group * span, weight.size)
        inverse, stretch, shift = inverse_spread(moments, group, eps), 0.0, 0.0
        for c in range(first, first + span):
            total = products = 0.0
            for index in range(sums.shape[1]):
                total, products = total + sums[sample, index, 1, c], products + sums[sample, index, 2, c]
            along = (products - total * moments[1, group]) * inverse
            parts[0, sample, c], parts[1, sample, c] = along, total
            stretch, shift = stretch + along * weight[c], shift + total * weight[c]
        factor = -inverse / (rows * span)
        for c in range(first, first + span):
            terms[MEAN, sample, c], terms[EXCESS, sample, c] = moments[0, group], moments[1, group]
            terms[SCALE, sample, c], terms[GAIN, sample, c] = stretch * factor * inverse, weight[c] * inverse
            terms[SHIFT, sample, c] = shift * factor if center else 0.0


@kernel(outputs=1)
def evaluate(start: int, stop: int, out: Array, x: Array, g: Array, terms: Array, band: int) -> None:
    _, rows, width = x.shape
    zero = full(x, 0)
    for item in range(start, stop):
        sample, index = divmod(item, ceil_div(rows, band))
        for row in range(index * band, min((index + 1) * band, rows)):
            for c in range(0, width, lanes(x)):
                left = width - c
                mean = load(address(terms, (MEAN, sample, c)), left, zero)
                excess = load(address(terms, (EXCESS, sample, c)), left, zero)
                scale = load(address(terms, (SCALE, sample, c)), left, zero)
                shift = load(address(terms, (SHIFT, sample, c)), left, zero)
                value = fma((load(address(x, (sample, row, c)), left, zero) - mean) - excess, scale, shift)
                if g.size:
                    gain = load(address(terms, (GAIN, sample, c)), left, zero)
                    value = fma(load(address(g, (sample, row, c)), left, zero), gain, value)
                store(address(out, (sample, row, c)), left, value)
