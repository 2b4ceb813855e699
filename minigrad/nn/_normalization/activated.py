"""Batch norm after `eval()` and the activation that follows it, in one pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad._base.dispatch import overridable, resolve
from minigrad._base.dtypes import FLOAT32, Array
from minigrad._core.plans import run_prepared
from minigrad._core.tensor import Tensor
from minigrad.nn._activation.modules import Hardswish, ReLU6, SiLU
from minigrad.nn._activation.piecewise import _hardswish, _hardtanh
from minigrad.nn._activation.relu_softmax import ReLU, _relu
from minigrad.nn._activation.smooth import _silu
from minigrad.nn._module.fusion import fuses, is_stock, note_stock
from minigrad.nn._normalization.batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d, _frozen_norm

_NAMES = {ReLU: "relu", ReLU6: "relu6", Hardswish: "hardswish", SiLU: "silu"}
note_stock(*_NAMES)


@overridable
def _activated_norm(
    x: Array, mean: Array, var: Array, weight: Array, bias: Array, *, eps: float, activation: str
) -> Array:
    y = _frozen_norm.forward(x, mean, var, weight, bias, eps=eps)
    if activation == "relu6":
        return _hardtanh.forward(y, low=0.0, high=6.0)
    return {"relu": _relu, "hardswish": _hardswish, "silu": _silu}[activation].forward(y)


def _prepare(option: tuple[Any, ...], x: Array, *terms: Array) -> Callable[..., Array] | None:
    layouts, eps, activation = option
    if x is None or x.dtype != FLOAT32 or x.ndim not in map(len, layouts) or not eps > 0:
        return None
    if any(each is None or (each.dtype, each.shape) != (x.dtype, x.shape[1:2]) for each in terms):
        return None
    if activation is None:
        return resolve(_frozen_norm.forward, x, *terms, eps=eps)
    return resolve(_activated_norm, x, *terms, eps=eps, activation=activation)


@fuses(BatchNorm1d, BatchNorm2d, BatchNorm3d)
def _(norm: Any, input: Any, following: Any) -> tuple[Tensor, bool] | None:
    """Anything out of the ordinary is left to the layers, and to their errors."""
    if norm.training or type(norm.eps) is not float:
        return None
    activation = _NAMES.get(type(following)) if is_stock(following) else None
    y = run_prepared(
        _prepare, input, norm.running_mean, norm.running_var, norm.weight, norm.bias,
        option=(norm._layouts, norm.eps, activation),
    )  # fmt: skip
    return None if y is None else (y, activation is not None)
