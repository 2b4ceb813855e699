"""Recurrent layers under `vmap`. With batched weights, and backward, the reference is batched op by op."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._graph.batching.call import Call, batching, by_reference
from minigrad._graph.batching.folding import fold, unfold
from minigrad.nn._recurrent.ops import _recurrence_by_reserve, recurrence


@recurrence.batching
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    by_cudnn = call.examples[2].dtype == np.uint8
    if not call.only(0, 1, 7):
        return NotImplemented if by_cudnn else by_reference(call, *inputs, **options)
    out, final, *residuals = call.apply(
        fold(call, 0, 1), fold(call, 1), *inputs[2:7], fold(call, 7, 1), **options
    )
    if by_cudnn:  # its bytes cannot be cut into examples, so these stand in, and the rule below ignores them
        zero = _ops.zeros((), np.uint8, device=out.device)
        residuals = [_ops.broadcast_to(zero, (call.size, *x.shape)) for x in call.examples[2:]]
    elif residuals[0].dtype == np.uint8:
        return NotImplemented
    else:
        residuals = [unfold(call, x, 1) for x in residuals]
    return unfold(call, out, 1), final, *residuals


@batching(_recurrence_by_reserve)
def _(call: Call, *inputs: Any, **options: Any) -> Any:
    reference = _recurrence_by_reserve.__wrapped__  # type: ignore[attr-defined]
    return call.vmap(lambda *given: [g for g in reference(*given, **options) if g is not None])
