"""Slow NumPy and SciPy functions, such as sorts, called on bands of rows by our threads."""

from __future__ import annotations

from collections.abc import Callable

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory, threads

BAND = 16384  # elements, so that the function's temporaries stay in the cache
CYCLES = 20  # for each element, roughly


def by_rows(*arrays: Array, function: Callable[..., Array]) -> Array:
    count, size = len(arrays[0]), arrays[0].size
    if (band := max(1, BAND * count // size)) >= count:
        return function(*arrays)
    like = function(*(x[:0] for x in arrays))
    out = memory.empty((count, *like.shape[1:]), like.dtype)

    def compute(start: int, stop: int) -> None:
        for first in range(start * band, stop * band, band):
            out[first : first + band] = function(*(x[first : first + band] for x in arrays))

    threads.share(compute, -(-count // band), CYCLES * size)
    return out
