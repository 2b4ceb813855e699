"""The op behind batch, layer, group, instance and RMS norm.

A mean is kept as two floats, the nearest one and the `excess` that it misses, so that subtracting it stays
accurate when it dwarfs the deviations. With the standard deviation they are a group's three `moments`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable, prepares, resolve
from minigrad._base.dtypes import FLOAT64, Array, Shape, accumulator
from minigrad._core.op import op
from minigrad._core.rules import behind_lead
from minigrad._core.tensor import Tensor
from minigrad._ops._range import in_range, scale_of


def group_size(x: Array, axes: Shape) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _average(x: Array, axes: Shape) -> Array:
    """In float64, because NumPy adds along any axis but the innermost one term by term."""
    return x.sum(axis=axes, dtype=FLOAT64, keepdims=True) / max(group_size(x, axes), 1)


def _moments(x: Array, axes: Shape, center: bool) -> tuple[Array, ...]:
    """The mean, its excess and the standard deviation. Without `center` the mean is taken to be 0."""

    def plain(x: Array) -> tuple[Array, ...]:
        if not center:
            std = cast(np.sqrt(_average(x * x, axes)), x.dtype)
            return np.zeros_like(std), np.zeros_like(std), std
        precise = _average(x, axes)
        mean = cast(precise, x.dtype)
        deviation = x - mean
        excess = _average(deviation, axes) if x.dtype == FLOAT64 else precise - mean
        deviation *= deviation
        variance = np.maximum(_average(deviation, axes) - excess * excess, 0)
        return mean, cast(excess, x.dtype), cast(np.sqrt(variance), x.dtype)

    def careful(x: Array) -> tuple[Array, ...]:
        scale = scale_of(x, axes)
        return tuple(moment * scale for moment in plain(x / scale))

    return tuple(in_range(x, plain, careful))


def _spread(std: Array, eps: float) -> Array:
    return np.hypot(std, std.dtype.type(math.sqrt(eps)))


def _scores(x: Array, mean: Array, excess: Array, spread: Array, center: bool) -> Array:
    """How many spreads each element lies from its mean."""
    x, spread = widen(x), np.where(spread == 0, spread.dtype.type(1), spread)
    if not center:
        return x / spread

    def shifted(x: Array, mean: Array, excess: Array, spread: Array) -> Array:
        scores = x - mean
        scores -= excess
        scores /= spread
        return scores

    # Working in halves keeps the difference from overflowing.
    return in_range(
        x,
        lambda x: shifted(x, mean, excess, spread),
        lambda x: shifted(x / 2, mean / 2, excess / 2, spread / 2),
    )


@overridable
def _standardize(
    x: Array, weight: Array, bias: Array, *, axes: Shape, eps: float, center: bool
) -> tuple[Array, Array]:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over `axes`; and the three moments, stacked."""
    wide = widen(x)
    with np.errstate(invalid="ignore"):
        mean, excess, std = _moments(wide, axes, center)
        y = _scores(wide, mean, excess, _spread(std, eps), center)
    if weight is not None:
        y *= widen(weight)
    if bias is not None:
        y += widen(bias)
    return cast(y, x.dtype), np.stack([mean, excess, std])


def reshaped(shape: Shape, *parameters: Array) -> list[Array]:
    return [x if x is None or x.shape == shape else x.reshape(shape) for x in parameters]


@op(amp="unchanged", residuals=("moments",))
def standardize(
    x: Array, weight: Array, bias: Array, *, axes: Shape, eps: float, center: bool, affine: Shape = ()
) -> tuple[Array, Array]:
    """The parameters are reshaped to `affine` in here, which spares the tape two nodes."""
    return _standardize(x, *reshaped(affine, weight, bias), axes=axes, eps=eps, center=center)


@prepares(standardize.forward)
def _(x: Array, *parameters: Array, affine: Shape = (), **options: Any) -> Callable[..., Any]:
    run = resolve(_standardize, x, *reshaped(affine, *parameters), **options)
    return lambda x, *parameters: run(x, *reshaped(affine, *parameters))


@op(amp="full")
def _tracked_spread(x: Array, *, axes: Shape, eps: float, center: bool) -> Array:
    return _spread(_moments(x, axes, center)[2], eps)


@_tracked_spread.gradient("x")
def _(g: Array, x: Array, options: dict[str, Any]) -> Array:
    return g * standardize(x, None, None, **options)[0] / group_size(x, options["axes"])


def _recall(x: Array, moments: Array, **options: Any) -> tuple[Array, Array]:
    """The scores and their spread. For a higher derivative, they have to be functions of `x` again."""
    if isinstance(x, Tensor):
        return standardize.apply(widen(x), None, None, **options), _tracked_spread(widen(x), **options)
    spread = _spread(moments[2], options["eps"])
    return _scores(x, moments[0], moments[1], spread, options["center"]), spread


def sum_to(x: Array, shape: Shape) -> Array:
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple([axis for axis, size in enumerate(padded) if size == 1])
    return cast(x.sum(axis=axes, dtype=FLOAT64), x.dtype).reshape(shape)


@overridable
def standardize_backward(
    g: Array, x: Array, weight: Array, moments: Array, *, affine: Shape, **options: Any
) -> tuple[Array, ...]:
    """The gradient of `x`; unless `affine` is (), the wide ones of a weight and a bias of that shape."""
    scores, spread = _recall(x, moments, **options)
    axes, dtype, g = options["axes"], accumulator(x.dtype), widen(g)
    scaled = g if weight is None else g * widen(weight)
    # A shift or a stretch of a whole group changes nothing, so those parts of the gradient go.
    rest = scaled - scores * cast(_average(scaled * scores, axes), dtype)
    if options["center"]:
        rest = rest - cast(_average(scaled, axes), dtype)
    dx = cast(rest / spread, x.dtype)
    return (dx, sum_to(g * scores, affine), sum_to(g, affine)) if affine else (dx,)


@standardize.joint_gradient("x", "weight", "bias")
def _(g: Array, x: Array, weight: Array, moments: Array, bias_shape: Shape, options: Any) -> list[Array]:
    given = bias_shape if weight is None else weight.shape
    affine = options["affine"] if given else ()
    (gains,) = reshaped(affine, weight)
    dx, *others = standardize_backward(g, x, gains, moments, **options | {"affine": affine})
    return [dx, *reshaped(given, *others)]


@standardize.tangent("x")
def _(t: Array, x: Array, weight: Array, moments: Array, options: Any) -> Array:
    # The scores' Jacobian is symmetric.
    (change,) = standardize_backward(t, x, None, moments, **options | {"affine": ()})
    return change if weight is None else change * weight.reshape(options["affine"])


@standardize.tangent("weight")
def _(t: Array, x: Array, options: Any) -> Array:
    return standardize(x, t, None, **options)[0]


standardize.tangent("bias")(
    lambda t, affine, lead, out_shape: behind_lead(t.reshape(lead + affine), lead, len(out_shape))
)
