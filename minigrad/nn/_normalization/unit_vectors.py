"""Scaling vectors to a Euclidean length of 1, as one op."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, Shape
from minigrad._base.summation import add_up
from minigrad._core.op import op
from minigrad._core.rules import constant
from minigrad._ops._range import scale_of


def _divided(x: Array, axes: Shape, floor: float, smooth: bool) -> tuple[Array, Array, Array, Array]:
    """The result; its divisor as two factors, which stay in range; and where that is a constant."""
    scale = np.maximum(scale_of(constant(x), axes), floor)
    y, least = x / scale, floor / scale
    squares = add_up(y * y, axes, keepdims=True)
    if smooth:
        squares = squares + least * least
        fixed, least = squares == 0, x.dtype.type(np.inf)  # a zero vector stays so, without a gradient
    else:
        fixed = np.sqrt(constant(squares)) < least
    length = np.where(fixed, least, np.sqrt(np.where(fixed, 1, squares)))
    return y / length, length, scale, fixed


@op(amp="full", name="normalize")
@overridable
def unit_vectors(x: Array, *, axes: Shape, floor: float, smooth: bool) -> Array:
    """Real `x`, not empty, over the larger of its norm and `floor`; or if `smooth`, over their hypotenuse."""
    return _divided(x, axes, floor, smooth)[0]


@overridable
def _unit_vectors_backward(g: Array, x: Array, *, axes: Shape, floor: float, smooth: bool) -> Array:
    unit, length, scale, fixed = _divided(x, axes, floor, smooth)
    along = np.where(fixed, 0, add_up(g * unit, axes, keepdims=True))
    return (g - along * unit) / length / scale


@unit_vectors.gradient("x")
def _(g: Array, x: Array, options: dict[str, Any]) -> Array:
    return _unit_vectors_backward(g, x, **options)
