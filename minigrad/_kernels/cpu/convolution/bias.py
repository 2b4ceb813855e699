"""The gradient of a bias: each channel's sum over channels-last memory."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import FLOAT64, Array
from minigrad._kernels.cpu.runtime.jit import ceil_div, kernel
from minigrad._kernels.cpu.runtime.layout import channels_last
from minigrad._kernels.cpu.runtime.simd import VECTOR_BYTES, address, length, load, register, store, zeros

# Rows that are summed in their own precision before they join a total in float64, and the most such totals.
RUN, MOST_SLABS = 16, 16


@kernel(outputs=1)
def _sum_rows(start: int, stop: int, totals: Array, x: Array) -> None:
    """`x` is flat, and is read as rows as long as those of `totals`. An item is a slab of them."""
    (slabs, width), zero = totals.shape, register(x)
    runs, wide = ceil_div(x.size, RUN * width), zeros(FLOAT64, length(zero))
    for slab in range(start, stop):
        for run in range(runs * slab // slabs, runs * (slab + 1) // slabs):
            for c in range(0, width, length(zero)):
                total, at = zero, address(totals, (slab,)) + c
                for i in range(run * RUN * width + c, min((run + 1) * RUN * width, x.size), width):
                    total += load(address(x, ()) + i, x.size - i, zero)
                store(at, width - c, load(at, width - c, wide) + total.astype(FLOAT64))


def channel_sum(g: Array) -> Array:
    channels, lanes = g.shape[1], VECTOR_BYTES // g.itemsize
    pixels = lanes if channels < 4 * lanes and channels % lanes else 1  # to a row, so that they fill vectors
    totals = np.zeros(
        (min(MOST_SLABS, ceil_div(g.size, 4 * RUN * max(pixels * channels, 256))), pixels * channels)
    )
    _sum_rows.run(totals, channels_last(g).ravel(), count=len(totals), cost=g.size // 4)
    with np.errstate(all="ignore"):
        return totals.reshape(-1, channels).sum(axis=0).astype(g.dtype)
