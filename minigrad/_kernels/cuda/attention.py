"""Attention, a block of queries at a time: cuBLAS for the products, and attention.cu between them.

Only one block's scores exist at once, so memory grows as the length does, and under a causal mask a block
stops at its last query's key. 16-bit operands go to the tensor cores as they are. Scores come back in
float32, so that they do not overflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape, accumulator
from minigrad._base.summation import add_up
from minigrad._kernels.cublaslt.plans import as_stack
from minigrad._kernels.cublaslt.products import multiply
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_row

_forward = Kernel("attention.cu", "masked_softmax")
_backward = Kernel("attention.cu", "masked_softmax_backward")

# A block has about this many scores, in whole tiles of queries. Thinner products would waste a GPU.
BLOCK_SCORES, TILE = 1 << 24, 64


def _mask(mask: Array, pairs: Shape) -> tuple[Array, Shape]:
    """A mask that broadcasts to `pairs`, and its steps along (samples, heads, queries, keys)."""
    if mask is None:
        return None, (0, 0, 0, 0)
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.strides) or ...]  # undoes broadcast_to
    shape = (1,) * (4 - mask.ndim) + mask.shape
    if len(pairs) > 4 and math.prod(shape[:-3]) > 1:  # the samples' several axes have to act as one
        mask = cupy().broadcast_to(mask, (*pairs[:-3], *shape[-3:]))
        shape = mask.shape
    shape = (math.prod(shape[:-3]), *shape[-3:])
    return contiguous(mask), tuple(math.prod(shape[i + 1 :]) * (n > 1) for i, n in enumerate(shape))


def _stacked(x: Array) -> Array:
    """`x` as every product can read it, so that none has to copy it for itself."""
    return x if as_stack(x, x.shape[:-2]) else x.copy("C")


class _Block(NamedTuple):
    queries: slice
    keys: slice
    pairs: Shape  # the shape of its scores


class _Attention:
    """One call. In a product, the heads that share their keys are stacked as the rows of one matrix."""

    def __init__(
        self, q: Array, k: Array, bias: Array, allowed: Array, seed: Array = None,
        *, scale: float, causal: bool, dropout: float = 0.0, gain: float = 1.0,
    ) -> None:  # fmt: skip
        self.pairs, self.wide = (*q.shape[:-1], k.shape[-2]), accumulator(q.dtype)
        self.scale, self.causal = scale, causal
        self.dropout = seed, math.ceil(dropout * 2**32) - 1, gain
        bias, steps = _mask(bias, self.pairs)
        self.masks = None if bias is None else cast(bias, self.wide), steps, *_mask(allowed, self.pairs)

    def blocks(self) -> Iterator[_Block]:
        *batch, queries, keys = self.pairs
        height = max(BLOCK_SCORES // (math.prod(batch) * keys * TILE), 1) * TILE
        for start in range(0, queries, height):
            stop = min(start + height, queries)
            seen = min(stop, keys) if self.causal else keys
            yield _Block(slice(start, stop), slice(0, seen), (*batch, stop - start, seen))

    def softmax(self, kernel: Kernel, arrays: tuple[Array, ...], q: Array, k: Array, block: _Block) -> None:
        """Compute a block's scores, and launch `kernel` on them. `arrays` are its first arguments."""
        scores = contiguous(multiply(q, k.swapaxes(-1, -2), self.wide, self.scale))
        rows, shape = math.prod(block.pairs[:-1]), (1, *block.pairs)[-3:]
        pairs = rows, *shape, int(self.causal), block.queries.start, *self.pairs[-2:]
        kernel(per_row(rows, shape[-1]), *arrays, scores, *self.dropout, pairs, *self.masks)


def _rows(x: Array, block: _Block, k: Array) -> Array:
    """A block of queries, or of their results' gradients, with a matrix for each of `k`."""
    return x[..., block.queries, :].reshape(*k.shape[:-2], -1, x.shape[-1])


def _for_each_pair(q: Array, k: Array, dtype: DType) -> Array:
    return cupy().empty((*q.shape[:-1], k.shape[-2]), dtype)


