"""Kernels for matrix products, linear layers, convolution and transposition."""

from __future__ import annotations

from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._base.summation import SMALLEST_MATRIX
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty, empty_window
from minigrad._kernels.strides import as_transposed_matrices, memory_order

SMALLEST_STREAMED = 1 << 18  # for a layer with one sample


def _operands(first: Array, *others: Array | None) -> str | None:
    if any(x is not None and x.dtype != first.dtype for x in others):
        return "the dtypes differ"
    return empty(first, *others)


def _vector(*sizes: int) -> str | None:
    return "BLAS multiplies by a vector without copying the matrix" if 1 in sizes else None


def _product(x1: Array, x2: Array) -> str | None:
    if x1.ndim < 2 or x2.ndim < 2:
        return _vector(1)
    stacks = zip(x1.shape[-3::-1], x2.shape[-3::-1], strict=False)
    if x1.shape[-1] != x2.shape[-2] or any(m != n and m != 1 != n for m, n in stacks):
        return "the shapes do not match"
    return _operands(x1, x2) or _vector(x1.shape[-2], x2.shape[-1])


def _linear(x: Array, weight: Array, bias: Array | None = None) -> str | None:
    # A small matrix is done sooner by BLAS, on one thread.
    streamed = weight.size >= SMALLEST_STREAMED and weight.shape[1] >= 64 and weight.flags.c_contiguous
    return _operands(x, weight, bias) or (None if streamed else _vector(len(x)))


def _outer(g: Array, x: Array) -> str | None:
    # A few samples make a gradient that is larger than either argument.
    small = max(g.size, x.size, g.shape[1] * x.shape[1] // 4) < SMALLEST_MATRIX
    return "the matrices are small" if small and not dispatch.current().any_size else _operands(g, x)


def _windows(x: Array, *others: Array | None, **options: Any) -> str | None:
    return "only for 1 to 3 spatial axes" if not 3 <= x.ndim <= 5 else empty_window(x, *others, **options)


def _stacked_windows(g: Array, x: Array, **options: Any) -> str | None:
    return _windows(g[0], x[0], **options)


def _channel_sum(g: Array) -> str | None:
    innermost = [axis for axis in memory_order(g) if g.shape[axis] > 1][-1:]
    return empty(g) or (None if innermost == [1] else "the channels are not innermost in memory")


def _contiguous(x: Array) -> str | None:
    return "not a transposition" if as_transposed_matrices(x) is None else None


for _name, _target, _min_size, _refuses in (
    ("product", "products.product:matmul", SMALLEST_MATRIX, _product),
    ("linear", "products.linear:linear", SMALLEST_MATRIX, _linear),
    ("linear_input_grad", "products.linear:linear_input_grad", SMALLEST_MATRIX, _linear),
    ("linear_weight_grad", "products.linear:linear_weight_grad", 0, _outer),
    ("conv", "convolution.passes:conv", 4096, _windows),
    ("conv_input_grad", "convolution.passes:conv_input_grad", 4096, _windows),
    ("conv_weight_grad", "convolution.passes:conv_weight_grad", 4096, _windows),
    ("conv_weight_grads", "convolution.passes:conv_weight_grads", 4096, _stacked_windows),
    ("channel_sum", "convolution.passes:channel_sum", 32768, _channel_sum),
    ("contiguous", "runtime.layout:contiguous", 65536, _contiguous),
):
    _target = f"minigrad._kernels.cpu.{_target}"
    dispatch.register(_name, "cpu", _target, dtypes=WIDE, min_size=_min_size, refuses=_refuses)
