"""Attention with several heads and learned projections."""

from __future__ import annotations

from typing import Any

from minigrad import _ops
from minigrad._base import dispatch
from minigrad._base.arguments import as_count, as_probability
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike, Shape, accumulator
from minigrad._core.operands import as_tensors
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._ops._matmul import as_rows
from minigrad.nn import init
from minigrad.nn._attention.functions import as_mask, attend
from minigrad.nn._linear.linear import Linear, linear
from minigrad.nn._linear.narrow import QuantizedWeight
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter, new_parameter
from minigrad.nn._sequences import float_operands

_NAME = "MultiheadAttention"


def _head_size(embed_dim: int, num_heads: int) -> int:
    if as_count(_NAME, "embed_dim", embed_dim, 1) % as_count(_NAME, "num_heads", num_heads, 1):
        raise AssertionError(
            f"{_NAME}: embed_dim must be divisible by num_heads, got {embed_dim} and {num_heads}"
        )
    return embed_dim // num_heads


def _expect(name: str, x: Tensor | None, *shapes: Shape, error: type[Exception] = AssertionError) -> None:
    if x is None or x.shape not in shapes:
        raise error(f"{_NAME}: expected {name} of shape {' or '.join(map(str, shapes))}, got {describe(x)}")


def _check_inputs(q: Tensor, k: Tensor, v: Tensor, widths: Shape) -> None:
    if not (
        q.ndim == k.ndim in (2, 3)
        and k.shape[:-1] == v.shape[:-1]
        and q.shape[1:-1] == k.shape[1:-1]
        and (q.shape[-1], k.shape[-1], v.shape[-1]) == widths
    ):
        raise AssertionError(
            f"{_NAME}: expected query (L, N, {widths[0]}), key (S, N, {widths[1]}) and value "
            f"(S, N, {widths[2]}), with or without N, got {q.shape}, {k.shape} and {v.shape} in that layout. "
            "If N comes first, use batch_first=True."
        )


def _masks(
    q: Tensor, keys: int, batch: Shape, padding: ArrayLike, attn_mask: ArrayLike
) -> tuple[Tensor | None, Tensor | None]:
    """What to add to the scores of (N, heads, L, keys), and which of them are allowed."""
    count, heads, queries, _ = q.shape
    masks = []
    if padding is not None:
        mask = as_mask(_NAME, "key_padding_mask", padding, q)
        _expect("key_padding_mask", mask, (*batch, keys))
        masks.append(mask.reshape(count, 1, 1, keys))
    if attn_mask is not None:
        mask = as_mask(_NAME, "attn_mask", attn_mask, q)
        _expect("attn_mask", mask, (queries, keys), (count * heads, queries, keys), error=RuntimeError)
        masks.append(mask if mask.ndim == 2 else mask.reshape(count, heads, queries, keys))
    bias = allowed = None
    for mask in masks:
        if mask.dtype == bool:
            allowed = ~mask if allowed is None else allowed & ~mask
        else:
            bias = mask if bias is None else bias.astype(accumulator(q.dtype)) + mask
    return bias, allowed


def _extended(x: Tensor, axis: int, count: int, fill: Any) -> Tensor:
    """`x` with `count` more places along `axis`."""
    shape = list(x.shape)
    shape[axis] = count
    return _ops.concatenate([x, _ops.broadcast_to(_ops.asarray(fill, x.dtype, device=x.device), shape)], axis)


def _is_batch_first(x: Tensor) -> bool:
    return x.ndim == 3 and x.strides[0] < x.strides[1] and dispatch.current().kernels


def _project(x: Tensor, weight: Tensor, bias: ArrayLike) -> Tensor:
    """`linear` on (L, N, E). It takes the rows in memory order, so batch-first data is not copied."""
    if _is_batch_first(x):
        return linear(x.swapaxes(0, 1), weight, bias).swapaxes(0, 1)
    return linear(x, weight, bias)


