"""Chains of matrix products, and the array API's stricter forms of some top-level functions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index
from numpy.linalg import LinAlgError

from minigrad import _ops
from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import HALVES, DTypeLike
from minigrad._core.autocast import amp_class
from minigrad._core.operands import as_tensor, as_tensors, is_tracked
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._einsum import common_dtype
from minigrad.linalg._lapack import require_matrices
from minigrad.linalg._solving import inv


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A read-only view of a diagonal of each matrix in the last two axes."""
    return _ops.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """The sum of a diagonal of each matrix in the last two axes."""
    return _ops.trace(x, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The outer product of two vectors."""
    a, b = as_tensors("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: needs two vectors, got shapes {a.shape} and {b.shape}; mg.outer flattens")
    return _ops.outer(a, b)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """Cross products of the vectors of 3 elements along `axis`."""
    a, b = as_tensors("cross", x1, x2)
    if any(x.shape[normalize_axis_index(axis, x.ndim, "cross")] != 3 for x in (a, b)):
        raise ValueError(f"cross: needs vectors of 3 elements, got axis {axis} of {a.shape} and {b.shape}")
    return _ops.cross(a, b, axis=axis)


@amp_class("full")
def matrix_power(a: ArrayLike, n: int) -> Tensor:
    """Each matrix to the integer power `n`, by repeated squaring. A negative power inverts first."""
    x = as_tensor(a, "matrix_power")
    require_matrices("matrix_power", x, square=True)
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power: n must be an integer, got {n!r}")
    n = operator.index(n)
    if n == 0:
        identity = _ops.broadcast_to(_ops.eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)
        return as_tensor(_ops.where(True, identity, x)) if is_tracked(x) else identity.copy()
    base: Tensor = inv(widen(x)) if n < 0 else widen(x)
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.astype(x.dtype) if x.dtype in HALVES else result


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where best to split each run `i:j` of a chain whose matrix k is `sizes[k]` by `sizes[k + 1]`."""
    count = len(sizes) - 1
    cost, splits = {(i, i + 1): 0 for i in range(count)}, {}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            cost[i, j], splits[i, j] = min(
                (cost[i, k] + cost[k, j] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
    return splits


@amp_class("low")
def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and last may be vectors."""
    chain = as_tensors("multi_dot", *arrays)
    if len(chain) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, got {len(chain)}")
    if len(chain) == 2:
        return _ops.dot(chain[0], chain[1], out)
    first, *middle, last = chain
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise LinAlgError(
            f"multi_dot: needs matrices, or vectors at the ends, got shapes {[x.shape for x in chain]}"
        )
    rows, columns = len(first) if first.ndim == 2 else 1, last.shape[1] if last.ndim == 2 else 1
    splits = _cheapest_splits([rows, *map(len, chain[1:]), columns])

    def multiply(i: int, j: int) -> Any:
        return (
            widen(chain[i]) if j == i + 1 else _ops.dot(multiply(i, splits[i, j]), multiply(splits[i, j], j))
        )

    return deliver("multi_dot", cast(multiply(0, len(chain)), common_dtype(*chain)), out)
