"""Attention under `vmap`: the batch is one more leading axis."""

from __future__ import annotations

from typing import Any

from minigrad._graph.batching.call import Call, batching, reshaped
from minigrad.nn._attention.blocked import blocked_attention
from minigrad.nn._attention.ops import _attention_backward, attention, attention_weights


def _leading(call: Call, inputs: tuple[Any, ...], masks: int, options: dict[str, Any]) -> Any:
    """The last `masks` inputs only broadcast against the scores, so the others have the batch in full."""
    rank, first = max(len(call.shape(i)) for i in range(len(inputs))), len(inputs) - masks
    full = [
        reshaped(call.full(i), call.size, *(1,) * (rank - len(call.shape(i))), *call.shape(i))
        for i in range(first)
    ]
    return call.apply(*full, *[call.aligned(i, rank) for i in range(first, len(inputs))], **options)


@batching(attention, _attention_backward)
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    return _leading(call, inputs, 3, options)


@blocked_attention.batching
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    if inputs[-1] is not None:  # a seed numbers the pairs of one example
        return NotImplemented
    out, statistics = _leading(call, inputs, 3, options)
    if not (wanted := call.examples[1].size):
        return out, statistics[:0]
    return (out, statistics) if statistics.size == call.size * wanted else NotImplemented


@attention_weights.batching
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    return _leading(call, inputs, 2, options)
