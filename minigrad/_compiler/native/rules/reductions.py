"""Reductions, running totals and sorting. Where an op rescales to stay in range, the interpreter does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, Shape
from minigrad._base.summation import LONGEST
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import Trusted, along, get, updated
from minigrad._compiler.native.loops import branch, for_loop
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._compiler.native.rules.moves import every_lane
from minigrad._graph.graph import Value
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX
from minigrad._ops import (
    _cumulative,
    _einsum,
    _extrema,
    _floats,
    _matrices,
    _moments,
    _positions,
    _reductions,
    _sorting,
)
from minigrad.linalg import _norms

# Sorting compares every pair.
LONGEST_SORT = 128


def _count(x: Staged, axis: Shape) -> int:
    return math.prod([x.shape[i] for i in axis])


lowers(_reductions._sum)(lambda out, x, axis, dtype, keepdims: x.astype(out.dtype).sum(axis, keepdims))
lowers(_extrema._max)(lambda out, x, axis, keepdims: x.reduce("maximum", axis, keepdims))
lowers(_extrema._min)(lambda out, x, axis, keepdims: x.reduce("minimum", axis, keepdims))


@lowers(_reductions._truth)
def _truth(out: Value, x: Staged, *, axis: Shape, keepdims: bool, every: bool) -> Staged:
    return x.astype(BOOL).reduce("minimum" if every else "maximum", axis, keepdims)


@lowers(_positions._count_nonzero)
def _count_nonzero(out: Value, x: Staged, *, axis: Any, keepdims: bool) -> Staged:
    return x.astype(BOOL).astype(out.dtype).sum(axis, keepdims)


@lowers(_einsum._sum_out)
def _sum_out(out: Value, x: Staged, *, term: str, kept: str) -> Staged:
    return x.sum(tuple([i for i, letter in enumerate(term) if letter not in kept]))


@lowers(_reductions._prod)
def _prod(out: Value, x: Staged, *, axis: Shape, dtype: Any, keepdims: bool) -> Staged:
    x = x.astype(out.dtype)
    if x.dtype.kind == "f":  # every partial product lies between those of the small and the large factors
        size, limits = abs(x), np.finfo(x.dtype)
        small, large = (
            each.where(size, 1).reduce("multiply", axis) for each in ((size < 1) & (size > 0), size > 1)
        )
        ((small >= limits.tiny) & (large <= limits.max)).require()
    return x.reduce("multiply", axis, keepdims)


@lowers(_moments._mean)
def _mean(out: Value, x: Staged, *, axis: Shape, keepdims: bool) -> Staged:
    x, count = x.astype(out.dtype), _count(x, axis)
    mean = x.sum(axis, keepdims) / count
    # The sum may overflow where the mean does not.
    finite = np.isfinite(mean).reduce("minimum")
    return branch(finite, lambda: [mean], lambda: [(x / count).sum(axis, keepdims)])[0]


@lowers(_moments._spread)
def _spread(out: Value, x: Staged, *, axis: Shape, keepdims: bool, divisor: float, root: bool) -> Staged:
    """Two passes in float64, with the second correcting the mean's rounding."""
    x, count = x.astype(FLOAT64), _count(x, axis)
    centered = x - x.sum(axis, True) / count
    centered = centered - centered.sum(axis, True) / count
    variance = _sum_of_powers(centered, 2, axis).reshape(out.shape) / divisor
    return (np.sqrt(variance) if root else variance).astype(out.dtype)  # type: ignore[no-any-return]


def _sum_of_powers(x: Staged, p: float, axis: Shape) -> Staged:
    """It leaves to the interpreter those that overflow, and those that lose digits to underflow."""
    total, limits = (x * x if p == 2 else abs(x) ** p).sum(axis, True), np.finfo(x.dtype)
    usual = (total > limits.tiny / limits.eps) & (total < math.inf)

    def only_zeros() -> list[Staged]:
        (usual | (x == 0)).require()
        return [total]

    return branch(usual.reduce("minimum"), lambda: [total], only_zeros)[0]


@lowers(_norms._p_norm)
def _p_norm(out: Value, x: Staged, *, axis: Shape, p: float) -> Any:
    return _sum_of_powers(x, p, axis) ** (1 / p)


@lowers(_norms._norm_backward)
def _norm_backward(
    out: Value, g: Staged, x: Staged, norm: Staged, axis: Shape, p: float, curvature: Any
) -> Any:
    limits = np.finfo(x.dtype)
    if p != 2:
        share = (norm == 0).where(0, abs(x) / norm)
        slope = (share == 0).where(0, share ** (p - 1)) * np.sign(x)
    else:
        slope = x / (norm == 0).where(math.inf, norm)
    ((norm == 0) | (norm > limits.tiny / limits.eps) & (norm < math.inf)).require()
    return g * slope


