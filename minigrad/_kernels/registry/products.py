"""Kernels for matrix products, linear layers, convolution and transposition."""

from __future__ import annotations

import math
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT16, FLOAT64, FLOATS, HALVES, Array, and_bfloat16
from minigrad._base.summation import SMALLEST_MATRIX, THREADED_PRODUCT
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty, empty_window
from minigrad._kernels.strides import memory_order

LEAST_UNFOLDED = 8192
SMALLEST_STREAMED = 1 << 16  # for a matrix that multiplies a vector
_WEIGHTS = and_bfloat16("int8", FLOAT16, *WIDE)


def _operands(first: Array, *others: Array | None) -> str | None:
    if any(x is not None and x.dtype != first.dtype for x in others):
        return "the dtypes differ"
    return empty(first, *others)


def _vector(matrix: Array) -> str | None:
    small = matrix.ndim < 3 and matrix.size < SMALLEST_STREAMED and matrix.dtype not in HALVES
    return "BLAS is done sooner with a vector and a small matrix" if small else None


def _product(x1: Array, x2: Array) -> str | None:
    if x1.ndim * x2.ndim < 2:
        return "neither is more than a vector"
    stacks = zip(x1.shape[-3::-1], x2.shape[-3::-1], strict=False)
    if x1.shape[-1] != x2.shape[-min(x2.ndim, 2)] or any(m != n and m != 1 != n for m, n in stacks):
        return "the shapes do not match"
    rows, columns = x1.shape[-2] if x1.ndim > 1 else 1, x2.shape[-1] if x2.ndim > 1 else 1
    if rows == columns == 1 and max(x1.ndim, x2.ndim) < 3:
        return "neither is more than a vector"
    return _operands(x1, x2) or (_vector(x2) if rows == 1 else _vector(x1) if columns == 1 else None)


def _small_product(x1: Array, x2: Array) -> str | None:
    threaded = min(x1.ndim, x2.ndim) > 1 and math.prod(x1.shape[-2:]) * x2.shape[-1] >= THREADED_PRODUCT
    return _product(x1, x2) if threaded else "BLAS does so little on one thread"


def _linear(x: Array, weight: Array, bias: Array | None = None) -> str | None:
    return _operands(x, weight, bias) or (_vector(weight) if len(x) == 1 else None)


def _narrow(x: Array, weight: Array, *others: Array | None) -> str | None:
    if weight.dtype != "int8" and weight.dtype not in HALVES:
        return "the weight is neither int8 nor 16-bit"
    wide = any(each is not None and each.dtype == FLOAT64 for each in (x, *others))
    return "it is in float64" if wide else empty(x, weight)


def _untracked(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> str | None:
    if scale is not None or weight.dtype != x.dtype:
        return _narrow(x, weight, scale, bias)
    return _vector(weight) if x.size == x.shape[-1] else None


def _outer(g: Array, x: Array) -> str | None:
    # A few samples make a gradient that is larger than either argument.
    small = max(g.size, x.size, g.shape[1] * x.shape[1] // 4) < SMALLEST_MATRIX
    return "the matrices are small" if small and not dispatch.current().any_size else _operands(g, x)


def _windows(x: Array, *others: Array | None, **options: Any) -> str | None:
    return "only for 1 to 3 spatial axes" if not 3 <= x.ndim <= 5 else empty_window(x, *others, **options)


def _small_convolution(first: Array, second: Array, *others: Array | None, **options: Any) -> str | None:
    """The references take a NumPy call for each tap, so small arrays too can repay a kernel."""
    taps = math.prod(options.get("kernel", second.shape[2:]))
    forward = "kernel" not in options and "input_size" not in options
    spread = max(1, len(second) // 16 // max(1, first.shape[1])) if forward else 1  # few channels become many
    if taps * max(first.size * spread, second.size) < LEAST_UNFOLDED:
        return f"the windows have fewer than {LEAST_UNFOLDED} elements"
    return _windows(first, second, *others, **options)


def _stacked_windows(g: Array, x: Array, **options: Any) -> str | None:
    return _windows(g[0], x[0], **options)


def _channel_sum(g: Array) -> str | None:
    innermost = [axis for axis in memory_order(g) if g.shape[axis] > 1][-1:]
    return empty(g) or (None if innermost == [1] else "the channels are not innermost in memory")


_refuses: Any
for _name, _module, _dtypes, _min_size, _refuses in (
    ("product", "product", FLOATS, SMALLEST_MATRIX, _product),
    ("linear", "linear", FLOATS, SMALLEST_MATRIX, _linear),
    ("linear_input_grad", "linear", FLOATS, SMALLEST_MATRIX, _linear),
    ("linear_weight_grad", "linear", FLOATS, 0, _outer),
    ("untracked_linear", "linear", _WEIGHTS, SMALLEST_MATRIX, _untracked),
    ("narrow_linear", "linear", FLOATS, SMALLEST_MATRIX, _narrow),
    ("narrow_linear_input_grad", "linear", FLOATS, SMALLEST_MATRIX, _narrow),
):
    _target = f"minigrad._kernels.cpu.products.{_module}:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=_dtypes, min_size=_min_size, refuses=_refuses)

dispatch.register(
    "product", "cpu", "minigrad._kernels.cpu.products.product:product", dtypes=FLOATS, min_size=4096,
    max_size=SMALLEST_MATRIX - 1, refuses=_small_product,
)  # fmt: skip

for _name, _target, _min_size, _refuses in (
    ("conv", "convolution.passes:conv", 4096, _windows),
    ("conv_input_grad", "convolution.passes:conv_input_grad", 4096, _windows),
    ("conv_weight_grad", "convolution.passes:conv_weight_grad", 4096, _windows),
    ("conv_weight_grads", "convolution.passes:conv_weight_grads", 4096, _stacked_windows),
    ("channel_sum", "convolution.bias:channel_sum", 32768, _channel_sum),
):
    _target = f"minigrad._kernels.cpu.{_target}"
    dispatch.register(_name, "cpu", _target, dtypes=WIDE, min_size=_min_size, refuses=_refuses)
    if _refuses is _windows:
        dispatch.register(
            _name, "cpu", _target, dtypes=WIDE, min_size=512, max_size=_min_size - 1,
            refuses=_small_convolution,
        )  # fmt: skip
