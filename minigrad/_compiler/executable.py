"""The one entry to the back ends: pure steps in, a function of raw arrays out."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._base.summation import SMALLEST_MATRIX
from minigrad._compiler import native
from minigrad._compiler.fusion import chains, gelu, groups
from minigrad._compiler.fusion.fused_op import FusedOp
from minigrad._compiler.simplify import simplify
from minigrad._core.op import Op
from minigrad._graph.control.ops import Control, pruned
from minigrad._graph.graph import Step, Value
from minigrad._graph.program import Program
from minigrad.nn._linear.linear import _linear, _linear_input_grad, planned_linear
from minigrad.nn._linear.narrow import narrow_linear

# A fused kernel on the CPU takes as long to start as a few steps on this many elements.
FEWEST_ELEMENTS = 8192
FEW_ROWS = 12


class Executable(Program):
    """Called with a list of the inputs' arrays, which it empties, it returns a list of the outputs'."""

    @property
    def kernels(self) -> list[FusedOp]:
        return [step.function for step in self.steps if isinstance(step.function, FusedOp)]

    @property
    def saves(self) -> float:
        """Roughly how many microseconds less it takes than its steps would with their usual kernels."""
        return sum(float(getattr(step.function, "saves", 0)) for step in self.steps)

    def describe(self) -> list[str]:
        """Lines for `explain`."""
        compiled = [
            x.function for x in self.steps if isinstance(x.function, FusedOp | native.Native | _BuiltControl)
        ]
        found = Counter(op.describe() for op in compiled)
        lines = [text if times == 1 else f"{times} times, {text}" for text, times in found.items()]
        others = len(self.steps) - found.total()
        if others:
            lines.append("1 step runs as usual" if others == 1 else f"{others} steps run as usual")
        return lines


class _BuiltControl(Op):
    """A loop or a branch whose bodies are compiled too."""

    def __init__(self, op: Control) -> None:
        super().__init__(
            lambda *arrays: op.run(self.bodies, arrays), amp="unchanged", name=op.name, inputs=()
        )
        self.bodies = [build(body.inputs, body.steps, body.outputs, {}) for body in op.bodies]
        self.saves = max(body.saves for body in self.bodies) * getattr(op, "length", 1)

    def describe(self) -> str:
        return "\n  ".join(
            [f"{self.name}, with", *(line for body in self.bodies for line in body.describe())]
        )


def _with_built_bodies(step: Step) -> Step:
    if not isinstance(step.function, Control) or not step.pure:
        return step
    return dataclasses.replace(step, function=_BuiltControl(step.function))


def _with_planned_layer(step: Step) -> Step:
    if step.function is not _linear and step.function is not narrow_linear:
        return step
    x, weight, *vectors = step.args
    fits = (
        x.device.index is None and 0 < x.shape[0] <= FEW_ROWS and math.prod(weight.shape) >= SMALLEST_MATRIX
    )
    if not fits or (step.function is _linear and any(each.dtype != x.dtype for each in step.operands)):
        return step
    return dataclasses.replace(step, function=planned_linear, args=(x, weight, *[None, *vectors][-2:]))


def _is_large(step: Step) -> bool:
    """A wide layer keeps its own kernel. Between two of those, fused kernels beat a native function."""
    size = max([math.prod(x.shape) for x in step.operands], default=0)
    layer = step.function is _linear or getattr(step.function, "function", None) is _linear_input_grad
    return size > native.LARGEST or (layer and size >= native.LARGEST // 2)


def build(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> Executable:
    """Compile the `steps` that lead from `inputs` and `constants` to `outputs`. It changes none of them.

    An output is fresh memory, unless the steps make it a view or it is itself an input or a constant.
    """
    steps, outputs, constants = simplify(inputs, pruned(steps, outputs), outputs, constants)
    if dispatch.current().any_size:  # so that small tests reach the fused kernels
        steps = groups.fuse(steps, outputs, 1)
    elif any(map(_is_large, steps)):
        # A large kernel may take in small steps, such as a norm's for each row.
        steps = native.group(groups.fuse(steps, outputs, FEWEST_ELEMENTS), outputs, constants)
    else:
        steps = groups.fuse(native.group(steps, outputs, constants), outputs, FEWEST_ELEMENTS)
    steps = chains.fuse(gelu.fuse(steps, outputs), outputs)
    built = Executable(
        inputs, [_with_planned_layer(_with_built_bodies(x)) for x in steps], outputs, constants
    )
    if all(x.device.index is None for x in outputs):
        return built
    from minigrad._compiler.cuda.executable import Captured  # which loads the GPU's kernels

    return cast(Executable, Captured(built, inputs, outputs, constants))
