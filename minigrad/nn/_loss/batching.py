"""Losses under `vmap`. A fused reduction covers all its rows, so it is taken apart again."""

from __future__ import annotations

from typing import Any

from minigrad import _ops
from minigrad._base.casting import cast, widen
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.axes import shift_axes, shifted
from minigrad._graph.batching.call import Call, batching, elementwise
from minigrad._graph.batching.folding import folding
from minigrad._graph.batching.products import trailing_axes
from minigrad.nn._loss import base, cross_entropy, ctc, distance_ops, elementwise_ops, output_layers

batching(cross_entropy._softmax_cross_entropy)(folding([0, 0, None], [0, 0, 0]))
batching(cross_entropy._softmax_cross_entropy_backward)(folding([0, 0, 0, None, 0]))
batching(cross_entropy._label_weights)(folding([0, None], [0, 0]))
batching(cross_entropy._pick)(folding([0, 0]))
batching(cross_entropy._counted, elementwise_ops._penalty_backward)(elementwise)
batching(ctc._ctc)(folding([1, 0, 0, 0], [0, 1]))
batching(ctc._ctc_backward)(folding([0, 1, 0, 0, 0, 1], [1]))
batching(output_layers._softmax_output)(folding([0, 0, 0]))
batching(output_layers._regression_output, output_layers._svm_output)(elementwise)
batching(distance_ops.cosine)(shift_axes)
batching(distance_ops.euclidean)(trailing_axes)


def _each_sum(x: Tensor) -> Tensor:
    return x.sum(tuple(range(1, x.ndim)))


@base._average.batching
def _(call: Call, losses: Tensor, counts: Tensor) -> Any:
    total = _each_sum(call.full(1))
    return _each_sum(call.full(0)) / (total + (total == 0))


@cross_entropy._charge_all.batching
def _(call: Call, scores: Tensor, labels: Tensor, *, ignore_index: int, mean: bool) -> Any:
    counted = call.full(1) != ignore_index
    picked = _ops.take_along_axis(call.full(0), (labels * counted)[..., None], 2)[..., 0]
    total = 0 - _ops.where(counted, widen(picked), 0).sum(1)
    return total / _ops.maximum(counted.sum(1), 1).astype(total.dtype) if mean else total


@elementwise_ops._total_penalty.batching
def _(call: Call, x: Tensor, t: Tensor, *, count: float, **options: Any) -> Any:
    rank = max(len(call.shape(0)), len(call.shape(1)))
    losses = elementwise_ops.penalty.apply(
        *_ops.broadcast_arrays(call.aligned(0, rank), call.aligned(1, rank)), **options
    )
    if count == 1 or not losses.size:
        return _each_sum(losses)
    # A mean does not overflow where the sum would.
    return cast(losses.mean(tuple(range(1, rank + 1))) * (losses.size // call.size / count), x.dtype)


@batching(distance_ops._cosine_backward)
def _(call: Call, *inputs: Tensor, axis: int, eps: float) -> Any:
    return call.apply(*map(call.full, range(3)), axis=shifted(axis), eps=eps)
