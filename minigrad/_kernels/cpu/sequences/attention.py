"""Attention for a band of queries at a time, so that their scores never leave the cache.

Heads are read where they lie, and results are laid out like the queries. Under `causal`, a band skips the
keys after its last query. Each thread has a workspace, and takes one span of a head's queries after another.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, Shape
from minigrad._kernels.cpu.products.blocked import BAND_ROWS
from minigrad._kernels.cpu.products.strips import fill_strips, times_strips, whole_vectors
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, advance, copy, itemsize, lanes, take_number
from minigrad._kernels.cpu.sequences.attention_rows import softmax, through_softmax
from minigrad._kernels.cpu.sequences.decoding import FEW_QUERIES, decode
from minigrad._kernels.strides import memory_order

# With fewer heads than this, each is cut into spans. The cut follows from the shapes alone, so the rounding
# does not depend on the number of threads.
ENOUGH_ITEMS = 16
# The gradients of keys and values are summed over a block of queries, with about this many scores.
BLOCK_SCORES, MOST_BANDS = 2**16, 4
_ABSENT = {np.dtype(kind): np.empty((0,) * 4, kind) for kind in (np.uint8, FLOAT32, FLOAT64)}
_NO_FLAGS = _ABSENT[np.dtype(np.uint8)]


@inline
def _step(x: Array) -> int:
    return int(x.strides[-2] // itemsize(x))


@kernel(outputs=4)
def _forward(
    start: int, stop: int, counter: Array, work: Array, parts: Array, out: Array, q: Array, k: Array,
    v: Array, bias: Array, allowed: Array, kept: Array, scale: float, causal: bool, gain: float, pitch: int,
    span: int,
) -> None:  # fmt: skip
    """With no values, `out` is for the weights, and starts as zeros."""
    (samples, heads, queries, width), keys, value_width = q.shape, k.shape[2], v.shape[3]
    spans = ceil_div(queries, span)
    weights, keys_across = address(work, (start, parts[0])), address(work, (start, parts[1]))
    values = address(work, (start, parts[2]))
    while True:
        item = take_number(address(counter, (0,)))
        if item >= samples * heads * spans:
            return
        at, first = (item // spans // heads, item // spans % heads), (spans - 1 - item % spans) * span
        reach = min(first + span, keys) if causal else keys
        fill_strips(keys_across, address(k, at), _step(k), True, width, reach, scale)
        fill_strips(values, address(v, at), _step(v), False, reach, value_width, 1.0)
        for top in range(first, min(first + span, queries), BAND_ROWS):
            corner, rows = (at[0], at[1], top), min(BAND_ROWS, queries - top)
            seen = min(top + BAND_ROWS, keys) if causal else keys
            result = address(out, corner)
            sizes = (width, rows, seen, width, False)
            times_strips(weights, pitch, address(q, corner), _step(q), 1, keys_across, *sizes)
            softmax(weights, pitch, rows, seen, bias, allowed, kept, gain, corner, causal)
            times_strips(result, _step(out), weights, pitch, 1, values, reach, rows, value_width, seen, False)
            for i in range(0 if value_width else rows):
                copy(advance(result, i * _step(out)), advance(weights, i * pitch), seen)


@kernel(outputs=7)
def _backward(
    start: int, stop: int, counter: Array, work: Array, parts: Array, dq: Array, dk: Array, dv: Array,
    d_bias: Array, g: Array, block: int, q: Array, k: Array, v: Array, bias: Array, allowed: Array,
    kept: Array, scale: float, causal: bool, gain: float, pitch: int, span: int,
) -> None:  # fmt: skip
    """`dk` and `dv` have a first axis for the spans. `d_bias` is empty, or starts as zeros."""
    (samples, heads, queries, width), keys, value_width = q.shape, k.shape[2], v.shape[3]
    spans = ceil_div(queries, span)
    weights, d_scores = address(work, (start, parts[0])), address(work, (start, parts[1]))
    keys_across, values_across = address(work, (start, parts[2])), address(work, (start, parts[3]))
    keys_down, queries_down = address(work, (start, parts[4])), address(work, (start, parts[5]))
    g_down = address(work, (start, parts[6]))
    while True:
        item = take_number(address(counter, (0,)))
        if item >= samples * heads * spans:
            return
        sample, head, part = item // spans // heads, item // spans % heads, spans - 1 - item % spans
        at, first = (sample, head), part * span
        reach = min(first + span, keys) if causal else keys
        fill_strips(keys_across, address(k, at), _step(k), True, width, reach, scale)
        fill_strips(keys_down, address(k, at), _step(k), False, reach, width, scale)
        fill_strips(values_across, address(v, at), _step(v), True, value_width, reach, 1.0)
        for low in range(first, min(first + span, queries), block):
            height = min(block, queries - low)
            fill_strips(queries_down, address(q, (sample, head, low)), _step(q), False, height, width, scale)
            fill_strips(g_down, address(g, (sample, head, low)), _step(g), False, height, value_width, 1.0)
            for top in range(low, low + height, BAND_ROWS):
                corner, rows = (sample, head, top), min(BAND_ROWS, queries - top)
                seen = min(top + BAND_ROWS, keys) if causal else keys
                p, ds = advance(weights, (top - low) * pitch), advance(d_scores, (top - low) * pitch)
                sizes = (width, rows, seen, width, False)
                times_strips(p, pitch, address(q, corner), _step(q), 1, keys_across, *sizes)
                softmax(p, pitch, rows, seen, bias, allowed, kept[:0], gain, corner, causal)
                sizes = (value_width, rows, seen, value_width, False)
                times_strips(ds, pitch, address(g, corner), _step(g), 1, values_across, *sizes)
                for i in range(rows):
                    row, query = advance(ds, i * pitch), (sample, head, top + i)
                    through_softmax(row, advance(p, i * pitch), seen, kept, gain, query)
                    if d_bias.size:
                        copy(address(d_bias, query), row, seen)
                sizes = (reach, rows, width, seen, False)
                times_strips(address(dq, corner), _step(dq), ds, pitch, 1, keys_down, *sizes)
            for key in range(0, keys, BAND_ROWS):
                # Bands of queries before this key gave it no weight. A product over no queries gives zeros.
                early = min(max(key - low, 0), height) if causal else 0
                if early == height and low > first:
                    continue
                place, rows = (part, sample, head, key), min(BAND_ROWS, keys - key)
                p, ds = advance(weights, early * pitch + key), advance(d_scores, early * pitch + key)
                later_q, later_g = advance(queries_down, early * lanes(q)), advance(g_down, early * lanes(q))
                sizes = (height, rows, width, height - early, low > first)
                times_strips(address(dk, place), _step(dk), ds, 1, pitch, later_q, *sizes)
                sizes = (height, rows, value_width, height - early, low > first)
                times_strips(address(dv, place), _step(dv), p, 1, pitch, later_g, *sizes)


def _by_head(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`, with two batch axes and dense rows."""
    if x.shape != shape:
        x = np.broadcast_to(x, shape)
    elif len(shape) == 4 and x.strides[3] == x.itemsize and x.flags.aligned:
        return x
    if not x.flags.aligned or (x.strides[-1] != x.itemsize and shape[-1] > 1):
        distinct = tuple(slice(None if stride else 1) for stride in x.strides[:-1])
        x = np.broadcast_to(dense(x[distinct]), shape)
    return x.reshape(math.prod(shape[:-3]), *(1, *shape)[-3:])


