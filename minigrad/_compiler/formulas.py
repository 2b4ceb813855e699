"""The formulas for a chain of elementwise steps and for its gradients, from the ops' own code."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.dtypes import accumulator
from minigrad._compiler import saving
from minigrad._compiler.symbols import BOOL, Builder, Formula, Symbol, Unfusable
from minigrad._core.accumulate import Selected
from minigrad._core.backward import carry_mask
from minigrad._core.op import Op
from minigrad._core.overflow import guarded, needing_guards
from minigrad._core.tape import Node
from minigrad._graph import Step, Value


def guard_overflows(steps: Sequence[Step]) -> None:
    """As `_core.overflow.guard_overflows`, over the tape that the steps would leave."""
    nodes: dict[Value, Node] = {}
    owners: dict[Node, Step] = {}
    for step in steps:
        op: Any = step.function
        if isinstance(op, Op):
            edges = tuple((nodes[x], rule, name) for x, rule, name in saving.links(step) if x in nodes)
            node = nodes[step.results[0]] = Node(op, edges, saving.saved(step)[0], {}, (), BOOL)
            owners[node] = step
    for node in needing_guards(list(owners)[::-1]):
        owners[node].function = guarded(node.op)


def _compute(builder: Builder, steps: Sequence[Step]) -> dict[Value, Symbol]:
    symbols: dict[Value, Symbol] = {}
    for step in steps:
        for x in step.operands:
            if x not in symbols:
                symbols[x] = builder.input(x, x.dtype)
        op: Any = step.function
        result = op.forward(
            *(symbols[x].copy() if type(x) is Value else x for x in step.args), **step.options
        )
        if not isinstance(result, Symbol) or result.dtype != step.results[0].dtype:
            raise Unfusable
        symbols[step.results[0]] = result
    return symbols


def forward(steps: Sequence[Step]) -> Formula:
    """The last step's result. The inputs are keyed by their values."""
    builder = Builder()
    with np.errstate(all="ignore"):
        return builder.formula([_compute(builder, steps)[steps[-1].results[0]]])


class _Total:
    """`_core.accumulate.Sum`, for one element."""

    def __init__(self, value: Value, broadcast: bool) -> None:
        self.value, self.broadcast = value, broadcast
        self.total: Any = None
        self.mask: Any = None

    def add(self, grad: Symbol, mask: Symbol | None) -> None:
        first = self.total is None
        self.mask = mask if first or mask is None else None if self.mask is None else self.mask | mask
        if self.broadcast:  # it is narrowed only after the sum over the broadcast
            grad = cast(grad, np.promote_types(accumulator(grad.dtype), accumulator(self.value.dtype)))
        elif not first or grad.dtype != self.value.dtype:
            grad = cast(grad, accumulator(self.value.dtype))
        self.total = (
            grad if first else cast(self.total, np.promote_types(self.total.dtype, grad.dtype)) + grad
        )


def backward(
    steps: Sequence[Step],
    stored: bool,
    masked: bool,
    wanted: Sequence[Value],
    masks_wanted: Collection[Value],
) -> tuple[Formula, list[tuple[Value, bool]]]:
    """The gradients of the operands `wanted`, given the input "g" and, if `masked`, "mask".

    It may read the last step's result if that is `stored`. With it comes, for each output, the operand
    that it belongs to and whether it is that gradient's mask.
    """
    builder, root = Builder(), steps[-1].results[0]
    with np.errstate(all="ignore"):
        symbols = _compute(builder, steps)
        if stored and root in saving.held(steps[-1]):  # then reading it is cheaper than computing it again
            symbols[root] = builder.input(root, root.dtype)
        totals = {root: _Total(root, False)}
        totals[root].add(builder.input("g", root.dtype), builder.input("mask", BOOL) if masked else None)
        for step in reversed(steps):
            if (total := totals.get(step.results[0])) is None:
                continue
            plain, arrays = saving.saved(step)
            if any(name.endswith("_shape") for name in plain):
                raise Unfusable
            saved = plain | {name: symbols[value].astype(dtype) for name, (value, dtype) in arrays.items()}
            for operand, rule, _ in saving.links(step):
                grad, mask = rule(total.total.astype(total.value.dtype), saved), None
                if total.mask is not None:
                    grad, mask = carry_mask(step.function, rule, saved, grad, total.mask)  # type: ignore[arg-type]
                elif isinstance(grad, Selected):
                    grad, mask = grad
                if not isinstance(grad, Symbol) or not isinstance(mask, Symbol | None):
                    raise Unfusable
                totals.setdefault(operand, _Total(operand, operand.shape != root.shape)).add(grad, mask)
    outputs = {(x, False): totals[x].total for x in wanted if x in totals}
    outputs |= {(x, True): totals[x].mask for x in masks_wanted if x in totals and totals[x].mask is not None}
    return builder.formula(list(outputs.values())), list(outputs)
