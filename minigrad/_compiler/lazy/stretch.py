"""A sequence of ops with the results that are wanted of it, as a function of its inputs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from minigrad import autograd
from minigrad._base import dispatch
from minigrad._base.devices import activate, cupy
from minigrad._compiler.lazy.transformed import apply_links, magnitude_order
from minigrad._compiler.lazy.trie import Link, Number
from minigrad._compiler.plan import Plan
from minigrad._compiler.tracing import PlanTracer
from minigrad._core.tensor import Tensor, wrap
from minigrad._graph.control.ops import Control

# In microseconds: to run waiting ops, for each of their inputs, and to match or to replay each of them.
_RUN_COST, _INPUT_COST, _MATCH_COST, _REPLAY_COST = 20.0, 0.7, 0.6, 4.0
# What a backward pass spends in Python on each op, which a plan that includes it does not.
_TAPE_COST = 4.0
_TRANSFORM_COST = 15.0  # likewise for an op inside a transform
_MOST_BUILDS = 4
# A transform may loop over examples or rows. This many steps take about 20 seconds to compile.
MOST_STEPS = 40_000


class _Tracer(PlanTracer):
    runs_user_code = False
    link: Link | None = None  # that is being applied

    def origin(self, function: Any) -> tuple[str, str]:
        return ("", "") if self.link is None else (self.link.place, self.link.caller)


def _as_tensor(number: Any, like: Number) -> Tensor:
    if like.device.index is None:
        return wrap(np.array(number, like.dtype))
    with activate(like.device):
        return wrap(cupy().full((), number, like.dtype))


class Version(NamedTuple):
    """A plan keeps the numbers that have never changed. Those that have always been equal share an input."""

    plan: Plan
    constants: list[Any]
    sources: list[int]  # where each number is expected: among the numbers, or after them among the constants
    variables: list[int]  # the numbers that are inputs

    def fits(self, numbers: list[Any]) -> bool:
        return not numbers or list(map((numbers + self.constants).__getitem__, self.sources)) == numbers


class Stretch:
    """It gives the results in the slots `live`, and with a `loss`, the gradients of the inputs after them."""

    def __init__(self, last: Link, live: tuple[int, ...], loss: int | None, ending: str) -> None:
        self.links, self.live, self.loss, self.ending = last.sequence(), live, loss, ending
        self.operands = [x for link in self.links for x in link.args if type(x) is Number]
        self.version: Version | None = None  # replaced whole, since other threads may be running it
        self.problem: str | None = None
        if magnitude_order(self.links) + (loss is not None) > 3:  # see `_core.backward._limit`
            self.problem = "it takes a fourth derivative of a magnitude, which only eager code has at 0"
        self.length = sum(getattr(link.op, "ops", 1) for link in self.links)
        self.is_one_op = self.length == 1 and loss is None and not isinstance(last.op, Control)
        self.graded: list[int] = []  # the inputs that get a gradient
        self.runs = self.calls = self.latest_call = self.builds = 0

    @property
    def every_link(self) -> list[Link]:
        """With those inside transforms."""
        found = list(self.links)
        for link in found:
            found += getattr(link.op, "links", ())
        return found

    def __call__(self, version: Version | None, inputs: list[Tensor], numbers: list[Any]) -> list[Tensor]:
        if version is None:
            return self.replay(inputs, numbers)
        plan, variables = version.plan, [_as_tensor(numbers[i], self.operands[i]) for i in version.variables]
        try:
            return (plan.direct or plan)(inputs + variables)
        except Exception as error:
            # Nothing outside has changed, so the ops can show whether the error is theirs.
            results = self.replay(inputs, numbers)
            self._give_up(error)
            return results

    def gain(self, version: Version | None, inputs: int) -> float:
        """Roughly how many microseconds a run saves against eager code, which may be fewer than none."""
        cost = _RUN_COST + _INPUT_COST * inputs
        if version is None:
            return -cost - _REPLAY_COST * self.length
        each = -_MATCH_COST if self.loss is None else _TAPE_COST
        return (
            version.plan.saves
            - cost
            + each * len(self.links)
            + _TRANSFORM_COST * (self.length - len(self.links))
        )

    def replay(self, inputs: list[Tensor], numbers: list[Any]) -> list[Tensor]:
        """Run the ops one by one."""
        values = {-position: x for position, x in enumerate(inputs, 1)}
        apply_links(self.links, values, numbers, {*self.live, self.loss})  # type: ignore[arg-type]
        found = [values[slot] for slot in self.live]
        if self.loss is None:
            return found
        tracked = [i for i, x in enumerate(inputs) if x._node is not None]
        gradients = autograd.grad(values[self.loss], [inputs[i] for i in tracked], allow_unused=True)
        self.graded = [i for i, g in zip(tracked, gradients, strict=True) if g is not None]
        return found + [g for g in gradients if g is not None]

    def compile(self, inputs: list[Tensor], numbers: list[Any], steady: Collection[Any]) -> Version | None:
        """Trace the ops, and plan them. At first, the numbers that are among the `steady` are constants."""
        sources = self._sources(numbers, steady)
        variables = [i for i, source in enumerate(sources) if source == i]
        tensors = {i: _as_tensor(numbers[i], self.operands[i]) for i in variables}
        given = [tensors.get(source, x) for source, x in zip(sources, numbers, strict=True)]
        self.builds += 1
        tracer = _Tracer()
        tracer.run(lambda *_: self.replay(inputs, given), (inputs, list(tensors.values())), {})
        if tracer.graph.problem is not None or tracer.graph.captured:
            self.version, self.problem = None, "one of its ops or gradients cannot be traced"
            return None
        if len(tracer.graph.steps) > MOST_STEPS:
            self.version, self.problem = None, "it has too many steps to compile"
            return None
        try:
            self.version = version = Version(Plan(tracer), list(numbers), sources, variables)
        except Exception as error:
            self._give_up(error)
            return None
        return version

    def _sources(self, numbers: list[Any], steady: Collection[Any]) -> list[int]:
        count, old, sources = len(numbers), self.version, []
        firsts: dict[Any, int] = {}
        for i, (x, like) in enumerate(zip(numbers, self.operands, strict=True)):
            before = count if old is None else min(old.sources[i], count)
            constant = x in steady if old is None else before == count and old.constants[i] == x
            # Numbers that keep parting ways, or starting to change, all get inputs of their own.
            if self.builds >= _MOST_BUILDS:
                sources.append(i)
            else:
                kind = before, type(x), x, like.dtype, like.device
                sources.append(count + i if constant and x == x else firsts.setdefault(kind, i))
        return sources

    def _give_up(self, error: Exception) -> None:
        if dispatch.current().check:
            raise error
        self.version, self.problem = None, f"compiling failed with {type(error).__name__}: {error}"
