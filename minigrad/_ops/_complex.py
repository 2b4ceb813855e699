"""Magnitudes, signs and the parts of complex numbers.

These are not holomorphic. For a real result `u(a + ib)`, a rule returns `g * (du/da - 1j * du/db)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dtypes import COMPLEXES, Array, Shape
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, is_tracked
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._arithmetic import cone, ratio
from minigrad._ops._rounding import flat
from minigrad._ops._ufunc import Ufunc

__all__ = ["abs", "absolute", "angle", "conj", "conjugate", "copysign", "fabs", "imag", "real", "sign"]

conjugate = conj = Ufunc(np.conjugate, "The complex conjugate.")


@conjugate.gradient("x")
def _(g: Array) -> Array:
    return np.conjugate(g)


absolute = abs = Ufunc(np.absolute, "The magnitude. Its gradient at 0 is 0.")
fabs = Ufunc(np.fabs, "The magnitude of a real number, as a float.")


@absolute.gradient("x")
@fabs.gradient("x")
def _(g: Array, x: Array, curvature: Any) -> Array:
    if x.dtype not in COMPLEXES:
        return cone(g * np.sign(x), g, x, x, curvature)
    direction, size = np.conjugate(x), np.absolute(x)
    return cone(g * ratio(direction, size), g, direction, size, curvature)


sign = Ufunc(np.sign, "`x / abs(x)`, and 0 at 0.")


@sign.gradient("x")
def _(g: Array, x: Array) -> Any:
    if x.dtype not in COMPLEXES:
        return flat(g)
    return 1j * ratio(np.imag(g * np.sign(x)), x)


@sign.tangent("x")
def _(t: Array, x: Array, lead: Shape) -> Any:
    if x.dtype not in COMPLEXES:
        return flat(t).values
    return 1j * np.sign(x) * np.imag(ratio(t, x))


copysign = Ufunc(np.copysign, "The magnitude of `x1` with the sign of `x2`.")
copysign.gradient("x2")(flat)


@copysign.gradient("x1")
def _(g: Array, x1: Array, out: Array) -> Array:
    return g * (np.sign(x1) * np.sign(out))


# The parts are views, as in NumPy, but of half of each element: see `begin_write`.


@op(amp="unchanged", pattern="elementwise", view=True)
def _real(val: Array) -> Array:
    return val.real


@_real.gradient("val")
def _(g: Array) -> Array:
    return g


def real(val: ArrayLike) -> Tensor:
    """The real part, as a view."""
    x = as_tensor(val, "real")
    return _real.apply(x) if x.dtype in COMPLEXES else x


@op(amp="unchanged", pattern="elementwise", view=True)
def _imag(val: Array) -> Array:
    return val.imag if val.dtype in COMPLEXES else namespace(val).zeros(val.shape, val.dtype)


@_imag.gradient("val")
def _(g: Array) -> Array:
    return g * -1j


def imag(val: ArrayLike) -> Tensor:
    """The imaginary part, as a view. Zeros for real input."""
    return _imag.apply(as_tensor(val, "imag"))


def angle(z: ArrayLike, deg: bool = False) -> Tensor:
    """The angle from the positive real axis, in radians or degrees."""
    x = as_tensor(z, "angle")
    radians: Any = np.arctan2(imag(x) if x.dtype in COMPLEXES else 0, real(x))
    return as_tensor(radians * (180 / np.pi) if deg else radians)


def set_part(z: Tensor, part: str, value: ArrayLike) -> None:
    """`z.real = value` or `z.imag = value`."""
    if z.dtype not in COMPLEXES and part == "imag":
        raise TypeError(f"imag: a tensor of {z.dtype} has no imaginary part to set")
    if z.dtype not in COMPLEXES or not is_tracked((z, value)):
        getattr(z, part)[...] = value
    else:
        new = as_tensors(part, z, value)[1]
        z[...] = new + 1j * z.imag if part == "real" else z.real + 1j * new
