"""Norms under `vmap`. Each example has its own statistics."""

from __future__ import annotations

from typing import Any

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import FLOAT64, Shape
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.axes import shift_axes, shifted
from minigrad._graph.batching.call import Call, batching, reshaped
from minigrad._graph.batching.folding import fold, folding, unfold
from minigrad._graph.batching.writes import per_example
from minigrad.nn._normalization import batch_norm, local_response, unit_vectors
from minigrad.nn._normalization.standardize import _tracked_spread, standardize, standardize_backward

batching(unit_vectors.unit_vectors, unit_vectors._unit_vectors_backward, _tracked_spread)(shift_axes)
batching(local_response.local_response)(folding([0]))
batching(local_response._local_response_backward)(folding([0, 0]))


def _free_axis(call: Call, axes: Shape) -> int | None:
    """An axis along which the groups lie side by side, for the batch to join. One group has none."""
    return next((axis for axis in range(len(call.shape(0))) if axis not in axes), None)


def _parameter(call: Call, position: int, affine: Shape) -> Any:
    """A weight or a bias, ready to broadcast against the batch of the first input."""
    if not call.mapped[position]:
        return widen(reshaped(call.inputs[position], *affine))
    padding = (1,) * (len(call.shape(0)) - len(affine))
    return widen(reshaped(call.inputs[position], call.size, *padding, *affine))


@standardize.batching
def _(call: Call, x: Tensor, weight: Any, bias: Any, *, affine: Shape = (), **options: Any) -> Any:
    if (axis := _free_axis(call, options["axes"])) is None:
        options["axes"] = shifted(options["axes"])
        return call.vmap(lambda x, *others: call.apply(x[None], *others, affine=affine, **options))
    padded = (1,) * (len(call.shape(0)) - len(affine)) + affine
    if call.only(0) and (padded[axis] == 1 or (weight is None and bias is None)):
        y, moments = call.apply(fold(call, 0, axis), weight, bias, affine=affine, **options)
        return unfold(call, y, axis), unfold(call, moments, axis + 1)
    y, moments = call.apply(widen(fold(call, 0, axis)), None, None, **options)
    y = unfold(call, y, axis)
    y = y if weight is None else y * _parameter(call, 1, affine)
    y = y if bias is None else y + _parameter(call, 2, affine)
    return cast(y, x.dtype), unfold(call, moments, axis + 1)


@batching(standardize_backward)
def _(
    call: Call, g: Tensor, x: Tensor, weight: Any, moments: Tensor, *, affine: Shape, **options: Any
) -> Any:
    """The fused step sums over all its samples for the parameters, so it gives only the input's gradient."""
    if (axis := _free_axis(call, options["axes"])) is None:
        options["axes"] = shifted(options["axes"])
        return call.vmap(
            lambda g, x, w, moments: call.apply(
                g[None], x[None], w, moments[:, None], affine=affine, **options
            )
        )
    g, inputs = widen(call.full(0)), widen(fold(call, 1, axis))
    scaled = g if weight is None else g * _parameter(call, 2, call.shape(2))
    scaled = fold(Call(standardize, [scaled], [True], call.size, ()), 0, axis)
    (dx,) = call.apply(scaled, inputs, None, fold(call, 3, axis + 1), affine=(), **options)
    dx = cast(unfold(call, dx, axis), x.dtype)
    if not affine:
        return dx
    scores = unfold(call, standardize.apply(inputs, None, None, **options), axis)
    padded = (1,) * (g.ndim - 1 - len(affine)) + affine
    axes = tuple([axis for axis, size in enumerate(padded, 1) if size == 1])
    return dx, *(cast(terms.sum(axes, dtype=FLOAT64), g.dtype) for terms in (g * scores, g))


def _with_own_statistics(call: Call, *inputs: Any, eps: float) -> Tensor:
    """The examples are more channels."""
    (y,) = call.apply(fold(call, 0, 1), *(fold(call, i) for i in range(1, len(inputs))), eps=eps)
    return unfold(call, y, 1)


batch_norm._frozen_norm.batching(folding([0, None, None, None, None], otherwise=_with_own_statistics))

_STATISTICS = "a running statistic (use eval(), track_running_stats=False or GroupNorm), which"
per_example(batch_norm._update, lambda _, running, *others: [*running, others[-1]], _STATISTICS)
per_example(batch_norm._count_batch, lambda batches: [batches], _STATISTICS)