@per_signature
def multi_head_attention_forward(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: ArrayLike,
    in_proj_bias: ArrayLike,
    bias_k: ArrayLike,
    bias_v: ArrayLike,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: ArrayLike,
    out_proj_bias: ArrayLike,
    training: bool = True,
    key_padding_mask: ArrayLike = None,
    need_weights: bool = True,
    attn_mask: ArrayLike = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: ArrayLike = None,
    k_proj_weight: ArrayLike = None,
    v_proj_weight: ArrayLike = None,
    static_k: ArrayLike = None,
    static_v: ArrayLike = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`MultiheadAttention` on (L, N, E) or (L, E). Boolean masks mark the pairs to leave out."""
    width, size = embed_dim_to_check, _head_size(embed_dim_to_check, num_heads)
    dropout_p = as_probability(_NAME, "dropout_p", dropout_p)
    given = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else (in_proj_weight,)
    quantized = isinstance(out_proj_weight, QuantizedWeight)
    q, w_out, k, v, b_in, bias_k, bias_v, static_k, static_v, *weights = float_operands(
        _NAME, query, out_proj_weight.scale if quantized else out_proj_weight, key, value, in_proj_bias,
        bias_k, bias_v, static_k, static_v, *given,
    )  # fmt: skip
    w_out = out_proj_weight if quantized else w_out
    if use_separate_proj_weight:
        for name, w in zip("qkv", weights, strict=True):
            _expect(f"{name}_proj_weight", w, (width, width if w is None or name == "q" else w.shape[-1]))
    else:
        _expect("in_proj_weight", weights[0], (3 * width, width))
        weights = _ops.split(weights[0], 3)
    if b_in is not None:
        _expect("in_proj_bias", b_in, (3 * width,))
    _check_inputs(q, k, v, tuple(w.shape[1] for w in weights))
    queries, batch, count = len(q), q.shape[1:-1], q.shape[1] if q.ndim == 3 else 1

    def by_head(x: Tensor, w: Tensor, b: Tensor | None, static: Tensor | None) -> Tensor:
        if static is None:
            if _is_batch_first(x):
                rows = linear(as_rows(x.swapaxes(0, 1)), w, b)
                return rows.reshape(count, len(x), num_heads, size).swapaxes(1, 2)
            return linear(as_rows(x), w, b).reshape(len(x), count, num_heads, size).transpose(1, 2, 0, 3)
        _expect("static_k and static_v", static, (count * num_heads, *static.shape[1:2], size))
        return static.reshape(count, num_heads, static.shape[1], size)

    biases = [None] * 3 if b_in is None else _ops.split(b_in, 3)
    q, k, v = map(by_head, (q, k, v), weights, biases, (None, static_k, static_v))
    _expect("the heads' values", v, k.shape)
    keys = k.shape[2]
    bias, allowed = _masks(q, keys, batch, key_padding_mask, attn_mask)
    if bias_k is not None or bias_v is not None:
        if static_k is not None or static_v is not None:
            raise AssertionError(f"{_NAME}: bias_k and bias_v cannot be added to static_k or static_v")
        for learned in (bias_k, bias_v):
            _expect("bias_k and bias_v", learned, (1, 1, width))
        k, v = (_extended(x, 2, 1, b.reshape(num_heads, 1, size)) for x, b in ((k, bias_k), (v, bias_v)))
    if add_zero_attn:
        k, v = _extended(k, 2, 1, 0), _extended(v, 2, 1, 0)
    if added := k.shape[2] - keys:
        if is_causal:  # every query sees the added keys, although they come last
            earlier = _ops.arange(keys, device=q.device) <= _ops.arange(queries, device=q.device)[:, None]
            allowed, is_causal = earlier if allowed is None else allowed & earlier, False
        bias = None if bias is None else _extended(bias, -1, added, 0)
        allowed = None if allowed is None else _extended(allowed, -1, added, True)

    out, shares = attend(q, k, v, bias, allowed, dropout_p if training else 0, None, is_causal, need_weights)
    out = _project(out.transpose(2, 0, 1, 3).reshape(queries, *batch, width), w_out, out_proj_bias)
    if need_weights:
        shares = shares.mean(1) if average_attn_weights else shares
        shares = shares if batch else shares[0]
    return out, shares


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and returns `(output, weights)`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        def parameter(wanted: bool, *shape: int) -> Parameter | None:
            return new_parameter(shape, device, dtype) if wanted else None

        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, _head_size(embed_dim, num_heads)
        self.kdim = embed_dim if kdim is None else as_count(_NAME, "kdim", kdim, 1)
        self.vdim = embed_dim if vdim is None else as_count(_NAME, "vdim", vdim, 1)
        self.dropout = as_probability(_NAME, "dropout", dropout)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first
        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter(not packed, embed_dim, embed_dim)
        self.k_proj_weight = parameter(not packed, embed_dim, self.kdim)
        self.v_proj_weight = parameter(not packed, embed_dim, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * embed_dim)
        self.bias_k = parameter(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (
                init.xavier_uniform_,
                (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            ),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike = None,
        need_weights: bool = True,
        attn_mask: ArrayLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        def turned(x: Tensor) -> Tensor:
            return x.swapaxes(0, 1) if self.batch_first and x.ndim == 3 else x

        q, k, v = map(turned, as_tensors(_NAME, query, key, value))
        out, weights = multi_head_attention_forward(
            q, k, v, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias, self.bias_k,
            self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight, self.out_proj.bias,
            self.training, key_padding_mask, need_weights, attn_mask, self.in_proj_weight is None,
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight,
            average_attn_weights=average_attn_weights, is_causal=is_causal,
        )  # fmt: skip
        return turned(out), weights
