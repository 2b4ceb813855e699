"""The three passes of a linear layer, whose weights may be narrower than its input."""

from __future__ import annotations

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.products.product import matmul


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias), x.dtype)


def linear_input_grad(g: Array, weight: Array) -> Array:
    return cast(matmul(g, weight), g.dtype)


def linear_weight_grad(g: Array, x: Array) -> Array:
    return cast(matmul(g.T, x), g.dtype)


def narrow_linear(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias, scale), x.dtype)


def narrow_linear_input_grad(g: Array, weight: Array, scale: Array | None) -> Array:
    return cast(matmul(g if scale is None else widen(g) * widen(scale), weight), g.dtype)
