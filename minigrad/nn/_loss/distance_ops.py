"""The cosine and the Euclidean distance between pairs of vectors, each as one op."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._base.summation import add_up
from minigrad._core.op import op
from minigrad._core.rules import constant
from minigrad._ops._arithmetic import cone
from minigrad._ops._range import scale_of


def _direction(x: Array, axis: int, eps: float) -> tuple[Array, Array, Array, Array]:
    """`x / max(norm(x), eps)`; that divisor as two factors, which stay in range; and where it is `eps`.

    A zero vector has no direction. Its divisor is infinite, so that it gets no gradient.
    """
    values = constant(x)
    scale = np.maximum(scale_of(values, (axis,)), eps) if x.size else x.dtype.type(1)
    y, floor = x / scale, eps / scale if x.size else scale
    squares = add_up(y * y, axis, keepdims=True)
    least = np.where(values.any(axis, keepdims=True), floor * floor, x.dtype.type(np.inf))
    floored = squares < least
    length = np.sqrt(np.where(floored, least, squares))
    return y / length, length, scale, floored


@op(amp="full", name="cosine_similarity")
@overridable
def cosine(a: Array, b: Array, *, axis: int, eps: float) -> Array:
    """For arrays with equally many axes, and the same length along `axis`."""
    return add_up(_direction(a, axis, eps)[0] * _direction(b, axis, eps)[0], axis)


@overridable
def _cosine_backward(g: Array, a: Array, b: Array, *, axis: int, eps: float) -> tuple[Array, Array]:
    (u, *of_a), (v, *of_b) = _direction(a, axis, eps), _direction(b, axis, eps)
    g, cos = np.expand_dims(g, axis), add_up(u * v, axis, keepdims=True)

    def slope(own: Array, other: Array, length: Array, scale: Array, floored: Array) -> Array:
        return g * (other - np.where(floored, 0, cos) * own) / length / scale

    return slope(u, v, *of_a), slope(v, u, *of_b)


@cosine.joint_gradient("a", "b")
def _(g: Array, a: Array, b: Array, options: dict[str, Any]) -> tuple[Array, Array]:
    return _cosine_backward(g, a, b, **options)


@op(amp="full", name="distance")
@overridable
def euclidean(a: Array, b: Array, *, eps: float) -> Array:
    """The length of `a - b + eps` along the last axis, which is not empty."""
    gap = a - b + eps
    scale = scale_of(gap, (-1,))
    return np.sqrt(np.square(gap / scale).sum(-1)) * scale[..., 0]


@overridable
def _euclidean_backward(g: Array, a: Array, b: Array, out: Array, *, eps: float) -> tuple[Array, Array]:
    # `out` is for the kernels. It may have left the range, which the slope never does.
    slope = _direction(a - b + eps, -1, 0.0)[0] * g[..., None]
    return slope, -slope


@euclidean.joint_gradient("a", "b")
def _(g: Array, a: Array, b: Array, out: Array, eps: float, curvature: Any) -> tuple[Array, Array]:
    slopes = _euclidean_backward(g, a, b, out, eps=eps)
    if curvature is None:
        return slopes
    slope = cone(slopes[0], g, a - b + eps, out[..., None], curvature)
    return slope, -slope
