"""Scaled dot-product attention, over all pairs of positions or within a sliding window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_count, as_probability, as_real
from minigrad._base.devices import CPU
from minigrad._base.dtypes import FLOATS, Shape
from minigrad._core.operands import as_tensors
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._attention.blocked import blocked_attention, kept_pairs, seed_on_gpu
from minigrad.nn._attention.ops import attention, attention_weights
from minigrad.nn._dropout import _kept
from minigrad.nn._module.module import Module
from minigrad.nn._sequences import float_operands, valid_steps
from minigrad.random._draws import draw_seed


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, allowed: Tensor | None, dropout_p: float,
    scale: float | None = None, causal: bool = False, need_weights: bool = False,
) -> tuple[Tensor, Any]:  # fmt: skip
    """The result and, if needed, the weights. `q` has every batch axis in full; the rest may broadcast."""
    gain = 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    options = {"scale": scale, "causal": bool(causal)}
    if q.device is CPU:
        kept = _kept(q, (*q.shape[:-1], k.shape[-2]), dropout_p) if dropout_p else None
        out = attention.apply(q, k, v, bias, allowed, kept, **options, gain=gain)
    else:
        seed = seed_on_gpu.apply(draw_seed.apply(), device=q.device) if dropout_p else None
        operands = q, *_with_batch_of(q, k, v), bias, allowed, seed
        out = blocked_attention.apply(*operands, **options, dropout=float(dropout_p), gain=gain)
        kept = kept_pairs(q, k, seed, dropout_p) if need_weights else None
    if not need_weights:
        return out, None
    weights = attention_weights.apply(q, k, bias, allowed, **options)
    return out, (weights if kept is None else weights * kept * gain).astype(out.dtype)


def _with_batch_of(q: Tensor, *pair: Tensor) -> list[Tensor]:
    """Keys and values with the leading axes of `q`, except that they keep any fewer heads that they share."""
    heads = max(x.shape[-3:-2] or (1,) for x in pair) if q.ndim > 2 and q.shape[-3] else q.shape[-3:-2]
    batch = q.shape[:-3] + heads
    return [x if x.shape[:-2] == batch else _ops.broadcast_to(x, batch + x.shape[-2:]) for x in pair]


def as_mask(caller: str, name: str, mask: ArrayLike, like: Tensor) -> Tensor:
    _, found = as_tensors(caller, like, mask)
    if found.dtype != bool and found.dtype not in FLOATS:
        raise TypeError(f"{caller}: {name} must hold booleans or floats, got {describe(found)}")
    return found


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _group_size(caller: str, x: Tensor, q: Tensor) -> int:
    if min(q.ndim, x.ndim) < 3 or not x.shape[-3] or q.shape[-3] % x.shape[-3]:
        raise RuntimeError(
            f"{caller}: with enable_gqa, the heads (axis -3) of key and value must divide the query's, "
            f"got {x.shape} for query {q.shape}"
        )
    return q.shape[-3] // x.shape[-3]


def _by_group(x: Tensor | None, size: int) -> Any:
    """One query, or its mask, with the `size` heads that share their keys as the queries of one head."""
    if x is None or x.ndim < 3 or x.shape[-3] == 1:
        return x
    return x.reshape(*x.shape[:-3], x.shape[-3] // size, size, x.shape[-1])


@per_signature
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask marks the pairs to keep."""
    caller = "scaled_dot_product_attention"
    q, k, v = float_operands(caller, query, key, value)
    group, leads = 1, [k.shape[:-2], v.shape[:-2]]
    if enable_gqa:
        sizes = [_group_size(caller, x, q) for x in (k, v)]
        leads = [(*x.shape[:-3], q.shape[-3]) for x in (k, v)]
        if q.shape[-2] == 1 and not is_causal and sizes[0] == sizes[1] > 0:
            group = sizes[0]  # decoding, where a copy of the cache would cost more than the attention
        elif q.device is CPU or not sizes[0] == sizes[1] > 0:  # a GPU takes the groups as they are
            k, v = (
                x if size == 1 else _ops.repeat(x, size, -3) for x, size in zip((k, v), sizes, strict=True)
            )
    batch = _broadcast(q.shape[:-2], *leads)
    if batch is None or min(q.ndim, k.ndim, v.ndim) < 2 or k.shape[-2:] != (v.shape[-2], q.shape[-1]):
        raise RuntimeError(
            f"{caller}: expected query (..., L, E), key (..., S, E) and value (..., S, Ev), whose leading "
            f"axes broadcast, got {q.shape}, {k.shape} and {v.shape}"
        )
    pairs = (*batch, q.shape[-2], k.shape[-2])
    bias = allowed = None
    if attn_mask is not None:
        mask = as_mask(caller, "attn_mask", attn_mask, q)
        if _broadcast(mask.shape, pairs) != pairs:
            raise RuntimeError(f"{caller}: attn_mask must broadcast to {pairs}, got {mask.shape}")
        bias, allowed = (None, mask) if mask.dtype == bool else (mask, None)
    q = q if q.shape[:-2] == batch else _ops.broadcast_to(q, (*batch, *q.shape[-2:]))
    scale = None if scale is None else as_real(caller, "scale", scale)
    dropout_p = as_probability(caller, "dropout_p", dropout_p)
    if group == 1:
        return attend(q, k, v, bias, allowed, dropout_p, scale, is_causal)[0]
    q, bias, allowed = (_by_group(x, group) for x in (q, bias, allowed))
    return attend(q, k, v, bias, allowed, dropout_p, scale)[0].reshape(*batch, 1, v.shape[-1])


