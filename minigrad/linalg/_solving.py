"""Inverses and square linear systems."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.linalg import LinAlgError

from minigrad._base.casting import cast
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import Array, Shape
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._shape import moveaxis
from minigrad.linalg._algebra import diagonal_mask, spoil, transposed
from minigrad.linalg._lapack import as_matrices, factorisation, inexact, lapack


@op(amp="full", checks=True)
def _inv(a: Array) -> Array:
    return lapack("inv", a)


@op(amp="full")
def inverse_or_nan(a: Array) -> Array:
    """The inverses, with NaN for a singular matrix, which then does not hold up the rest of its batch."""
    try:
        return lapack("inv", a)
    except LinAlgError:
        singular = (lapack("slogdet", a)[0] == 0)[..., None, None]
        return spoil(lapack("inv", np.where(singular, diagonal_mask(a), a)), singular)


@_inv.gradient("a")
@inverse_or_nan.gradient("a")
def _(g: Array, out: Array) -> Array:
    return -(transposed(out) @ g @ transposed(out))


@_inv.tangent("a")
@inverse_or_nan.tangent("a")
def _(t: Array, out: Array, lead: Shape) -> Array:
    return -(out @ t @ out)


@factorisation
def inv(a: ArrayLike) -> Tensor:
    """The inverse of each matrix. A singular one raises `LinAlgError`."""
    return _inv.apply(as_matrices("inv", a, square=True))


@op(amp="full", checks=True)
def _solve(a: Array, b: Array) -> Array:
    if is_gpu_array(a):  # CuPy does not broadcast
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return lapack("solve", a, b)


@_solve.gradient("a")
def _(g: Array, a: Array, out: Array) -> Array:
    return -_solve(transposed(a), g) @ transposed(out)


@_solve.gradient("b")
def _(g: Array, a: Array) -> Array:
    return _solve(transposed(a), g)


_solve.linear("b")
_solve.tangent("a")(lambda t, a, out: -_solve(a, t @ out))


@factorisation
def solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The `x` for which `a @ x == b`, where `b` is one vector or a stack of matrices."""
    matrix, right = as_tensors("solve", a, b)
    matrix, right = as_matrices("solve", matrix, square=True), inexact(right)
    if right.ndim == 0 or right.shape[-min(right.ndim, 2)] != matrix.shape[-1]:
        raise ValueError(
            f"solve: b needs as many rows as a, got shapes {matrix.shape} and {right.shape}; "
            "for a stack of vectors write solve(a, b[..., None])[..., 0]"
        )
    dtype = np.promote_types(matrix.dtype, right.dtype)
    matrix, right = cast(matrix, dtype), cast(right, dtype)
    return _solve.apply(matrix, right[:, None])[..., 0] if right.ndim == 1 else _solve.apply(matrix, right)


def _as_square(caller: str, x: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(x.shape[:split]), math.prod(x.shape[split:])
    if rows != columns:
        raise LinAlgError(
            f"{caller}: the first {split} axes must hold as many elements as the rest, got shape {x.shape}"
        )
    return x.reshape(rows, columns)


@factorisation
def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot(..., axes=ind)`."""
    x = as_tensor(a, "tensorinv")
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    return inv(_as_square("tensorinv", x, ind)).reshape(x.shape[ind:] + x.shape[:ind])


@factorisation
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim) == b`, after moving `axes` of `a` to the end."""
    x, right = as_tensors("tensorsolve", a, b)
    if axes is not None:
        x = moveaxis(x, axes, range(-len(axes), 0))
    return solve(_as_square("tensorsolve", x, right.ndim), right.ravel()).reshape(x.shape[right.ndim :])
