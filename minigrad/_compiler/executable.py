"""The one entry to the back ends: pure steps in, a function of raw arrays out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigrad._base.dtypes import Array
from minigrad._compiler import native
from minigrad._graph.graph import Step, Value, needed
from minigrad._graph.program import Program


class Executable(Program):
    """Called with a list of the inputs' arrays, which it empties, it returns a list of the outputs'."""

    def describe(self) -> list[str]:
        """Lines for `explain`."""
        return [f"{len(self.calls)} steps run with their usual kernels"]


def build(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> Executable:
    """Compile the `steps` that lead from `inputs` and `constants` to `outputs`. It changes none of them.

    An output is fresh memory, unless the steps make it a view or it is itself an input or a constant.
    """
    steps = native.group(needed(steps, outputs, {*inputs, *constants}), outputs, constants)
    return Executable(inputs, steps, outputs, constants)