def _operands(q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array) -> list[Array]:
    """As the kernels take them. What is absent is empty."""
    batch, pairs, q = q.shape[:-2], (*q.shape[:-1], k.shape[-2]), _by_head(widen(q), q.shape)
    if bias is not None:
        with np.errstate(over="ignore"):
            bias = _by_head(cast(bias, q.dtype), pairs)
    return [
        q,
        _by_head(k, batch + k.shape[-2:]),
        _by_head(v, batch + v.shape[-2:]),
        _ABSENT[q.dtype] if bias is None else bias,
        _NO_FLAGS if allowed is None else _by_head(allowed, pairs).view(np.uint8),
        _NO_FLAGS if kept is None else _by_head(kept, pairs).view(np.uint8),
    ]


def _laid_out_like(x: Array, width: int, *lead: int) -> Array:
    """Rows of `width`, in the order of `x`'s. Heads that were cut from one array then join without a copy."""
    if x.flags.c_contiguous:
        return memory.empty((*lead, *x.shape[:3], width), x.dtype)
    order = memory_order(x[..., 0])
    empty = memory.empty((*lead, *(x.shape[axis] for axis in order), width), x.dtype)
    return empty.transpose(*range(len(lead)), *(len(lead) + order.index(axis) for axis in range(3)), -1)


