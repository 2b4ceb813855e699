"""Square systems, in float64 as NumPy solves them. Each step of a factorisation is a product of whole arrays.

LAPACK would start its threads for quite small matrices. It still gets those that are nearly singular or not
finite, through the interpreter, since there its rounding decides what is an error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT64
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import Trusted, get, updated
from minigrad._compiler.native.loops import for_loop
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._graph.graph import Value
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX
from minigrad.linalg import _determinants, _factors, _solving

# Beyond this, LAPACK's blocks are worth leaving native code for.
MOST_ROWS = 100
# A pivot that is less than this share of what cancelled in it may be rounding alone.
SMALLEST_PIVOT = 1e-12
_ALL = slice(None)


def _stack(a: Staged) -> Staged:
    if a.shape[-2] > MOST_ROWS:
        raise Unsupported
    return a.astype(FLOAT64).reshape((math.prod(a.shape[:-2]), *a.shape[-2:]))


def _combined(weights: Staged, rows: Staged) -> Staged:
    """For each matrix, the sum of its `rows` times their `weights`."""
    return get(weights, _ALL, None).dot(rows.mT)


def _with_row(x: Staged, i: Trusted, row: Staged) -> Staged:
    return updated(x, [((_ALL, i), row)])


def _factor(a: Staged) -> list[Any]:
    """Doolittle's method, with pivots: L's columns as rows, U, and the rows of `a` in the order taken."""
    count, n, _ = a.shape
    matrices, places = Trusted(a.arange(count)), a.arange(n)

    def step(j: Trusted, state: list[Any]) -> list[Any]:
        lower, upper, order, taken = state
        column = get(a, ..., j) - _combined(get(upper, ..., j), lower)
        sizes = taken.where(-1, abs(column))
        best = (sizes == sizes.reduce("maximum", 1, True)).where(places, n - 1).reduce("minimum", 1)
        pivot = Trusted(best)
        row = get(a, matrices, pivot) - _combined(get(lower, matrices, _ALL, pivot), upper)
        multipliers = taken.where(0, column / get(get(column, matrices, pivot), ..., None))
        return [
            _with_row(lower, j, multipliers),
            _with_row(upper, j, (places < j.indices).where(0, row)),
            _with_row(order, j, best),
            taken | (places == get(best, ..., None)),
        ]

    zeros = a.full(a.shape, 0)
    return for_loop(a, n, step, [zeros, zeros, a.full((count, n), 0, INDEX), a.full((count, n), 0, BOOL)])[:3]


def _lu(a: Staged) -> list[Any]:
    """L, U and the order of the rows. Steps with the same matrix share them."""
    a, known = _stack(a), a.builder.block.known
    if ("order", a.node) not in known:
        columns, upper, order = _factor(a)
        (abs(upper.diagonal()) > SMALLEST_PIVOT * abs(upper).reduce("maximum", 1)).require()
        lower = _in_order(columns.mT, order)
        known |= {("L", a.node): lower.node, ("U", a.node): upper.node, ("order", a.node): order.node}
    return [a.wrap(known[name, a.node]) for name in ("L", "U", "order")]


def _in_order(x: Staged, order: Staged) -> Staged:
    return get(x, Trusted(get(x.arange(x.shape[0]), ..., None)), Trusted(order))


def _substitute(triangle: Staged, b: Staged, reverse: bool) -> Staged:
    def step(i: Trusted, state: list[Staged]) -> list[Staged]:
        row = get(b, _ALL, i) - _combined(get(triangle, _ALL, i), state[0])
        return [_with_row(state[0], i, row / get(triangle.diagonal(), _ALL, i, None))]

    return for_loop(b, b.shape[1], step, [b.full(b.shape, 0)], reverse)[0]


def _solution(a: Staged, b: Staged) -> Staged:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    lower, upper, order = _lu(a.broadcast_to(batch + a.shape[-2:]))
    b = b.broadcast_to(batch + b.shape[-2:])
    x = _substitute(upper, _substitute(lower, _in_order(_stack(b), order), False), True)
    (abs(x) < math.inf).require()
    return x.reshape(b.shape)


def _inverse(a: Staged) -> Staged:
    return _solution(a, a.lift(np.eye(a.shape[-1])))


def _signed_log(a: Staged) -> list[Any]:
    _, upper, order = _lu(a)
    pairs = (get(order, ..., None) > get(order, _ALL, None)) & a.lift(~np.tri(a.shape[-1], dtype=bool))
    flips = pairs.astype(INDEX).sum((1, 2)) + (upper.diagonal() < 0).astype(INDEX).sum(1)
    results = ((flips & 1) == 1).where(-1.0, 1.0), a.lift(np.log(abs(upper.diagonal()))).sum(1)
    return [x.reshape(a.shape[:-2]) for x in results]


def _determinant(a: Staged) -> Any:
    sign, log = _signed_log(a)
    return sign * np.exp(log)


def _cofactors(a: Staged) -> Any:
    determinant = get(_determinant(a), ..., None, None)
    found = determinant * _inverse(a).mT
    ((abs(determinant) >= np.finfo(float).tiny) & np.isfinite(found)).require()
    return found


def _cholesky(matrices: Staged) -> Staged:
    a = _stack(matrices)

    def step(j: Trusted, state: list[Staged]) -> list[Staged]:
        column = get(a, ..., j) - _combined(get(state[0], ..., j), state[0])
        row = column / np.sqrt(get(column, _ALL, j, None))
        return [_with_row(state[0], j, (a.arange(a.shape[1]) < j.indices).where(0, row))]

    (upper,) = for_loop(a, a.shape[1], step, [a.full(a.shape, 0)])
    (upper.diagonal() * upper.diagonal() > SMALLEST_PIVOT * a.diagonal()).require()
    return upper.mT.reshape(matrices.shape)


def _in_its_dtype(function: Callable[..., Staged]) -> Callable[..., Staged]:
    return lambda out, *operands: function(*operands).astype(out.dtype)


lowers(_solving._solve)(_in_its_dtype(_solution))
lowers(_solving._inv, _solving.inverse_or_nan)(_in_its_dtype(_inverse))
lowers(_determinants._det)(_in_its_dtype(_determinant))
lowers(_determinants._cofactors)(_in_its_dtype(_cofactors))
lowers(_factors._cholesky)(_in_its_dtype(_cholesky))


@lowers(_determinants._slogdet)
def _slogdet(out: Value, a: Staged) -> list[Staged]:
    return [x.astype(out.dtype) for x in _signed_log(a)]