def _position_of(ufunc: str) -> Any:
    def rule(out: Value, x: Staged, *, axis: int | None, keepdims: bool) -> Staged:
        if axis is None or not x.ndim:
            x, axis = x.reshape([x.size]), 0
        found = (x == x.reduce(ufunc, axis, True)) | (x != x)
        return found.where(x.indices(axis), x.size).reduce("minimum", axis).reshape(out.shape)  # type: ignore[no-any-return]

    return rule


lowers(_extrema._argmax)(_position_of("maximum"))
lowers(_extrema._argmin)(_position_of("minimum"))


def _running(ufunc: Any) -> Any:
    def rule(out: Value, x: Staged, *, axis: int, dtype: Any) -> Staged:
        axis, long = axis % x.ndim, ufunc is np.add and out.dtype == FLOAT32 and x.shape[axis] > LONGEST
        x = x.astype(FLOAT64 if long else out.dtype)

        def step(i: Trusted, state: list[Staged]) -> list[Staged]:
            total = ufunc(state[0], get(x, *along(axis, i)))
            return [total, updated(state[1], [(along(axis, i), total)])]

        first = x.full(x.shape[:axis] + x.shape[axis + 1 :], -0.0 if ufunc is np.add else 1)
        return for_loop(x, x.shape[axis], step, [first, x.empty(x.shape)])[1].astype(out.dtype)

    return rule


lowers(_cumulative._cumsum)(_running(np.add))
lowers(_cumulative._cumprod)(_running(np.multiply))


@lowers(_matrices._vander)
def _vander(out: Value, x: Staged, *, columns: int, increasing: bool) -> Staged:
    factors = (x.arange(columns) == 0).where(1, get(x.astype(out.dtype), ..., None))
    return get(
        _running(np.multiply)(out, factors, axis=1, dtype=None),
        ...,
        slice(None, None, 1 if increasing else -1),
    )


@lowers(_cumulative._recurrence)
def _linear_recurrence(out: Value, factors: Staged, terms: Staged) -> Staged:
    def step(i: Trusted, state: list[Staged]) -> list[Staged]:
        term = get(terms, ..., i)
        total = (i.indices == 0).where(term, term + get(factors, ..., i) * state[0])
        return [total, updated(state[1], [((..., i), total)])]

    return for_loop(terms, out.shape[-1], step, [terms.full(out.shape[:-1], 0), terms.empty(out.shape)])[1]


def _precedes(a: Any, b: Any) -> Any:
    """NaN comes last."""
    return (a < b) | (b != b) & (a == a)


def _in_order(x: Staged, values: Staged, axis: int, descending: bool) -> Staged:
    """`values`, in the stable order of `x`."""
    axis %= x.ndim
    if (n := x.shape[axis]) > LONGEST_SORT:
        raise Unsupported
    own, other = (x.reshape((*x.shape[: axis + k], 1, *x.shape[axis + k :])) for k in (1, 0))
    own, other = (other, own) if descending else (own, other)
    pairs = x.full((*x.shape[:axis], n, *x.shape[axis:]), 0)
    earlier = pairs.indices(axis + 1) < pairs.indices(axis)
    ranks = (_precedes(other, own) | earlier & ~_precedes(own, other)).astype(INDEX).sum(axis + 1)
    return updated(values.empty(x.shape), [(every_lane(x, axis, Trusted(ranks)), values)])


lowers(_sorting._sort)(lambda out, x, axis, kind, descending: _in_order(x, x, axis, descending))


@lowers(_sorting._argsort)
def _argsort(out: Value, x: Staged, *, axis: int, kind: Any = "stable", descending: bool = False) -> Staged:
    if kind not in ("stable", "mergesort"):  # NumPy's other sorts break ties their own way
        raise Unsupported
    return _in_order(x, x.indices(axis), axis, descending)


@lowers(_sorting._searchsorted)
def _searchsorted(out: Value, edges: Staged, x: Any, *, side: str) -> Staged:
    """A binary search, with a step for each bit of the result."""
    x, n = edges.lift(x), edges.shape[0]
    below = edges.full(out.shape, 0, INDEX)
    if n > 1:  # what NumPy makes of edges that are out of order depends on its method
        (~_precedes(get(edges, slice(1, None)), get(edges, slice(-1)))).require()
    for bit in reversed(range(n.bit_length())):
        edge = get(edges, Trusted(np.minimum(below + (1 << bit), n) - 1))
        passed = _precedes(edge, x) if side == "left" else ~_precedes(x, edge)
        below = passed.where(np.minimum(below + (1 << bit), n), below)
    return below


@lowers(_floats._frexp)
def _frexp(out: Value, x: Staged) -> tuple[Any, Staged]:
    x = x.astype(out.dtype)
    exponent = (np.isfinite(x) & (x != 0)).where(x.map("logb") + 1, 0).astype(np.intc)
    return np.ldexp(x, -exponent), exponent
