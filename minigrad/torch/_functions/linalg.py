"""Solving and factoring, in `torch.linalg` and under the older names in `torch`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import linalg
from minigrad._base.dtypes import COMPLEXES, FLOAT32, FLOAT64, finfo
from minigrad._core.operands import is_tracked
from minigrad.torch._dtypes import COMPLEX128, INT64, complex_of, real_of
from minigrad.torch._functions.shapes import adjoint
from minigrad.torch._functions.table import Native, define, define_all, named
from minigrad.torch._promotion import cast, widened

_Eig, _Eigh = (named(f"linalg_{name}", "eigenvalues eigenvectors") for name in ("eig", "eigh"))
_Svd, _OldSvd, _Qr = named("linalg_svd", "U S Vh"), named("svd", "U S V"), named("linalg_qr", "Q R")
_Slogdet = named("linalg_slogdet", "sign logabsdet")
_Lstsq = named("linalg_lstsq", "solution residuals rank singular_values")
_Triangular = named("triangular_solve", "solution cloned_coefficient")
_CholeskyEx, _InvEx = named("linalg_cholesky_ex", "L info"), named("linalg_inv_ex", "inverse info")
_SolveEx = named("linalg_solve_ex", "result info")


def matrices(A: Native) -> Native:
    if A.dtype not in (FLOAT32, FLOAT64, *COMPLEXES):
        raise RuntimeError(f"linalg: needs float32, float64 or complex matrices, got {A.dtype}; use .float()")
    return A


def _hermitian(A: Native) -> Native:
    """`A`, of which one triangle is read. As in PyTorch, its gradient is spread over both."""
    if not is_tracked(matrices(A)):
        return A
    symmetric = (A + adjoint(A)) / 2
    return A.detach() + mg.where(mg.isfinite(symmetric), symmetric - symmetric.detach(), cast(0, A.dtype))


def _identity(A: Native) -> Native:
    return mg.eye(A.shape[-1], dtype=A.dtype, device=A.device)


@define("linalg.cholesky")
def cholesky(A: Native, *, upper: bool = False) -> Native:
    return linalg.cholesky(_hermitian(A), upper=upper)


@define("linalg.solve")
def solve(A: Native, B: Native, *, left: bool = True) -> Native:
    if not left:
        return solve(A.mT, B.mT).mT
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return linalg.solve(matrices(A), B[..., None])[..., 0]
    return linalg.solve(matrices(A), B)


@define("linalg.solve_triangular")
def solve_triangular(
    A: Native, B: Native, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Native:
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    triangle = mg.triu(A, int(unitriangular)) if upper else mg.tril(A, -int(unitriangular))
    triangle = matrices(triangle + _identity(A) if unitriangular else triangle)
    if upper:
        return linalg.solve(triangle, B)
    # Reversed, it is an upper triangle, on which elimination does nothing and is plain substitution.
    return linalg.solve(triangle[..., ::-1, ::-1], B[..., ::-1, :])[..., ::-1, :].copy()


@define("cholesky_solve")
def cholesky_solve(input: Native, input2: Native, upper: bool = False) -> Native:
    lower = adjoint(input2) if upper else input2
    return solve_triangular(adjoint(lower), solve_triangular(lower, input, upper=False), upper=True)


@define("triangular_solve")
def triangular_solve(
    input: Native, A: Native, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    X = solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return _Triangular(X, mg.broadcast_to(A, X.shape[:-2] + A.shape[-2:]).copy())


def _with_info(
    result: Any, routine: str, function: Callable[..., Native], A: Native, check_errors: bool
) -> Any:
    """`function(A)`, and LAPACK's code for each matrix. The results of those that fail are NaN."""
    try:
        return result(function(A), mg.zeros(A.shape[:-2], np.int32, device=A.device))
    except np.linalg.LinAlgError:
        if check_errors or A.ndim < 2 or A.shape[-1] != A.shape[-2]:
            raise
    from scipy.linalg import get_lapack_funcs

    values = A.numpy()
    factor, options = (
        get_lapack_funcs(routine.rstrip("LU"), (values,)),
        {"lower": True} if routine.endswith("L") else {},
    )
    codes = [factor(matrix, **options)[-1] for matrix in values.reshape(-1, *A.shape[-2:])]
    info = mg.tensor(codes, np.int32, device=A.device).reshape(A.shape[:-2])
    found = function(mg.where(info[..., None, None] != 0, _identity(A), A))
    failed = info.reshape(info.shape + (1,) * (2 if found.ndim >= A.ndim else 1)) != 0
    return result(mg.where(failed, cast(math.nan, A.dtype), found), info)


