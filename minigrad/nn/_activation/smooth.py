"""Activations without corners. Each has its limit at infinity, in value and in gradient."""

from __future__ import annotations

import math

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_axis, as_real
from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._exponential import sigmoid as _sigmoid
from minigrad._ops._promotion import inexact
from minigrad._ops._special import _ndtr
from minigrad.nn._activation.pointwise import SELU_ALPHA, SELU_SCALE, Activation
from minigrad.nn._arguments import as_float

# Beyond this every gate below is exactly 0 or 1, even in float64. Clipping there avoids `inf * 0`.
_FAR = 1000.0


def _near(x: Array) -> Array:
    return np.minimum(np.maximum(x, -_FAR), _FAR)


def _gated(x: Array, gate: Array) -> Array:
    return np.maximum(x, -_FAR) * gate


def _gate(x: Array) -> Array:
    """`_sigmoid` inside a formula, where a raw array is wide already and may overflow."""
    return np.reciprocal(1 + np.exp(-x)) if type(x) is np.ndarray and x.size < 8192 else _sigmoid(x)


def _sigmoid_slope(x: Array) -> Array:
    return _sigmoid(x) * _sigmoid(-x)


def sigmoid(input: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    x = as_tensor(input, "sigmoid")
    return _sigmoid.apply(cast(x, inexact(x.dtype)))


def tanh(input: ArrayLike) -> Tensor:
    """The hyperbolic tangent."""
    return _ops.tanh.plain_call(as_tensor(input, "tanh"))  # type: ignore[no-any-return]


@Activation
def _gelu(x: Array) -> Array:
    return _gated(x, Op.__call__(_ndtr, x))


@_gelu.backward
def _gelu_backward(g: Array, x: Array) -> Array:
    x = _near(x)
    return g * (Op.__call__(_ndtr, x) + x * np.exp(x * x * -0.5) / math.sqrt(2 * math.pi))


# (1 + tanh(u)) / 2 cancels for negative u, so it is computed as sigmoid(2u).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@Activation
def _gelu_tanh(x: Array) -> Array:
    return _gated(x, _gate(x * (_LINEAR + _CUBIC * x * x)))


@_gelu_tanh.backward
def _gelu_tanh_backward(g: Array, x: Array) -> Array:
    x = _near(x)
    cubic = _CUBIC * x * x
    inner = x * (_LINEAR + cubic)
    return g * (_gate(inner) * (1 + x * (_LINEAR + 3 * cubic) * _gate(-inner)))


def gelu(input: ArrayLike, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at it, or with "tanh" an estimate of that."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f'gelu: approximate must be "none" or "tanh", got {approximate!r}')
    return (_gelu if approximate == "none" else _gelu_tanh).run(as_float("gelu", input))


@Activation
def _silu(x: Array) -> Array:
    return _gated(x, _gate(x))


@_silu.backward
def _silu_backward(g: Array, x: Array) -> Array:
    return g * (_gate(x) * (1 + _near(x) * _gate(-x)))


def silu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _silu.run(input, inplace)


@Activation
def _logsigmoid(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


@_logsigmoid.backward
def _logsigmoid_backward(g: Array, x: Array) -> Array:
    return g * _gate(-x)


def logsigmoid(input: ArrayLike) -> Tensor:
    """`log(sigmoid(input))`, accurate far from 0."""
    return _logsigmoid.run(input)


@Activation
def _softplus(x: Array, *, beta: float, threshold: float) -> Array:
    return np.where(x * beta > threshold, x, _logsigmoid(x * -beta) / -beta)


@_softplus.backward
def _softplus_backward(g: Array, x: Array, *, beta: float, threshold: float) -> Array:
    return np.where(x * beta > threshold, g, g * _gate(x * beta))


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` exceeds `threshold`."""
    if as_real("softplus", "beta", beta) == 0:
        raise ValueError("softplus: beta must not be 0")
    return _softplus.run(input, beta=beta, threshold=as_real("softplus", "threshold", threshold))


@Activation
def _mish(x: Array) -> Array:
    return _gated(x, np.tanh(-_logsigmoid(-x)))


@_mish.backward
def _mish_backward(g: Array, x: Array) -> Array:
    x = _near(x)
    soft = -_logsigmoid(-x)
    return g * (np.tanh(soft) + x * _sigmoid(x) * 4 * _sigmoid_slope(2 * soft))


def mish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _mish.run(input, inplace)


def _exponential_unit(name: str) -> Activation:
    def formula(x: Array, *, slope: float, depth: float, width: float) -> Array:
        return np.where(x > 0, x * slope, depth * np.expm1(x / width))

    def backward(g: Array, x: Array, *, slope: float, depth: float, width: float) -> Array:
        return g * np.where(x > 0, slope, depth / width * np.exp(np.where(x > 0, 0, x) / width))

    formula.__name__, backward.__name__ = name, f"{name}_backward"
    unit = Activation(formula)
    unit.backward(backward)
    return unit


_elu, _celu, _selu = map(_exponential_unit, ("elu", "celu", "selu"))


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and `alpha * (exp(input) - 1)` below."""
    return _elu.run(input, inplace, slope=1, depth=as_real("elu", "alpha", alpha), width=1)


def celu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and `alpha * (exp(input / alpha) - 1)` below."""
    if as_real("celu", "alpha", alpha) == 0:
        raise RuntimeError("celu: alpha must not be 0")
    return _celu.run(input, inplace, slope=1, depth=alpha, width=alpha)


def selu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """The multiple of `elu` that keeps a mean of 0 and a variance of 1."""
    return _selu.run(input, inplace, slope=SELU_SCALE, depth=SELU_SCALE * SELU_ALPHA, width=1)


@Activation
def _softsign(x: Array) -> Array:
    return np.where(np.isinf(x), np.sign(x), x / (1 + abs(x)))


@_softsign.backward
def _softsign_backward(g: Array, x: Array) -> Array:
    return g * (1 / (1 + abs(x))) ** 2


def softsign(input: ArrayLike) -> Tensor:
    """`input / (1 + abs(input))`."""
    return _softsign.run(input)


@Activation
def _tanhshrink(x: Array) -> Array:
    # The difference cancels near 0. There, tanh(x) = x / (1 + tail), with a continued fraction for the tail.
    square, tail = x * x, 0
    for odd in range(19, 1, -2):
        tail = square / (odd + tail)
    return np.where(square < 1, x * tail / (1 + tail), x - np.tanh(x))


@_tanhshrink.backward
def _tanhshrink_backward(g: Array, x: Array) -> Array:
    return g * np.tanh(x) ** 2


def tanhshrink(input: ArrayLike) -> Tensor:
    """`input - tanh(input)`, accurate near 0."""
    return _tanhshrink.run(input)


def _halves(x: Array, axis: int) -> tuple[Array, Array]:
    before, middle = (slice(None),) * axis, x.shape[axis] // 2
    return widen(x[*before, :middle]), widen(x[*before, middle:])


@op(amp="unchanged")
@overridable
def _glu(x: Array, *, axis: int) -> Array:
    values, gates = _halves(x, axis)
    return cast(values * _sigmoid(gates), x.dtype)


@overridable
def _glu_backward(g: Array, x: Array, *, axis: int) -> Array:
    (values, gates), g = _halves(x, axis), widen(g)
    return cast(np.concatenate([g * _sigmoid(gates), g * values * _sigmoid_slope(gates)], axis), x.dtype)


_glu.gradient("x")(lambda g, x, axis: _glu_backward(g, x, axis=axis))


def glu(input: ArrayLike, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second half."""
    x = as_float("glu", input)
    axis = as_axis("glu", "dim", dim, x.ndim)
    if x.shape[axis] % 2:
        raise RuntimeError(f"glu: dim {dim} must have an even size, got shape {x.shape}")
    return _glu.apply(x, axis=axis)
