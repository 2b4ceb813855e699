"""A recurrent layer with its whole loop over time compiled.

Sequences do not interact, so each thread takes some of them through every step and never waits for another.
What does not depend on the step before is left to large products, before or after the loop.
"""

from __future__ import annotations

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.products.blocked import TILE_ROWS
from minigrad._kernels.cpu.products.product import matmul, multiply
from minigrad._kernels.cpu.products.strips import as_strips, times_strips
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import aligned, dense
from minigrad._kernels.cpu.runtime.simd import Pointer, address, advance, copy, full, lanes, load, store
from minigrad._kernels.cpu.sequences.cells import MODES, step, step_back


@kernel(outputs=5)
def _forward(
    start: int, stop: int, out: Array, sums: Array, hs: Array, cs: Array, shown: Array, w_hh: Array,
    w_hr: Array, valid: Array, mode: int, skipped: int, workers: int,
) -> None:  # fmt: skip
    """Add the hidden shares to `sums`, after its `skipped` columns. `shown` is what a projection is given."""
    (steps, batch, width), units, all_sums = out.shape, shown.shape[1], sums.shape[2]
    top, bottom = batch * start // workers, batch * stop // workers
    for t in range(steps):
        corner, h = address(sums, (t, top, skipped)), address(hs, (t, top))
        sizes = (bottom - top, all_sums - skipped, width, True)
        times_strips(corner, all_sums, h, width, 1, address(w_hh, (0,)), width, *sizes)
        for row in range(top, bottom):
            if valid[t, row]:
                at = (t, row)
                result = address(shown, (row,)) if w_hr.size else address(out, at)
                before = (address(sums, at), address(hs, at), address(cs, at), units)
                step(mode, result, address(cs, (t + 1, row)), *before)
        if w_hr.size:
            corner, sizes = address(out, (t, top)), (bottom - top, width, units, False)
            times_strips(corner, width, address(shown, (top,)), units, 1, address(w_hr, (0,)), units, *sizes)
        for row in range(top, bottom):
            result = address(out, (t, row))
            copy(address(hs, (t + 1, row)), result if valid[t, row] else address(hs, (t, row)), width)
            if not valid[t, row]:
                copy(address(cs, (t + 1, row)), address(cs, (t, row)), cs.shape[2])
                for j in range(width):
                    result[j] = 0


@inline
def _add(total: Pointer, x: Pointer, count: int) -> None:
    zero = full(x, 0)
    for j in range(0, count, lanes(x)):
        at = advance(total, j)
        store(at, count - j, load(at, count - j, zero) + load(advance(x, j), count - j, zero))


@kernel(outputs=6)
def _backward(
    start: int, stop: int, d_sums: Array, d_bias: Array, dh: Array, dc: Array, d_projected: Array,
    d_shown: Array, d_out: Array, sums: Array, hs: Array, cs: Array, w_hh: Array, w_hr: Array, valid: Array,
    mode: int, skipped: int, workers: int,
) -> None:  # fmt: skip
    """Carry `dh` and `dc` back to the first step. `d_bias` adds up each sequence's `d_sums`."""
    (steps, batch, width), units, all_sums = hs.shape, d_shown.shape[1], sums.shape[2]
    top, bottom, used = batch * start // workers, batch * stop // workers, all_sums - skipped
    for t in range(steps - 1, -1, -1):
        for row in range(top, bottom):
            if valid[t, row]:
                carried = address(dh, (row,))
                _add(carried, address(d_out, (t, row)), width)
                for j in range(width if w_hr.size else 0):
                    address(d_projected, (t, row))[j], carried[j] = carried[j], 0
        if w_hr.size:
            corner, g = address(d_shown, (top,)), address(d_projected, (t, top))
            sizes = (bottom - top, units, width, False)
            times_strips(corner, units, g, width, 1, address(w_hr, (0,)), width, *sizes)
        for row in range(top, bottom):
            at, g = (t, row), address(d_shown, (row,)) if w_hr.size else address(dh, (row,))
            result = address(d_sums, at)
            if valid[t, row]:
                before = (address(sums, at), address(hs, at), address(cs, at), units)
                step_back(mode, result, g, address(dc, (row,)), *before)
                _add(address(d_bias, (row,)), result, all_sums)
            else:
                for j in range(all_sums):
                    result[j] = 0
        corner, g = address(dh, (top,)), address(d_sums, (t, top, skipped))
        sizes = (bottom - top, width, used, True)
        times_strips(corner, width, g, all_sums, 1, address(w_hh, (0,)), used, *sizes)


