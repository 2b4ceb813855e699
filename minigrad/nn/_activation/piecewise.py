"""Activations with corners. At a corner, the gradient is that of the piece PyTorch picks."""

from __future__ import annotations

import numpy as np

from minigrad import random
from minigrad._base.arguments import as_real
from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad.nn._activation.pointwise import Activation
from minigrad.nn._arguments import affine_operands, as_float
from minigrad.random._streams import in_replica


@Activation
def _leaky_relu(x: Array, *, slope: float) -> Array:
    if 0 <= slope <= 1:  # several times faster than `where`
        return np.maximum(x, x * slope if slope else 0)
    return np.where(x > 0, x, x * slope)


@_leaky_relu.backward
def _leaky_relu_backward(g: Array, x: Array, *, slope: float) -> Array:
    return np.where(x > 0, g, g * slope if slope else 0)


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` above 0, and `negative_slope * input` below."""
    return _leaky_relu.run(input, inplace, slope=as_real("leaky_relu", "negative_slope", negative_slope))


@op(amp="widest", pattern="elementwise")
@overridable
def _prelu(x: Array, slope: Array) -> Array:
    # A slope of 0 gives 0 even at -inf.
    below = np.where(slope == 0, 0, np.minimum(widen(x), 0)) * widen(slope)
    return cast(np.maximum(widen(x), 0) + below, x.dtype)


@_prelu.gradient("x")
@overridable
def _prelu_backward(g: Array, x: Array, slope: Array) -> Array:
    return np.where(x > 0, g, g * slope)


@overridable
def _prelu_slope_terms(g: Array, x: Array) -> Array:
    return g * np.where(x > 0, 0, x)


_prelu.gradient("slope")(lambda g, x: _prelu_slope_terms(widen(g), widen(x)))


def prelu(input: ArrayLike, weight: ArrayLike) -> Tensor:
    """`leaky_relu` with slopes that get gradients: one in all, or one for each channel on axis 1."""
    x, w, _ = affine_operands("prelu", input, weight, None)
    channels = x.shape[1] if x.ndim > 1 else 1
    if w.ndim > 1 or w.size not in (1, channels):
        raise RuntimeError(
            f"prelu: input of shape {x.shape} needs a weight of shape (1,) or ({channels},), got {w.shape}"
        )
    return _prelu.apply(
        as_float("prelu", x), w.reshape(() if w.size == 1 else (w.size, *(1,) * (x.ndim - 2)))
    )


def rrelu(
    input: ArrayLike,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with a random slope for each element in training, and the mean slope otherwise."""
    x = as_float("rrelu", input)
    if not as_real("rrelu", "lower", lower) <= as_real("rrelu", "upper", upper):
        raise RuntimeError(f"rrelu: lower must not exceed upper, got {lower} and {upper}")
    if not training:
        return leaky_relu(x, (lower + upper) / 2, inplace)
    with in_replica():
        slopes = random.uniform(lower, upper, x.shape, dtype=x.dtype, device=x.device)
    return deliver("rrelu", _prelu.apply(x, slopes), x if inplace else None)


@Activation
def _hardtanh(x: Array, *, low: float, high: float) -> Array:
    return np.clip(x, low, high)


@_hardtanh.backward
def _hardtanh_backward(g: Array, x: Array, *, low: float, high: float) -> Array:
    return np.where((x <= low) | (x >= high), 0, g)


def hardtanh(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, kept between two bounds."""
    if not as_real("hardtanh", "min_val", min_val) <= as_real("hardtanh", "max_val", max_val):
        raise ValueError(f"hardtanh: min_val must not exceed max_val, got {min_val} and {max_val}")
    return _hardtanh.run(input, inplace, low=min_val, high=max_val)


def relu6(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`input`, kept between 0 and 6."""
    return hardtanh(as_float("relu6", input), 0, 6, inplace)


@Activation
def _hardsigmoid(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


@_hardsigmoid.backward
def _hardsigmoid_backward(g: Array, x: Array) -> Array:
    return np.where(abs(x) >= 3, 0, g / 6)


def hardsigmoid(input: ArrayLike, inplace: bool = False) -> Tensor:
    """A ramp from 0 at -3 to 1 at 3."""
    return _hardsigmoid.run(input, inplace)


@Activation
def _hardswish(x: Array) -> Array:
    return np.maximum(x, -3) * _hardsigmoid(x)


@_hardswish.backward
def _hardswish_backward(g: Array, x: Array) -> Array:
    return np.where(x <= -3, 0, np.where(x >= 3, g, g * (x / 3 + 0.5)))


def hardswish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _hardswish.run(input, inplace)


@Activation
def _hardshrink(x: Array, *, lambd: float) -> Array:
    return np.where(abs(x) <= lambd, 0, x)


@Activation
def _softshrink(x: Array, *, lambd: float) -> Array:
    return x - np.clip(x, -lambd, lambd)


def _shrink_backward(g: Array, x: Array, *, lambd: float) -> Array:
    return np.where(abs(x) <= lambd, 0, g)


_hardshrink.backward(_shrink_backward)
_softshrink.backward(_shrink_backward)


def hardshrink(input: ArrayLike, lambd: float = 0.5) -> Tensor:
    """`input`, with 0 for what lies within `lambd` of 0."""
    return _hardshrink.run(input, lambd=as_real("hardshrink", "lambd", lambd))


def softshrink(input: ArrayLike, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards 0 by up to `lambd`."""
    if not as_real("softshrink", "lambd", lambd) >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return _softshrink.run(input, lambd=lambd)


@Activation
def _threshold(x: Array, *, threshold: float, value: float) -> Array:
    return np.where(x <= threshold, value, x)


@_threshold.backward
def _threshold_backward(g: Array, x: Array, *, threshold: float, value: float) -> Array:
    return np.where(x <= threshold, 0, g)


def threshold(input: ArrayLike, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` above `threshold`, and `value` elsewhere."""
    threshold, value = as_real("threshold", "threshold", threshold), as_real("threshold", "value", value)
    return _threshold.run(input, inplace, threshold=threshold, value=value)


for _flat in (_hardtanh, _hardsigmoid, _hardswish, _hardshrink, _softshrink, _threshold):
    _flat.has_flats = True
