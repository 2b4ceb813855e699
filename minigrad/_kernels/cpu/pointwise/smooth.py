"""Activations without corners. Most are written in `e = decay(x)`, which cannot overflow."""

from __future__ import annotations

import math

from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime.exp import exp
from minigrad._kernels.cpu.runtime.jit import inline
from minigrad._kernels.cpu.runtime.simd import Vector, fma, full, where
from minigrad._kernels.cpu.runtime.special import (
    at_least,
    at_most,
    decay,
    expm1,
    gaussian,
    log1p,
    logistic,
    logistic_slope,
    magnitude,
    mills_ratio,
)

# Beyond these every gate, and the normal distribution function, is exactly 0 or 1. Clipping avoids `inf * 0`.
FAR, NORMAL_FAR = 1000.0, 40.0
GAUSSIAN_HEIGHT = 1 / math.sqrt(2 * math.pi)
# (1 + tanh(u)) / 2 cancels for negative u, so it is computed as sigmoid(2u).
LINEAR = 4 * GAUSSIAN_HEIGHT
CUBIC = 0.044715 * LINEAR


@inline
def _near(x: Vector) -> Vector:
    return at_most(at_least(x, -FAR), FAR)


@inline
def _gated_slope(u: Vector, growth: Vector) -> Vector:
    """The slope of `x * sigmoid(u)`, where `growth` is x times the slope of u."""
    e = decay(u)
    larger = 1.0 / (1.0 + e)
    return fma(growth * e, larger, where(u > 0.0, 1.0, e)) * larger


@inline
def _tanh_magnitude(x: Vector) -> Vector:
    drop = expm1(magnitude(x) * -2.0)
    return drop / (-2.0 - drop)


@Elementwise
def sigmoid(x: Vector) -> Vector:
    return logistic(x)


@Elementwise
def sigmoid_backward(g: Vector, x: Vector) -> Vector:
    return g * logistic_slope(x)


@Elementwise
def tanh_backward(g: Vector, x: Vector) -> Vector:
    return g * (4.0 * logistic_slope(x + x))


@Elementwise
def gelu(x: Vector) -> Vector:
    a = at_most(magnitude(x), NORMAL_FAR)
    return at_least(x, 0.0) - a * mills_ratio(a) * gaussian(a)


@Elementwise
def gelu_backward(g: Vector, x: Vector) -> Vector:
    a = at_most(magnitude(x), NORMAL_FAR)
    on_the_left = fma(a, -GAUSSIAN_HEIGHT, mills_ratio(a)) * gaussian(a)
    return g * where(x > 0.0, 1.0 - on_the_left, on_the_left)


@Elementwise
def gelu_tanh(x: Vector) -> Vector:
    return at_least(x, -FAR) * logistic(x * fma(x * x, CUBIC, LINEAR))


@Elementwise
def gelu_tanh_backward(g: Vector, x: Vector) -> Vector:
    x = _near(x)
    return g * _gated_slope(x * fma(x * x, CUBIC, LINEAR), x * fma(x * x, 3 * CUBIC, LINEAR))


@Elementwise
def silu(x: Vector) -> Vector:
    return at_least(x, -FAR) * logistic(x)


@Elementwise
def silu_backward(g: Vector, x: Vector) -> Vector:
    return g * _gated_slope(x, _near(x))


@Elementwise
def logsigmoid(x: Vector) -> Vector:
    return at_most(x, 0.0) - log1p(decay(x))


@Elementwise
def logsigmoid_backward(g: Vector, x: Vector) -> Vector:
    return g * logistic(0.0 - x)


@Elementwise
def softplus(x: Vector, beta: float, threshold: float) -> Vector:
    z = x * beta
    return where(z > threshold, x, (at_least(z, 0.0) + log1p(decay(z))) / beta)


@Elementwise
def softplus_backward(g: Vector, x: Vector, beta: float, threshold: float) -> Vector:
    return where(x * beta > threshold, g, g * logistic(x * beta))


@inline
def _mish_gate(x: Vector, e: Vector) -> tuple[Vector, Vector]:
    """`tanh(softplus(x))` as a numerator and a denominator."""
    numerator = where(x > 0.0, fma(e, 2.0, 1.0), e * (e + 2.0))
    return numerator, fma(where(x > 0.0, e * e, 1.0), 2.0, numerator)


@Elementwise
def mish(x: Vector) -> Vector:
    numerator, denominator = _mish_gate(x, decay(x))
    return at_least(x, -FAR) * (numerator / denominator)


@Elementwise
def mish_backward(g: Vector, x: Vector) -> Vector:
    e = decay(x)
    numerator, denominator = _mish_gate(x, e)
    growth = _near(x) * 4.0 * (1.0 + e) * where(x > 0.0, e * e, e)
    return g * (fma(numerator, denominator, growth) / (denominator * denominator))


@Elementwise
def elu(x: Vector, slope: float, depth: float, width: float) -> Vector:
    return where(x > 0.0, x * slope, expm1(at_most(x, 0.0) / width) * depth)


@Elementwise
def elu_backward(g: Vector, x: Vector, slope: float, depth: float, width: float) -> Vector:
    return g * where(x > 0.0, slope, exp(at_most(x, 0.0) / width) * (depth / width))


celu = selu = elu
celu_backward = selu_backward = elu_backward


@Elementwise
def softsign(x: Vector) -> Vector:
    x = at_most(at_least(x, -1e30), 1e30)
    return x / (1.0 + magnitude(x))


@Elementwise
def softsign_backward(g: Vector, x: Vector) -> Vector:
    inverse = 1.0 / (1.0 + magnitude(x))
    return g * (inverse * inverse)


@Elementwise
def tanhshrink(x: Vector) -> Vector:
    # The difference cancels near 0. There, tanh(x) = x / (1 + p / q), with a continued fraction for p / q.
    square, p, q = x * x, full(x, 0), full(x, 1)
    for odd in range(19, 1, -2):
        p, q = square * q, fma(q, odd, p)
    size = _tanh_magnitude(x)
    return where(square <= 1.0, x * (p / (p + q)), where(x > 0.0, x - size, x + size))


@Elementwise
def tanhshrink_backward(g: Vector, x: Vector) -> Vector:
    size = _tanh_magnitude(x)
    return g * (size * size)
