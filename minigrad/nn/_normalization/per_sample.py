"""Norms that treat each sample on its own and keep no statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from minigrad import _ops, linalg
from minigrad._base.arguments import Size, as_count, as_real
from minigrad._base.casting import widen
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import FLOAT32, DTypeLike, Shape, accumulator
from minigrad._core.autocast import amp_class, will_cast
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad.nn import init
from minigrad.nn._arguments import affine_operands, as_float
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter, new_parameter
from minigrad.nn._normalization.local_response import local_response
from minigrad.nn._normalization.standardize import standardize
from minigrad.nn._normalization.unit_vectors import unit_vectors


def norm_operands(
    caller: str, x: Tensor, weight: ArrayLike, bias: ArrayLike, shape: Shape, eps: float
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """An input with its weight and bias, each None or of `shape`, in one float dtype on one device."""
    if not as_real(caller, "eps", eps) >= 0:
        raise ValueError(f"{caller}: eps must not be negative, got {eps}")
    if weight is not None:
        x, weight, bias = affine_operands(caller, x, weight, bias)
    elif bias is not None:
        x, bias, _ = affine_operands(caller, x, bias, None)
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != shape:
            raise RuntimeError(
                f"{caller}: input of shape {x.shape} needs a {name} of shape {shape}, got {parameter.shape}"
            )
    if will_cast(x, weight, bias):  # the input keeps its dtype, and the arithmetic is in float32
        weight, bias = (p if p is None or p.dtype == FLOAT32 else p.astype(FLOAT32) for p in (weight, bias))
    return as_float(caller, x), weight, bias


def with_channels(caller: str, input: ArrayLike, least: int = 2) -> Tensor:
    x = as_tensor(input, caller)
    if x.ndim < least:
        raise RuntimeError(f"{caller}: expected input (N, C, ...) with at least {least} axes, got {x.shape}")
    return x


def _as_shape(caller: str, normalized_shape: Size) -> Shape:
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    return tuple([as_count(caller, "normalized_shape", size) for size in sizes])


@per_signature
def _over_last_axes(
    caller: str, input: ArrayLike, sizes: Size, weight: ArrayLike, bias: ArrayLike, eps: float | None
) -> Tensor:
    x, shape = as_tensor(input, caller), _as_shape(caller, sizes)
    if not shape or x.shape[-len(shape) :] != shape:
        raise RuntimeError(f"{caller}: expected input whose last axes have sizes {shape}, got {x.shape}")
    x, w, b = norm_operands(caller, x, weight, bias, shape, eps or 0.0)
    eps = float(np.finfo(accumulator(x.dtype)).eps if eps is None else eps)
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return standardize.apply(x, w, b, axes=axes, eps=eps, center=caller == "layer_norm", affine=shape)


def layer_norm(
    input: ArrayLike,
    normalized_shape: Size,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes mean 0 and variance 1, then apply `weight` and `bias` to each element."""
    eps = as_real("layer_norm", "eps", eps)
    return _over_last_axes("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: ArrayLike, normalized_shape: Size, weight: ArrayLike = None, eps: float | None = None
) -> Tensor:
    """Divide the last axes by their root mean square. `eps` defaults to that of float32, or float64."""
    return _over_last_axes("rms_norm", input, normalized_shape, weight, None, eps)


@per_signature
def group_norm(
    input: ArrayLike, num_groups: int, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5
) -> Tensor:
    """Give each group of a sample's channels mean 0 and variance 1, then scale and shift each channel."""
    x = with_channels("group_norm", input)
    x, w, b = norm_operands("group_norm", x, weight, bias, x.shape[1:2], eps)
    if x.shape[1] % as_count("group_norm", "num_groups", num_groups, 1):
        raise RuntimeError(f"group_norm: {num_groups} groups must divide the channels of input {x.shape}")
    groups = num_groups, x.shape[1] // num_groups
    grouped = x.reshape(len(x), *groups, math.prod(x.shape[2:]))
    y = standardize.apply(grouped, w, b, axes=(2, 3), eps=eps, center=True, affine=(*groups, 1))
    return y.reshape(x.shape)


@per_signature
@amp_class("full")
def local_response_norm(
    input: ArrayLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""
    if (x := as_float("local_response_norm", input)).ndim < 3:
        raise ValueError(f"local_response_norm: expected input (N, C, ...) of 3 or more axes, got {x.shape}")
    size = as_count("local_response_norm", "size", size, 1)
    given = {"alpha": alpha, "beta": beta, "k": k}
    options = {name: as_real("local_response_norm", name, value) for name, value in given.items()}
    return local_response.apply(x, size=size, **options)


@per_signature
@amp_class("full")
def normalize(
    input: ArrayLike, p: float = 2.0, dim: Size = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    x = as_tensor(input, "normalize")
    x = x if x.dtype.kind == "c" else as_float("normalize", x)
    p, eps = as_real("normalize", "p", p), as_real("normalize", "eps", eps)
    axes = np.lib.array_utils.normalize_axis_tuple(dim, max(x.ndim, 1), "normalize")
    wide = widen(x if x.ndim else x[None])
    if x.size and p == 2 and x.dtype.kind != "c":
        wide = unit_vectors.apply(wide, axes=axes, floor=eps, smooth=False)
    elif x.size:
        # The norm itself may be out of range when the answer is not.
        largest = abs(wide.detach()).max(axis=axes, keepdims=True)
        scale = _ops.where(_ops.isfinite(largest) & (largest > 1) & (p != 0), largest, 1)
        wide = wide / scale
        norm = linalg.vector_norm(wide, axis=axes, keepdims=True, ord=p)
        wide = wide / _ops.where(norm < eps / scale, eps / scale, norm)
    return deliver("normalize", wide.astype(x.dtype, copy=not x.size).reshape(x.shape), out)


class AffineNorm(Module):
    """A norm whose weight starts at 1 and bias at 0, if it has them."""

    weight: Parameter | None
    bias: Parameter | None

    def _add_affine(
        self, shape: Shape, weight: bool, bias: bool, device: DeviceLike, dtype: DTypeLike
    ) -> None:
        self.weight = new_parameter(shape, device, dtype) if weight else None
        self.bias = new_parameter(shape, device, dtype) if weight and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(AffineNorm):
    """`layer_norm` with a learned weight and bias."""

    _shown = ("normalized_shape", "eps", "elementwise_affine", "bias")

    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.normalized_shape = _as_shape("LayerNorm", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(AffineNorm):
    """`rms_norm` with a learned weight."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.normalized_shape = _as_shape("RMSNorm", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: ArrayLike) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(AffineNorm):
    """`group_norm` with a learned weight and bias for each channel."""

    _shown = ("num_groups", "num_channels", "eps", "affine", "bias")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_groups = as_count("GroupNorm", "num_groups", num_groups, 1)
        self.num_channels = as_count("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_groups {num_groups} must divide num_channels {num_channels}")
        self.eps, self.affine = eps, affine
        self._add_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(Module):
    """`local_response_norm` as a layer."""

    _shown = ("size", "alpha", "beta", "k")

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size = as_count("LocalResponseNorm", "size", size, 1)
        self.alpha, self.beta, self.k = alpha, beta, k

    def forward(self, input: ArrayLike) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)
