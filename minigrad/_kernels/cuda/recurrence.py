"""A recurrent layer as one matrix product and one kernel of cells.cu for each time step."""

from __future__ import annotations

from minigrad._base.casting import cast, widen
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, accumulator
from minigrad._base.summation import add_up
from minigrad._kernels.cublaslt.products import multiply
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_item

MODES = ("RNN_TANH", "RNN_RELU", "GRU", "LSTM")  # as cells.cu numbers them

_cell = Kernel("cells.cu", "cell")
_cell_backward = Kernel("cells.cu", "cell_backward")


def _wide(*arrays: Array) -> list[Array]:
    return [None if x is None else contiguous(widen(x)) for x in arrays]


def _where(valid: Array, x: Array, otherwise: Array = None) -> Array:
    if valid is None:
        return x
    chosen = cupy().where(valid, x, cupy().zeros((), x.dtype) if otherwise is None else otherwise)
    return cast(chosen, x.dtype)  # CuPy's `where` widens bfloat16


def _times(a: Array, b: Array) -> Array:
    return multiply(a, b, a.dtype)


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


def recurrence(
    x: Array, state: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, w_hr: Array, valid: Array,
    *, mode: str, reverse: bool,
) -> tuple[Array, ...]:  # fmt: skip
    xp, wide, (steps, batch, _), width = cupy(), accumulator(x.dtype), x.shape, w_hh.shape[1]
    units = width if w_hr is None else w_hr.shape[1]
    w_hh, b_ih, b_hh, w_hr, valid = _wide(w_hh, b_ih, b_hh, w_hr, valid)
    from_input = multiply(_rows(_where(valid, x)), w_ih.T, wide).reshape(steps, batch, len(w_ih))
    out = xp.empty((steps, batch, width), x.dtype)
    sums = xp.empty((steps, batch, 4 * units if mode == "GRU" else len(w_hh)), wide)
    # The states between the steps, in the order of time.
    hs, cs = (xp.empty((steps + 1, batch, n), wide) for n in (width, state.shape[1] - width))
    first, last = (steps, 0) if reverse else (0, steps)
    hs[first], cs[first] = state[:, :width], state[:, width:]
    grid, sizes = per_item(batch * units), (batch * units, units, MODES.index(mode))
    for t in reversed(range(steps)) if reverse else range(steps):
        before, after = (t + 1, t) if reverse else (t, t + 1)
        counts = None if valid is None else valid[t]
        shares = from_input[t], _times(hs[before], w_hh.T), b_ih, b_hh
        if w_hr is None:
            _cell(
                grid, out[t], sums[t], hs[after], cs[after], *shares, hs[before], cs[before], counts, *sizes
            )
        else:  # h is narrower than the kernel's, so c stands in for it and the result is discarded
            shown, unused = xp.empty((2, batch, units), wide)
            _cell(grid, shown, sums[t], unused, cs[after], *shares, cs[before], cs[before], counts, *sizes)
            out[t] = projected = _times(shown, w_hr.T)
            hs[after] = _where(counts, projected, hs[before])
    seen = slice(1, None) if reverse else slice(steps)
    return out, cast(xp.concatenate([hs[last], cs[last]], 1), x.dtype), sums, hs[seen], cs[seen]


def _unprojected(sums: Array, cs: Array) -> Array:
    """What an LSTM's projection was given, for rows of `sums` and of the `c` before them."""
    shown, unused, more = cupy().empty((3, *cs.shape), cs.dtype)
    outputs = shown, cupy().empty(sums.shape, sums.dtype), unused, more
    shares, sizes = (sums, cupy().zeros_like(sums), None, None), (cs.size, cs.shape[1], MODES.index("LSTM"))
    _cell(per_item(cs.size), *outputs, *shares, cs, cs, None, *sizes)
    return shown


def recurrence_backward(
    d_out: Array, d_final: Array, x: Array, w_ih: Array, w_hh: Array, w_hr: Array, valid: Array,
    sums: Array, hs: Array, cs: Array, *, mode: str, reverse: bool, tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    xp, (steps, batch, width), d_out = cupy(), hs.shape, contiguous(d_out)
    units = width if w_hr is None else w_hr.shape[1]
    d_final, w_hh, w_hr, valid, sums, hs, cs = _wide(d_final, w_hh, w_hr, valid, sums, hs, cs)
    dh, dc, through_weights = d_final[:, :width].copy(), d_final[:, width:].copy(), None
    d_input = xp.empty((steps, batch, len(w_hh)), sums.dtype)
    d_hidden = xp.empty_like(d_input) if mode == "GRU" else d_input
    d_projected: Array = None if w_hr is None else xp.empty_like(hs)
    grid, sizes = per_item(batch * units), (batch * units, units, MODES.index(mode))
    for t in range(steps) if reverse else reversed(range(steps)):
        counts, results = None if valid is None else valid[t], (d_input[t], d_hidden[t])
        if w_hr is None:
            saved = through_weights, sums[t], hs[t], cs[t], counts
            _cell_backward(grid, d_out[t], *results, dh, dc, *saved, *sizes)
        else:
            dh = dh if through_weights is None else dh + through_weights
            d_projected[t] = _where(counts, dh + widen(d_out[t]))
            saved = None, sums[t], cs[t], cs[t], counts
            _cell_backward(
                grid, _times(d_projected[t], w_hr), *results, xp.zeros_like(dc), dc, *saved, *sizes
            )
            dh = xp.zeros_like(dh) if counts is None else _where(~counts, dh)
        through_weights = _times(d_hidden[t], w_hh)

    d_input, d_hidden = _rows(d_input), _rows(d_hidden)
    return (
        (_times(d_input, widen(w_ih))).reshape(x.shape) if "x" in tracked else None,
        xp.concatenate([dh + through_weights, dc], 1),
        _times(d_input.T, widen(_rows(_where(valid, x)))) if "w_ih" in tracked else None,
        _times(d_hidden.T, _rows(hs)) if "w_hh" in tracked else None,
        add_up(d_input, 0) if "b_ih" in tracked else None,
        add_up(d_hidden, 0) if "b_hh" in tracked else None,
        _times(_rows(d_projected).T, _unprojected(_rows(sums), _rows(cs))) if "w_hr" in tracked else None,
    )
