"""A tracer that also notes what the call left on the tape, which a plan has to leave there too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad._core.operands import tensors_in
from minigrad._core.overflow import needing_guards
from minigrad._core.tape import Node, Operation, history, maker
from minigrad._core.tensor import Tensor
from minigrad._graph import Step, Tracer, Value


class Spent(NamedTuple):
    """A result that a backward pass inside the call has been through, freeing what it would need again."""

    op: Operation
    sources: list[Value]


class PlanTracer(Tracer):
    def __init__(self) -> None:
        super().__init__()
        self.outside: dict[Node, Value] = {}  # the nodes of the inputs and the captured tensors
        self.tracked: set[Value] = set()  # those values
        self.spent: dict[Value, Spent] = {}
        self.on_tape: set[Value] = set()  # the other results that require gradients
        # Guards against overflow depend on the whole tape, of which a subgraph sees only a part.
        self.guarded: set[Step] = set()
        self.closed: set[Step] = set()
        self.forward: Step | None = None  # whose rules are running

    def origin(self, function: Any) -> tuple[str, str]:
        """The user's line that a step comes from, and what that called."""
        return "", ""

    def _begin(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Step:
        step = super()._begin(function, args, options)
        if (forward := self.forward) is None:
            step.place, step.caller = self.origin(function)
        else:
            name = forward.caller.removeprefix("gradient of ")
            step.place, step.caller = forward.place, name and f"gradient of {name}"
        return step

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        outer, self.forward = self.forward, self.nodes.get(node)
        try:
            super().on_rule(proceed, walk, node, g, *state)
        finally:
            self.forward = outer

    def _add(self, tensor: Tensor, step: Step | None = None, base: Value | None = None) -> Value:
        value = super()._add(tensor, step, base)
        if step is None and (node := tensor._current_node()) is not None:
            self.outside[node] = value
            self.tracked.add(value)
        return value

    def _finish(self, result: Any) -> None:
        super()._finish(result)
        if self.graph.problem is not None:
            return
        ends = {self.values[id(x)]: node for x in tensors_in(result) if (node := x._current_node())}
        ends = {x: node for x, node in ends.items() if node not in self.outside}
        order = history(ends.values(), self.started_at)
        self.guarded = {self.nodes[node] for node in needing_guards(order) if node in self.nodes}
        self.closed = {step for node, step in self.nodes.items() if not node.op.takes_constants(node)}
        # For each node: whether anything behind it was freed, and a bit for each outside node behind it.
        behind = {node: (False, 1 << bit) for bit, node in enumerate(self.outside)}
        for node in reversed(order):
            if node not in self.outside:
                freed, bits = node.saved is None, 0
                for parent, _, _ in node.edges:
                    other_freed, other_bits = behind.get(parent, (False, 0))
                    freed, bits = freed or other_freed, bits | other_bits
                behind[node] = freed, bits
        for x, node in ends.items():
            freed, bits = behind[node]
            if freed and node.finished and bits:
                sources = [source for bit, source in enumerate(self.outside.values()) if bits >> bit & 1]
                self.spent[x] = Spent(maker(node).op, sources)
            else:
                self.on_tape.add(x)
