"""The closed graphs that loops and branches hold."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from minigrad._base.devices import Device
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DType, Shape
from minigrad._core.modes import GradMode, recording
from minigrad._core.tensor import Tensor
from minigrad._graph.graph import Step, Value, frozen
from minigrad._graph.program import Program


class Body:
    """Pure ops from `inputs` to `outputs`, which read nothing else. It is never changed.

    An output may be an input, a view of one, or the same as another output.
    """

    def __init__(self, inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value]) -> None:
        self.inputs, self.steps, self.outputs = list(inputs), list(steps), list(outputs)
        self._known: dict[bool, list[int]] = {}

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Apply the ops to tensors, where the tape and the transforms see them."""
        tensors = dict(zip(self.inputs, inputs, strict=True))
        outer = recording.get()
        with GradMode(outer):
            for step in self.steps:
                recording.set(outer and step.recording)
                op: Any = step.function
                args = [tensors[x] if type(x) is Value else x for x in step.args]
                apply = getattr(op, "invoke", op.apply_many)
                tensors.update(zip(step.results, apply(*args, **step.options), strict=True))
        return [tensors[x] for x in self.outputs]

    @functools.cached_property
    def program(self) -> Callable[[list[Array]], list[Array]]:
        return Program(self.inputs, self.steps, self.outputs, {})

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal for bodies that do the same."""
        values = [*self.inputs, *(x for step in self.steps for x in step.results)]
        numbers = {x: (i,) for i, x in enumerate(values)}
        steps = [
            (
                s.function,
                s.recording,
                frozen(([numbers[x] if type(x) is Value else x for x in s.args], s.options)),
            )
            for s in self.steps
        ]
        forms = [(x.shape, x.dtype, x.device) for x in values]
        return tuple(forms), tuple(steps), tuple([numbers[x] for x in self.outputs])

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self.key == other.key

    def dependence(self, differentiable: bool) -> list[int]:
        """For each output, a bit for each input that its values, or else its derivatives, depend on."""
        if differentiable not in self._known:
            self._known[differentiable] = self._masks(differentiable)
        return self._known[differentiable]

    def _masks(self, differentiable: bool) -> list[int]:
        bits = {x: 1 << i for i, x in enumerate(self.inputs) if not differentiable or is_differentiable(x)}
        for step in self.steps:
            op: Any = step.function
            if differentiable and not (step.recording and op.rules):
                continue
            given = [bits.get(x, 0) if type(x) is Value else 0 for x in step.args]
            masks = op.dependence(differentiable) if hasattr(op, "dependence") else [-1] * len(step.results)
            for result, mask in zip(step.results, masks, strict=True):
                if not differentiable or is_differentiable(result):
                    bits[result] = union(selected(given, mask))
        return [bits.get(x, 0) for x in self.outputs]


def is_differentiable(x: Any) -> bool:
    return x.dtype in DIFFERENTIABLE


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def selected(items: Iterable[Any], mask: int) -> list[Any]:
    """The items whose bits are set in `mask`."""
    return [item for i, item in enumerate(items) if mask >> i & 1]


def mask_of(flags: Iterable[object]) -> int:
    return sum(1 << i for i, flag in enumerate(flags) if flag)


def cut(items: Sequence[Any], *sizes: int) -> list[list[Any]]:
    """`items` in groups of these sizes, and then the rest."""
    ends = [0, *itertools.accumulate(sizes), len(items)]
    return [list(items[start:end]) for start, end in itertools.pairwise(ends)]


class Form(NamedTuple):
    """All that a trace knows of an input. A tensor or a `Value` serves as one too."""

    shape: Shape
    dtype: DType
    device: Device


def row_of(x: Any) -> Form:
    return Form(x.shape[1:], x.dtype, x.device)
