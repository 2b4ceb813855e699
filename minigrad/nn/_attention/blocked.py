"""Attention as a GPU runs it: an op with no operand or temporary for every pair of positions.

So dropout comes as a seed and not as a mask, and keys and values may have fewer heads than the queries. The
references restate it as `attention`, which is where its higher derivatives come from.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import Device, activate, cupy, device_of, is_gpu_array
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, Shape
from minigrad._base.summation import add_up
from minigrad._core.op import op
from minigrad._core.tensor import metadata
from minigrad.nn._attention.ops import _attention_backward, _attention_tangent, attention
from minigrad.nn._dropout import dropout_mask


@op(amp="unchanged")
def seed_on_gpu(seed: Array, *, device: Device) -> Array:
    with activate(device):
        if seed.ndim or is_gpu_array(seed):
            return cupy().array(seed)
        return cupy().full((), int(seed), np.int64)  # a launch, where an upload would take longer


seed_on_gpu.seeded = True
seed_on_gpu.batching(lambda call, seed, **options: call.apply(seed, **options))


def for_each_query_head(x: Array, q: Array) -> Array:
    if x.shape[:-2] == q.shape[:-2]:
        return x
    return np.repeat(x, q.shape[-3] // x.shape[-3], q.ndim - 3) if x.shape[-3] else x


def kept_pairs(q: Array, k: Array, seed: Array, dropout: float) -> Array:
    """The mask that `seed` stands for, which is the one that `dropout` would draw from it."""
    if seed is None:
        return None
    shape, limit = (*q.shape[:-1], k.shape[-2]), math.ceil(dropout * 2**32) - 1
    return dropout_mask(seed, shape=shape, limit=limit, device=device_of(metadata(q)))


def _restated(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, seed: Array, dropout: float
) -> tuple[Array, ...]:
    k, v = for_each_query_head(k, q), for_each_query_head(v, q)
    return q, k, v, bias, allowed, kept_pairs(q, k, seed, dropout)


@op(amp="low", uncast=("bias",), residuals=("statistics",))
@overridable
def blocked_attention(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, seed: Array,
    *, scale: float, causal: bool, dropout: float, gain: float,
) -> tuple[Array, Array]:  # fmt: skip
    """`k` and `v` have the leading axes of `q`, but for the heads. Only cuDNN keeps any `statistics`."""
    operands = _restated(q, k, v, bias, allowed, seed, dropout)
    return attention(*operands, scale=scale, causal=causal, gain=gain), np.zeros_like(q, np.uint8, shape=0)


def _by_group(grad: Array, shape: Shape) -> Array:
    """The gradient of keys or values of `shape`, from that of their repeats."""
    if grad.shape == shape:
        return grad
    repeats = grad.reshape(*shape[:-2], grad.shape[-3] // shape[-3], *shape[-2:])
    return cast(add_up(widen(repeats), len(shape) - 2), grad.dtype)


def _unbroadcast(grad: Array, shape: Shape) -> Array:
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return add_up(grad, tuple([axis for axis, size in enumerate(padded) if size == 1])).reshape(shape)


@overridable
def _blocked_attention_backward(
    g: Array, out: Array, statistics: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array,
    seed: Array, *, dropout: float, **options: Any,
) -> tuple[Array, ...]:  # fmt: skip
    """The gradients of `q`, `k`, `v` and, if it is tracked, `bias`, each in its input's shape."""
    dq, dk, dv, *rest = _attention_backward(g, *_restated(q, k, v, bias, allowed, seed, dropout), **options)
    return dq, _by_group(dk, k.shape), _by_group(dv, v.shape), *[_unbroadcast(d, bias.shape) for d in rest]


@blocked_attention.joint_gradient("q", "k", "v", "bias")
def _(
    g: Array, out: Array, statistics: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array,
    seed: Array, options: Any, tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    arrays = g, out, statistics, q, k, v, bias, allowed, seed
    return _blocked_attention_backward(*arrays, **options, bias_tracked="bias" in tracked)


@blocked_attention.tangent()
def _(
    t: dict[int, Array], q: Array, k: Array, v: Array, bias: Array, allowed: Array, seed: Array,
    scale: float, causal: bool, dropout: float, gain: float,
) -> Array:  # fmt: skip
    t = {position: for_each_query_head(x, q) if position in (1, 2) else x for position, x in t.items()}
    q, k, v, bias, allowed, kept = _restated(q, k, v, bias, allowed, seed, dropout)
    return _attention_tangent(t, q, k, v, bias, allowed, kept, scale, causal, gain)
