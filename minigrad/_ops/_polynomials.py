"""Evaluating polynomials, and multiplying them, which is convolution."""

from __future__ import annotations

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import cupy, is_gpu_array
from minigrad._base.dtypes import COMPLEXES, Array, Shape, accumulator
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._creation import zeros_like
from minigrad._ops._promotion import promoted, working
from minigrad._ops._shape import broadcast_arrays
from minigrad._ops._shortcut import shortcut

__all__ = ["convolve", "correlate", "polyval"]

_MOST_PRODUCTS = 2**24  # that a GPU holds at once


def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    coefficients, points = as_tensors("polyval", p, x)
    if coefficients.ndim == 0:
        raise TypeError("polyval: p must be a sequence of coefficients, got one number; write [p]")
    if len(coefficients) == 0:
        return zeros_like(points)
    if (quick := shortcut(np.polyval, coefficients, points)) is not None:
        return as_tensor(quick)
    dtype = promoted(coefficients, points)
    (total, *rest), points = working(coefficients, dtype), working(points, dtype)
    for coefficient in rest:
        total = total * points + coefficient
    return broadcast_arrays(total, points)[0].astype(dtype, copy=not rest)


def _windows(first: int, second: int) -> dict[str, tuple[int, int]]:
    """Where each mode's result starts in the full convolution of these lengths, and how long it is."""
    short, long = sorted((first, second))
    return {
        "full": (0, long + short - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }


def _by_sums(a: Array, v: Array, start: int, length: int) -> Array:
    """On a GPU. CuPy's own convolution takes an FFT, which spreads a NaN and drowns small values."""
    xp, taps = cupy(), len(v)

    def windows(x: Array) -> Array:
        margin = xp.zeros(taps - 1, x.dtype)
        reached = xp.concatenate([margin, x, margin])[start:]
        return xp.lib.stride_tricks.as_strided(reached, (length, taps), reached.strides * 2)

    values, inside, step = windows(a), windows(xp.ones(len(a), bool)), max(_MOST_PRODUCTS // taps, 1)
    # The margins are left out, and not multiplied, since a tap may be infinite.
    parts = (
        xp.where(inside[i : i + step], values[i : i + step] * v[::-1], a.dtype.type(0)).sum(1, a.dtype)
        for i in range(0, length, step)
    )
    return xp.concatenate(list(parts))


@op(amp="low")
def _convolve(a: Array, v: Array, *, start: int, length: int) -> Array:
    """A window of the full convolution. Its gradients are other windows, and cost no more than it does."""
    dtype = promoted(a, v)
    a, v = (cast(widen(x), accumulator(dtype)) for x in ((a, v) if len(a) >= len(v) else (v, a)))
    if is_gpu_array(a):
        return cast(_by_sums(a, v, start, length), dtype)
    for mode, window in _windows(len(a), len(v)).items():
        if window == (start, length):
            return cast(np.convolve(a, v, mode), dtype)  # type: ignore[call-overload]
    if 2 * length >= len(a):
        return np.convolve(a, v)[start : start + length].astype(dtype)
    margin = np.zeros(len(v) - 1, a.dtype)
    reached = np.concatenate([margin, a, margin])[start : start + length + len(v) - 1]
    return cast(np.convolve(reached, v, "valid"), dtype)


@_convolve.gradient("a")
def _(g: Array, a_shape: Shape, v: Array, start: int) -> Array:
    return _convolve(g, v[::-1], start=len(v) - 1 - start, length=a_shape[0])


@_convolve.gradient("v")
def _(g: Array, v_shape: Shape, a: Array, start: int) -> Array:
    return _convolve(g, a[::-1], start=len(a) - 1 - start, length=v_shape[0])


_convolve.linear("a", "v")


def _window(caller: str, a: Tensor, v: Tensor, mode: str) -> tuple[int, int]:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"{caller}: needs two 1-d tensors that are not empty, got {a.shape} and {v.shape}")
    windows = _windows(a.size, v.size)
    if mode not in windows:
        raise ValueError(f"{caller}: mode must be 'full', 'same' or 'valid', got {mode!r}")
    return windows[mode]


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two sequences: all of it, the "same" length as the longer, or the "valid" part."""
    x, y = (t if t.ndim else t.reshape(1) for t in as_tensors("convolve", a, v))
    start, length = _window("convolve", x, y, mode)
    return _convolve.apply(x, y, start=start, length=length)


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """The sum of `a[n + k] * conj(v[n])` at each shift `k`, with the modes of `convolve`."""
    x, y = as_tensors("correlate", a, v)
    start, length = _window("correlate", x, y, mode)
    if mode == "same" and x.size < y.size:  # NumPy rounds the middle the other way here
        start = x.size // 2
    return _convolve.apply(x, (y.conj() if y.dtype in COMPLEXES else y)[::-1], start=start, length=length)
