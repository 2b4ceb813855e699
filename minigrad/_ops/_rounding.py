"""Rounding, remainders and the pieces of a float. Steps have gradient zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import HALVES, Array
from minigrad._core.accumulate import Selected, select
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._shortcut import shortcut
from minigrad._ops._ufunc import Ufunc

__all__ = [
    "around", "ceil", "divmod", "fix", "floor", "floor_divide", "fmod", "heaviside", "mod", "nextafter",
    "remainder", "rint", "round", "trunc",
]  # fmt: skip


def flat(g: Array) -> Selected:
    """The rule of a step function: nothing is selected, so no slope further back can make a NaN."""
    return select(np.zeros_like(g, bool), g)


ceil = Ufunc(np.ceil, "The nearest integer above.")
floor = Ufunc(np.floor, "The nearest integer below.")
trunc = fix = Ufunc(np.trunc, "The nearest integer toward zero.")
rint = Ufunc(np.rint, "The nearest integer, with halves going to the even one.")
floor_divide = Ufunc(np.floor_divide, "`x1 // x2`.")


@op(amp="unchanged", pattern="elementwise")
def _round(x: Array, *, decimals: int) -> Array:
    rounded = cast(np.round(widen(x), decimals), x.dtype) if x.dtype in HALVES else np.round(x, decimals)
    return x.copy() if rounded is x else rounded


for _step in (ceil, floor, trunc, rint, floor_divide, _round):
    _step.gradient(*_step.inputs)(flat)


def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> Tensor:
    """Rounded to `decimals` places, with halves going to the even digit."""
    return deliver("round", _round.apply(as_tensor(a, "round"), decimals=decimals), out)


around = round

remainder = mod = Ufunc(np.remainder, "`x1 % x2`, with the sign of `x2`.")
fmod = Ufunc(np.fmod, "The remainder with the sign of `x1`, as in C.")
nextafter = Ufunc(np.nextafter, "The float next to `x1`, toward `x2`.")
nextafter.gradient("x2")(flat)


@remainder.gradient("x1")
@fmod.gradient("x1")
@nextafter.gradient("x1")
def _(g: Array) -> Array:
    return g


@remainder.gradient("x2")
@fmod.gradient("x2")
def _(g: Array, x1: Array, x2: Array, out: Array) -> Array:
    return -g * np.rint((x1 - out) / x2)


def divmod(x1: ArrayLike, x2: ArrayLike, /, out: tuple[Any, Any] = (None, None)) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    operands = as_operands("divmod", x1, x2)
    quotient, rest = shortcut(np.divmod, *operands) or (floor_divide(*operands), remainder(*operands))
    return deliver("divmod", quotient, out[0]), deliver("divmod", rest, out[1])


heaviside = Ufunc(np.heaviside, "0 below zero, 1 above it, and `x2` at zero.")
heaviside.gradient("x1")(flat)


@heaviside.gradient("x2")
def _(g: Array, x1: Array) -> Selected:
    return select(np.zeros_like(g, bool) | (x1 == 0), g)
