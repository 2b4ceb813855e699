"""Determinants. They are polynomials, so every derivative exists at a singular matrix too."""

from __future__ import annotations

import cmath
from typing import NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import namespace
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.rules import run_as_one_step
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._core.watching import is_traced
from minigrad._ops._cumulative import products_before, widest
from minigrad.linalg._algebra import epsilon, transposed
from minigrad.linalg._lapack import as_matrices, factorisation, lapack
from minigrad.linalg._solving import inverse_or_nan


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@op(amp="full")
def _det(a: Array) -> Array:
    return lapack("det", a)


@_det.gradient("a")
def _(g: Array, a: Array) -> Array:
    return g[..., None, None] * _cofactors(a)


@op(amp="full")
def _cofactors(a: Array) -> Array:
    wide = cast(a, widest(a.dtype))
    determinant = lapack("det", wide)
    result = determinant[..., None, None] * transposed(inverse_or_nan(wide))
    # However ill-conditioned, that is accurate unless a factor is zero or out of range.
    failed = (abs(determinant) < np.finfo(wide.dtype).tiny) | ~np.isfinite(result).all(axis=(-2, -1))
    failed = failed & np.isfinite(a).all(axis=(-2, -1))
    if failed.any():
        stack, failed = (-1, *a.shape[-2:]), failed.reshape(-1)
        result = result.reshape(stack)
        result[failed] = _cofactors_without_division(wide.reshape(stack)[failed])
    return cast(result.reshape(a.shape), a.dtype)


def _cofactors_without_division(a: Array) -> Array:
    u, s, vh = lapack("svd", a)
    others = products_before(s) * products_before(s[..., ::-1])[..., ::-1]
    return lapack("det", u @ vh)[..., None, None] * conjugate((u * others[..., None, :]) @ vh)


def _lift(a: Array) -> tuple[Array, Array]:
    """Matrices that raise the smallest singular values of `a` to the level of the next, and their ranks."""
    n = a.shape[-1]
    u, s, vh = lapack("svd", np.where(np.isfinite(a), a, 0))
    low = (s <= n * epsilon(s) * s[..., :1]) | (namespace(a).arange(n) >= n - 2)
    level = np.where(low, s[..., :1], s).min(axis=-1, keepdims=True)
    heights = low * np.where(level > 0, 2 * level, 1)
    return (u * heights[..., None, :]) @ vh, low.sum(axis=-1)


@_cofactors.gradient("a")
def _(g: Array, a: Array) -> Array:
    # The formula for invertible matrices cancels badly near singular ones. But along `a + t * lift`, any
    # derivative is a polynomial in t of degree `rank`, so its value at 0 is its mean over `rank + 1` points
    # of the unit circle, where the matrices are safely invertible.
    if a.size == 0:
        return g
    wide = cast(a, widest(a.dtype))
    lift, ranks = run_as_one_step(_lift, (wide,), {})
    rank = a.shape[-1] if is_traced() else int(ranks.max())  # more points than needed do no harm
    total: Array = 0
    for k in range(rank + 1):
        moved = wide + cmath.exp(2j * cmath.pi * k / (rank + 1)) * lift
        inverse = transposed(inverse_or_nan(moved))
        cofactors = _det(moved)[..., None, None] * inverse
        along = (g * inverse).sum(axis=(-2, -1), keepdims=True)
        total = total + along * cofactors - cofactors @ transposed(g) @ inverse
    return total / (rank + 1)


@factorisation
def det(a: ArrayLike) -> Tensor:
    """The determinant of each matrix."""
    return _det.apply(as_matrices("det", a, square=True))


@op(amp="full", outputs=("sign", "logabsdet"))
def _slogdet(a: Array) -> Array:
    return lapack("slogdet", a)


@_slogdet.gradient("a")
def _(g: tuple[Array, Array], a: Array, sign: Array) -> Array:
    g_sign, weight = g
    if g_sign is not None and a.dtype in COMPLEXES:  # the sign turns with the imaginary part of log(det)
        turn = np.imag(g_sign * sign) * 1j
        weight = turn if weight is None else weight + turn
    return np.zeros_like(a) if weight is None else weight[..., None, None] * transposed(inverse_or_nan(a))


@factorisation
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which does not overflow."""
    return SlogdetResult(*_slogdet.apply_many(as_matrices("slogdet", a, square=True)))