def _place(whole: Array, part: Array, block: _Block, shape: Shape) -> Array:
    """An array of `shape`, which begins as None, with a block's rows filled in."""
    part = part.reshape(*block.pairs[:-1], shape[-1])
    if part.shape == shape:
        return part
    whole = cupy().empty(shape, part.dtype) if whole is None else whole
    whole[..., block.queries, :] = part
    return whole


def _add_product(total: Array, a: Array, b: Array, scale: float, like: Array) -> Array:
    """Add `scale * a.mT @ b` to the first keys of `total`. With no total, this is all of it."""
    if total is None:
        return multiply(a.swapaxes(-1, -2), b, like.dtype, scale)
    total[..., : a.shape[-1], :] += multiply(a.swapaxes(-1, -2), b, total.dtype, scale)
    return total


def _add_to_bias(total: Array, d_scores: Array, block: _Block) -> None:
    """`total` has as many axes as the scores, of which any may be broadcast."""
    queries = block.queries if total.shape[-2] > 1 else slice(None)
    axes = tuple([axis for axis, size in enumerate(total.shape) if size == 1])
    total[..., queries, block.keys] += add_up(d_scores.reshape(block.pairs), axes, keepdims=True)


def attention_weights(q: Array, k: Array, bias: Array, allowed: Array, **options: Any) -> Array:
    call, weights = _Attention(q, k, bias, allowed, **options), _for_each_pair(q, k, accumulator(q.dtype))
    call.softmax(_forward, (weights,), q, k, _Block(slice(0, None), slice(None), call.pairs))
    return weights


def blocked_attention(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, seed: Array, **options: Any
) -> tuple[Array, Array]:
    call, k, v, out = _Attention(q, k, bias, allowed, seed, **options), _stacked(k), _stacked(v), None
    for block in call.blocks():
        queries, keys = _rows(q, block, k), k[..., block.keys, :]
        dropped = _for_each_pair(queries, keys, q.dtype)
        call.softmax(_forward, (dropped,), queries, keys, block)
        mixed = multiply(dropped, v[..., block.keys, :], q.dtype)
        out = _place(out, mixed, block, (*q.shape[:-1], v.shape[-1]))
        del dropped
    return out, cupy().empty(0, np.uint8)


def blocked_attention_backward(
    g: Array, out: Array, statistics: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array,
    seed: Array, *, bias_tracked: bool, **options: Any,
) -> tuple[Array, ...]:  # fmt: skip
    call, k, v = _Attention(q, k, bias, allowed, seed, **options), _stacked(k), _stacked(v)
    blocks, dtype, wide = list(call.blocks()), q.dtype, call.wide
    d_bias: Array = None
    dq = dk = dv = None
    if blocks[0].pairs != call.pairs:
        dk, dv = cupy().zeros(k.shape, wide), cupy().zeros(v.shape, wide)
    if bias_tracked:
        d_bias = cupy().zeros((1,) * (q.ndim - bias.ndim) + bias.shape, wide)
    for block in blocks:
        queries, slopes = (_stacked(cast(_rows(x, block, k), dtype)) for x in (q, g))
        keys, values = k[..., block.keys, :], v[..., block.keys, :]
        d_dropped = contiguous(multiply(slopes, values.swapaxes(-1, -2), wide))
        d_scores, dropped = (_for_each_pair(queries, keys, wide if bias_tracked else dtype) for _ in range(2))
        call.softmax(_backward, (d_scores, dropped, d_dropped), queries, keys, block)
        del d_dropped
        if bias_tracked:
            _add_to_bias(d_bias, d_scores, block)
            d_scores, dropped = cast(d_scores, dtype), cast(dropped, dtype)
        dq = _place(dq, multiply(d_scores, keys, dtype, call.scale), block, q.shape)
        dk, dv = _add_product(dk, d_scores, queries, call.scale, k), _add_product(dv, dropped, slopes, 1.0, v)
        del d_scores, dropped
    grads = dq, cast(dk, dtype), cast(dv, dtype)
    return (*grads, d_bias.reshape(bias.shape)) if bias_tracked else grads
