"""One direction of one recurrent layer as a single op, with backpropagation through time.

The op's state is `h` and `c` side by side. Only the LSTM has a `c`; for the other cells it has no columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable, settings
from minigrad._base.dtypes import Array
from minigrad._base.summation import add_up
from minigrad._core.modes import recording
from minigrad._core.op import op
from minigrad._core.tensor import Tensor
from minigrad._ops._exponential import sigmoid
from minigrad._ops._matmul import as_rows
from minigrad._ops._trigonometry import _tanh_slope


def _split(x: Array, parts: int) -> list[Array]:
    width = x.shape[-1] // parts
    return [x[..., i * width : (i + 1) * width] for i in range(parts)]


class Cell:
    """One time step, as a function of the `sums` that enter its activations."""

    gates = 1

    def sums(self, from_input: Array, from_hidden: Array) -> Array:
        return from_input + from_hidden

    def to_input(self, d_sums: Array) -> Array:
        return d_sums

    def to_hidden(self, d_sums: Array) -> Array:
        return d_sums

    def step(self, sums: Array, h: Array, c: Array) -> tuple[Array, Array]:
        """The next `h` and `c`."""
        raise NotImplementedError

    def slopes(self, sums: Array, h: Array, c: Array) -> list[Array]:
        """The parts of `step_back` that need no gradient, which are computed for all the steps at once."""
        raise NotImplementedError

    def step_back(self, dh: Array, dc: Array, slopes: list[Array]) -> tuple[Array, Array, Array]:
        """The gradients of `step`'s three arguments, with None for an `h` that it does not read."""
        raise NotImplementedError


