"""The Transformer's encoder."""

from __future__ import annotations

import copy
from collections.abc import Callable

from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._activation.relu_softmax import relu
from minigrad.nn._activation.smooth import gelu
from minigrad.nn._attention.multihead import MultiheadAttention
from minigrad.nn._dropout import Dropout
from minigrad.nn._linear.linear import Linear
from minigrad.nn._module.containers import ModuleList
from minigrad.nn._module.module import Module
from minigrad.nn._normalization.per_sample import LayerNorm

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


def as_activation(caller: str, activation: str | Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    if not callable(activation) and activation not in _ACTIVATIONS:
        raise RuntimeError(f"{caller}: activation must be 'relu', 'gelu' or callable, got {activation!r}")
    return activation if callable(activation) else _ACTIVATIONS[activation]


class TransformerEncoderLayer(Module):
    """Self-attention and then a two-layer network, each with a residual connection and a layer norm."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm_first = norm_first
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = as_activation("TransformerEncoderLayer", activation)

    def forward(
        self,
        src: ArrayLike,
        src_mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = as_tensor(src, "TransformerEncoderLayer")
        for norm, block in (
            (self.norm1, lambda x: self._sa_block(x, src_mask, src_key_padding_mask, is_causal)),
            (self.norm2, self._ff_block),
        ):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x

    # Subclasses written for PyTorch override these two, so they keep its names.

    def _sa_block(
        self, x: Tensor, attn_mask: ArrayLike, key_padding_mask: ArrayLike, is_causal: bool = False
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask, "is_causal": is_causal}
        y: Tensor = self.dropout1(self.self_attn(x, x, x, need_weights=False, **masks)[0])
        return y

    def _ff_block(self, x: Tensor) -> Tensor:
        y: Tensor = self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        return y


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, which start with its weights, and then `norm`.

    `enable_nested_tensor` and `mask_check` only permit a shortcut for padded batches, which is never taken.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        if not isinstance(encoder_layer, Module):
            raise TypeError(f"TransformerEncoder: encoder_layer must be a Module, got {encoder_layer!r}")
        self.num_layers = as_count("TransformerEncoder", "num_layers", num_layers)
        self.layers = ModuleList([copy.deepcopy(encoder_layer) for _ in range(num_layers)])
        self.norm, self.enable_nested_tensor, self.mask_check = norm, enable_nested_tensor, mask_check

    def forward(
        self,
        src: ArrayLike,
        mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        x = as_tensor(src, "TransformerEncoder")
        for layer in self.layers:
            x = layer(x, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return x if self.norm is None else self.norm(x)
