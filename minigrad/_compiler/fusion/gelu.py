"""A 16-bit layer and the tanh form of GELU after it, as one product. cuBLASLt has no other form."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

from minigrad._base.dtypes import HALVES
from minigrad._core.op import Op
from minigrad._graph.graph import Step, Value
from minigrad._ops._shape import _reshape
from minigrad.nn._activation.smooth import _gelu_tanh
from minigrad.nn._linear.linear import _linear, linear_gelu

_linear_gelu = Op(linear_gelu, amp="unchanged")


def fuse(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """Only where nothing else reads the layer's result, as a backward pass would."""
    if not any(step.function is _gelu_tanh for step in steps):
        return list(steps)
    uses = Counter([*outputs, *(x for step in steps for x in step.operands)])
    makers = {x: step for step in steps for x in step.results if uses[x] == 1}
    replaced: dict[Step, Step] = {}
    for step in steps:
        if (
            step.function is not _gelu_tanh
            or (x := step.args[0]).dtype not in HALVES
            or x.device.index is None
        ):
            continue
        while x in makers and makers[x].function is _reshape:
            x = makers[x].args[0]
        if x in makers and makers[x].function is _linear:
            replaced[makers[x]] = dataclasses.replace(makers[x], function=_linear_gelu)
            replaced[step] = dataclasses.replace(
                step, function=_reshape, options={"shape": step.args[0].shape}
            )
    return [replaced.get(step, step) for step in steps]
