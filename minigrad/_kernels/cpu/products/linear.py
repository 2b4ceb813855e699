"""The three passes of a linear layer, whose weights may be narrower than its input."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cpu.products.product import instruction_for, matmul, plan_dots, suits_dots


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias), x.dtype)


def linear_input_grad(g: Array, weight: Array) -> Array:
    return cast(matmul(g, weight), g.dtype)


def linear_weight_grad(g: Array, x: Array) -> Array:
    return cast(matmul(g.T, x), g.dtype)


def untracked_linear(x: Array, weight: Array, *vectors: Array | None) -> Callable[..., Array] | None:
    """The call for a few dense rows of this signature. A model that decodes makes hundreds for each token."""
    rows = x.reshape(-1, x.shape[-1])
    if not suits_dots(len(rows), weight.T) or not all(v is None or v.flags.c_contiguous for v in vectors):
        return None
    loop, taken, work = plan_dots(rows, weight, instruction_for(rows, weight))
    dtype, wide, shape = x.dtype, accumulator(x.dtype), (*x.shape[:-1], len(weight))
    matrix, result, absent = rows.shape, (len(rows), len(weight)), np.empty(0, wide)
    launch = loop.launcher(np.empty(result, wide), cast(rows, taken), weight, absent, absent, **work)

    def run(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
        y, rows = np.empty(shape, wide), x.reshape(matrix)
        scale, bias = absent if scale is None else widen(scale), absent if bias is None else widen(bias)
        launch(y.reshape(result), rows if taken is dtype else cast(rows, taken), weight, scale, bias)
        return y if wide is dtype else cast(y, dtype)

    return run


def narrow_linear(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias, scale), x.dtype)


def narrow_linear_input_grad(g: Array, weight: Array, scale: Array | None) -> Array:
    return cast(matmul(g if scale is None else widen(g) * widen(scale), weight), g.dtype)
