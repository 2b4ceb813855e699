"""Attention: cuBLAS for the products, and the kernels of attention.cu between them.

16-bit operands go to the tensor cores as they are. Scores come back in float32, so that they do not overflow.
"""

from __future__ import annotations

import math
from typing import Any

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape, accumulator
from minigrad._kernels.cublaslt.products import multiply
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_row

_forward = Kernel("attention.cu", "masked_softmax")
_backward = Kernel("attention.cu", "masked_softmax_backward")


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


def _softmax(
    kernel: Kernel, arrays: tuple[Array, ...], q: Array, k: Array, bias: Array, allowed: Array, kept: Array,
    scale: float, causal: bool, gain: float = 1.0,
) -> None:  # fmt: skip
    """Compute the scores, and launch `kernel` on them. `arrays` are the arguments that come first."""
    scores = multiply(q, k.swapaxes(-1, -2), accumulator(q.dtype), scale)
    heads, queries, keys = (1, *scores.shape)[-3:]
    rows, bias = math.prod(scores.shape[:-1]), None if bias is None else cast(bias, scores.dtype)
    masks = *_mask(bias, scores.shape), *_mask(allowed, scores.shape)
    pairs = rows, heads, queries, keys, int(causal)
    kernel(per_row(rows, keys), *arrays, contiguous(scores), contiguous(kept), gain, pairs, *masks)


def _for_each_pair(q: Array, k: Array, dtype: DType) -> Array:
    return cupy().empty((*q.shape[:-1], k.shape[-2]), dtype)


def attention_weights(q: Array, k: Array, bias: Array, allowed: Array, **options: Any) -> Array:
    weights = _for_each_pair(q, k, accumulator(q.dtype))
    _softmax(_forward, (weights,), q, k, bias, allowed, None, **options)
    return weights


def attention(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array, **options: Any
) -> Array:
    dropped = _for_each_pair(q, k, q.dtype)
    _softmax(_forward, (dropped,), q, k, bias, allowed, kept, **options)
    return multiply(dropped, v, q.dtype)


def attention_backward(
    g: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    *, scale: float, causal: bool, gain: float, bias_tracked: bool,
) -> tuple[Array, ...]:  # fmt: skip
    dtype, wide = q.dtype, accumulator(q.dtype)
    g = contiguous(cast(g, dtype))  # once, for the two products that it is in
    d_dropped = contiguous(multiply(g, v.swapaxes(-1, -2), wide))
    d_scores, dropped = (_for_each_pair(q, k, wide if bias_tracked else dtype) for _ in range(2))
    _softmax(_backward, (d_scores, dropped, d_dropped), q, k, bias, allowed, kept, scale, causal, gain)
    del d_dropped
    narrow = cast(d_scores, dtype)
    grads = (
        multiply(narrow, k, dtype, scale),
        multiply(narrow.swapaxes(-1, -2), q, dtype, scale),
        multiply(cast(dropped, dtype).swapaxes(-1, -2), g, dtype),
    )
    return (*grads, d_scores) if bias_tracked else grads
