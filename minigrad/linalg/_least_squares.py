"""Rank, and solutions that ignore the singular values below a cutoff."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from minigrad._base.casting import cast
from minigrad._base.devices import CPU, namespace
from minigrad._base.dtypes import Array
from minigrad._core.backward import conjugate
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, is_tracked
from minigrad._core.rules import known_all
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._core.watching import watchers
from minigrad._ops._cumulative import widest
from minigrad._ops._indexing import where
from minigrad.linalg._algebra import adjoint, epsilon
from minigrad.linalg._lapack import factorisation, inexact, lapack, untracked
from minigrad.linalg._svd import prepare, svd, svdvals

# `rtol=None` asks for the array API's cutoff, which is not NumPy's default.
_UNSET: Any = object()


def _per_matrix(caller: str, x: Tensor, tolerance: ArrayLike) -> Tensor:
    return as_tensors(caller, x, tolerance)[1].detach()


def _above(s: Tensor, relative: ArrayLike) -> Tensor:
    return as_tensor(s > s[..., :1] * relative)


def matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest, or else rounding error."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    x = as_tensor(A, "matrix_rank").detach()
    if x.ndim < 2:
        return x.any().astype(np.intp)
    s: Tensor = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return (s > _per_matrix("matrix_rank", x, tol)[..., None]).sum(-1)
    relative = (
        max(x.shape[-2:]) * epsilon(s) if rtol is None else _per_matrix("matrix_rank", x, rtol)[..., None]
    )
    return _above(s, relative).sum(-1)


@op(amp="full", checks=True)
def _pinv(a: Array, rcond: Array, *, settings: dict[str, bool]) -> Array:
    return lapack("pinv", a, rcond, **settings)


@_pinv.gradient("a")
def _(g: Array, a: Array, out: Array) -> Array:
    # At constant rank. It needs no singular vectors, so repeated singular values are no special case.
    tall = a.shape[-2] >= a.shape[-1]
    g = conjugate(g)
    if not tall:  # keeps the square intermediates small
        g, a, out = adjoint(g), adjoint(a), adjoint(out)
    columns, rows = adjoint(g) @ (out @ adjoint(out)), out @ adjoint(g)
    grad = columns - a @ (out @ columns) + adjoint(out) @ (rows - rows @ (out @ a) - adjoint(rows))
    return conjugate(grad if tall else adjoint(grad))


def _margin(x: Tensor) -> int:
    """How many roundings a singular value may be off by. LAPACK is called in double precision."""
    return 16 * max(x.shape[-2:])


def _truncated(x: Tensor, rcond: Tensor) -> Tensor:
    """`x` without the singular values that `rcond` drops, which the rule above takes to be zero."""
    margin = _margin(x)
    if known_all(rcond <= margin * math.ulp(1.0), wait=True):
        return x
    u, s, _ = svd(x, full_matrices=False)
    kept = _above(s, rcond[..., None])
    # A value that is tiny beside the largest still matters if it is close to one that is kept.
    beside_kept = s > 1e-3 * where(kept, s, np.inf).min(-1, keepdims=True)
    harmless = ~(_above(s, margin * epsilon(x)) | beside_kept) | kept
    if known_all(harmless, wait=True):
        return x
    u = where(kept[..., None, :], u, 0)
    return as_tensor(where(harmless.all(), x, u @ (adjoint(u) @ x)))


@factorisation
def pinv(
    a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = _UNSET
) -> Tensor:
    """The pseudo-inverse, without singular values up to `rcond` or `rtol` times the largest."""
    given = as_tensor(a, "pinv")
    x, settings = prepare("pinv", given, hermitian)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: rcond and rtol are two names for one argument; give one")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else max(x.shape[-2:]) * epsilon(x) if rtol is None else rtol
    if 0 in x.shape[-2:]:
        return given.mT.copy()
    cutoff = _per_matrix("pinv", x, rcond)
    negligible = isinstance(rcond, int | float | np.floating) and rcond <= _margin(x) * math.ulp(1.0)
    return _pinv.apply(
        _truncated(x, cutoff) if is_tracked(x) and not negligible else x, cutoff, settings=settings
    )


@op(amp="unchanged", name="lstsq_residual_count", checks=True)
def _one_if_full(rank: Array, *, columns: int) -> Array:
    """The one step of `lstsq` whose shape depends on data, so a replay at another shape stops here."""
    return namespace(rank).zeros(int(rank == columns), bool)


@Check
def _after_count(matrix: Array, count: Array) -> None:
    """Keeps `_one_if_full` in every graph that uses the matrix."""


@factorisation
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Tensor, ...]:
    """The shortest `x` that minimises `norm(b - a @ x)`, the squared residuals, the rank and the singular
    values. The residuals are empty unless `a` is tall and of full rank."""
    matrix, right = map(inexact, as_tensors("lstsq", a, b))
    if matrix.ndim != 2 or right.ndim not in (1, 2) or len(matrix) != len(right):
        raise LinAlgError(
            "lstsq: needs one matrix, and a vector or matrix with as many rows, "
            f"got shapes {matrix.shape} and {right.shape}; for stacks write pinv(a) @ b"
        )
    if not is_tracked((matrix, right)) and matrix.device is CPU and not watchers.get():
        return untracked.apply_many(matrix, right, routine="lstsq", rcond=rcond)
    # As LAPACK is called by NumPy: in double precision, with its own cutoff for one that is out of range.
    dtype, (rows, columns) = np.promote_types(matrix.dtype, right.dtype), matrix.shape
    matrix, right = cast(matrix, widest(dtype)), cast(right, widest(dtype))
    eps = math.ulp(1.0)
    rcond = eps * max(rows, columns) if rcond is None else rcond if 0 < rcond < 1 else eps / 2
    s = svdvals(matrix)
    rank, has_residuals = _above(s, rcond).sum(dtype=np.int32), False
    if rows > columns:
        count = _one_if_full.apply(rank, columns=columns)
        matrix, has_residuals = _after_count(matrix, count), count.size > 0
    inverse = pinv(matrix, rcond)
    x = inverse @ right
    x = x + inverse @ (right - matrix @ x)  # wins back what an explicit inverse loses to rounding
    misfit = right - matrix @ x
    residuals = (conjugate(misfit) * misfit).real.sum(0).reshape(-1)
    real = np.finfo(dtype).dtype
    return cast(x, dtype), cast(residuals if has_residuals else residuals[:0], real), rank, cast(s, real)
