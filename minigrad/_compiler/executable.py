"""The one entry to the back ends: pure steps in, a function of raw arrays out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._compiler.fused import chains, groups
from minigrad._compiler.fused.fused_op import FusedOp
from minigrad._compiler.simplify import simplify
from minigrad._graph.graph import Step, Value
from minigrad._graph.program import Program

# A fused kernel on the CPU takes as long to start as a few steps on this many elements.
FEWEST_ELEMENTS = 8192


class Executable(Program):
    """Called with a list of the inputs' arrays, which it empties, it returns a list of the outputs'."""

    @property
    def kernels(self) -> list[FusedOp]:
        return [step.function for step in self.steps if isinstance(step.function, FusedOp)]

    @property
    def saves(self) -> float:
        """Roughly how many microseconds less it takes than its steps would with their usual kernels."""
        return sum(getattr(step.function, "saves", 0.0) for step in self.steps)

    def describe(self) -> list[str]:
        """Lines for `explain`."""
        found = Counter(kernel.describe() for kernel in self.kernels)
        lines = [text if times == 1 else f"{times} times, {text}" for text, times in found.items()]
        others = len(self.steps) - found.total()
        return lines + [f"{others} step{'s run' if others > 1 else ' runs'} with the usual kernels"] * bool(
            others
        )


def build(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> Executable:
    """Compile the `steps` that lead from `inputs` and `constants` to `outputs`. It changes none of them.

    An output is fresh memory, unless the steps make it a view or it is itself an input or a constant.
    """
    steps, outputs, constants = simplify(inputs, steps, outputs, constants)
    steps = groups.fuse(steps, outputs, 1 if dispatch.current().any_size else FEWEST_ELEMENTS)
    return Executable(inputs, chains.fuse(steps, outputs), outputs, constants)
