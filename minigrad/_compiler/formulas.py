"""The formula for elementwise steps, from the ops' own code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigrad._base.trees import leaves
from minigrad._compiler.symbols import Builder, Formula, Symbol, Unfusable
from minigrad._core.rules import Opaque
from minigrad._core.tensor import Tensor
from minigrad._graph import Step, Value


def formula(
    inputs: Sequence[Value],
    steps: Sequence[Step],
    outputs: Sequence[Value],
    constants: Mapping[Value, Tensor],
) -> Formula:
    """`outputs` at one element. Its inputs are keyed by their positions, and `constants` hold one number."""
    builder = Builder()
    symbols = {x: builder.input(i, x.dtype) for i, x in enumerate(inputs)}

    def symbol(x: Value) -> Symbol:
        return symbols[x] if x in symbols else builder.convert(constants[x]._array.item(), x.dtype)

    with np.errstate(all="ignore"):
        for step in steps:
            op: Any = step.function
            args = [symbol(x).copy() if type(x) is Value else x for x in step.args]
            found = op.nested(args, step.options) if type(op) is Opaque else op.forward(*args, **step.options)
            for value, result in zip(step.results, leaves(found), strict=True):
                if not isinstance(result, Symbol) or result.dtype != value.dtype:
                    raise Unfusable
                symbols[value] = result
        return builder.formula(list(map(symbol, outputs)))