class _Tanh(Cell):
    def step(self, sums: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return np.tanh(sums), c

    def slopes(self, sums: Array, h: Array, c: Array) -> list[Array]:
        return [sums]

    def step_back(self, dh: Array, dc: Array, slopes: list[Array]) -> tuple[Array, Array, Array]:
        return _tanh_slope(dh, slopes[0]), None, dc


class _ReLU(Cell):
    def step(self, sums: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return np.where(sums <= 0, 0, sums), c

    def slopes(self, sums: Array, h: Array, c: Array) -> list[Array]:
        return [sums <= 0]

    def step_back(self, dh: Array, dc: Array, slopes: list[Array]) -> tuple[Array, Array, Array]:
        return np.where(slopes[0], 0, dh), None, dc


class _GRU(Cell):
    """The reset gate scales only the hidden share of the candidate, so its two shares are kept apart."""

    gates = 3

    def sums(self, from_input: Array, from_hidden: Array) -> Array:
        n = from_input.shape[-1] // 3 * 2
        both = from_input[..., :n] + from_hidden[..., :n]
        return np.concatenate([from_input[..., n:], both, from_hidden[..., n:]], -1)

    def to_input(self, d_sums: Array) -> Array:
        new, reset, update, _ = _split(d_sums, 4)
        return np.concatenate([reset, update, new], -1)

    def to_hidden(self, d_sums: Array) -> Array:
        return d_sums[..., d_sums.shape[-1] // 4 :]

    def step(self, sums: Array, h: Array, c: Array) -> tuple[Array, Array]:
        new, reset, update, recalled = _split(sums, 4)
        return sigmoid(-update) * np.tanh(new + sigmoid(reset) * recalled) + sigmoid(update) * h, c

    def slopes(self, sums: Array, h: Array, c: Array) -> list[Array]:
        new, reset, update, recalled = _split(sums, 4)
        r, kept, replaced = sigmoid(reset), sigmoid(update), sigmoid(-update)
        candidate = new + r * recalled
        by_new = _tanh_slope(replaced, candidate)
        by_reset = r * sigmoid(-reset) * recalled * by_new
        by_update = kept * replaced * (h - np.tanh(candidate))
        return [np.concatenate([by_new, by_reset, by_update, by_new * r], -1), kept]

    def step_back(self, dh: Array, dc: Array, slopes: list[Array]) -> tuple[Array, Array, Array]:
        by_sums, kept = slopes
        return np.concatenate([dh] * 4, -1) * by_sums, dh * kept, dc


class _LSTM(Cell):
    gates = 4

    def step(self, sums: Array, h: Array, c: Array) -> tuple[Array, Array]:
        (i, f, _, o), width = _split(sigmoid(sums), 4), c.shape[-1]
        c = f * c + i * np.tanh(sums[..., 2 * width : 3 * width])
        return o * np.tanh(c), c

    def slopes(self, sums: Array, h: Array, c: Array) -> list[Array]:
        gates, candidate = sigmoid(sums), _split(sums, 4)[2]
        (i, f, _, o), g = _split(gates, 4), np.tanh(candidate)
        i_slope, f_slope, _, o_slope = _split(gates * sigmoid(-sums), 4)
        next_c = f * c + i * g
        by_sums = i_slope * g, f_slope * c, _tanh_slope(i, candidate), o_slope * np.tanh(next_c)
        return [np.concatenate(by_sums, -1), _tanh_slope(o, next_c), f]

    def step_back(self, dh: Array, dc: Array, slopes: list[Array]) -> tuple[Array, Array, Array]:
        by_sums, by_cell, f = slopes
        dc = dc + dh * by_cell
        return np.concatenate([dc, dc, dc, dh], -1) * by_sums, None, dc * f


CELLS = {"RNN_TANH": _Tanh(), "RNN_RELU": _ReLU(), "GRU": _GRU(), "LSTM": _LSTM()}


def _affine(x: Array, transposed: Array, bias: Array) -> Array:
    return x @ transposed if bias is None else x @ transposed + bias


def _where_valid(valid: Array, t: Any, x: Array, otherwise: Array = 0) -> Array:
    return x if valid is None else np.where(valid[t], x, otherwise)


def _widened(*arrays: Array) -> list[Array]:
    return [None if x is None else widen(x) for x in arrays]


@op(amp="low", outputs=("out", "final"), residuals=("sums", "hs", "cs"))
@overridable
def recurrence(
    x: Array, state: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, w_hr: Array, valid: Array,
    *, mode: str, reverse: bool,
) -> tuple[Array, ...]:  # fmt: skip
    """Run over `x` of shape (T, N, features). Steps that `valid` (T, N, 1) rules out pass the state on."""
    cell, dtype, (steps, batch, _), width = CELLS[mode], x.dtype, x.shape, w_hh.shape[1]
    x, state, w_ih, w_hh, b_ih, b_hh, w_hr = _widened(x, state, w_ih, w_hh, b_ih, b_hh, w_hr)
    from_input = _affine(as_rows(_where_valid(valid, ..., x)), w_ih.T, b_ih).reshape(steps, batch, len(w_ih))
    # BLAS multiplies small matrices faster when neither is transposed.
    recurrent = w_hh.T.copy() if steps > 1 else w_hh.T
    h, c, trail = state[:, :width], state[:, width:], []
    for t in reversed(range(steps)) if reverse else range(steps):
        sums = cell.sums(from_input[t], _affine(h, recurrent, b_hh))
        next_h, next_c = cell.step(sums, h, c)
        next_h = next_h if w_hr is None else next_h @ w_hr.T
        trail.append((next_h, sums, h, c))
        h, c = _where_valid(valid, t, next_h, h), _where_valid(valid, t, next_c, c)
    stack: Any = np.array if type(x) is np.ndarray else np.stack  # the same, in a fifth of the time
    out, *residuals = map(stack, zip(*(trail[::-1] if reverse else trail), strict=True))
    return cast(_where_valid(valid, ..., out), dtype), cast(np.concatenate([h, c], 1), dtype), *residuals


@overridable
def _recurrence_backward(
    d_out: Array, d_final: Array, x: Array, w_ih: Array, w_hh: Array, w_hr: Array, valid: Array,
    sums: Array, hs: Array, cs: Array, *, mode: str, reverse: bool, tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    cell, steps, width = CELLS[mode], len(x), w_hh.shape[1]
    d_out, d_final, x, w_ih, w_hh, w_hr = _widened(d_out, d_final, x, w_ih, w_hh, w_hr)
    dh, dc, trail = d_final[:, :width], d_final[:, width:], []
    slopes = cell.slopes(sums, hs, cs)
    for t in range(steps) if reverse else reversed(range(steps)):
        d_next = _where_valid(valid, t, dh + d_out[t])
        d_sums, direct, d_cell = cell.step_back(
            d_next if w_hr is None else d_next @ w_hr, _where_valid(valid, t, dc), [x[t] for x in slopes]
        )
        d_hidden = cell.to_hidden(d_sums) @ w_hh
        dh = _where_valid(valid, t, d_hidden if direct is None else d_hidden + direct, dh)
        dc = _where_valid(valid, t, d_cell, dc)
        trail.append((d_sums, d_next))

    # What is left does not depend on the order of the steps, so each product covers all of them.
    all_sums, all_next = zip(*(trail if reverse else trail[::-1]), strict=True)
    d_sums = np.concatenate(all_sums)
    d_input, d_hidden = cell.to_input(d_sums), cell.to_hidden(d_sums)
    return (
        (d_input @ w_ih).reshape(x.shape) if "x" in tracked else None,
        np.concatenate([dh, dc], 1),
        d_input.T @ as_rows(_where_valid(valid, ..., x)) if "w_ih" in tracked else None,
        d_hidden.T @ as_rows(hs) if "w_hh" in tracked else None,
        add_up(d_input, 0) if "b_ih" in tracked else None,
        add_up(d_hidden, 0) if "b_hh" in tracked else None,
        np.concatenate(all_next).T @ as_rows(cell.step(sums, hs, cs)[0]) if "w_hr" in tracked else None,
    )


@overridable
def _recurrence_by_reserve(
    d_out: Array, d_final: Array, reserve: Array, outputs: Array, packed: Array, x: Array, state: Array,
    w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, w_hr: Array, valid: Array,
    *, tracked: frozenset[str], **options: Any,
) -> tuple[Array, ...]:  # fmt: skip
    """The backward pass after cuDNN, whose residuals are bytes. Only it can read them, so this runs again."""
    with settings(kernels=False):
        _, _, *residuals = recurrence.forward(x, state, w_ih, w_hh, b_ih, b_hh, w_hr, valid, **options)
    arrays = d_out, d_final, x, w_ih, w_hh, w_hr, valid, *residuals
    gradients = _recurrence_backward(*arrays, **options, tracked=tracked)
    return tuple(None if g is None else cast(g, x.dtype) for g in gradients)


@recurrence.joint_gradient("x", "state", "w_ih", "w_hh", "b_ih", "b_hh", "w_hr")
def _(
    g: tuple[Array, Array], x: Array, state: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array,
    w_hr: Array, valid: Array, sums: Array, hs: Array, cs: Array, options: Any, tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    if isinstance(x, Tensor) and recording.get():
        # Residuals carry no gradient, so a higher derivative needs them computed again, on the tape.
        _, _, sums, hs, cs = recurrence.forward(x, state, w_ih, w_hh, b_ih, b_hh, w_hr, valid, **options)
    d_out = np.zeros_like(x, shape=(*x.shape[:2], w_hh.shape[1])) if g[0] is None else g[0]
    d_final = np.zeros_like(state) if g[1] is None else g[1]
    if sums.dtype == np.uint8:
        inputs = sums, hs, cs, x, state, w_ih, w_hh, b_ih, b_hh, w_hr, valid
        return _recurrence_by_reserve(d_out, d_final, *inputs, **options, tracked=tracked)
    arrays = d_out, d_final, x, w_ih, w_hh, w_hr, valid, sums, hs, cs
    return _recurrence_backward(*arrays, **options, tracked=tracked)
