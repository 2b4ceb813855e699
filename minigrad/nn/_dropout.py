"""Dropping elements or channels at random. What is dropped is exactly zero, in value and in gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.arguments import as_probability
from minigrad._base.casting import cast, widen
from minigrad._base.devices import CPU, Device, activate, cupy, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT32, Array, Shape
from minigrad._core.accumulate import Selected, zero_unless
from minigrad._core.op import op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor, wrap
from minigrad._core.watching import watchers
from minigrad._ops._assignment import deliver
from minigrad.nn._activation.pointwise import SELU_ALPHA, SELU_SCALE
from minigrad.nn._arguments import as_float
from minigrad.nn._module.module import Module
from minigrad.random._bits import split_mix
from minigrad.random._draws import draw_seed

_FLOOR = -SELU_ALPHA * SELU_SCALE  # where selu levels off


@overridable
def _masked_scale(x: Array, kept: Array, *, scale: float) -> Array:
    return cast(zero_unless(kept, widen(x)) * scale, x.dtype)


@op(amp="unchanged", pattern="elementwise", uncast=("kept",))
def _dropout(x: Array, kept: Array, *, scale: float) -> Array:
    return _masked_scale(x, kept, scale=scale)


@op(amp="unchanged", pattern="elementwise", uncast=("kept",))
def _alpha_dropout(x: Array, kept: Array, *, scale: float, centre: float) -> Array:
    return _masked_affine(x, kept, scale=scale, centre=centre, floor=_FLOOR)


@overridable
def _masked_affine(x: Array, kept: Array, *, scale: float, centre: float, floor: float) -> Array:
    return cast((np.where(kept, widen(x), floor) - centre) * scale, x.dtype)


@_dropout.gradient("x")
@_alpha_dropout.gradient("x")
def _(g: Array, kept: Array, scale: float) -> Selected:
    return Selected(_dropout(g, kept, scale=scale), kept)


def _split_mix(xp: Any, seeds: Array, size: int) -> Array:
    """`size` times 32 bits from the generator SplitMix64, along the last axis of `seeds`."""
    return split_mix(xp, seeds, (size + 1) // 2).view(np.uint32)[..., :size]


@overridable
def _draw_kept(like: Array, *, shape: Shape, seed: Array, limit: int) -> Array:
    """Whether each 32 random bits exceed `limit`, on the device of `like`.

    Any one output can be computed alone, so every kernel, on any number of threads, gives this same mask.
    """
    return (_split_mix(namespace(like), seed, math.prod(shape)) > np.uint32(limit)).reshape(shape)


@op(amp="unchanged")
def dropout_mask(seeds: Array, *, shape: Shape, limit: int, device: Device) -> Array:
    """A mask of `shape` on `device` for each of `seeds`, which are on the host."""
    if seeds.ndim == 0 and device is CPU:  # a kernel is chosen by its first argument's size
        like = np.ndarray(shape, FLOAT32, bytes(4), 0, (0,) * len(shape))
        return _draw_kept(like, shape=shape, seed=np.asarray(seeds), limit=limit)
    xp = np if device is CPU else cupy()
    with activate(device):
        if seeds.ndim == 0:
            return _draw_kept(xp.empty(0, FLOAT32), shape=shape, seed=seeds, limit=limit)
        if seeds.size and math.prod(shape) >= 2**15:  # a kernel for each is quicker
            masks = [dropout_mask(seed, shape=shape, limit=limit, device=device) for seed in seeds]
            return xp.stack(masks)
        bits = _split_mix(xp, xp.asarray(seeds[..., None], np.uint64), math.prod(shape))
        return (bits > np.uint32(limit)).reshape(seeds.shape + shape)


dropout_mask.seeded = True
dropout_mask.batching(lambda call, seeds, **options: call.apply(seeds, **options))


def _kept(x: Tensor, shape: Shape, p: float) -> Tensor:
    """A mask that is false with probability `p`, which is above 0."""
    options = {"shape": shape, "limit": math.ceil(p * 2**32) - 1, "device": x.device}
    if watchers.get():
        return dropout_mask.apply(draw_seed.apply(), **options)
    return wrap(dropout_mask.forward(draw_seed.forward(), **options))


def _drop(caller: str, x: Tensor, shared: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Dropout in which the last `shared` axes are dropped together."""
    p = as_probability(caller, "p", p)
    if not training or p == 0:
        return x
    return deliver(caller, _dropped(as_float(caller, x), shared, p), x if inplace else None, fresh=True)


def _dropped(x: Tensor, shared: int, p: float) -> Tensor:
    kept = _kept(x, x.shape[: x.ndim - shared] + (1,) * shared, p)
    return _dropout.apply(x, kept, scale=1 / (1 - p) if p < 1 else 0.0)


def dropout(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the rest by `1 - p`."""
    return _drop("dropout", as_tensor(input, "dropout"), 0, p, training, inplace)


def _drop_channels(rank: int, input: ArrayLike, p: float, training: bool, inplace: bool) -> Tensor:
    caller = f"dropout{rank}d"
    x = as_tensor(input, caller)
    if x.ndim not in (rank + 1, rank + 2):
        axes = ", ".join("DHW"[-rank:])
        raise RuntimeError(f"{caller}: expected input of shape (N, C, {axes}) or (C, {axes}), got {x.shape}")
    return _drop(caller, x, rank, p, training, inplace)


def dropout1d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, W) or (C, W)."""
    return _drop_channels(1, input, p, training, inplace)


def dropout2d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, three axes are read as (N, C, W)."""
    x = as_tensor(input, "dropout2d")
    if x.ndim not in (2, 3, 4):
        raise RuntimeError(f"dropout2d: expected input of shape (N, C, H, W), got {x.shape}")
    return _drop("dropout2d", x, x.ndim - 2, p, training, inplace)


def dropout3d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop_channels(3, input, p, training, inplace)


def alpha_dropout(input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    x = as_tensor(input, "alpha_dropout")
    return _alpha_drop("alpha_dropout", x, x.shape, p, training, inplace)


def feature_alpha_dropout(
    input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    x = as_tensor(input, "feature_alpha_dropout")
    if x.ndim < 2:
        raise RuntimeError(f"feature_alpha_dropout: expected input of shape (N, C, ...), got {x.shape}")
    return _alpha_drop("feature_alpha_dropout", x, x.shape[:2] + (1,) * (x.ndim - 2), p, training, inplace)


def _alpha_drop(caller: str, x: Tensor, mask_shape: Shape, p: float, training: bool, inplace: bool) -> Tensor:
    p = as_probability(caller, "p", p)
    if not training or p == 0:
        return x
    scale = 1 / math.sqrt((1 - p) * (1 + p * _FLOOR**2)) if p < 1 else 0.0
    y = _alpha_dropout.apply(as_float(caller, x), _kept(x, mask_shape, p), scale=scale, centre=p * _FLOOR)
    return deliver(caller, y, x if inplace else None)


class _Dropout(Module):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = as_probability(type(self).__name__, "p", p), inplace


class Dropout(_Dropout):
    """`dropout` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`dropout1d` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`dropout2d` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """`dropout3d` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_Dropout):
    """`alpha_dropout` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_Dropout):
    """`feature_alpha_dropout` as a layer, which does nothing after `eval()`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return feature_alpha_dropout(input, self.p, self.training, self.inplace)
