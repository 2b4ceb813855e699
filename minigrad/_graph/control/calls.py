"""A user's `Function` in a body: an op that calls it eagerly in each trip, as do the op's rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeAlias

from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import Array
from minigrad._base.interrupts import setting
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor, describe, raw, wrap
from minigrad._core.watching import Event, watchers
from minigrad._graph import raw_reads
from minigrad._graph.batching import is_batched
from minigrad._graph.control.ops import Control, Runner
from minigrad._graph.graph import Value

Flat: TypeAlias = Callable[..., Sequence[Tensor]]


class HiddenInput(RuntimeError):
    """The function used something that its op would not know of."""


class _Guard(raw_reads.Listening):
    inside = False

    def __init__(self, name: str, strict: bool) -> None:
        self.name, self.strict = name, strict
        self.own: set[int] = set()

    def made(self, tensor: Tensor, here: bool) -> None:
        if here:
            self.own.add(id(tensor))

    def read(self, tensor: Tensor, frame: FrameType) -> None:
        if id(tensor) not in self.own and (self.strict or is_batched(tensor)):
            raise HiddenInput(f"{self.name} uses a {describe(tensor)} that is not one of its arguments")

    def give_up(self, reason: str, **details: Any) -> None:
        pass

    def grad_used(self, *details: Any) -> None:
        pass

    def on_event(self, event: Event, detail: Any) -> None:
        if event == "draw":
            raise HiddenInput(f"{self.name} draws random numbers, which its gradient would draw again")


def call_eagerly(name: str, function: Flat, arrays: Sequence[Array], *, strict: bool = False) -> list[Tensor]:
    """`function` of tensors that hold `arrays`. If `strict`, it may read no other tensor at all."""
    guard = _Guard(name, strict)
    with raw_reads.reporting_to(guard), setting(watchers, (guard,)), setting(one_step, None), GradMode(True):
        return list(function(*map(wrap, arrays)))


class EagerCall(Control):
    """`function` of tensors, with results of known forms. It has no bodies to look into."""

    def __init__(self, name: str, function: Flat, operands: list[Value], results: list[Value]) -> None:
        super().__init__(name, [], operands, results)
        self.function, self.checks = function, True

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        found = call_eagerly(self.name, self.function, arrays)
        for x, form in zip(found, self.results, strict=True):
            if x.shape != form.shape or x.dtype != form.dtype:
                raise RuntimeError(f"{self.name} gave {form} when it was traced, and {describe(x)} later")
        return list(map(raw, found))

    def dependence(self, differentiable: bool) -> list[int]:
        return [(1 << len(self.operands)) - 1] * len(self.results)

    def _restricted(self, inputs: int, outputs: int) -> tuple[Control, int]:
        return self, (1 << len(self.results)) - 1

    def derived(self, function: Flat, inputs: Sequence[Tensor], results: list[Value]) -> list[Tensor]:
        """Apply another such op, for one of this one's rules."""
        return EagerCall(self.name, function, list(map(Value, inputs)), results).invoke(*inputs)
