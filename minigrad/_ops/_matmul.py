"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import current, overridable
from minigrad._base.dtypes import FLOAT32, FLOAT64, HALVES, Array, DTypeLike, Shape, accumulator
from minigrad._base.summation import SMALLEST_MATRIX, THREADED_PRODUCT, matrix_product
from minigrad._core.autocast import amp_class
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.operands import as_tensors
from minigrad._core.rules import behind_lead
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._conversion import check_cast

__all__ = ["matmul"]


def _product(x1: Array, x2: Array) -> Array:
    """`x1 @ x2`. NumPy has no 16-bit BLAS, and CuPy's may round partial sums to 16 bits."""
    if x1.dtype not in HALVES and x2.dtype not in HALVES:
        return matrix_product(x1, x2)
    dtype = np.add.resolve_dtypes((x1.dtype, x2.dtype, None))[-1]
    return cast(matrix_product(*(cast(widen(x), accumulator(dtype)) for x in (x1, x2))), dtype)


class _Matmul(Op):
    """Plain array code on the host keeps NumPy's own BLAS: it gets NumPy's bits, and nothing is compiled.

    A model's products, tracked or under `no_grad`, go through the table. There they share one pool with its
    other kernels, where BLAS's threads would spin against them.
    """

    def __call__(self, x1: Array, x2: Array) -> Array:
        """Rules multiply many small matrices, for which the way through the table costs more than BLAS."""
        small = type(x1) is ndarray is type(x2) and x1.size < SMALLEST_MATRIX and x2.size < SMALLEST_MATRIX
        small = small and (x1.size * x2.size < THREADED_PRODUCT or x1.size * x2.shape[-1] < THREADED_PRODUCT)
        if small and x1.dtype is x2.dtype and x1.dtype in (FLOAT32, FLOAT64) and not current().any_size:
            # `dot` starts sooner, but takes a single number as a scale, and then 0 * inf is 0.
            return x1.dot(x2) if x1.ndim == 2 == x2.ndim and len(x2) > 1 else x1 @ x2
        return super().__call__(x1, x2)

    def forward_for(self, arrays: Sequence[Array]) -> Callable[..., Any]:
        return self.forward

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        on_host = forward is self.forward and type(arrays[0]) is np.ndarray
        if on_host and recording.get() and not any(getattr(x, "requires_grad", False) for x in inputs):
            forward = _product
        return super().execute(inputs, arrays, options, forward)


product = _Matmul(overridable(_product), amp="low", name="matmul", pattern="product")


def as_rows(x: Array) -> Array:
    """`x` as one matrix, with all its leading axes merged."""
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


@product.gradient("x1")
def _(g: Array, x1_shape: Shape, x2: Array) -> Array:
    if x2.ndim == 1:
        return g[..., None] * x2
    if len(x1_shape) == 1:
        return product(x2, g[..., None])[..., 0]
    return product(g, x2.swapaxes(-1, -2))


@product.gradient("x2")
def _(g: Array, x1: Array, x2_shape: Shape) -> Array:
    if x1.ndim == 1:
        return g * x1 if len(x2_shape) == 1 else x1[:, None] * g[..., None, :]
    if len(x2_shape) == 1:
        return product(g.reshape(-1), as_rows(x1))
    if len(x2_shape) == 2:  # one product for the whole batch, not a matrix for each sample and then a sum
        return product(as_rows(x1).T, as_rows(g))
    return product(x1.swapaxes(-1, -2), g)


@product.tangent("x1")
def _(t: Array, x1_shape: Shape, x2: Array, out_shape: Shape, lead: Shape) -> Array:
    if not lead:
        return product(t, x2)
    if x2.ndim <= 2:  # the directions are more rows
        return product(as_rows(t), x2).reshape(lead + out_shape)
    return product(behind_lead(t, lead, x2.ndim), x2).reshape(lead + out_shape)


@product.tangent("x2")
def _(t: Array, x1: Array, x2_shape: Shape, out_shape: Shape, lead: Shape) -> Array:
    if not lead:
        return product(x1, t)
    if len(x2_shape) == 1:  # the directions are rows, of the transposed product
        return product(t, as_rows(x1).T).reshape(lead + out_shape)
    return product(x1, behind_lead(t, lead, x1.ndim))


@sparse_aware
@amp_class("low")
def matmul(
    x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """The matrix product `x1 @ x2`, broadcast over leading axes. A vector acts as a row or a column."""
    a, b = as_tensors("matmul", x1, x2)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"matmul: needs at least vectors, got shapes {a.shape} and {b.shape}; scale with *")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != inner:
        raise ValueError(
            f"matmul: the inner sizes must agree, got {a.shape} @ {b.shape} ({a.shape[-1]} against {inner}); "
            "transpose an operand with .T or .mT if its axes are the other way round"
        )
    if dtype is not None:
        for operand in (a, b):
            check_cast("matmul", operand.dtype, dtype, casting)
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    return deliver("matmul", product.apply(a, b), out[0] if type(out) is tuple else out, casting)
