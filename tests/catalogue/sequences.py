"""Rows for the recurrent and attention functions, with references that take one step or query at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.attention import SAMPLES
from tests.catalogue.samples.draw import Case, Draw

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def _promoted(*values: Any) -> Any:
    return np.result_type(*(x for x in values if x is not None))


def _logistic(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _cell(kind: str, x: Array, hx: Any, *weights: Array, nonlinearity: str = "tanh") -> Any:
    w_ih, w_hh, b_ih, b_hh = weights
    h, c = hx if kind == "lstm" else (hx, None)
    dtype = _promoted(x, h, c, *weights)
    a, b = x.astype(dtype) @ w_ih.T + b_ih, h.astype(dtype) @ w_hh.T + b_hh
    if kind == "rnn":
        return np.tanh(a + b) if nonlinearity == "tanh" else np.maximum(a + b, 0)
    if kind == "gru":
        r, z, _ = np.split(_logistic(a + b), 3, -1)
        return (1 - z) * np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2]) + z * h
    i, f, g, o = np.split(a + b, 4, -1)
    c = _logistic(f) * c + _logistic(i) * np.tanh(g)
    return _logistic(o) * np.tanh(c), c


def _layer(
    kind: str, x: Array, hx: Any, params: list[Array], bidirectional: bool, lengths: list[int], **options: str
) -> Any:
    first = list(hx) if kind == "lstm" else [hx]
    dtype = _promoted(x, *first, *params)
    states = np.array(first, dtype)
    out = np.zeros((*x.shape[:2], 1 + bidirectional, states.shape[-1]), dtype)
    for side, n in np.ndindex(states.shape[1:3]):
        for t in range(lengths[n])[:: -1 if side else 1]:
            state = states[:, side, n] if kind == "lstm" else states[0, side, n]
            states[:, side, n] = _cell(kind, x[t, n], state, *params[4 * side : 4 * side + 4], **options)
            out[t, n, side] = states[0, side, n]
    return np.concatenate(np.moveaxis(out, 2, 0), -1), list(states)


def _recurrent(kind: str, whole: bool) -> Case:
    def sample(d: Draw) -> Call:
        batch, features, hidden = d.size(0, 2, large=50), d.size(1, 2, large=300), d.size(1, 2, large=64)
        sides, rows = d.choice(1, 1, 1, 2) if whole else 1, _GATES[kind] * hidden
        shapes = [(rows, features), (rows, hidden), (rows,), (rows,)] * sides
        params = [d.array(shape, "f", -1, 1) for shape in shapes]
        h, c = (d.array((sides, batch, hidden) if whole else (batch, hidden), "f") for _ in range(2))
        hx = (h, c) if kind == "lstm" else h
        options = {"nonlinearity": d.choice("tanh", "relu")} if kind == "rnn" else {}
        if not whole:
            return Call(d.array((batch, features), "f"), hx, *params, **options)
        steps = d.size(0, 2, large=50)
        x, lengths = (
            d.array((steps, batch, features), "f"),
            [steps - d.integer(0, steps) for _ in range(batch)],
        )
        return Call(x, hx, params, bidirectional=sides == 2, lengths=lengths, **options)

    return sample


def _attend(query: Array, keys: Array, values: Array, bias: Any = 0) -> Array:
    weights = np.exp(keys.astype(float) @ query / np.sqrt(len(query)) + bias)
    return weights @ values / (weights.sum() or 1)


def _dense(d: Draw) -> Call:
    batch, queries, keys = d.size(0, 2, large=32), d.size(0, 3, large=128), d.size(0, 3, large=128)
    width = d.size(1, 3, large=64)
    q, k, v = (d.array((batch, n, width), "f") for n in (queries, keys, keys))
    return Call(q, k, v, d.array((queries, keys), d.choice("f", "b")), is_causal=d.flag())


def _dense_by_loops(q: Array, k: Array, v: Array, mask: Array, is_causal: bool) -> Array:
    out = np.zeros(q.shape, _promoted(q, k, v))
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    for n, t in np.ndindex(q.shape[:2]):
        seen = slice(t + 1 if is_causal else None)
        out[n, t] = _attend(q[n, t], k[n, seen], v[n, seen], bias[t, seen])
    return out


def windowed_by_loops(
    q: Array, k: Array, v: Array, window: int, dilation: list[int], is_causal: bool, lengths: list[int]
) -> Array:
    out = np.zeros(v.shape, _promoted(q, k, v))
    for n, head in np.ndindex(q.shape[:2]):
        for t in range(lengths[n]):
            slots = [t + j * dilation[head] for j in range(-window, 1 if is_causal else window + 1)]
            seen = [s for s in slots if 0 <= s < lengths[n]]
            out[n, head, t] = _attend(q[n, head, t], k[n, head, seen], v[n, head, seen])
    return out


def _multihead_call(
    q: Array, k: Array, v: Array, heads: int, w_in: Array, w_out: Array, **options: Any
) -> Call:
    absent = None, None, None, False, 0.0
    return Call(q, k, v, len(w_out), heads, w_in, *absent, w_out, None, need_weights=False, **options)


def _multihead(d: Draw) -> Call:
    heads, batch, keys = d.size(1, 2, large=4), d.size(0, 2, large=16), d.size(0, 3, large=64)
    width = heads * d.size(1, 2, large=32)
    q, k, v = (d.array((n, batch, width), "f") for n in (d.size(0, 2, large=64), keys, keys))
    w_in, w_out = (d.array((n * width, width), "f", -1, 1) / width**0.5 for n in (3, 1))
    return _multihead_call(q, k, v, heads, w_in, w_out, key_padding_mask=d.array((batch, keys), "b"))


def _multihead_by_loops(*args: Any, key_padding_mask: Array, need_weights: bool) -> tuple[Array, None]:
    q, k, v, width, heads, w_in, *_, w_out, _ = args
    dtype = _promoted(q, k, v, w_in, w_out)
    q, k, v = (x.astype(dtype) @ w.T for x, w in zip((q, k, v), np.split(w_in, 3), strict=True))
    out = np.zeros_like(q)
    for t, n in np.ndindex(q.shape[:2]):
        seen = ~key_padding_mask[n]
        for part in np.split(np.arange(width), heads):
            out[t, n, part] = _attend(q[t, n, part], k[seen, n][:, part], v[seen, n][:, part])
    return out @ w_out.T, None


def _ones(*shapes: Shape) -> list[Array]:
    return [np.ones(shape) for shape in shapes]


def _row(name: str, sample: Case, reference: Callable[..., Any], bad: list[Bad]) -> Row:
    """Checking gradients costs by the input, and these have many, so each case tracks two of them."""

    def with_two_tracked(d: Draw) -> Call:
        call, arrays = sample(d), list[Array]()
        call.map(arrays.append)
        floats = [id(x) for x in arrays if x.dtype.kind == "f"]
        tracked = d.rng.permutation(floats)[:2]
        return call.map(lambda x: x if id(x) in tracked else Fixed(x))

    return Row(f"nn.functional.{name}", with_two_tracked, reference, bad=bad)


def _recurrent_rows(kind: str) -> list[Row]:
    rows = 2 * _GATES[kind]
    x, *params = _ones((4, 2, 3), (rows, 3), (rows, 2), (rows,), (rows,))
    state = _ones((5, 2), (5, 2)) if kind == "lstm" else np.ones((5, 2))
    bad_layers = [
        Bad(Call(x[..., :2], None, params), RuntimeError, rf"{kind}: .*input_size=3 .*\(4, 2, 2\)"),
        Bad(Call(x[0, 0], None, params), ValueError, r"\(T, features\), got \(3,\)"),
        Bad(Call(x.astype(int), None, params), TypeError, "must hold floats"),
        Bad(Call(x, state, params), RuntimeError, r"h to have shape \(1, 2, 2\).*got \(5, 2\)"),
        Bad(Call(x, None, params[:2]), RuntimeError, "expected 4 params"),
        Bad(Call(x, None, params, dropout=2), ValueError, "dropout must be a probability"),
        Bad(Call(x, None, params, lengths=[4, 5]), ValueError, "between 0 and the 4 steps given, got 5"),
        Bad(Call(x, None, params, lengths=[-1, 1]), ValueError, "got -1"),
        Bad(Call(x, None, params, lengths=[1]), RuntimeError, "each of 2 sequences"),
        Bad(Call(x, None, params, lengths=[1.5, 1]), TypeError, "lengths must be integers"),
    ]
    bad_cells = [
        Bad(Call(x, None, *params), ValueError, rf"{kind}_cell: expected input of shape \(N, features\)"),
        Bad(Call(x[0], None, *params[:3], np.ones(1)), RuntimeError, rf"bias_hh of shape \({rows},\)"),
    ]
    return [
        _row(kind, _recurrent(kind, True), partial(_layer, kind), bad=bad_layers),
        _row(f"{kind}_cell", _recurrent(kind, False), partial(_cell, kind), bad=bad_cells),
    ]


_X, _W_IN, _W_OUT = _ones((2, 3, 4), (12, 4), (4, 4))

ROWS = [
    *(row for kind in _GATES for row in _recurrent_rows(kind)),
    _row(
        "scaled_dot_product_attention",
        _dense,
        _dense_by_loops,
        bad=[
            Bad(Call(_X, _X[..., :2], _X), RuntimeError, r"got \(2, 3, 4\), \(2, 3, 2\)"),
            Bad(Call(_X, _X, _X, np.ones((3, 4))), RuntimeError, r"broadcast to \(2, 3, 3\)"),
            Bad(Call(_X, _X, _X, np.ones((3, 3), int)), TypeError, "booleans or floats"),
            Bad(Call(_X[:1], _X, _X, enable_gqa=True), RuntimeError, "must divide"),
        ],
    ),
    _row(
        "sliding_window_attention",
        SAMPLES["F.sliding_window_attention"],
        windowed_by_loops,
        bad=[
            Bad(Call(_X, _X[:, :2], _X, 1), RuntimeError, r"\(B, H, T, D\)"),
            Bad(Call(_X, _X, _X, -1), ValueError, "window must be at least 0"),
            Bad(Call(_X, _X, _X, 1, 0), ValueError, "dilation must be at least 1"),
            Bad(Call(_X, _X, _X, 1, [1, 2, 3]), ValueError, "each of 2 heads"),
            Bad(Call(_X, _X, _X, 1, lengths=4), ValueError, "the 3 steps given, got 4"),
        ],
    ),
    _row(
        "multi_head_attention_forward",
        _multihead,
        _multihead_by_loops,
        bad=[
            Bad(_multihead_call(_X, _X, _X, 3, _W_IN, _W_OUT), AssertionError, "divisible"),
            Bad(_multihead_call(_X, _X[:, :2], _X[:, :2], 2, _W_IN, _W_OUT), AssertionError, "batch_first"),
            Bad(
                _multihead_call(_X, _X, _X, 2, _W_IN, _W_OUT, key_padding_mask=np.ones((2, 3), bool)),
                AssertionError,
                r"key_padding_mask of shape \(3, 2\)",
            ),
        ],
    ),
]