@define("linalg.svd")
def svd(A: Native, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    return _Svd(*linalg.svd(matrices(A), full_matrices))


@define("svd")
def old_svd(input: Native, some: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        U, S, Vh = svd(input, not some)
        return _OldSvd(U, S, adjoint(Vh))
    U, V = (mg.zeros((*input.shape[:-2], n, n), input.dtype, device=input.device) for n in input.shape[-2:])
    return _OldSvd(U, linalg.svdvals(matrices(input)), V)


@define("linalg.qr")
def qr(A: Native, mode: str = "reduced") -> Any:
    if mode == "r":
        return _Qr(mg.empty(0, A.dtype, device=A.device), linalg.qr(matrices(A), "r"))
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    return _Qr(*linalg.qr(matrices(A), mode))


def _singular_values(A: Native, hermitian: bool) -> Native:
    return abs(linalg.eigvalsh(A.detach())) if hermitian else linalg.svdvals(A.detach())


def _cutoff(A: Native, values: Native, atol: Any, rtol: Any) -> Native:
    """The singular value up to which each matrix counts as having none."""
    atol = mg.asarray(0.0 if atol is None else atol, FLOAT64, device=A.device)
    if rtol is None:
        rtol = mg.where(atol > 0, 0.0, float(finfo(A.dtype).eps) * max(A.shape[-2:]))
    return mg.maximum(atol, rtol * values.max(-1, initial=0))


@define("linalg.matrix_rank")
def matrix_rank(
    A: Native, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Native:
    values = _singular_values(matrices(A), hermitian)
    cutoff = _cutoff(A, values, atol, rtol) if tol is None else _cutoff(A, values, tol, 0.0)
    return (values > cutoff[..., None]).sum(-1)


@define("linalg.pinv")
def pinv(
    A: Native, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Native:
    rtol = rtol if rcond is None else rcond
    if atol is not None:
        values = _singular_values(matrices(A), hermitian)
        rtol = mg.nan_to_num(_cutoff(A, values, atol, rtol) / values.max(-1, initial=0))
    elif rtol is None:
        rtol = float(finfo(matrices(A).dtype).eps) * max(A.shape[-2:])
    if hermitian:  # only the lower triangle is read
        below = mg.tril(A.detach(), -1)
        A = below + adjoint(below) + A.detach().real * _identity(A) + (A - A.detach())
    return linalg.pinv(matrices(A), rtol=rtol)


@define("linalg.lstsq")
def lstsq(A: Native, B: Native, rcond: float | None = None, *, driver: str | None = None) -> Any:
    driver = driver or ("gelsy" if A.device == "cpu" else "gels")
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}")
    vector, (rows, columns) = B.ndim == 1 or B.shape == A.shape[:-1], A.shape[-2:]
    right = B[..., None] if vector else B
    A = mg.broadcast_to(A, np.broadcast_shapes(A.shape[:-2], right.shape[:-2]) + A.shape[-2:])
    X, rank = pinv(A, rcond) @ right, matrix_rank(A, rtol=rcond)
    nothing = mg.empty(0, real_of(A.dtype), device=A.device)
    has_residuals = (
        rows > columns and driver != "gelsy" and (driver == "gels" or bool((rank == columns).all()))
    )
    return _Lstsq(
        X[..., 0] if vector else X,
        mg.square(abs(A @ X - right)).sum(-2) if has_residuals else nothing,
        cast(nothing, INT64) if driver == "gels" else rank,
        linalg.svdvals(A.detach()) if driver in ("gelsd", "gelss") else nothing.copy(),
    )


@define("matrix_exp linalg.matrix_exp")
def matrix_exp(A: Native) -> Native:
    """Scaling and squaring, around a Taylor series that is exact in float64 for a norm of 1."""
    wide = cast(A, COMPLEX128 if matrices(widened(A)).dtype in COMPLEXES else FLOAT64)
    norms = abs(wide.detach()).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = mg.where(mg.isfinite(norms), mg.ceil(mg.log2(mg.maximum(norms, 1))), 0)
    small, result = wide / mg.exp2(halvings), _identity(wide)
    for order in range(19, 0, -1):
        result = _identity(wide) + small @ result / order
    for done in range(int(halvings.max(initial=0))):
        result = mg.where(halvings > done, result @ result, result)
    return cast(result, A.dtype)


@define("logdet")
def logdet(input: Native) -> Native:
    sign, magnitude = linalg.slogdet(matrices(input))
    if input.dtype in COMPLEXES:
        return mg.log(sign) + magnitude
    return mg.where(sign < 0, cast(math.nan, input.dtype), magnitude)


@define("linalg.vander")
def vander(x: Native, *, N: int | None = None) -> Native:
    x = cast(x, INT64) if x.dtype.kind in "iu" else x
    x = mg.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    powers = mg.broadcast_to(x[..., None], (*x.shape, count - 1)).cumprod(-1)
    return mg.concatenate([mg.ones_like(x)[..., None], powers], -1)


def _complex(A: Native, parts: Any) -> list[Native]:
    return [cast(part, complex_of(A.dtype)) for part in parts]


define_all({
    "cholesky": lambda input, upper=False: cholesky(input, upper=upper),
    "cholesky_inverse": lambda input, upper=False: cholesky_solve(_identity(input), input, upper),
    "linalg.cholesky_ex": lambda A, *, upper=False, check_errors=False: _with_info(
        _CholeskyEx, "potrfU" if upper else "potrfL", lambda x: cholesky(x, upper=upper), A, check_errors
    ),
    "linalg.inv_ex": lambda A, *, check_errors=False: _with_info(
        _InvEx, "getrf", linalg.inv, matrices(A), check_errors
    ),
    "linalg.solve_ex": lambda A, B, *, left=True, check_errors=False: _with_info(
        _SolveEx, "getrf", lambda x: solve(x, B, left=left), A, check_errors
    ),
    "linalg.inv inverse": lambda A: linalg.inv(matrices(A)),
    "linalg.det det": lambda A: linalg.det(matrices(A)),
    "linalg.slogdet slogdet": lambda A: _Slogdet(*linalg.slogdet(matrices(A))),
    "linalg.matrix_power matrix_power": lambda A, n: linalg.matrix_power(A, n).copy(),
    "linalg.svdvals": lambda A, *, driver=None: linalg.svdvals(matrices(A)),
    "linalg.eig": lambda A: _Eig(*_complex(A, linalg.eig(matrices(A)))),
    "linalg.eigvals": lambda A: _complex(A, [linalg.eigvals(matrices(A))])[0],
    "linalg.eigh": lambda A, UPLO="L": _Eigh(*linalg.eigh(_hermitian(A), UPLO)),
    "linalg.eigvalsh": lambda A, UPLO="L": linalg.eigvalsh(_hermitian(A), UPLO),
    "linalg.cond": lambda A, p=None: cast(linalg.cond(matrices(A), p), real_of(A.dtype)),
    "linalg.tensorinv": lambda A, ind=2: linalg.tensorinv(matrices(A), ind),
    "linalg.tensorsolve": lambda A, B, dims=None: linalg.tensorsolve(matrices(A), B, dims),
    "qr": lambda input, some=True: qr(input, "reduced" if some else "complete"),
    "pinverse": lambda input, rcond=1e-15: pinv(input, rcond),
    "torch.vander": lambda x, N=None, increasing=False: mg.vander(x, N, increasing),
})  # fmt: skip
