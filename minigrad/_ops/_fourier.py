"""The functions of `minigrad.fft`. Every transform is made of one op, along one axis at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast, widen
from minigrad._base.devices import DeviceLike, is_gpu_array, namespace
from minigrad._base.dtypes import (
    COMPLEXES,
    DIFFERENTIABLE,
    FLOAT64,
    HALVES,
    Array,
    DTypeLike,
    Shape,
    as_dtype,
)
from minigrad._base.interrupts import import_module
from minigrad._base.warn_once import warn
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, common_device
from minigrad._core.tensor import ArrayLike, Tensor, metadata
from minigrad._ops._assignment import deliver
from minigrad._ops._creation import create
from minigrad._ops._shape import Axes, as_shape

# The transform whose matrix is the transpose of each one's, under the same `norm`.
_TRANSPOSE = {"fft": "fft", "ifft": "ifft", "rfft": "fft", "ihfft": "ifft", "irfft": "ihfft", "hfft": "rfft"}
_FROM_REAL = ("rfft", "ihfft")
_TO_REAL = ("irfft", "hfft")


def _first(count: int, axis: int) -> tuple[slice, ...]:
    return (*(slice(None),) * axis, slice(count))


@op(amp="full", name="fft")
def _transform(a: Array, *, kind: str, n: int, axis: int, norm: str | None) -> Array:
    """A transform of length `n`. `a` may be too short, and is then padded with zeros."""
    x = widen(a) if a.dtype in DIFFERENTIABLE else a.astype(FLOAT64)
    if x.size == 0:  # cuFFT has no empty plans, and NumPy's irfft reads an element that is not there
        shape = (*x.shape[:axis], n // 2 + 1 if kind in _FROM_REAL else n, *x.shape[axis + 1 :])
        result = namespace(x).zeros(shape, x.real.dtype if kind in _TO_REAL else np.result_type(x.dtype, 1j))
    else:
        if kind in _TO_REAL and is_gpu_array(x) and x.dtype in COMPLEXES:
            x = _with_real_ends(x, n, axis)
        result = getattr(import_module("numpy.fft"), kind)(x, n, axis, norm)
    return cast(result, a.dtype) if kind in _TO_REAL and a.dtype in HALVES else result


def _unpaired(n: int, length: int) -> list[int]:
    """The terms of a half spectrum that are their own mirror images."""
    return [k for k in ([0] if n % 2 else [0, n // 2]) if k < length]


def _with_real_ends(x: Array, n: int, axis: int) -> Array:
    """NumPy ignores the imaginary parts of the unpaired terms. With cuFFT they make the result undefined."""
    x = x.copy()
    for k in _unpaired(n, x.shape[axis]):
        x.imag.swapaxes(axis, 0)[k] = 0
    return x


@_transform.gradient("a")
def _(g: Array, a_shape: Shape, kind: str, n: int, axis: int, norm: str | None) -> Array:
    length = a_shape[axis]
    grad = _transform(g, kind=_TRANSPOSE[kind], n=n, axis=axis, norm=norm)[_first(length, axis)]
    if kind not in _TO_REAL:
        return grad
    uses = namespace(metadata(g)).full(length, 2, metadata(grad).real.dtype)
    for k in _unpaired(n, length):
        uses[k] = 1
    return grad * uses.reshape((length,) + (1,) * (g.ndim - axis - 1))


_transform.linear("a")


def _along(caller: str, kind: str, x: Tensor, n: int | None, axis: int, norm: str | None) -> Tensor:
    axis = normalize_axis_index(axis, x.ndim, caller)
    length = x.shape[axis]
    n = (2 * (length - 1) if kind in _TO_REAL else length) if n is None else operator.index(n)
    if n < 1:
        raise ValueError(f"{caller}: needs at least 1 point, got {n} along axis {axis} of shape {x.shape}")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    if kind in _FROM_REAL and x.dtype in COMPLEXES:
        raise TypeError(
            f"{caller}: needs real input, got {x.dtype}; pass x.real, or use the complex transform"
        )
    read = n // 2 + 1 if kind in _TO_REAL else n
    return _transform.apply(
        x[_first(read, axis)] if length > read else x, kind=kind, n=n, axis=axis, norm=norm
    )


def _one_axis(name: str, doc: str) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
    ) -> Tensor:
        return deliver(name, _along(name, name, as_tensor(a, name), n, axis, norm), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _lengths(caller: str, x: Tensor, s: Any, axes: Sequence[int] | None) -> list[tuple[int | None, int]]:
    """Each axis to transform, after its length or None for the default."""
    if s is not None and (axes is None or any(n is None for n in s)):
        message = f"{caller}: NumPy has deprecated s without axes, and None in s; give both in full"
        warn(message, DeprecationWarning)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{caller}: s needs one length for each of axes, got {s} and {axes}")
    axes = [normalize_axis_index(axis, x.ndim, caller) for axis in axes]
    sizes = [None] * len(axes) if s is None else s
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes, strict=True)]


def _many_axes(name: str, doc: str) -> Callable[..., Tensor]:
    last = name[:-1]
    others = last.replace("r", "")

    @amp_class("full")
    def function(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = (-2, -1) if name.endswith("2") else None,
        norm: str | None = None,
        out: Any = None,
    ) -> Tensor:
        x = as_tensor(a, name)
        steps = [(others, n, axis) for n, axis in _lengths(name, x, s, axes)]
        if steps:
            steps[-1] = (last, *steps[-1][1:])
        elif last != others:
            raise IndexError(f"{name}: needs at least one axis to transform, got axes={axes} of {x.shape}")
        # The half spectrum is made first, and undone last.
        shape, dtype = x.shape, x.dtype
        for kind, n, axis in steps if last in _TO_REAL else reversed(steps):
            x = _along(name, kind, x, shape[axis] if n is None and kind == others else n, axis, norm)
        if last in _TO_REAL and dtype in HALVES and out is None:  # the earlier axes made it complex64
            x = x.astype(dtype, copy=False)
        return deliver(name, x, out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


fft = _one_axis("fft", "The discrete Fourier transform along `axis`, cut or zero-padded to `n` points.")
ifft = _one_axis("ifft", "The inverse of `fft`.")
rfft = _one_axis("rfft", "The `n // 2 + 1` terms of non-negative frequency in the `fft` of real input.")
irfft = _one_axis("irfft", "The inverse of `rfft`: `n` real values, an even number unless `n` is given.")
hfft = _one_axis("hfft", "The real spectrum of a Hermitian signal, given its first half.")
ihfft = _one_axis("ihfft", "The inverse of `hfft`.")
fft2 = _many_axes("fft2", "`fft` along two axes, cut or zero-padded to the lengths `s`.")
ifft2 = _many_axes("ifft2", "The inverse of `fft2`.")
rfft2 = _many_axes("rfft2", "`fft2` of real input, with half of the last transformed axis.")
irfft2 = _many_axes("irfft2", "The inverse of `rfft2`.")
fftn = _many_axes("fftn", "`fft` along `axes` or all axes, cut or zero-padded to the lengths `s`.")
ifftn = _many_axes("ifftn", "The inverse of `fftn`.")
rfftn = _many_axes("rfftn", "`fftn` of real input, with half of the last transformed axis.")
irfftn = _many_axes("irfftn", "The inverse of `rfftn`.")


@op(amp="unchanged", name="fftshift", pattern="moves")
def _shift(x: Array, *, axes: Shape, inverse: bool) -> Array:
    if not axes:
        return x.copy()
    return np.fft.ifftshift(x, axes) if inverse else np.fft.fftshift(x, axes)


@_shift.gradient("x")
def _(g: Array, axes: Shape, inverse: bool) -> Array:
    return _shift(g, axes=axes, inverse=not inverse)


def _shifted(caller: str, values: ArrayLike, axes: Axes | None) -> Tensor:
    x = as_tensor(values, caller)
    chosen = range(x.ndim) if axes is None else as_shape(axes)
    axes = tuple(normalize_axis_index(axis, x.ndim, caller) for axis in chosen)
    return _shift.apply(x, axes=axes, inverse=caller == "ifftshift")


def fftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor:
    """A spectrum rolled so that frequency zero is in the middle of `axes`, or of all axes."""
    return _shifted("fftshift", x, axes)


def ifftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes)


def _frequencies(
    caller: str, n: int, d: ArrayLike, device: DeviceLike, dtype: DTypeLike, requires_grad: bool
) -> Tensor:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"{caller}: n must be a positive integer, got {n!r}")
    if dtype is not None and as_dtype(dtype) not in DIFFERENTIABLE:
        raise TypeError(
            f"{caller}: frequencies are fractions, so dtype must be a float, got {as_dtype(dtype)}"
        )

    def cycles(xp: Any) -> Array:
        counts = xp.arange(n if caller == "fftfreq" else n // 2 + 1, dtype=FLOAT64)
        if caller == "fftfreq":
            counts[(n + 1) // 2 :] -= n
        return counts

    result = create(caller, cycles, device or common_device(caller, [d]), False)
    step = 1.0 / (n * d)
    if isinstance(step, float):
        result *= step
    else:
        result = result * step
    result = result if dtype is None else result.astype(dtype, copy=False)
    return result.detach().requires_grad_() if requires_grad else result


def fftfreq(
    n: int,
    d: ArrayLike = 1.0,
    device: DeviceLike = None,
    *,
    dtype: DTypeLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, device, dtype, requires_grad)


def rfftfreq(
    n: int,
    d: ArrayLike = 1.0,
    device: DeviceLike = None,
    *,
    dtype: DTypeLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each term of the `rfft` of `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, device, dtype, requires_grad)
