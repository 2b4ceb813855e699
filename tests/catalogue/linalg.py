"""Rows for `minigrad.linalg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import minigrad as mg
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw
from tests.catalogue.samples.linalg import SAMPLES, matrices

_M, _V, _SINGULAR = np.ones((2, 3)), np.ones(4), np.array([[1.0, 2], [2, 4]])


def _many_small(d: Draw) -> Call:
    return Call(matrices(d, batch=(10_000,), n=10))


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


def _up_to_basis(name: str, unique: Callable[[Any], Any], *bad: Bad) -> Row:
    """A row that compares only what a decomposition determines. The plain row is the benchmark."""
    ours, theirs = getattr(mg.linalg, name), getattr(np.linalg, name)
    return Row(
        f"linalg.{name}",
        reference=lambda a, unique=unique, **options: unique(theirs(a, **options)),
        function=lambda a, unique=unique, **options: unique(ours(a, **options)),
        bad=bad,
        bench=lambda d: Call(*SAMPLES[f"linalg.{name}"](d).args, unique=lambda result: result),
    )


def _bad(pattern: str, *args: Any, error: type[Exception] = LinAlgError, **options: Any) -> Bad:
    return Bad(Call(*args, **options), error, pattern)


def _row(name: str, *bad: Bad, **fields: Any) -> Row:
    return Row(f"linalg.{name}", bad=bad, **fields)


_NOT_SQUARE, _NOT_MATRIX = _bad("square matrix", _M), _bad("needs a matrix", _V)
_BAD_UPLO = _bad("UPLO must be", _SINGULAR, UPLO="X", error=ValueError)
_NAN = _bad("NaN", _SINGULAR * np.nan)


ROWS = [
    _row("inv", _NOT_SQUARE, _bad("Singular.*pinv", np.stack([np.eye(2), _SINGULAR]))),
    _row(
        "solve",
        _bad("Singular", _SINGULAR, np.zeros(2)),
        _bad("as many rows", _SINGULAR, _V, error=ValueError),
    ),
    _row("tensorinv", _bad("as many elements", _M, 1), _bad("positive", _M, 0, error=ValueError)),
    _row("tensorsolve", _bad("as many elements", _M, np.ones(2))),
    _row("det", _NOT_SQUARE, bench=_many_small),
    _row("slogdet", _NOT_SQUARE),
    _row("cholesky", _NOT_SQUARE, _bad("positive definite", -np.eye(2))),
    _up_to_basis(
        "qr",
        _unique_qr,
        _NOT_MATRIX,
        _bad("mode must be", _M, mode="full", error=ValueError),
        _bad("no gradient", _M, mode="raw", error=TypeError),
    ),
    _up_to_basis("eigh", _unique_eigen, _NOT_SQUARE, _BAD_UPLO),
    _row("eigvalsh", _NOT_SQUARE, _BAD_UPLO),
    _up_to_basis("eig", _unique_eigen, _NOT_SQUARE, _NAN),
    _row("eigvals", _NOT_SQUARE, _NAN),
    _up_to_basis("svd", _unique_svd, _NOT_MATRIX, _NAN),
    _row("svdvals", _NOT_MATRIX),
    _row("pinv", _NOT_MATRIX, _bad("give one", _M, 0.1, rtol=0.1, error=ValueError)),
    _row("lstsq", _bad("as many rows", _M, _V)),
    _row("matrix_rank", _bad("not both", _M, 0.1, rtol=0.1, error=ValueError)),
    _row(
        "norm",
        _bad("1 or 2 axes", _M[None], 2, error=ValueError),
        _bad("number for vectors", _V, "fro", error=ValueError),
        _bad("for matrices", _M, 3, error=ValueError),
    ),
    _row("vector_norm", _bad("axis 2", _M, axis=2, error=ValueError)),
    _row("matrix_norm", _bad("axis", _V, error=ValueError)),
    _row("cond", _bad("empty", np.ones((0, 0))), _bad("square", _M, 1)),
    _row("matrix_power", _bad("square", _M, 2), _bad("integer", _SINGULAR, 0.5, error=TypeError)),
    _row("multi_dot", _bad("at least two", [_M], error=ValueError), _bad("the ends", [_V, _V, _V])),
    _row("cross", _bad("3 elements", _M.T, _M.T, error=ValueError)),
    _row("outer", _bad("two vectors", _M, _V, error=ValueError)),
]
