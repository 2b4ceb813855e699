"""Which calls go to cuDNN. It takes them only once it has passed a self-test: see `cudnn.guarded`."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, FLOATS, HALVES, Array, DType, Shape
from minigrad._kernels.cudnn import api, settings

# cuDNN counts elements in 32 bits.
_TOO_MANY = 1 << 31
_TOO_LARGE = "too large for cuDNN"
_FEWEST_POSITIONS = 64


@functools.cache
def _guarded() -> ModuleType:
    with dispatch.loading:
        return importlib.import_module("minigrad._kernels.cudnn.guarded")


def _register(name: str, dtypes: Collection[DType], unsuited: Callable[..., str | None]) -> None:
    def refuses(*arrays: Array, **options: Any) -> str | None:
        if not settings.current().enabled:
            return "cuDNN is turned off"
        if not all(0 < x.size < _TOO_MANY for x in arrays if x is not None):
            return f"empty, or {_TOO_LARGE}"
        return unsuited(*arrays, **options) or _guarded().refusal(name, arrays, options)

    dispatch.register(name, "cuda", f"minigrad._kernels.cudnn.entries:{name}", dtypes=dtypes, refuses=refuses)


def _mixed(*arrays: Array) -> str | None:
    return "cuDNN takes one dtype" if len({x.dtype for x in arrays if x is not None}) > 1 else None


def _windows(size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, **_: Any) -> Shape:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple((n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes)


def _convolution(x: Shape, y: Shape) -> str | None:
    if len(x) not in (4, 5):
        return "cuDNN takes 2 or 3 spatial axes"
    if min(*x, *y) < 1 or max(math.prod(x), math.prod(y)) >= _TOO_MANY:
        return f"empty, or {_TOO_LARGE}"
    return None


def _conv(x: Array, weight: Array, bias: Array, **window: Any) -> str | None:
    y = (len(x), len(weight), *_windows(x.shape[2:], weight.shape[2:], **window))
    return _mixed(x, weight, bias) or _convolution(x.shape, y)


def _conv_input_grad(dy: Array, weight: Array, *bias: Array, input_size: Shape, **window: Any) -> str | None:
    x = (len(dy), weight.shape[1] * window["groups"], *input_size)
    return _mixed(dy, weight, *bias) or _convolution(x, dy.shape)


def _conv_weight_grad(dy: Array, x: Array, **_: Any) -> str | None:
    return _mixed(dy, x) or _convolution(x.shape, dy.shape)


def _per_channel(x: Array, *parameters: Array) -> str | None:
    shape = x.shape[1:2] + (1,) * (x.ndim - 2)
    if x.ndim < 2 or any(p is not None and (p.shape != shape or p.dtype == FLOAT64) for p in parameters):
        return "not a batch norm"
    # Beyond this, cuDNN is known to fail.
    return _TOO_LARGE if len(x) > 65535 else None


def _standardize(x: Array, *parameters: Array, axes: Shape, center: bool, **_: Any) -> str | None:
    if not center or axes != (0, *range(2, x.ndim)) or x.shape[1:2] == (x.size,):
        return "not a batch norm"
    return _per_channel(x, *parameters)


def _standardize_backward(g: Array, x: Array, weight: Array, moments: Array, **options: Any) -> str | None:
    if options["affine"] not in ((), moments.shape[2:]):
        return "not a batch norm"
    return _mixed(g, x) or _standardize(x, weight, **options)


def _local_response(*arrays: Array, size: int, alpha: float, beta: float, k: float) -> str | None:
    if arrays[0].dtype == FLOAT64:
        return "no kernel for float64"
    # A larger beta could raise the sum of squares out of the range.
    if size <= api.LRN_MAX_N and 0 < alpha <= 1e6 and api.LRN_MIN_BETA <= beta <= 1 and k >= api.LRN_MIN_K:
        return _mixed(*arrays)
    return "size, alpha, beta or k is outside cuDNN's range"


def _recurrence(*arrays: Array, **_: Any) -> str | None:
    x, state, w_ih, w_hh, b_ih, b_hh, w_hr, _valid = arrays[-8:]
    if len(x) == 1:
        return "one step would not repay packing the weights for cuDNN"
    if w_hr is not None and w_hr.shape[0] >= w_hr.shape[1]:
        return "cuDNN's projections must narrow"
    if math.prod(x.shape[:2]) * len(w_ih) >= _TOO_MANY:
        return _TOO_LARGE
    return _mixed(x, state, w_ih, w_hh, b_ih, b_hh, w_hr)


def _attention(*arrays: Array, bias_tracked: bool | None = None, **_: Any) -> str | None:
    q, k, v, bias, allowed, seed = arrays[-6:]
    if seed is not None:
        return "cuDNN's dropout would drop other weights than the seed's"
    if bias is not None:  # beside a bias such as -1e9, a float32 log-sum has no bits left for the scores
        return "a float mask could make cuDNN's gradients wrong"
    if q.ndim > 4 or q.shape[-1] % 8 or v.shape[-1] % 8 or max(q.shape[-1], v.shape[-1]) > 256:
        return "cuDNN takes up to 4 axes, and widths that are multiples of 8 up to 256"
    if allowed is not None and allowed.shape[-1:] != k.shape[-2:-1]:
        return "the mask is the same for every key"
    if min(q.shape[-2], k.shape[-2]) < _FEWEST_POSITIONS:
        return "so few positions would not repay building a plan for each length"
    if bias_tracked is not None and settings.current().deterministic:
        return "cuDNN's attention adds its gradients with atomics"
    return _mixed(q, k, v)


dispatch.gpu_switches.append(settings.current)
_register("conv", FLOATS, _conv)
_register("conv_input_grad", FLOATS, _conv_input_grad)
_register("conv_weight_grad", FLOATS, _conv_weight_grad)

# The norms get hard inputs right by turning to a wider dtype, and float64 has none.
_register("standardize", (FLOAT16, FLOAT32), _standardize)
_register("standardize_backward", (FLOAT16, FLOAT32), _standardize_backward)
_register("standardize_by", (FLOAT16, FLOAT32), lambda *arrays, eps: _per_channel(*arrays))
_register("local_response", FLOATS, _local_response)
_register("local_response_backward", FLOATS, _local_response)

_register("recurrence", FLOATS, _recurrence)
_register("recurrence_by_reserve", FLOATS, _recurrence)

_register("blocked_attention", HALVES, _attention)
_register("blocked_attention_backward", HALVES, _attention)
