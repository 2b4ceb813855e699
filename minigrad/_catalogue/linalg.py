"""Rows for `minigrad.linalg`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import minigrad as mg
from minigrad._base.dtypes import Array, Shape
from minigrad._catalogue.row import Bad, Call, Draw, Row

_M, _V, _SINGULAR = np.ones((2, 3)), np.ones(4), np.array([[1.0, 2], [2, 4]])
_VECTOR_ORDERS = (2, 1, np.inf, -np.inf, 0, 3, 0.5, -1.5)
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def _batch(d: Draw) -> Shape:
    return tuple(d.size(most=2) for _ in range(d.choice(0, 1, 0, 2)))


def _matrices(d: Draw, square: bool = True, batch: Shape | None = None, n: int | None = None) -> Array:
    """Matrices whose spectra are positive and well apart, as finite differences need."""
    rows = d.size(most=3) if n is None else n
    columns = rows if square else d.size(most=3)
    x = d.array((*(_batch(d) if batch is None else batch), rows, columns), "fci", -1, 1)
    return x + (np.eye(rows, columns) * 4 * np.arange(1, columns + 1)).astype(x.dtype)


def _square(**choices: tuple[Any, ...]) -> Callable[[Draw], Call]:
    return lambda d: Call(_matrices(d), **{name: d.choice(*values) for name, values in choices.items()})


def _oblong(**choices: tuple[Any, ...]) -> Callable[[Draw], Call]:
    def sample(d: Draw) -> Call:
        options = {name: d.choice(*values) for name, values in choices.items()}
        return Call(_matrices(d, square=options.get("hermitian", False)), **options)

    return sample


def _general(d: Draw) -> Call:
    """Sometimes with a pair of complex eigenvalues."""
    x = _matrices(d)
    if x.shape[-1] > 1 and x.dtype.kind != "u" and d.flag():
        x[..., 0, 1], x[..., 1, 0] = 6, -6
    return Call(x)


def _many_small(d: Draw) -> Call:
    return Call(_matrices(d, batch=(10_000,), n=10))


def _solve(d: Draw) -> Call:
    left, right = d.broadcastable(2, _batch(d))
    a = _matrices(d, batch=left)
    return Call(a, d.array(d.choice((a.shape[-1],), (*right, a.shape[-1], d.size()))))


def _lstsq(d: Draw) -> Call:
    a = _matrices(d, square=False, batch=())
    return Call(a, d.array((len(a), *d.choice((), (2,), (0,)))), d.choice(None, -1, 0.8))


def _tensorinv(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    shape, ind = d.choice(((2, n, 2 * n), 2), ((2 * n, n, 2), 1))
    return Call(_matrices(d, batch=(), n=2 * n).reshape(shape), ind)


def _tensorsolve(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    a, b = _matrices(d, batch=(), n=2 * n).reshape(2 * n, n, 2), d.array((2 * n,))
    return Call(a.transpose(1, 2, 0), b, axes=(0, 1)) if d.flag() else Call(a, b)


def _for_norm(d: Draw, shape: Shape) -> Array:
    """Away from 0, where low orders have poles."""
    x = d.array(shape, low=0.3)
    return x if x.dtype.kind in "ub" or d.flag() else -x


def _vector_norm(d: Draw) -> Call:
    x = _for_norm(d, d.shape())
    axis = d.axis(x.ndim, multiple=True, allow_none=True)
    return Call(x, axis=axis, keepdims=d.flag(), ord=d.choice(*_VECTOR_ORDERS))


def _norm(d: Draw) -> Call:
    form = d.choice("whole", "vectors", "matrices")
    if form == "whole":
        return Call(d.array(), keepdims=d.flag())
    if form == "vectors":
        x = _for_norm(d, d.shape(1))
        return Call(x, d.choice(*_VECTOR_ORDERS), d.axis(x.ndim, allow_none=x.ndim == 1), d.flag())
    x = _matrices(d, square=False)
    axes = d.choice((0, -1), (-1, 0))
    return Call(np.moveaxis(x, -2, 0), d.choice(*_MATRIX_ORDERS), axes, d.flag())


def _multi_dot(d: Draw) -> Call:
    sizes = [d.size(most=3) for _ in range(d.choice(4, 3, 5, 6))]
    shapes = list(itertools.pairwise(sizes))
    first, last = shapes[0][d.flag() :], shapes[-1][: 2 - d.flag()]
    return Call([d.array(shape, "fc") for shape in (first, *shapes[1:-1], last)])


def _cross(d: Draw) -> Call:
    n, axis = d.size(large=333_333), d.choice(-1, 0)
    return Call(*(d.array((n, 3) if axis else (3, n), "fci") for _ in range(2)), axis=axis)


def _projectors(columns: Any) -> Any:
    """What is left of each column once its sign or phase is taken away."""
    return columns[..., :, None, :] * columns[..., None, :, :].conj()


def _unique_eigen(result: Any) -> Any:
    return result.eigenvalues, _projectors(result.eigenvectors)


def _span(columns: Any) -> Any:
    return columns @ columns.conj().swapaxes(-1, -2)


def _unique_svd(result: Any) -> Any:
    if not isinstance(result, tuple):
        return result
    u, s, v = result[0], result[1], result[2].swapaxes(-1, -2)
    k = s.shape[-1]
    return s, u[..., :, None, :k] * v[..., None, :, :k], _span(u[..., k:]), _span(v[..., k:])


def _unique_qr(result: Any) -> Any:
    if not isinstance(result, tuple):
        return result
    q, r = result
    return q[..., : r.shape[-1]], _span(q[..., r.shape[-1] :]), r


def _up_to_basis(name: str, sample: Callable[[Draw], Call], unique: Callable[[Any], Any], *bad: Bad) -> Row:
    """A row that compares only what a decomposition determines. The plain row is the benchmark."""
    ours, theirs = getattr(mg.linalg, name), getattr(np.linalg, name)
    return Row(
        f"linalg.{name}",
        sample,
        reference=lambda a, unique=unique, **options: unique(theirs(a, **options)),
        function=lambda a, unique=unique, **options: unique(ours(a, **options)),
        bad=bad,
        bench=lambda d: Call(*sample(d).args, unique=lambda result: result),
    )


def _bad(pattern: str, *args: Any, error: type[Exception] = LinAlgError, **options: Any) -> Bad:
    return Bad(Call(*args, **options), error, pattern)


def _row(name: str, sample: Callable[[Draw], Call], *bad: Bad, **fields: Any) -> Row:
    return Row(f"linalg.{name}", sample, bad=bad, **fields)


_NOT_SQUARE, _NOT_MATRIX = _bad("square matrix", _M), _bad("needs a matrix", _V)
_BAD_UPLO = _bad("UPLO must be", _SINGULAR, UPLO="X", error=ValueError)
_NAN = _bad("NaN", _SINGULAR * np.nan)
_HERMITIAN, _TRIANGLES = (False, False, True), ("L", "U")

ROWS = [
    _row("inv", _square(), _NOT_SQUARE, _bad("Singular.*pinv", np.stack([np.eye(2), _SINGULAR]))),
    _row(
        "solve",
        _solve,
        _bad("Singular", _SINGULAR, np.zeros(2)),
        _bad("as many rows", _SINGULAR, _V, error=ValueError),
    ),
    _row("tensorinv", _tensorinv, _bad("as many elements", _M, 1), _bad("positive", _M, 0, error=ValueError)),
    _row("tensorsolve", _tensorsolve, _bad("as many elements", _M, np.ones(2))),
    _row("det", _square(), _NOT_SQUARE, bench=_many_small),
    _row("slogdet", _square(), _NOT_SQUARE),
    _row("cholesky", _square(upper=(False, True)), _NOT_SQUARE, _bad("positive definite", -np.eye(2))),
    _up_to_basis(
        "qr",
        _oblong(mode=("reduced", "complete", "r")),
        _unique_qr,
        _NOT_MATRIX,
        _bad("mode must be", _M, mode="full", error=ValueError),
        _bad("no gradient", _M, mode="raw", error=TypeError),
    ),
    _up_to_basis("eigh", _square(UPLO=_TRIANGLES), _unique_eigen, _NOT_SQUARE, _BAD_UPLO),
    _row("eigvalsh", _square(UPLO=_TRIANGLES), _NOT_SQUARE, _BAD_UPLO),
    _up_to_basis("eig", _general, _unique_eigen, _NOT_SQUARE, _NAN),
    _row("eigvals", _general, _NOT_SQUARE, _NAN),
    _up_to_basis(
        "svd",
        _oblong(full_matrices=(True, False), compute_uv=(True, True, False), hermitian=_HERMITIAN),
        _unique_svd,
        _NOT_MATRIX,
        _NAN,
    ),
    _row("svdvals", _oblong(), _NOT_MATRIX),
    _row(
        "pinv",
        _oblong(rtol=(1e-6, 0.8), hermitian=_HERMITIAN),
        _NOT_MATRIX,
        _bad("give one", _M, 0.1, rtol=0.1, error=ValueError),
    ),
    _row("lstsq", _lstsq, _bad("as many rows", _M, _V)),
    _row(
        "matrix_rank",
        lambda d: Call(_matrices(d, square=False), **d.choice({}, {"tol": 6.1}, {"rtol": np.array(0.77)})),
        _bad("not both", _M, 0.1, rtol=0.1, error=ValueError),
    ),
    _row(
        "norm",
        _norm,
        _bad("1 or 2 axes", _M[None], 2, error=ValueError),
        _bad("number for vectors", _V, "fro", error=ValueError),
        _bad("for matrices", _M, 3, error=ValueError),
    ),
    _row("vector_norm", _vector_norm, _bad("axis 2", _M, axis=2, error=ValueError)),
    _row(
        "matrix_norm", _oblong(ord=_MATRIX_ORDERS, keepdims=(False, True)), _bad("axis", _V, error=ValueError)
    ),
    _row("cond", _square(p=(None, *_MATRIX_ORDERS)), _bad("empty", np.ones((0, 0))), _bad("square", _M, 1)),
    _row(
        "matrix_power",
        _square(n=(3, 0, 1, 2, -1, -5)),
        _bad("square", _M, 2),
        _bad("integer", _SINGULAR, 0.5, error=TypeError),
    ),
    _row(
        "multi_dot", _multi_dot, _bad("at least two", [_M], error=ValueError), _bad("the ends", [_V, _V, _V])
    ),
    _row("cross", _cross, _bad("3 elements", _M.T, _M.T, error=ValueError)),
    _row(
        "outer",
        lambda d: Call(d.array((d.size(),)), d.array((d.size(),))),
        _bad("two vectors", _M, _V, error=ValueError),
    ),
    _row("diagonal", lambda d: Call(d.array(d.shape(2)), offset=d.choice(0, 1, -2))),
    _row("trace", lambda d: Call(d.array(d.shape(2)), offset=d.choice(0, -1), dtype=d.choice(None, complex))),
]
