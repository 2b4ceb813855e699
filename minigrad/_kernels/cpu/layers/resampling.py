"""Resizing along one axis, by a table of taps. Channels-last memory stays so."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense
from minigrad._kernels.cpu.runtime.simd import address, fma, length, load, register, store


@kernel(outputs=1)
def _gather(start: int, stop: int, out: Array, x: Array, sources: Array, weights: Array) -> None:
    """Along the middle axis of dense arrays. An item is one place on it. A source past the end is skipped."""
    (_, places, inner), zero = out.shape, register(out)
    n, i = divmod(start, places)
    for item in range(start, stop):
        target, line = address(out, ()) + item * inner, address(x, (n,))
        for c in range(0, inner, length(zero)):
            total = -zero
            for tap in range(len(sources)):
                if sources[tap, i] < x.shape[1]:
                    values = load(line + (sources[tap, i] * inner + c), inner - c, zero)
                    total = fma(values, weights[tap, i], total) if len(weights) else values
                elif tap == 0:
                    total = zero
            # A whole register runs on into places that this piece writes later.
            store(target + c, (stop - item) * inner - c, total)
        n, i = (n, i + 1) if i + 1 < places else (n + 1, 0)


def gather_taps(x: Array, sources: Array, weights: Array | None, *, axis: int, padded: bool) -> Array:
    last = axis > 1 and x.strides[1] == x.itemsize and x.shape[1] > 1
    x, axis = (channels_last(x), axis - 1) if last else (dense(x), axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out, outer = memory.empty((*before, sources.shape[1], *after), x.dtype), math.prod(before)
    arrays = out.reshape(outer, sources.shape[1], -1), x.reshape(outer, x.shape[axis], -1), sources
    count = outer * sources.shape[1]
    cost = len(sources) * (out.size // 4 + 4 * count)
    _gather.run(*arrays, arrays[1][0, :0] if weights is None else weights, count=count, cost=cost)
    return channels_first(out) if last else out
