"""Batch norm, in training and in inference.

cuDNN works in float32, so it cannot be right for a channel whose mean dwarfs its spread or whose squares
overflow. Asking whether there is one would stall the GPU. So each call is followed by a kernel of
fixup_batch_norm.cu, which redoes those channels in float64 and does not touch the data of the others.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minigrad._base.casting import widen
from minigrad._base.channels_last import is_channels_last
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, Array, DType, Shape
from minigrad._kernels.cuda.launch import Kernel, per_item, per_row
from minigrad._kernels.cudnn import api, descriptors, layout
from minigrad._kernels.cudnn.library import Library
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings

TITLE = "batch norms"
KERNELS = ("standardize", "standardize_backward", "standardize_by")

_fixup_training = Kernel("fixup_batch_norm.cu", "fixup_training")
_fixup_inference = Kernel("fixup_batch_norm.cu", "fixup_inference")
_fixup_backward = Kernel("fixup_batch_norm.cu", "fixup_backward")
_invert_spread = Kernel("fixup_batch_norm.cu", "invert_spread")


class Kind(NamedTuple):
    dtype: DType
    training: bool
    channels_last: bool
    flat: bool  # whether there is one value for each sample and channel
    tf32: bool = False


def kind_of(name: str, switches: Settings, *arrays: Array, **options: Any) -> Kind:
    x = arrays[1 if name == "standardize_backward" else 0]
    return Kind(x.dtype, name != "standardize_by", is_channels_last(x), math.prod(x.shape[2:]) == 1)


def verify(self_test: SelfTest, kind: Kind) -> None:
    shape = (6, 8, 1) if kind.flat else (3, 8, 5)
    x, g = (self_test.sample(shape, kind.dtype, channels_last=kind.channels_last) for _ in range(2))
    weight, bias = (self_test.sample((8, 1), kind.dtype) for _ in range(2))
    eps = 0.25  # large enough to show
    if kind.training:
        options = {"axes": (0, 2), "eps": eps, "center": True}
        moments = self_test.compare("standardize", x, weight, bias, **options)[1]
        moments[0] += 0.5  # after inference the moments are not the batch's own, and have to be believed
        moments[2] *= 1.5
        self_test.compare("standardize_backward", g, x, weight, moments, affine=weight.shape, **options)
    else:
        mean, var = (self_test.sample((8, 1), FLOAT32) for _ in range(2))
        self_test.compare("standardize_by", x, mean, abs(var), weight, bias, eps=eps)


class _Batch:
    """Any (N, C, ...) as the image (N, C, rest, 1), in the terms of cuDNN and of the fix-up kernels."""

    def __init__(self, library: Library, kind: Kind, x: Array) -> None:
        (samples, channels), rest = x.shape[:2], math.prod(x.shape[2:])
        self.channels, self.last = channels, kind.channels_last
        self.whole = descriptors.tensor(library, x.dtype, (samples, channels, rest, 1), self.last)
        self.per_channel = descriptors.tensor(library, FLOAT32, (1, channels, 1, 1))
        self.grid = per_row(channels, samples * rest)
        self.sizes = (channels, samples * rest, 1 if self.last else rest)

    def memory(self, x: Array) -> Array:
        return layout.in_memory_order(layout.arranged(x, self.last), self.last)

    def vector(self, values: Array, default: float = 0.0) -> Array:
        if values is None:
            return cupy().full(self.channels, default, FLOAT32)
        return layout.arranged(widen(values).reshape(self.channels))


def standardize(
    library: Library, kind: Kind, x: Array, weight: Array, bias: Array, *, eps: float, **_: Any
) -> tuple[Array, Array]:
    batch, (one, zero) = _Batch(library, kind, x), descriptors.one_and_zero(x.dtype)
    y = layout.empty(x, x.shape, batch.last)
    moments = cupy().empty((3, 1, batch.channels) + (1,) * (x.ndim - 2), FLOAT32)
    x, out, weight, bias = batch.memory(x), batch.memory(y), batch.vector(weight, 1.0), batch.vector(bias)
    # Running statistics that move all the way are the batch's own, and unlike the saved ones leave out eps.
    mean, var = cupy().zeros((2, -(-batch.channels // 4) * 4), FLOAT32)[:, : batch.channels]  # both aligned
    library.run(
        "batchNormalizationForwardTraining", api.BATCHNORM_SPATIAL, one, zero, batch.whole, x, batch.whole,
        out, batch.per_channel, weight, bias, 1.0, mean, var, eps, None, None,
    )  # fmt: skip
    _fixup_training(batch.grid, x, weight, bias, mean, var, out, moments, batch.sizes, eps)
    return y, moments


def standardize_by(
    library: Library, kind: Kind, x: Array, mean: Array, var: Array, weight: Array, bias: Array, *, eps: float
) -> Array:
    batch, (one, zero) = _Batch(library, kind, x), descriptors.one_and_zero(x.dtype)
    y = layout.empty(x, x.shape, batch.last)
    x, out = batch.memory(x), batch.memory(y)
    vectors = batch.vector(weight, 1.0), batch.vector(bias), batch.vector(mean), batch.vector(var)
    library.run(
        "batchNormalizationForwardInference", api.BATCHNORM_SPATIAL, one, zero, batch.whole, x, batch.whole,
        out, batch.per_channel, *vectors, eps,
    )  # fmt: skip
    _fixup_inference(batch.grid, x, *vectors, out, batch.sizes, eps)
    return y


def standardize_backward(
    library: Library, kind: Kind, g: Array, x: Array, weight: Array, moments: Array,
    *, affine: Shape, eps: float, **_: Any,
) -> tuple[Array, ...]:  # fmt: skip
    batch, (one, zero) = _Batch(library, kind, x), descriptors.one_and_zero(x.dtype)
    dx = layout.empty(x, x.shape, batch.last)
    d_weight, d_bias = (cupy().empty(batch.channels, FLOAT32) for _ in range(2))
    g, x, out, weight = batch.memory(g), batch.memory(x), batch.memory(dx), batch.vector(weight, 1.0)
    moments = layout.arranged(moments)
    inverse_spread = cupy().empty(batch.channels, FLOAT32)
    _invert_spread(per_item(batch.channels), moments, inverse_spread, batch.channels, eps)
    library.run(
        "batchNormalizationBackward", api.BATCHNORM_SPATIAL, one, zero, one, zero, batch.whole, x,
        batch.whole, g, batch.whole, out, batch.per_channel, weight, d_weight, d_bias, eps, moments[0],
        inverse_spread,
    )  # fmt: skip
    _fixup_backward(batch.grid, g, x, weight, moments, out, d_weight, d_bias, batch.sizes, eps)
    return (dx, d_weight.reshape(affine), d_bias.reshape(affine)) if affine else (dx,)
