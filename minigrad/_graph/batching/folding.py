"""The rule of an op whose inputs already have an axis of independent samples: the batch joins that axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call, Rule, moved, regrouped


def fold(call: Call, position: int, axis: int = 0) -> Any:
    """An input with the batch as the outer part of its `axis`. None stays None."""
    if (x := call.full(position)) is None:
        return None
    shape = (x := moved(x, 0, axis)).shape
    return regrouped(x, *shape[:axis], call.size * shape[axis + 1], *shape[axis + 2 :])


def unfold(call: Call, x: Tensor, axis: int = 0) -> Tensor:
    """The reverse of `fold`, for a result."""
    shape = x.shape
    return moved(
        regrouped(x, *shape[:axis], call.size, shape[axis] // call.size, *shape[axis + 1 :]), axis, 0
    )


def folding(
    inputs: Sequence[int | None], results: Sequence[int] = (0,), otherwise: Rule | None = None
) -> Rule:
    """A rule, from the axis of samples in each input and result. All samples share an input that has None.

    If one of those is batched, the rule is `otherwise`, or a loop.
    """

    def rule(call: Call, *given: Any, **options: Any) -> Any:
        if any(mapped and axis is None for mapped, axis in zip(call.mapped, inputs, strict=True)):
            return NotImplemented if otherwise is None else otherwise(call, *given, **options)
        folded = [given[i] if axis is None else fold(call, i, axis) for i, axis in enumerate(inputs)]
        found = call.apply(*folded, **options)
        return [unfold(call, y, axis) for y, axis in zip(found, results, strict=True)]

    return rule
