"""Triangular factors: Cholesky and QR."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.accumulate import Selected
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.rules import constant
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.linalg._algebra import (
    adjoint,
    epsilon,
    hermitian_from_lower,
    largest,
    lower_half,
    onto_triangle,
    spoil,
    transposed,
)
from minigrad.linalg._lapack import as_matrices, factorisation, lapack, untracked
from minigrad.linalg._solving import inverse_or_nan
from minigrad.linalg._ties import fold_complement, incoming


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


@op(amp="full", checks=True)
def _cholesky(a: Array) -> Array:
    return lapack("cholesky", a)


@_cholesky.gradient("a")
def _(g: Array, out: Array) -> Selected:
    inverse = inverse_or_nan(out)
    return onto_triangle(transposed(inverse) @ lower_half(transposed(out) @ np.tril(g)) @ conjugate(inverse))


@factorisation
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `a == L @ L.conj().T`, or its adjoint. Only that triangle is read."""
    x = as_matrices("cholesky", a, square=True)
    return _cholesky.apply(x.mT).mT if upper else _cholesky.apply(x)


@op(amp="full", outputs=("q", "r"))
def _qr(a: Array, *, mode: str) -> Array:
    return lapack("qr", a, mode=mode)


@_qr.gradient("a")
def _(g: tuple[Array, Array], q: Array, r: Array) -> Array:
    count = min(r.shape[-2:])
    q, g_q = fold_complement(q, incoming(g[0], q), count)
    r, g_r = r[..., :count, :], np.triu(incoming(g[1], r))[..., :count, :]
    # The leading columns decide q. Any others are only multiplied by its adjoint.
    square, g_square, g_rest = r[..., :count], g_r[..., :count], g_r[..., count:]
    if r.shape[-1] > count:
        g_q = g_q + q @ (r[..., count:] @ adjoint(g_rest))
    mixing = hermitian_from_lower(square @ adjoint(g_square) - adjoint(g_q) @ q)
    grad = (g_q + q @ mixing) @ adjoint(inverse_or_nan(square))
    pivots = abs(constant(square).diagonal(0, -2, -1))[..., None, :]
    dependent = (pivots <= 8 * epsilon(r) * largest(square, -2)).any(axis=-1, keepdims=True)
    return conjugate(np.concatenate([spoil(grad, dependent), q @ g_rest], axis=-1))


@factorisation
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `a == Q @ R`. Gradients need independent columns."""
    x = as_matrices("qr", a)
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', got {mode!r}")
    if mode in ("reduced", "complete"):
        return QRResult(*_qr.apply_many(x, mode=mode))
    if not is_tracked(x):
        return untracked(x, routine="qr", mode=mode)
    if mode == "raw":
        raise TypeError("qr: mode 'raw' has no gradient; use 'reduced', or pass a.detach()")
    return _qr.apply_many(x, mode="reduced")[1]
