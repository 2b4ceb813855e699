"""The softmax between attention's products, a row of scores for each query.

A row has room for whole vectors. Masks are (samples, heads, queries, keys), or empty where there is none.
"""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.products.blocked import BAND_ROWS
from minigrad._kernels.cpu.runtime.exp import exp
from minigrad._kernels.cpu.runtime.jit import inline, subroutine
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    address,
    advance,
    full,
    lanes,
    load,
    max_lanes,
    scratch,
    store,
    sum_lanes,
    where,
)

Query = tuple[int, int, int]


@inline
def _dropped(x: Vector, kept: Array, gain: float, query: Query, key: int) -> Vector:
    if not kept.size:
        return x
    zero = full(x, 0)
    return x * where(
        load(advance(address(kept, query), key), kept.shape[3] - key, zero) > zero, full(x, gain), zero
    )


@inline
def _mask(row: Pointer, seen: int, visible: int, bias: Array, allowed: Array, query: Query) -> float:
    """Mask `seen` scores, of which only the first `visible` may count. Returns what to shift them by."""
    zero, lowest, width = full(row, 0), full(row, -np.inf), lanes(row)
    peaks = lowest
    for key in range(0, seen, width):
        count = max(visible - key, 0)
        value = load(advance(row, key), count, lowest)
        if bias.size:
            value += load(advance(address(bias, query), key), count, zero)
        if allowed.size:
            value = where(load(advance(address(allowed, query), key), count, zero) > zero, value, lowest)
        store(advance(row, key), width, value)
        peaks = where(value > peaks, value, peaks)
    peak = max_lanes(peaks)
    return 0.0 if peak == -np.inf else peak


@inline
def _exponentiate(row: Pointer, seen: int, shift: float) -> float:
    """Returns the sum."""
    zero, width = full(row, 0), lanes(row)
    sums = zero
    for key in range(0, seen, width):
        value = exp(load(advance(row, key), width, zero) - shift)
        store(advance(row, key), width, value)
        sums += value
    return float(sum_lanes(sums))


@inline
def _normalize(row: Pointer, seen: int, total: float, kept: Array, gain: float, query: Query) -> None:
    """The largest term is 1, unless the whole row is masked and has to stay 0."""
    factor, width = full(row, 0.0 if total == 0 else 1 / total), lanes(row)
    for key in range(0, seen, width):
        store(
            advance(row, key),
            width,
            _dropped(load(advance(row, key), width, factor) * factor, kept, gain, query, key),
        )


@subroutine
def softmax(
    scores: Pointer, pitch: int, rows: int, seen: int, bias: Array, allowed: Array, kept: Array,
    gain: float, first: Query, causal: bool,
) -> None:  # fmt: skip
    """Turn a band of scores for the first `seen` keys into weights, and drop them."""
    (sample, head, top), found = first, scratch(0.0, BAND_ROWS)
    # A loop for each pass, because the CPU can overlap rows but not the passes over one.
    for i in range(rows):
        visible = min(top + i + 1, seen) if causal else seen
        found[i] = _mask(advance(scores, i * pitch), seen, visible, bias, allowed, (sample, head, top + i))
    for i in range(rows):
        found[i] = _exponentiate(advance(scores, i * pitch), seen, found[i])
    for i in range(rows):
        _normalize(advance(scores, i * pitch), seen, found[i], kept, gain, (sample, head, top + i))


@inline
def through_softmax(g: Pointer, weights: Pointer, seen: int, kept: Array, gain: float, query: Query) -> None:
    """Turn the gradient of the dropped weights into that of the scores, and then drop the weights.

    A weight of zero has no say, even if its gradient is infinite.
    """
    zero, width = full(g, 0), lanes(g)
    sums = zero
    for key in range(0, seen, width):
        weight = load(advance(weights, key), width, zero)
        weighted = weight * _dropped(load(advance(g, key), width, zero), kept, gain, query, key)
        weighted = where(weight == zero, zero, weighted)
        store(advance(g, key), width, weighted)
        sums += weighted
    mean = sum_lanes(sums)
    for key in range(0, seen, width):
        weight = load(advance(weights, key), width, zero)
        store(advance(g, key), width, load(advance(g, key), width, zero) - weight * mean)
        if kept.size:
            store(advance(weights, key), width, _dropped(weight, kept, gain, query, key))