def _pitch(k: Array) -> int:
    """The step between rows of scores. An odd number of vectors spreads a column over the cache's sets."""
    lanes = whole_vectors(1, k)
    return (ceil_div(k.shape[2], lanes) | 1) * lanes


def _span(q: Array, block: int) -> int:
    samples, heads, queries, _ = q.shape
    return ceil_div(queries, ceil_div(ENOUGH_ITEMS, samples * heads) * block) * block


def _run(
    loop: Kernel, sizes: list[int], own: tuple[Array, ...], operands: list[Array], scale: float, causal: bool,
    gain: float, span: int,
) -> None:  # fmt: skip
    """`sizes` are the parts of a thread's workspace."""
    q, k, v, *_ = operands
    workers = min(threads.recent_num_threads(), math.prod(q.shape[:2]) * ceil_div(q.shape[2], span))
    parts = np.cumsum([0, *sizes])
    work, counter = memory.empty((workers, int(parts[-1])), q.dtype), np.zeros(1, np.int64)
    cost = math.prod(q.shape[:3]) * (100 + k.shape[2] * (1 + (q.shape[3] + v.shape[3]) // 32))
    options = float(scale), bool(causal), float(gain), _pitch(k), span
    loop.run(counter, work, parts, *own, *operands, *options, count=workers, cost=cost)


def _attend(out: Array, operands: list[Array], scale: float, causal: bool, gain: float = 1.0) -> Array:
    q, k, v, *_ = operands
    sizes = [BAND_ROWS * _pitch(k), q.shape[3] * _pitch(k), k.shape[2] * whole_vectors(v.shape[3], v)]
    _run(_forward, sizes, (out,), operands, scale, causal, gain, _span(q, MOST_BANDS * BAND_ROWS))
    return out


def attention_weights(
    q: Array, k: Array, bias: Array, allowed: Array, *, scale: float, causal: bool
) -> Array:
    operands = _operands(q, k := widen(k), k[..., :0], bias, allowed, None)
    weights = memory.empty((*operands[0].shape[:3], k.shape[-2]), operands[0].dtype)
    if causal:
        weights.fill(0)
    return _attend(weights, operands, scale, causal).reshape(*q.shape[:-1], -1)


def attention(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    *, scale: float, causal: bool, gain: float,
) -> Array:  # fmt: skip
    if q.shape[-2] <= FEW_QUERIES:
        operands = _operands(q, k, v, bias, allowed, kept)
        decode(out := _laid_out_like(operands[0], v.shape[-1]), operands, scale, causal, gain)
    else:
        operands = _operands(q, widen(k), widen(v), bias, allowed, kept)
        out = _attend(_laid_out_like(operands[0], v.shape[-1]), operands, scale, causal, gain)
    return cast(out.reshape(*q.shape[:-1], -1), q.dtype)


def attention_backward(
    g: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    *, scale: float, causal: bool, gain: float, bias_tracked: bool,
) -> tuple[Array, ...]:  # fmt: skip
    batch, dtype, operands = q.shape[:-2], q.dtype, _operands(q, widen(k), widen(v), bias, allowed, kept)
    g, (q, k, v, *_) = _by_head(cast(g, operands[0].dtype), g.shape), operands
    (keys, width), value_width, pitch = k.shape[2:], v.shape[3], _pitch(k)
    block = BAND_ROWS * min(max(BLOCK_SCORES // (BAND_ROWS * keys), 2), MOST_BANDS)
    span = _span(q, block)
    spans = ceil_div(q.shape[2], span)
    dq, dk, dv = (
        _laid_out_like(q, width),
        _laid_out_like(k, width, spans),
        _laid_out_like(v, value_width, spans),
    )
    d_bias = np.zeros((*q.shape[:3], keys if bias_tracked else 0), q.dtype)
    wide, value_wide = whole_vectors(width, q), whole_vectors(value_width, q)
    sizes = [n * pitch for n in (block, block, width, value_width)] + [
        keys * wide,
        block * wide,
        block * value_wide,
    ]
    _run(_backward, sizes, (dq, dk, dv, d_bias, g, block), operands, scale, causal, gain, span)
    with np.errstate(all="ignore"):
        dk, dv = (x[0] if spans == 1 else x.sum(0) for x in (dk, dv))
    grads = [cast(x, dtype) for x in (dq, dk, dv)] + [d_bias] * bias_tracked
    return tuple(x.reshape(batch + x.shape[2:]) for x in grads)
