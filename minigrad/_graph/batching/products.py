"""Products, and linear algebra, which already takes stacks of matrices."""

from __future__ import annotations

import math
import string
from typing import Any

from minigrad import _ops
from minigrad._base.large_arrays import LARGE
from minigrad._core.operands import is_tracked
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.axes import shift_axes
from minigrad._graph.batching.call import Call, batching, moved, reshaped
from minigrad._ops import _einsum, _products
from minigrad._ops._matmul import product
from minigrad.linalg import (
    _algebra,
    _determinants,
    _eigen,
    _factors,
    _lapack,
    _least_squares,
    _norms,
    _solving,
)
from minigrad.linalg import _svd as _singular
from minigrad.linalg._ties import _watch


@product.batching
def _(call: Call, x1: Tensor, x2: Tensor) -> Any:
    """One large product where an operand is shared, since that is quicker than a stack of small ones."""
    left, right, size = call.shape(0), call.shape(1), call.size
    if not call.mapped[1] and len(right) <= 2:
        return product.apply(reshaped(x1, size * math.prod(left[:-1]), left[-1]), x2)
    if not call.mapped[0] and len(right) == 1:
        return moved(product.apply(x1, moved(x2, 0, 1)), -1, 0)
    rank = max(len(left), len(right), 2)
    left, right = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    x1, x2 = (
        reshaped(x, *((size, *(1,) * (rank - len(shape))) if mapped else ()), *shape)
        for x, shape, mapped in zip((x1, x2), (left, right), call.mapped, strict=True)
    )
    return stacked_product(x1, x2)


def stacked_product(x1: Tensor, x2: Tensor) -> Tensor:
    """`x1 @ x2` for matrices or stacks of them. Small outer products are quicker without the sums."""
    if x1.shape[-1] == 1 and x1.size * x2.shape[-1] <= 2 * LARGE and not is_tracked((x1, x2)):
        return _ops.multiply(x1, x2)
    return product.apply(x1, x2)


def _spare_letter(*terms: str) -> str:
    return next((letter for letter in string.ascii_letters if letter not in "".join(terms)), "")


@_einsum._contract.batching
def _(call: Call, a: Tensor, b: Tensor, *, left: str, right: str, output: str) -> Any:
    if not (batch := _spare_letter(left, right)):
        return NotImplemented
    left, right = (batch * mapped + term for mapped, term in zip(call.mapped, (left, right), strict=True))
    return call.apply(a, b, left=left, right=right, output=batch + output)


@_einsum._sum_out.batching
def _(call: Call, a: Tensor, *, term: str, kept: str) -> Any:
    batch = _spare_letter(term)
    return call.apply(a, term=batch + term, kept=batch + kept) if batch else NotImplemented


def trailing_axes(call: Call, *inputs: Any, **options: Any) -> Any:
    """The rule of an op that works on its inputs' last axes, and broadcasts the others."""
    rank = max(len(call.shape(i)) for i in range(len(inputs)))
    return call.apply(*[call.aligned(i, rank) for i in range(len(inputs))], **options)


batching(
    _products._vecdot, _products._cross, _algebra.hermitian_from_lower, _determinants._det,
    _determinants._cofactors, _determinants._slogdet, _eigen._eigh, _eigen._eig, _factors._cholesky,
    _factors._qr,
    _solving._inv, _solving.inverse_or_nan, _singular._svd, _lapack.untracked,
)(trailing_axes)  # fmt: skip
_norms._p_norm.batching(shift_axes)


@_solving._solve.batching
def _(call: Call, a: Tensor, b: Tensor) -> Any:
    if call.mapped[0] or a.ndim > 2 or b.ndim > 3:
        return trailing_axes(call, a, b)
    # A shared matrix is factored once, with the examples as further columns.
    size, rows, columns = b.shape
    (x,) = call.apply(a, reshaped(moved(b, 0, 1), rows, size * columns))
    return moved(reshaped(x, rows, size, columns), 1, 0)


@_least_squares._pinv.batching
def _(call: Call, a: Tensor, rcond: Any, **options: Any) -> Any:
    return call.apply(call.full(0), call.aligned(1, len(call.shape(0)) - 2), **options)


@_watch.batching
def _(call: Call, x: Tensor, marker: Tensor) -> Any:
    rank = len(call.shape(0))
    return call.apply(call.full(0), call.aligned(1, rank))
