"""An executable on a GPU, replayed as a CUDA graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigrad._base.dtypes import Array
from minigrad._compiler.cuda.capturable import launches, obstacle
from minigrad._compiler.cuda.replayed import LAUNCH_COST, Replayed
from minigrad._compiler.partition import is_view
from minigrad._graph.graph import Value
from minigrad._graph.program import Program
from minigrad._ops._shape import _reshape


class Captured:
    """The graph makes the fresh arrays. Views of them, or of inputs, are taken anew in each call."""

    def __init__(
        self, plain: Any, inputs: Sequence[Value], outputs: Sequence[Value], constants: Mapping[Value, Array]
    ) -> None:
        self.plain, self.steps, self.kernels = plain, plain.steps, plain.kernels
        makers = {x: step for step in plain.steps for x in step.results}
        fresh = dict[Value, None]()
        for x in outputs:
            while x in makers and is_view(step := makers[x]) and (x.shares or step.function is not _reshape):
                x = step.args[0]
            if x in makers:
                fresh[x] = None
        self.replayed = Replayed(Program(inputs, plain.steps, list(fresh), constants), launches(plain.steps))
        self.replayed.problem = obstacle(plain.steps)
        self.views = Program([*fresh, *inputs], plain.steps, outputs, constants)
        read = {*outputs, *(x for step in self.views.steps for x in step.operands)}
        self.viewed = [x in read for x in inputs]

    def __call__(self, arrays: list[Array]) -> list[Array]:
        if not self.replayed.is_active():
            return list(self.plain(arrays))
        viewed = [x if needed else None for x, needed in zip(arrays, self.viewed, strict=True)]
        return self.views(self.replayed(arrays) + viewed)

    @property
    def saves(self) -> float:
        return float(self.plain.saves) + LAUNCH_COST * self.replayed.launches * self.replayed.is_active()

    def describe(self) -> list[str]:
        return [*self.plain.describe(), *self.replayed.describe()]
