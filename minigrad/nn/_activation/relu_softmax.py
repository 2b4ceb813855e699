"""ReLU and softmax."""

from __future__ import annotations

import numpy as np

from minigrad._base.arguments import as_axis
from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import COMPLEXES, HALVES, Array, DTypeLike
from minigrad._base.summation import add_up
from minigrad._base.warn_once import warn
from minigrad._core import overflow
from minigrad._core.accumulate import zero_unless
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor
from minigrad._core.plans import run_prepared
from minigrad._core.rules import known_all
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._ops._assignment import deliver
from minigrad.nn._activation.pointwise import prepare_activation
from minigrad.nn._arguments import as_float
from minigrad.nn._module.module import Module
from minigrad.sparse._kernels import elementwise


@op(amp="unchanged", pattern="elementwise")
@overridable
def _relu(x: Array) -> Array:
    return np.maximum(x, x.dtype.type(0))


_relu.has_flats = True


@_relu.gradient("x")
@overridable
def _relu_backward(g: Array, out: Array) -> Array:
    return cast(zero_unless(~(out <= 0), g), g.dtype)


@sparse_aware
def relu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. The gradient at 0 is 0."""
    if (y := run_prepared(prepare_activation, input, option=_relu)) is not None:
        return deliver("relu", y, input, fresh=True) if inplace else y
    x = as_tensor(input, "relu")
    if x.dtype in COMPLEXES:
        raise TypeError(f"relu: the input must be real, got {describe(x)}")
    return deliver("relu", _relu.apply(x), x if inplace else None, fresh=True)


def sparse_relu(input: Tensor, inplace: bool = False) -> Tensor | None:
    return None if inplace or input.dtype.kind == "c" else elementwise(_relu, input)


@np.errstate(over="ignore", invalid="ignore")
def shifted(x: Array, axis: int) -> Array:
    """`x` less its maximum, which is safe to exponentiate."""
    x = widen(x)
    return x - x.max(axis=axis, keepdims=True) if x.size else x.copy()


@overridable
def _softmax(x: Array, *, axis: int) -> Array:
    weights = np.exp(shifted(x, axis))
    return cast(weights / add_up(weights, axis, keepdims=True), x.dtype)


def weighted_by(p: Array, g: Array) -> Array:
    """`p * g`, where an entry of probability zero has no say even if `g` is infinite, as after a log."""
    finite = np.isfinite(g)
    return p * (g if known_all(finite) else np.where((p == 0) & ~finite, 0, g))


@overridable
def _softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    p = widen(out)
    weighted = weighted_by(p, widen(g))
    return cast(weighted - p * add_up(weighted, axis, keepdims=True), out.dtype)


@overridable
def _log_softmax(x: Array, *, axis: int) -> Array:
    z = shifted(x, axis)
    return cast(z - np.log(add_up(np.exp(z), axis, keepdims=True)) if x.size else z, x.dtype)


@overridable
def _log_softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    g = widen(g)
    p = softmax_op(widen(out), axis=axis) if out.dtype in HALVES else np.exp(out)
    return cast(g - p * add_up(g, axis, keepdims=True), out.dtype)


softmax_op = Op(_softmax, amp="full", pattern="rows")
log_softmax_op = Op(_log_softmax, amp="full", pattern="rows")
overflow.FLATTENING.update((_relu, softmax_op))
softmax_op.gradient("x")(lambda g, out, axis: _softmax_backward(g, out, axis=axis))
log_softmax_op.gradient("x")(lambda g, out, axis: _log_softmax_backward(g, out, axis=axis))
softmax_op.tangent("x")(
    lambda t, out, axis: _softmax_backward(t, out, axis=axis)
)  # its Jacobian is symmetric


@log_softmax_op.tangent("x")
def _(t: Array, out: Array, axis: int) -> Array:
    t, p = widen(t), softmax_op(widen(out), axis=axis) if out.dtype in HALVES else np.exp(out)
    return t - add_up(weighted_by(p, t), axis, keepdims=True)


def _normalize(normalize: Op, input: ArrayLike, dim: int | None, dtype: DTypeLike) -> Tensor:
    x = as_float(normalize.name, input if dtype is None else as_tensor(input).astype(dtype, copy=False))
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
        warn(f"{normalize.name}: no dim was given, so dim={dim} is used, as in PyTorch")
    axis = as_axis(normalize.name, "dim", dim, max(x.ndim, 1))
    return normalize.apply(x, axis=axis) if x.ndim else normalize.apply(x[None], axis=0).reshape(())


def softmax(input: ArrayLike, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _normalize(softmax_op, input, dim, dtype)


def log_softmax(input: ArrayLike, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """The logarithm of `softmax`, accurate where that underflows."""
    return _normalize(log_softmax_op, input, dim, dtype)


def softmin(input: ArrayLike, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """`softmax` of `-input`."""
    x = as_float("softmin", input if dtype is None else as_tensor(input).astype(dtype, copy=False))
    return _normalize(softmax_op, -x, dim, None)


class ReLU(Module):
    """`relu` as a layer."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return relu(input, self.inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class _AlongDim(Module):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim


class Softmax(_AlongDim):
    """`softmax` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return softmax(input, self.dim)


class Softmin(_AlongDim):
    """`softmin` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return softmin(input, self.dim)


class LogSoftmax(_AlongDim):
    """`log_softmax` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return log_softmax(input, self.dim)


class Softmax2d(Module):
    """`softmax` over the channels of each pixel of ([N,] C, H, W)."""

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input, "Softmax2d")
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected input of shape (N, C, H, W) or (C, H, W), got {x.shape}")
        return softmax(x, -3)
