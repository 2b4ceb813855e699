"""Attention as an op, and its weights as another.

The op saves no weights, since they take memory for every pair of positions. Its gradient computes them again.
`bias` is added to the scores, `allowed` and `causal` rule pairs out, and dropout multiplies the
weights that are `kept` by `gain`.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._ops._matmul import product
from minigrad.nn._activation.relu_softmax import _softmax_backward, weighted_by


@op(amp="low", uncast=("bias",))
@overridable
def attention_weights(
    q: Array, k: Array, bias: Array, allowed: Array, *, scale: float, causal: bool
) -> Array:
    """The softmax of the masked scores, in float32 for 16-bit inputs."""
    scores = product(widen(q) * scale, widen(k).swapaxes(-1, -2))
    if causal:
        queries, keys = map(namespace(q).arange, scores.shape[-2:])
        earlier = keys <= queries[:, None]
        allowed = earlier if allowed is None else allowed & earlier
    with np.errstate(over="ignore", invalid="ignore"):
        if bias is not None:
            scores += cast(bias, scores.dtype)
        if allowed is not None:
            scores = np.where(allowed, scores, -np.inf)
        if scores.size:
            scores -= np.maximum(scores.max(-1, keepdims=True), np.finfo(scores.dtype).min)
    weights = np.exp(scores, out=scores)
    # The largest term is 1, unless the whole row is masked and has to stay 0.
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    return weights


@attention_weights.joint_gradient("q", "k", "bias")
def _through_weights(g: Array, q: Array, k: Array, out: Array, scale: float) -> tuple[Array, Array, Array]:
    weighted = weighted_by(out, g)
    d_scores = weighted - out * weighted.sum(-1, keepdims=True)
    return product(d_scores, widen(k) * scale), product(d_scores.swapaxes(-1, -2), widen(q) * scale), d_scores


def _dropped(x: Array, kept: Array, gain: float) -> Array:
    return x if kept is None else x * kept * gain


@op(amp="low", uncast=("bias",))
@overridable
def attention(
    q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    *, scale: float, causal: bool, gain: float,
) -> Array:  # fmt: skip
    weights = attention_weights(q, k, bias, allowed, scale=scale, causal=causal)
    return cast(product(_dropped(weights, kept, gain), widen(v)), q.dtype)


@overridable
def _attention_backward(
    g: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    *, scale: float, causal: bool, gain: float, bias_tracked: bool,
) -> tuple[Array, ...]:  # fmt: skip
    """The gradients of `q`, `k`, `v` and, if it is tracked, `bias`. Each has every batch axis in full."""
    g, weights = widen(g), attention_weights(q, k, bias, allowed, scale=scale, causal=causal)
    d_weights = _dropped(product(g, widen(v).swapaxes(-1, -2)), kept, gain)
    dq, dk, d_scores = _through_weights(d_weights, q, k, weights, scale)
    dv = product(_dropped(weights, kept, gain).swapaxes(-1, -2), g)
    grads = cast(dq, q.dtype), cast(dk, q.dtype), cast(dv, q.dtype)
    return (*grads, d_scores) if bias_tracked else grads


@attention.joint_gradient("q", "k", "v", "bias")
def _(
    g: Array, q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array, options: Any,
    tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    return _attention_backward(g, q, k, v, bias, allowed, kept, **options, bias_tracked="bias" in tracked)


@attention.tangent()
def _attention_tangent(
    t: dict[int, Array], q: Array, k: Array, v: Array, bias: Array, allowed: Array, kept: Array,
    scale: float, causal: bool, gain: float,
) -> Array:  # fmt: skip
    weights = attention_weights(q, k, bias, allowed, scale=scale, causal=causal)
    pairs = ((t.get(0), k), (q, t.get(1)))
    terms = [
        product(widen(a) * scale, widen(b).swapaxes(-1, -2)) for a, b in pairs if not (a is None or b is None)
    ]
    terms += [widen(t[3])] if 3 in t else []
    changes = [product(_dropped(weights, kept, gain), widen(t[2]))] if 2 in t else []
    if terms:
        d_scores = np.broadcast_to(functools.reduce(operator.add, terms), weights.shape)
        changes.append(
            product(
                _dropped(_softmax_backward(d_scores, weights, axis=weights.ndim - 1), kept, gain), widen(v)
            )
        )
    return functools.reduce(operator.add, changes)
