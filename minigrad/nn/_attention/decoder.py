"""The Transformer's decoder, and the whole Transformer."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn import init
from minigrad.nn._activation.relu_softmax import relu
from minigrad.nn._attention.multihead import MultiheadAttention
from minigrad.nn._attention.transformer import TransformerEncoder, TransformerEncoderLayer, as_activation
from minigrad.nn._dropout import Dropout
from minigrad.nn._linear.linear import Linear
from minigrad.nn._module.containers import ModuleList
from minigrad.nn._module.module import Module
from minigrad.nn._normalization.per_sample import LayerNorm


class TransformerDecoderLayer(Module):
    """Self-attention, attention to `memory` and a two-layer network, each with a residual and a norm."""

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
        self.self_attn, self.multihead_attn = (
            MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            for _ in range(2)
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm_first = norm_first
        self.norm1, self.norm2, self.norm3 = (
            LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype) for _ in range(3)
        )
        self.dropout1, self.dropout2, self.dropout3 = (Dropout(dropout) for _ in range(3))
        self.activation = as_activation("TransformerDecoderLayer", activation)

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike = None,
        memory_mask: ArrayLike = None,
        tgt_key_padding_mask: ArrayLike = None,
        memory_key_padding_mask: ArrayLike = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x, mem = as_tensors("TransformerDecoderLayer", tgt, memory)
        for norm, block in (
            (self.norm1, lambda x: self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal)),
            (
                self.norm2,
                lambda x: self._mha_block(x, mem, memory_mask, memory_key_padding_mask, memory_is_causal),
            ),
            (self.norm3, self._ff_block),
        ):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x

    # Subclasses written for PyTorch override these three, so they keep its names.

    def _sa_block(
        self, x: Tensor, attn_mask: ArrayLike, key_padding_mask: ArrayLike, is_causal: bool = False
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask, "is_causal": is_causal}
        y: Tensor = self.dropout1(self.self_attn(x, x, x, need_weights=False, **masks)[0])
        return y

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: ArrayLike,
        key_padding_mask: ArrayLike,
        is_causal: bool = False,
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask, "is_causal": is_causal}
        y: Tensor = self.dropout2(self.multihead_attn(x, mem, mem, need_weights=False, **masks)[0])
        return y

    def _ff_block(self, x: Tensor) -> Tensor:
        y: Tensor = self.dropout3(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        return y


class TransformerDecoder(Module):
    """`num_layers` copies of `decoder_layer`, which start with its weights, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        if not isinstance(decoder_layer, Module):
            raise TypeError(f"TransformerDecoder: decoder_layer must be a Module, got {decoder_layer!r}")
        self.num_layers = as_count("TransformerDecoder", "num_layers", num_layers)
        self.layers = ModuleList([copy.deepcopy(decoder_layer) for _ in range(num_layers)])
        self.norm = norm

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike = None,
        memory_mask: ArrayLike = None,
        tgt_key_padding_mask: ArrayLike = None,
        memory_key_padding_mask: ArrayLike = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = as_tensor(tgt, "TransformerDecoder")
        for layer in self.layers:
            x = layer(
                x, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal), memory_is_causal=memory_is_causal,
            )  # fmt: skip
        return x if self.norm is None else self.norm(x)


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to it. Every matrix starts Xavier-uniform."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        def stacked(stack: Callable[..., Module], layer: Callable[..., Module], count: int) -> Module:
            options = dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
            return stack(layer(d_model, nhead, *options, device, dtype), count, norm)

        if custom_encoder is None:
            custom_encoder = stacked(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stacked(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: ArrayLike,
        tgt: ArrayLike,
        src_mask: ArrayLike = None,
        tgt_mask: ArrayLike = None,
        memory_mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        tgt_key_padding_mask: ArrayLike = None,
        memory_key_padding_mask: ArrayLike = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x, y = as_tensors("Transformer", src, tgt)
        batch = 0 if self.batch_first else 1
        if not x.shape[-1:] == y.shape[-1:] == (self.d_model,) or (
            x.ndim == y.ndim == 3 and x.shape[batch] != y.shape[batch]
        ):
            raise RuntimeError(
                f"Transformer: src and tgt need {self.d_model} features and one batch size, on axis {batch} "
                f"since batch_first={self.batch_first}, got {x.shape} and {y.shape}"
            )
        memory = self.encoder(
            x, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        decoded: Tensor = self.decoder(
            y, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal,
        )  # fmt: skip
        return decoded

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> Tensor:
        """A mask that hides later positions: -inf above the diagonal, and 0 elsewhere."""
        return _ops.triu(
            _ops.full((sz, sz), -np.inf, np.float32 if dtype is None else dtype, device=device), 1
        )
