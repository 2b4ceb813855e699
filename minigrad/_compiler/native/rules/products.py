"""Sums of products. They are all one kind of reduction, over views of their operands."""

from __future__ import annotations

import math

from minigrad._base.dtypes import FLOAT32, FLOAT64
from minigrad._base.summation import STRETCH
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get, updated
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._compiler.native.rules.moves import concatenate
from minigrad._compiler.native.windows import Window
from minigrad._graph.graph import Value
from minigrad._ops import _einsum, _matmul, _polynomials, _products

# A product with more multiplications is worth sharing among threads.
MOST_PRODUCTS = 1 << 22


def _dot(out: Value, a: Staged, b: Staged) -> Staged:
    if math.prod(out.shape) * a.shape[-1] > MOST_PRODUCTS:
        raise Unsupported
    dtype = FLOAT64 if out.dtype == FLOAT32 and a.shape[-1] > 4 * STRETCH else out.dtype
    a, b = (x.astype(out.dtype).astype(dtype) for x in (a, b))
    return a.dot(b).astype(out.dtype)


def _matrix_product(out: Value, a: Staged, b: Staged) -> Staged:
    return _dot(out, get(a, ..., None, slice(None)), get(b.mT, ..., None, slice(None), slice(None)))


@lowers(_matmul.product)
def _product(out: Value, a: Staged, b: Staged) -> Staged:
    a, b = a if a.ndim > 1 else get(a, None), b if b.ndim > 1 else get(b, ..., None)
    return _matrix_product(out, a, b).reshape(out.shape)


@lowers(_einsum._contract)
def _contract(out: Value, a: Staged, b: Staged, *, left: str, right: str, output: str) -> Staged:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch, inner = ([c for c in left if c in right and (c in output) == kept] for kept in (True, False))
    rows, columns = ([c for c in output if c not in other] for other in (right, left))

    def arranged(x: Staged, term: str, first: list[str], second: list[str]) -> Staged:
        x = x.transpose([term.index(c) for c in batch + first + second])
        return x.reshape(
            [*x.shape[: len(batch)], *(math.prod([sizes[c] for c in g]) for g in (first, second))]
        )

    term = batch + rows + columns
    found = _matrix_product(out, arranged(a, left, rows, inner), arranged(b, right, inner, columns))
    return found.reshape([sizes[c] for c in term]).transpose([term.index(c) for c in output])


lowers(_products._vecdot)(lambda out, a, b: _dot(out, a, b).reshape(out.shape))


@lowers(_products._cross)
def _cross(out: Value, a: Staged, b: Staged) -> Staged:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise Unsupported
    x, y = ([get(z.astype(out.dtype), ..., slice(i, i + 1)) for i in range(3)] for z in (a, b))
    return concatenate([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], -1)


@lowers(_polynomials._convolve)
def _convolve(out: Value, a: Staged, v: Staged, *, start: int, length: int) -> Staged:
    a, v = (a, v) if a.size >= v.size else (v, a)
    margin = v.size - 1
    if start < margin or start + length > a.size:
        (abs(v) < math.inf).require()  # which the zeros around `a` would turn into NaN
        a, start = (
            updated(a.full((a.size + 2 * margin,), 0), [([slice(margin, margin + a.size)], a)]),
            start + margin,
        )
    return _dot(out, a.view(Window.of((length, v.size), (1, -1), start)), v).reshape(out.shape)
