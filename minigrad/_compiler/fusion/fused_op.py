"""What the kernels of all devices have in common."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from minigrad._base import comparing, dispatch
from minigrad._base.dtypes import Array
from minigrad._compiler.fusion.stages import size_of
from minigrad._compiler.names import names_of
from minigrad._core.op import Op
from minigrad._graph.graph import Step, Value
from minigrad._graph.program import Program

START = 2  # roughly the microseconds to start a step


def pass_time(values: Iterable[Value]) -> float:
    """Roughly how many microseconds one pass over each of `values` takes. A small one stays in the cache."""
    sizes = (size_of(x) * x.dtype.itemsize for x in values)
    return sum(size / (50_000 if size <= 2**19 else 10_000) for size in sizes)


class FusedOp(Op):
    """A kernel in place of `steps`, which are its reference. `step` is the one that calls it."""

    def __init__(self, steps: Sequence[Step], results: Sequence[Value]) -> None:
        super().__init__(self._forward, amp="unchanged", name="fused", inputs=())
        made, given = set[Value](), dict[Value, None]()
        for step in steps:  # a product may read a value that its epilogue computes again
            given.update(dict.fromkeys(x for x in step.operands if x not in made))
            made.update(step.results)
        self.steps, self.results = steps, tuple(results)
        self.operands = tuple(given)
        self.step = Step(self, self.operands, {}, False, frozenset(), self.results, place=steps[-1].place)

    def launch(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """The results, or None to leave this call to the reference."""
        raise NotImplementedError

    @functools.cached_property
    def reference(self) -> Program:
        return Program(self.operands, self.steps, self.results, {})

    def _forward(self, *arrays: Array) -> tuple[Array, ...]:
        current = dispatch.current()
        if not current.kernels or (results := self.launch(arrays)) is None:
            with np.errstate(all="ignore"):
                return tuple(self.reference(list(arrays)))
        if current.check:
            with dispatch.settings(kernels=False, log=None), np.errstate(all="ignore"):
                plain = self.reference(list(arrays))
            call = dispatch.Call(", ".join(self.names), "a fused kernel", ())
            comparing.compare(call, tuple(results), tuple(plain))
        return tuple(results)

    def describe(self) -> str:
        largest = max((x for step in self.steps for x in (*step.results, *step.operands)), key=size_of)
        places = ", ".join(dict.fromkeys(step.place for step in self.steps if step.place))
        return f"one kernel on {largest}{f' for {places}' if places else ''}{names_of(self._working)}"

    @property
    def names(self) -> list[str]:
        return [step.name for step in self._working]

    @property
    def _working(self) -> list[Step]:
        return [step for step in self.steps if not getattr(step.function, "view", False)]

    @property
    def saves(self) -> float:
        """Roughly how many microseconds less than its steps it takes."""
        apart = [x for step in self._working for x in (*step.operands, *step.results)]
        spared = pass_time(apart) - pass_time(self.operands + self.results)
        return max(0, spared + START * (len(self.steps) - 5))
