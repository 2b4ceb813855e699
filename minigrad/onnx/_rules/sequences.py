"""Recurrent layers and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad.nn import _sequences
from minigrad.nn._attention import blocked
from minigrad.nn._attention import ops as attention_ops
from minigrad.nn._recurrent import ops as recurrent_ops
from minigrad.onnx._builder import INT64, Builder, Symbol
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule

# Each mode's node, where ONNX's gates (iofc, zrh) are among ours (ifgo, rzn), and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", [0], {"activations": ["Tanh"]}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu"]}),
}


@rule(_sequences._valid_steps)
def _valid_steps(g: Builder, lengths: Symbol, *, steps: int) -> Symbol:
    return g.arange(steps) < g.unsqueeze(g.cast(lengths, INT64), -1)


@rule(recurrent_ops.recurrence)
def _recurrence(
    g: Builder,
    x: Symbol,
    state: Symbol,
    w_ih: Symbol,
    w_hh: Symbol,
    b_ih: Symbol | None,
    b_hh: Symbol | None,
    w_hr: Symbol | None,
    valid: Symbol | None,
    *,
    mode: str,
    reverse: bool,
) -> tuple[Symbol, Symbol]:
    if w_hr is not None:
        raise Unsupported("ONNX's LSTM has no proj_size")
    if not all(x.shape):
        raise Unsupported("engines do not run recurrent layers on empty tensors")
    (kind, gates, attributes), width = _CELLS[mode], w_hh.shape[1]

    def packed(weight: Symbol | None) -> Symbol:
        """Engines fold this as they load, and the file keeps the state dict's layout."""
        weight = weight or g.constant(np.zeros(len(gates) * width), x.dtype)
        parts = (g.part(weight, 0, gate * width, (gate + 1) * width) for gate in gates)
        return g.unsqueeze(g.node("Concat", *parts, axis=0), 0)

    biases = g.node("Concat", packed(b_ih), packed(b_hh), axis=1)
    counts = valid and g.reduce("Sum", g.cast(valid, np.int32), [0], False)
    lengths = counts and g.reshape(g.node("Max", counts, 1), [-1])
    first = g.unsqueeze(state, 0)
    states = [g.part(first, 2, 0, width), g.part(first, 2, width)] if kind == "LSTM" else [first]
    inputs = (x, packed(w_ih), packed(w_hh), biases, lengths, *states)
    attributes = attributes | {"hidden_size": width, "direction": "reverse" if reverse else "forward"}
    out, *finals = g.several(kind, 1 + len(states), *inputs, **attributes)
    out, final = g.node("Squeeze", out, [1]), g.node("Squeeze", g.node("Concat", *finals, axis=2), [0])
    if valid is None or counts is None:
        return out, final
    # ONNX says nothing of the padding's outputs, or of sequences without steps.
    return g.where(valid, out, 0), g.where(counts > 0, final, state)


@rule(attention_ops.attention_weights)
def _attention_weights(
    g: Builder,
    q: Symbol,
    k: Symbol,
    bias: Symbol | None,
    allowed: Symbol | None,
    *,
    scale: float,
    causal: bool,
) -> Symbol:
    scores = (q * scale) @ g.transpose(k, [*range(k.ndim - 2), k.ndim - 1, k.ndim - 2])
    may_be_empty = bias is not None or allowed is not None
    if causal:
        earlier = g.arange(k.shape[-2]) <= g.unsqueeze(g.arange(q.shape[-2]), 1)
        allowed = earlier if allowed is None else allowed & earlier
    if bias is not None:
        scores = scores + g.cast(bias, scores.dtype)
    if allowed is not None:
        scores = g.where(allowed, scores, -math.inf)
    weights = g.node("Softmax", scores, axis=-1)
    if not may_be_empty:
        return weights
    return g.where(g.reduce("Max", scores, [max(q.ndim, k.ndim) - 1]).equals(-math.inf), 0, weights)


@rule(attention_ops.attention)
def _attention(
    g: Builder,
    q: Symbol,
    k: Symbol,
    v: Symbol,
    bias: Any,
    allowed: Any,
    kept: None,
    *,
    gain: float,
    **options: Any,
) -> Symbol:
    return _attention_weights(g, q, k, bias, allowed, **options) @ v


@rule(blocked.blocked_attention)
def _blocked_attention(
    g: Builder, q: Symbol, k: Symbol, v: Symbol, *masks: Any, dropout: float, **options: Any
) -> Symbol:
    if q.ndim > 2 and k.shape[-3] not in (1, q.shape[-3]):
        heads = g.constant(np.arange(q.shape[-3]) // (q.shape[-3] // k.shape[-3]), INT64)
        k, v = (g.node("Gather", x, heads, axis=q.ndim - 3) for x in (k, v))
    return _attention(g, q, k, v, *masks, **options)
