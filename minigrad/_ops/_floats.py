"""Taking floats apart and putting them together."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._core.operands import SCALARS, as_tensor, is_tracked
from minigrad._core.rules import constant
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._rounding import trunc
from minigrad._ops._ufunc import Ufunc

__all__ = ["frexp", "ldexp", "modf"]


def _as_exponent(saved: Array) -> Array:
    """Elementwise ops save their operands in the result's dtype, and `ldexp` wants integers back."""
    if isinstance(saved, SCALARS):
        return saved
    return np.clip(widen(constant(saved)), -(2**20), 2**20).astype(np.int32)


def _split(ufunc: np.ufunc, x: Array) -> Any:
    if is_gpu_array(x):  # NumPy chooses the dtype or refuses it, as for any other ufunc
        x = cast(x, ufunc.resolve_dtypes((x.dtype, None, None))[0])
    return ufunc(x)


ldexp = Ufunc(np.ldexp, "`x1 * 2**x2`, for integers `x2`.", "unchanged")


@ldexp.gradient("x1")
def _(g: Array, x2: Array) -> Array:
    return np.ldexp(g, _as_exponent(x2))


@op(amp="unchanged", pattern="elementwise", residuals=("exponent",))
def _frexp(x: Array) -> Any:
    return _split(np.frexp, x)


@_frexp.gradient("x")
def _(g: Array, exponent: Array) -> Array:
    return np.ldexp(g, -_as_exponent(exponent))


def frexp(x: ArrayLike, /, out: tuple[Any, Any] = (None, None)) -> tuple[Tensor, Tensor]:
    """The mantissa, of magnitude from 0.5 up to 1, and the exponent for which `ldexp` gives `x` back."""
    mantissa, exponent = _frexp.apply_many(as_tensor(x, "frexp"))
    return deliver("frexp", mantissa, out[0]), deliver("frexp", exponent, out[1])


@op(amp="unchanged", pattern="elementwise", residuals=("whole",))
def _modf(x: Array) -> Any:
    return _split(np.modf, x)


@_modf.gradient("x")
def _(g: Array) -> Array:
    return g


def modf(x: ArrayLike, /, out: tuple[Any, Any] = (None, None)) -> tuple[Tensor, Tensor]:
    """The fractional part and the whole part, both with the sign of `x`."""
    values = as_tensor(x, "modf")
    fraction, whole = _modf.apply_many(values)
    whole = trunc(values) if is_tracked(values) else whole  # a residual is not on the tape
    return deliver("modf", fraction, out[0]), deliver("modf", whole, out[1])
