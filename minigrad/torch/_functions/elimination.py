"""LU factors. LAPACK chooses the pivots, and the elimination is ops, which gives it gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

import minigrad as mg
from minigrad.torch._functions.linalg import matrices, solve_triangular
from minigrad.torch._functions.shapes import adjoint as adjoint_of
from minigrad.torch._functions.table import Native, define, define_all, named
from minigrad.torch._missing import LinAlgError
from minigrad.torch._promotion import cast

_Factors, _Lu = named("linalg_lu_factor", "LU pivots"), named("linalg_lu", "P L U")
_Unpacked = named("lu_unpack", "P L U")


def _pivots(A: Native, pivot: bool) -> Native:
    """The row that each step swaps in, counted from 1."""
    from scipy.linalg import get_lapack_funcs

    values, count = A.numpy(), min(A.shape[-2:])
    found = np.broadcast_to(np.arange(count, dtype=np.int32), (*A.shape[:-2], count)).copy()
    for index in np.ndindex(A.shape[:-2]) if pivot and count else ():
        found[index] = get_lapack_funcs("getrf", (values,))(values[index])[1]
    return mg.asarray(found + 1, device=A.device)


def _permutation(pivots: Native, like: Native) -> Native:
    """The `P` of `A = P @ L @ U`."""
    swaps, rows = pivots.numpy() - 1, like.shape[-2]
    order = np.broadcast_to(np.arange(rows), (*swaps.shape[:-1], rows)).copy()
    for index in np.ndindex(swaps.shape):
        row, pair = order[index[:-1]], [index[-1], swaps[index]]
        row[pair] = row[pair[::-1]]
    return mg.asarray(order[..., None, :] == np.arange(rows)[:, None], like.dtype, device=like.device)


def _factor(A: Native, pivot: bool) -> Any:
    pivots = _pivots(matrices(A), pivot)
    LU = _permutation(pivots, A).mT @ A
    for k in range(min(A.shape[-2:])):
        corner = LU[..., k, k, None, None]
        column = LU[..., k + 1 :, k, None] / mg.where(corner == 0, cast(1, A.dtype), corner)
        LU[..., k + 1 :, k + 1 :] -= column * LU[..., k, None, k + 1 :]
        LU[..., k + 1 :, k, None] = column
    return _Factors(LU, pivots)


@define("linalg.lu_factor")
def lu_factor(A: Native, *, pivot: bool = True) -> Any:
    if ((factors := _factor(A, pivot)).LU.diagonal(0, -2, -1) == 0).any():
        raise LinAlgError("lu_factor: the matrix is singular; linalg.lu factors it all the same")
    return factors


@define("torch.lu_unpack")
def lu_unpack(LU_data: Native, LU_pivots: Native) -> Any:
    rows, count = LU_data.shape[-2], min(LU_data.shape[-2:])
    L = mg.tril(LU_data[..., :count], -1) + mg.eye(rows, count, dtype=LU_data.dtype, device=LU_data.device)
    return _Unpacked(_permutation(LU_pivots, LU_data), L, mg.triu(LU_data[..., :count, :]))


@define("linalg.lu_solve")
def lu_solve(LU: Native, pivots: Native, B: Native, *, left: bool = True, adjoint: bool = False) -> Native:
    if not left:
        return adjoint_of(lu_solve(LU, pivots, adjoint_of(B), adjoint=not adjoint))
    P = _permutation(pivots, LU)
    if adjoint:
        halfway = solve_triangular(adjoint_of(LU), B, upper=False)
        return P @ solve_triangular(adjoint_of(LU), halfway, upper=True, unitriangular=True)
    return solve_triangular(LU, solve_triangular(LU, P.mT @ B, upper=False, unitriangular=True), upper=True)


define_all({
    "linalg.lu": lambda A, *, pivot=True: _Lu(*lu_unpack(*_factor(A, pivot))),
    "lu_solve": lambda input, LU_data, LU_pivots: lu_solve(LU_data, LU_pivots, input),
})  # fmt: skip
