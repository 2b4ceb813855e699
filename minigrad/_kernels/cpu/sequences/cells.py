"""The gates of the recurrent cells, for one sequence at one time step. `n` is the number of units.

A GRU's sums are new, reset, update and hidden_new: the candidate's terms from the input and from the hidden
state stay apart. An LSTM's are input, forget, candidate and output.
"""

from __future__ import annotations

from minigrad._kernels.cpu.runtime.exp import exp
from minigrad._kernels.cpu.runtime.jit import inline, subroutine
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    advance,
    fma,
    full,
    itemsize,
    lanes,
    load,
    store,
    where,
)

MODES = ("RNN_TANH", "RNN_RELU", "GRU", "LSTM")
RNN_TANH, RNN_RELU, GRU, LSTM = range(4)


def _tanh_series(terms: int) -> tuple[float, ...]:
    """The coefficients of x, x**3, ..., which follow from tanh' = 1 - tanh**2."""
    series = [1.0]
    while len(series) < terms:
        series.append(-sum(a * b for a, b in zip(series, series[::-1], strict=True)) / (2 * len(series) + 1))
    return tuple(series)


TANH_SERIES = _tanh_series(11)


@inline
def _sigmoids(x: Vector) -> tuple[Vector, Vector]:
    """`sigmoid(x)` and `sigmoid(-x)`. Their product is a slope that does not round to 0 for large `x`."""
    positive = x > 0.0
    ratio = exp(where(positive, 0.0 - x, x))
    large = 1.0 / (1.0 + ratio)
    small = ratio * large
    return where(positive, large, small), where(positive, small, large)


@inline
def _tanh(x: Vector) -> tuple[Vector, Vector]:
    """`tanh(x)` and its slope. Near 0 the sigmoids would cancel, so a series takes over."""
    (up, down), square, last = _sigmoids(x + x), x * x, 4 if itemsize(x) == 4 else 10
    series = full(x, TANH_SERIES[last])
    for power in range(last - 1, -1, -1):
        series = fma(series, square, TANH_SERIES[power])
    return where(square <= 1 / 16, series * x, up - down), 4.0 * up * down


@inline
def _get(row: Pointer, gate: int, unit: int, n: int) -> Vector:
    return load(advance(row, gate * n + unit), n - unit, full(row, 0))


@inline
def _put(row: Pointer, gate: int, unit: int, n: int, value: Vector) -> None:
    store(advance(row, gate * n + unit), n - unit, value)


@subroutine
def step(mode: int, next_h: Pointer, next_c: Pointer, sums: Pointer, h: Pointer, c: Pointer, n: int) -> None:
    for j in range(0, n, lanes(h)):
        first = _get(sums, 0, j, n)
        if mode == LSTM:
            memory = _sigmoids(_get(sums, 1, j, n))[0] * _get(c, 0, j, n)
            memory += _sigmoids(first)[0] * _tanh(_get(sums, 2, j, n))[0]
            _put(next_c, 0, j, n, memory)
            result = _sigmoids(_get(sums, 3, j, n))[0] * _tanh(memory)[0]
        elif mode == GRU:
            kept, replaced = _sigmoids(_get(sums, 2, j, n))
            candidate = _tanh(first + _sigmoids(_get(sums, 1, j, n))[0] * _get(sums, 3, j, n))[0]
            result = replaced * candidate + kept * _get(h, 0, j, n)
        else:
            result = _tanh(first)[0] if mode == RNN_TANH else where(first <= 0.0, 0.0, first)
        _put(next_h, 0, j, n, result)


@subroutine
def step_back(
    mode: int, d_sums: Pointer, dh: Pointer, dc: Pointer, sums: Pointer, h: Pointer, c: Pointer, n: int
) -> None:
    """Replace `dh` and `dc` by the gradients of `h` and `c`, without what passes through the sums."""
    for j in range(0, n, lanes(h)):
        first, g, direct = _get(sums, 0, j, n), _get(dh, 0, j, n), full(h, 0)
        if mode == LSTM:
            (i, not_i), (f, not_f) = _sigmoids(first), _sigmoids(_get(sums, 1, j, n))
            (candidate, slope), (o, not_o) = _tanh(_get(sums, 2, j, n)), _sigmoids(_get(sums, 3, j, n))
            before = _get(c, 0, j, n)
            shown, shown_slope = _tanh(f * before + i * candidate)
            d_memory = _get(dc, 0, j, n) + g * o * shown_slope
            d_first = i * not_i * candidate * d_memory
            _put(d_sums, 1, j, n, f * not_f * before * d_memory)
            _put(d_sums, 2, j, n, slope * i * d_memory)
            _put(d_sums, 3, j, n, o * not_o * shown * g)
            _put(dc, 0, j, n, d_memory * f)
        elif mode == GRU:
            (r, not_r), (kept, replaced) = _sigmoids(_get(sums, 1, j, n)), _sigmoids(_get(sums, 2, j, n))
            hidden_new = _get(sums, 3, j, n)
            candidate, slope = _tanh(first + r * hidden_new)
            d_first, direct = g * replaced * slope, g * kept
            _put(d_sums, 1, j, n, r * not_r * hidden_new * d_first)
            _put(d_sums, 2, j, n, kept * replaced * (_get(h, 0, j, n) - candidate) * g)
            _put(d_sums, 3, j, n, d_first * r)
        else:
            d_first = g * _tanh(first)[1] if mode == RNN_TANH else where(first <= 0.0, 0.0, g)
        _put(d_sums, 0, j, n, d_first)
        _put(dh, 0, j, n, direct)
