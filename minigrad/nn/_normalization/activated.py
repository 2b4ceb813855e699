"""Batch norm after `eval()` and the activation that follows it, in one pass."""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT32, Array
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor, wrap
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


@fuses(BatchNorm1d, BatchNorm2d, BatchNorm3d)
def _(norm: Any, input: Any, following: Any) -> tuple[Tensor, bool] | None:
    """Anything out of the ordinary is left to the layers, and to their errors."""
    if norm.training or type(following) not in _NAMES or not is_stock(following) or recording.get():
        return None
    if type(input) is not Tensor or type(x := input._array) is not ndarray or x.dtype != FLOAT32:
        return None
    if x.ndim not in map(len, norm._layouts) or type(norm.eps) is not float or not norm.eps > 0:
        return None
    arrays, form = [], (ndarray, x.dtype, x.shape[1:2])
    for each in norm.running_mean, norm.running_var, norm.weight, norm.bias:
        array = each._array if isinstance(each, Tensor) else None
        if array is None or (type(array), array.dtype, array.shape) != form:
            return None
        arrays.append(array)
    return wrap(_activated_norm(x, *arrays, eps=norm.eps, activation=_NAMES[type(following)])), True
