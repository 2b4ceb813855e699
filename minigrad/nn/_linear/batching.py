"""Linear layers and embeddings under `vmap`."""

from __future__ import annotations

from typing import Any

from minigrad import _ops
from minigrad._base.casting import cast, widen
from minigrad._core.modes import GradMode
from minigrad._core.operands import is_tracked
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call, batching, elementwise, moved, regrouped, reshaped
from minigrad._graph.batching.folding import fold, folding, unfold
from minigrad._graph.batching.products import stacked_product
from minigrad._graph.batching.writes import per_example
from minigrad.nn._linear import embedding, linear, narrow


def _with_own_weights(call: Call, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    if not call.mapped[0]:  # more outputs from the same input
        return unfold(call, call.apply(x, fold(call, 1), fold(call, 2))[0], 1)
    with GradMode(is_tracked((x, weight))):  # a model's products go to the kernels, as `linear` does
        y = stacked_product(x, moved(weight, -1, -2))
    return y if bias is None else y + call.aligned(2, 2)


linear._linear.batching(folding([0, None, None], otherwise=_with_own_weights))
batching(linear._linear_input_grad)(folding([0, None], otherwise=lambda _, g, w: stacked_product(g, w)))
narrow.narrow_linear.batching(folding([0, None, None, None]))
batching(narrow._narrow_linear_input_grad)(folding([0, None, None]))


@batching(linear._linear_weight_grad)
def _(call: Call, g: Tensor, x: Tensor) -> Any:
    if call.shape(0)[0] == 1:  # one row each, whose transpose is a reshape
        return stacked_product(regrouped(g, *g.shape[:-2], g.shape[-1], 1), x)
    return stacked_product(moved(g, -1, -2), x)


@batching(linear.channel_sum)
def _(call: Call, g: Tensor) -> Any:
    return cast(widen(g).sum((1, *range(3, g.ndim))), g.dtype)


def _own_rows(call: Call, position: int, rows: int) -> Tensor:
    """Ids as rows of one table, in which each example's table follows the last."""
    ids = call.full(position)
    starts = _ops.arange(call.size, device=ids.device) * rows
    return _ops.add(ids, reshaped(starts, call.size, *(1,) * (ids.ndim - 1)))


@batching(embedding._embedding, embedding._sparse_embedding)
def _(call: Call, weight: Tensor, ids: Tensor, *, padding: int | None, by_frequency: bool) -> Any:
    if not call.mapped[0]:
        # Frequencies are counted in each example, and a table for each would take too much memory.
        counting = by_frequency and weight.requires_grad
        return NotImplemented if counting else call.apply(weight, ids, padding=padding, by_frequency=False)
    rows = _own_rows(call, 1, weight.shape[1])
    y = embedding._embedding.apply(fold(call, 0), rows, padding=None, by_frequency=by_frequency)
    if padding is None or not y.requires_grad:
        return y
    return _ops.where((ids == padding)[..., None], y.detach(), y)


@embedding._sum_by_id.batching
def _(call: Call, values: Tensor, ids: Tensor, *, rows: int, padding: int | None) -> Any:
    if padding is not None:
        values = _ops.where((call.full(1) != padding)[..., None], values, values.dtype.type(0))
    else:
        values = call.full(0)
    places = _own_rows(call, 1, rows).reshape(-1)
    return call.apply(
        reshaped(values, len(places), values.shape[-1]), places, rows=call.size * rows, padding=None
    )


@embedding._counts.batching
def _(call: Call, ids: Tensor, *, rows: int) -> Any:
    return call.apply(_own_rows(call, 0, rows).reshape(-1), rows=call.size * rows)


embedding._one_hot.batching(elementwise)
per_example(embedding._shorten_rows, lambda weight, *_: [weight], "the table that max_norm changes")