def _run(loop: Kernel, sums: Array, w_hh: Array, mode: str, *arrays: Array) -> None:
    """Every worker reads all the weights at every step, so there are no more workers than threads."""
    steps, batch, all_sums = sums.shape
    workers = min(threads.recent_num_threads(), ceil_div(batch, TILE_ROWS))
    cost = steps * batch * (w_hh.size // 32 + 2 * all_sums)
    loop.run(*arrays, MODES.index(mode), all_sums - len(w_hh), workers, count=workers, cost=cost)


def _widened(*arrays: Array) -> list[Array]:
    return [None if x is None else aligned(widen(x)) for x in arrays]


def _without_padding(x: Array, valid: Array) -> tuple[Array, Array]:
    """`x` with zeros at the steps that do not count, and those that do as a (T, N) matrix."""
    if valid is None:
        return x, np.ones(x.shape[:2], bool)
    cleared = memory.empty(x.shape, x.dtype)
    cleared[...] = x
    cleared[~valid[..., 0]] = 0
    return cleared, valid[..., 0]


def _new_first(x: Array, mode: str) -> Array:
    """An input's weights or bias with their gates in the order of the sums."""
    return np.roll(x, len(x) // 3, 0) if mode == "GRU" else x


def _input_shares(x: Array, w_ih: Array, b_ih: Array, b_hh: Array, mode: str) -> Array:
    """The sums with all but the products of the hidden state in them."""
    rows = len(w_ih)
    bias = np.zeros(rows // 3 * 4 if mode == "GRU" else rows, x.dtype)
    if b_ih is not None:
        bias[:rows] = _new_first(b_ih, mode)
    if b_hh is not None:
        bias[-rows:] += b_hh
    sums = memory.empty((*x.shape[:2], len(bias)), x.dtype)
    multiply(
        sums.reshape(-1, len(bias))[:, :rows],
        x.reshape(-1, x.shape[2]),
        _new_first(w_ih, mode).T,
        bias[:rows],
    )
    sums[..., rows:] = bias[rows:]
    return sums


def recurrence(
    x: Array, state: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, w_hr: Array, valid: Array,
    *, mode: str, reverse: bool,
) -> tuple[Array, ...]:  # fmt: skip
    dtype, (steps, batch, _), width = x.dtype, x.shape, w_hh.shape[1]
    x, w_ih, w_hh, b_ih, b_hh, w_hr = _widened(x, w_ih, w_hh, b_ih, b_hh, w_hr)
    x, valid = _without_padding(x, valid)
    out, sums = memory.empty((steps, batch, width), x.dtype), _input_shares(x, w_ih, b_ih, b_hh, mode)
    shown = np.zeros((batch, width if w_hr is None else w_hr.shape[1]), x.dtype)
    # The kernels always run forwards, through views. The states lie between the steps.
    order = slice(None, None, -1 if reverse else 1)
    hs, cs = (memory.empty((steps + 1, batch, n), x.dtype)[order] for n in (width, state.shape[1] - width))
    hs[0], cs[0] = state[:, :width], state[:, width:]
    weights = as_strips(w_hh.T), out[:0] if w_hr is None else as_strips(w_hr.T)
    _run(_forward, sums, w_hh, mode, out[order], sums[order], hs, cs, shown, *weights, valid[order])
    final = np.concatenate([hs[-1], cs[-1]], 1)
    return cast(out, dtype), cast(final, dtype), sums, hs[:-1][order], cs[:-1][order]


def _outer_sum(g: Array, x: Array) -> Array:
    """The gradient of a weight, from those of its products with (T, N, features)."""
    return matmul(g.reshape(-1, g.shape[2]).T, x.reshape(-1, x.shape[2]))


def _unprojected(sums: Array, cs: Array) -> Array:
    """What an LSTM's projection was given at each step."""
    i, f, candidate, o = np.split(sums, 4, -1)
    i, f, o = (1 / (1 + np.exp(-gate)) for gate in (i, f, o))
    return o * np.tanh(f * cs + i * np.tanh(candidate))


def recurrence_backward(
    d_out: Array, d_final: Array, x: Array, w_ih: Array, w_hh: Array, w_hr: Array, valid: Array,
    sums: Array, hs: Array, cs: Array, *, mode: str, reverse: bool, tracked: frozenset[str],
) -> tuple[Array, ...]:  # fmt: skip
    d_out, d_final, x, w_ih, w_hh, w_hr = _widened(d_out, d_final, x, w_ih, w_hh, w_hr)
    d_out = d_out if d_out.strides[2] == d_out.itemsize else dense(d_out)
    (x, valid), (sums, hs, cs) = _without_padding(x, valid), map(dense, (sums, hs, cs))
    (_, batch, width), rows, order = hs.shape, len(w_hh), slice(None, None, -1 if reverse else 1)
    d_sums, dh, dc = memory.empty(sums.shape, x.dtype), d_final[:, :width].copy(), d_final[:, width:].copy()
    d_projected = d_sums[:0] if w_hr is None else np.zeros_like(hs)
    d_shown = np.empty((batch, width if w_hr is None else w_hr.shape[1]), x.dtype)
    d_bias = np.zeros(sums.shape[1:], x.dtype)
    results = d_sums[order], d_bias, dh, dc, d_projected[order], d_shown
    weights = as_strips(w_hh), hs[:0] if w_hr is None else as_strips(w_hr)
    saved = (each[order] for each in (d_out, sums, hs, cs))
    _run(_backward, sums, w_hh, mode, *results, *saved, *weights, valid[order])

    def new_last(x: Array) -> Array:
        return np.roll(x, -rows // 3, 0) if mode == "GRU" else x

    d_input, d_hidden = d_sums[..., :rows], d_sums[..., -rows:]
    with np.errstate(all="ignore"):
        d_bias = d_bias.sum(0)
        return (
            matmul(d_input, _new_first(w_ih, mode)) if "x" in tracked else None,
            np.concatenate([dh, dc], 1),
            new_last(_outer_sum(d_input, x)) if "w_ih" in tracked else None,
            _outer_sum(d_hidden, hs) if "w_hh" in tracked else None,
            new_last(d_bias[:rows]).copy() if "b_ih" in tracked else None,
            d_bias[-rows:] if "b_hh" in tracked else None,
            _outer_sum(d_projected, _unprojected(sums, cs)) if "w_hr" in tracked else None,
        )
