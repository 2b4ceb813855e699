"""Convolution under `vmap`. Batched images are more samples, and batched weights are more groups."""

from __future__ import annotations

from typing import Any

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call, batching
from minigrad._graph.batching.folding import fold, folding, unfold
from minigrad.nn._convolution.ops import _conv, _conv_input_grad, _conv_weight_grad
from minigrad.nn._convolution.unfolding import _fold, _unfold

batching(_fold, _unfold)(folding([0]))


@batching(_conv, _conv_input_grad)
def _(call: Call, x: Tensor, weight: Tensor, bias: Any = None, *, groups: int, **options: Any) -> Any:
    if call.only(0):
        return unfold(call, call.apply(fold(call, 0), weight, bias, groups=groups, **options)[0])
    bias = None if bias is None else fold(call, 2)
    if call.op is _conv and groups == 1 and not call.mapped[0]:  # more filters on the same images
        return unfold(call, call.apply(x, fold(call, 1), bias, groups=1, **options)[0], 1)
    (y,) = call.apply(fold(call, 0, 1), fold(call, 1), bias, groups=groups * call.size, **options)
    return unfold(call, y, 1)


@op(amp="unchanged")
@overridable
def _conv_weight_grads(dy: Array, x: Array, **options: Any) -> Array:
    """The weight's gradient from each of a stack of batches. It has no gradient of its own."""
    size = len(x)
    dy, x = (a.swapaxes(0, 1).reshape(a.shape[1], size * a.shape[2], *a.shape[3:]) for a in (dy, x))
    dw = _conv_weight_grad(dy, x, groups=size, **options)
    return dw.reshape(size, len(dw) // size, *dw.shape[1:])


_conv_weight_grads.batching(folding([0, 0]))


@_conv_weight_grad.batching
def _(call: Call, dy: Tensor, x: Tensor, *, groups: int, **options: Any) -> Any:
    if groups == 1 and not call.mapped[1]:
        return call.apply(fold(call, 0, 1), x, groups=1, **options)
    if groups == 1 and not is_tracked((dy, x)):
        return _conv_weight_grads.apply(call.full(0), x, **options)
    return call.apply(fold(call, 0, 1), fold(call, 1, 1), groups=groups * call.size, **options)
