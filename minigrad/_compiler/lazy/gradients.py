"""`autograd.grad` under `create_graph`, as an op that waits with the ops that it goes back through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad import autograd
from minigrad._compiler.lazy import stand_ins
from minigrad._compiler.lazy.pending import CLOSED, is_plain_leaf
from minigrad._compiler.lazy.session import Session
from minigrad._compiler.lazy.transformed import apply_links
from minigrad._compiler.lazy.trie import Slot
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor
from minigrad._core.watching import watchers


class Gradient:
    """From one output, its gradient or None, and the inputs, it gives the gradients that exist."""

    caller, view, derivatives = "grad", False, 1

    def __init__(self, allow_unused: bool, ops: int) -> None:
        self.allow_unused, self.ops = allow_unused, ops
        self.reached: list[bool] = []

    def apply_many(self, output: Tensor, seed: Tensor | None, *inputs: Tensor) -> list[Tensor]:
        found = autograd.grad(output, inputs, seed, create_graph=True, allow_unused=self.allow_unused)
        self.reached = [g is not None for g in found]
        return [g for g in found if g is not None]


def on_gradient(session: Session, operands: Sequence[Any], allow_unused: bool) -> tuple[Any, ...] | None:
    """The gradients as waiting tensors, if the whole tape that the pass would walk is still waiting."""
    pending = session.pending
    if pending.outers or watchers.get() is not session.alone or not session.is_in_charge():
        return None
    key, fresh = [Gradient, allow_unused, recording.get()], list[Tensor]()
    with pending.lock:
        if pending.link is CLOSED or not pending.describe(operands, key, fresh, []):
            return None
        nodes = [node for x in (*pending.inputs, *fresh) if (node := x._node) is not None]
        if not all(map(is_plain_leaf, nodes)) or len(set(nodes)) < len(nodes):
            return None
        if (edge := (parent := pending.link).edges.get(tuple(key))) is None:
            op = Gradient(allow_unused, parent.length)
            args = [None if x is None else Slot(pending.operand(x, fresh)) for x in operands]

            def tried(inputs: list[Tensor]) -> Any:
                values = {-position: x for position, x in enumerate(inputs, 1)}
                apply_links(parent.sequence(), values, pending.numbers, {x.number for x in args if x})
                return stand_ins.forms_of(op.apply_many(*[x and values[x.number] for x in args]))  # type: ignore[arg-type]

            if not (forms := stand_ins.tried(tried, [*pending.inputs, *fresh])):
                return None
            edge = parent.add(tuple(key), session._link(parent, op, args, {}, len(fresh), forms))
        session.effects += 1
        found = iter(pending.follow(edge, fresh, ()))
    return tuple([next(found) if reached else None for reached in edge.link.op.reached])
