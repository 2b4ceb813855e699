"""Recurrent layers under `vmap`. With batched weights, and backward, the reference is batched op by op."""

from __future__ import annotations

from typing import Any

from minigrad._graph.batching.call import Call, by_reference
from minigrad._graph.batching.folding import fold, unfold
from minigrad.nn._recurrent.ops import recurrence


@recurrence.batching
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    kept = [x.shape != (0,) for x in call.examples[2:]]  # cuDNN keeps no residuals
    if not call.only(0, 1, 7):
        return by_reference(call, *inputs, **options) if all(kept) else NotImplemented
    out, final, *residuals = call.apply(
        fold(call, 0, 1), fold(call, 1), *inputs[2:7], fold(call, 7, 1), **options
    )
    if kept != [x.shape != (0,) for x in residuals]:
        return NotImplemented
    residuals = [unfold(call, x, 1) if x.ndim > 1 else x for x in residuals]
    return unfold(call, out, 1), final, *residuals