def _blocks(x: Tensor, size: int, before: int = 0, after: int = 0) -> Tensor:
    """(..., T, D) cut into blocks of `size` steps, each joined to the blocks `before` and `after` it."""
    *lead, steps, width = x.shape
    count = -(-steps // size)
    margins = before * size, (count + after) * size - steps
    head, tail = (_ops.zeros((*lead, n, width), x.dtype, device=x.device) for n in margins)
    cut = _ops.concatenate([head, x, tail], -2).reshape(*lead, before + count + after, size, width)
    if not before + after:
        return cut
    return _ops.concatenate([cut[..., i : i + count, :, :] for i in range(before + 1 + after)], -2)


def _dilations(caller: str, dilation: ArrayLike) -> list[int]:
    values = dilation.tolist() if hasattr(dilation, "tolist") else dilation
    return [
        as_count(caller, "dilation", d, 1) for d in (values if isinstance(values, Sequence) else [values])
    ]


def sliding_window_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    window: int,
    dilation: int | Sequence[int] = 1,
    *,
    is_causal: bool = False,
    lengths: ArrayLike = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """Attention from step `t` to the steps `t + j * dilation`, for `j` from `-window` to `window`.

    Inputs are (B, H, T, D) or (H, T, D), and `dilation` is one number or one for each head. With `is_causal`,
    `j` stops at 0. Steps past `lengths` get no weight and give 0. Memory grows as `T * window`.
    """
    caller = "sliding_window_attention"
    q, k, v = float_operands(caller, query, key, value)
    if q.ndim not in (3, 4) or q.shape != k.shape or q.shape[:-1] != v.shape[:-1]:
        raise RuntimeError(
            f"{caller}: expected query and key (B, H, T, D) and value (B, H, T, Dv), with or without B, "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    *batch, heads, steps, _ = q.shape
    window = min(as_count(caller, "window", window), max(steps - 1, 0))
    dropout_p, dilations = as_probability(caller, "dropout_p", dropout_p), _dilations(caller, dilation)
    scale = None if scale is None else as_real(caller, "scale", scale)
    if len(dilations) not in (1, heads):
        raise ValueError(
            f"{caller}: dilation must be one integer or one for each of {heads} heads, got {dilation}"
        )

    # Steps that are a multiple of the dilation apart form a chain, and attention stays within one.
    # Chains are numbered from 1, which leaves 0 for padding.
    remainders = np.broadcast_to(np.arange(steps) % np.array(dilations, int)[:, None], (heads, steps))
    chain = _ops.tensor(remainders[..., None] + 1, device=q.device)
    if lengths is not None:
        valid = valid_steps(caller, lengths, math.prod(batch), steps, q).reshape(*batch, 1, steps, 1)
        q, k, v, chain = (
            _ops.where(valid, x, _ops.zeros((), x.dtype, device=x.device)) for x in (q, k, v, chain)
        )
    # With the chains laid end to end, every head's window is a run of neighbours.
    dilated = max(dilations, default=1) > 1
    each_head, order = np.arange(heads)[:, None], np.argsort(remainders, kind="stable")
    if dilated:
        q, k, v, chain = (x[..., each_head, order, :] for x in (q, k, v, chain))

    # A block of `window` queries sees only its own block of keys and the adjacent ones.
    size, after = max(window, 1), 0 if is_causal else 1
    ahead = np.arange(-size, (1 + after) * size) - np.arange(size)[:, None]
    near = _ops.tensor((ahead >= -window) & (ahead <= after * window), device=q.device)
    own = _blocks(chain, size)
    allowed = near & (own > 0) & (own == _blocks(chain, size, 1, after).swapaxes(-1, -2))
    k, v = (_blocks(x, size, 1, after) for x in (k, v))
    out, _ = attend(_blocks(q, size), k, v, None, allowed, dropout_p, scale)
    out = out.reshape(*batch, heads, out.shape[-3] * size, out.shape[-1])[..., :steps, :]
    return out[..., each_head, np.argsort(order), :] if dilated else out


class SlidingWindowAttention(Module):
    """`sliding_window_attention` as a layer. It has no parameters, and drops weights only in training."""

    _shown = ("window", "dilation", "is_causal", "dropout", "scale")

    def __init__(
        self,
        window: int,
        dilation: int | Sequence[int] = 1,
        *,
        is_causal: bool = False,
        dropout: float = 0.0,
        scale: float | None = None,
    ) -> None:
        name = type(self).__name__
        self.window, self.dilation = as_count(name, "window", window), tuple(_dilations(name, dilation))
        self.is_causal, self.dropout, self.scale = is_causal, as_probability(name, "dropout", dropout), scale

    def forward(
        self, query: ArrayLike, key: ArrayLike, value: ArrayLike, *, lengths: ArrayLike = None
    ) -> Tensor:
        return sliding_window_attention(
            query, key, value, self.window, self.dilation, is_causal=self.is_causal, lengths=lengths,
            dropout_p=self.dropout if self.training else 0.0, scale=self.scale,
        )  # fmt: skip
