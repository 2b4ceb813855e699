"""Reductions, orderings and products."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from typing import Any

from minigrad._base.dtypes import FLOAT16, DType, Shape
from minigrad._ops import _cumulative, _extrema, _moments, _positions, _products, _reductions, _sorting
from minigrad._ops import _einsum as einsum_ops
from minigrad._ops import _logsumexp as logsumexp_ops
from minigrad._ops import _matmul as matmul_ops
from minigrad.linalg import _norms
from minigrad.onnx._builder import BOOL, INT64, Builder, Symbol, wide
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule


def _reduction(kind: str) -> Callable[..., Symbol]:
    def translate(
        g: Builder, x: Symbol, *, axis: Shape, keepdims: bool, dtype: DType | None = None
    ) -> Symbol:
        y = g.reduce(kind, g.cast(x, wide(g.dtype)), axis, keepdims)
        if kind == "Mean" and g.always(lambda step: not all(step.args[0].shape[i] for i in axis)):
            return y * math.nan
        return y

    return translate


rule(_reductions._sum)(_reduction("Sum"))
rule(_reductions._prod)(_reduction("Prod"))
rule(_moments._mean)(_reduction("Mean"))
rule(_extrema._max)(_reduction("Max"))
rule(_extrema._min)(_reduction("Min"))


@rule(_positions._count_nonzero)
def _count_nonzero(g: Builder, x: Symbol, *, axis: Shape, keepdims: bool) -> Symbol:
    return g.reduce("Sum", g.cast(g.cast(x, BOOL), INT64), axis, keepdims)


@rule(_reductions._truth)
def _truth(g: Builder, x: Symbol, *, axis: Shape, keepdims: bool, every: bool) -> Symbol:
    count = _count_nonzero(g, ~g.cast(x, BOOL) if every else x, axis=axis, keepdims=keepdims)
    return count.equals(0) if every else count > 0


@rule(_moments._spread)
def _spread(g: Builder, x: Symbol, *, axis: Shape, keepdims: bool, divisor: float, root: bool) -> Symbol:
    deviation = x - g.reduce("Mean", x, axis)
    variance = g.reduce("Sum", deviation * deviation, axis, keepdims) / divisor
    return g.node("Sqrt", variance) if root else variance


@rule(logsumexp_ops._logsumexp)
def _logsumexp(g: Builder, x: Symbol, scale: Symbol | None, *, axis: Shape, keepdims: bool) -> Symbol:
    top = g.reduce("Max", x if scale is None else g.where(scale.equals(0), -math.inf, x), axis)
    shift = g.where(abs(top) < math.inf, top, 0)
    terms = g.node("Exp", x - shift)
    terms = terms if scale is None else g.where(scale.equals(0), 0, terms * scale)
    return g.reshape(g.node("Log", g.reduce("Sum", terms, axis)) + shift, g.shape)


@rule(_norms._p_norm)
def _norm(g: Builder, x: Symbol, *, axis: Shape, p: float) -> Symbol:
    return g.reshape(g.node("Pow", g.reduce("Sum", g.node("Pow", abs(x), p), axis), 1 / p), g.shape)


def _position(kind: str) -> Callable[..., Symbol]:
    def translate(g: Builder, x: Symbol, *, axis: int | None, keepdims: bool) -> Symbol:
        x = g.cast(x, wide(x.dtype))
        if axis is None or not x.ndim:
            return g.reshape(g.node(kind, g.reshape(x, [-1])), g.shape)
        return g.node(kind, x, axis=axis % x.ndim, keepdims=int(keepdims))

    return translate


rule(_extrema._argmax)(_position("ArgMax"))
rule(_extrema._argmin)(_position("ArgMin"))


@rule(_cumulative._cumsum)
def _cumsum(g: Builder, x: Symbol, *, axis: int, dtype: DType | None) -> Symbol:
    return g.node("CumSum", g.cast(g.cast(x, g.dtype), wide(g.dtype)), g.constant(axis, INT64))


def _top(g: Builder, x: Symbol, k: int, axis: int, largest: bool) -> tuple[Symbol, Symbol]:
    if not all(x.shape):
        raise Unsupported("engines do not sort empty tensors")
    values, indices = g.several("TopK", 2, g.cast(x, wide(x.dtype)), [k], axis=axis, largest=int(largest))
    indices.dtype = INT64
    return values, indices


@rule(_sorting._sort)
def _sort(g: Builder, x: Symbol, *, axis: int, kind: Any, descending: bool) -> Symbol:
    return _top(g, x, x.shape[axis], axis, descending)[0]


@rule(_sorting._argsort)
def _argsort(g: Builder, x: Symbol, *, axis: int, kind: Any = None, descending: bool = False) -> Symbol:
    return _top(g, x, x.shape[axis], axis, descending)[1]


@rule(_sorting._topk)
def _topk(g: Builder, x: Symbol, *, k: int, axis: int, largest: bool, by_value: bool) -> Symbol:
    indices = _top(g, x, k, axis, largest)[1]
    return indices if by_value else _top(g, indices, k, axis, False)[0]


@rule(matmul_ops.product, takes="float16")
def _matmul(g: Builder, x: Symbol, y: Symbol) -> Symbol:
    if g.always(lambda step: not all((*step.args[0].shape, *step.args[1].shape))):
        return g.node("Expand", g.constant(0, wide(g.dtype)), g.shape)  # engines mishandle empty operands
    dtype = g.dtype if g.dtype == FLOAT16 else wide(g.dtype)
    return g.cast(x, dtype) @ g.cast(y, dtype)


@rule(_products._vecdot)
def _vecdot(g: Builder, x: Symbol, y: Symbol) -> Symbol:
    rank = max(x.ndim, y.ndim)
    return g.reduce("Sum", g.cast(x, wide(g.dtype)) * g.cast(y, wide(g.dtype)), [rank - 1], False)


@rule(einsum_ops._contract, einsum_ops._sum_out)
def _einsum(g: Builder, x: Symbol, y: Symbol | None = None, **terms: str) -> Symbol:
    x = g.cast(x, wide(g.dtype))
    if y is None:
        summed = [axis for axis, letter in enumerate(terms["term"]) if letter not in terms["kept"]]
        return g.reduce("Sum", x, summed, False)
    y, left, right = g.cast(y, x.dtype), terms["left"], terms["right"]
    if not left or not right:
        return g.transpose(x * y, [(left + right).index(letter) for letter in terms["output"]])
    if len(used := dict.fromkeys(left + right)) > 26:
        raise Unsupported("it has more than 26 distinct axes")
    letters = dict(zip(map(ord, used), string.ascii_lowercase, strict=False))
    return g.node("Einsum", x, y, equation=f"{left},{right}->{terms['output']}".translate(letters))
