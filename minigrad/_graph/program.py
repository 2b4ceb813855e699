"""Running pure steps on raw arrays, with no tensors and no tape."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import CPU
from minigrad._base.dtypes import Array
from minigrad._base.large_arrays import LARGE
from minigrad._core.op import explain
from minigrad._graph.graph import Step, Value, needed
from minigrad._graph.interpreter import check_form
from minigrad._ops._ufunc import Ufunc


def _fetcher(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _forward(step: Step) -> Callable[..., Any]:
    op: Any = step.function
    if isinstance(op, Ufunc) and step.results[0].device is not CPU:
        return functools.partial(op.gpu_forward, **step.options)
    if step.options:
        return functools.partial(op.forward, **step.options)
    large = isinstance(op, Ufunc) and math.prod(step.results[0].shape) >= LARGE
    return op._large if large else op.forward  # type: ignore[no-any-return]


def _checked(step: Step, found: Any) -> list[Array]:
    """A step's results as arrays, which have to be shaped as they were in the trace."""
    arrays = list(found) if isinstance(found, tuple) else [found]
    for place, (array, value) in enumerate(zip(arrays, step.results, strict=True)):
        if isinstance(array, np.generic | int | float):
            array = arrays[place] = np.asarray(array)
        check_form(step.name, array, value)
    return arrays


class Program:
    """The steps that lead from `inputs` and `constants` to `outputs`. Arrays and numbers live in slots."""

    def __init__(
        self,
        inputs: Sequence[Value],
        steps: Sequence[Step],
        outputs: Sequence[Value],
        constants: Mapping[Value, Array],
    ) -> None:
        slots = {x: slot for slot, x in enumerate(inputs)}
        self.template: list[Any] = [None] * len(inputs)

        def add(content: Any) -> int:
            self.template.append(content)
            return len(self.template) - 1

        slots |= {x: add(array) for x, array in constants.items()}
        self.steps = needed(steps, outputs, slots)
        self.calls = []
        last_uses: dict[int, list[int]] = {}
        for step in self.steps:
            args = [slots[x] if type(x) is Value else add(x) for x in step.args]
            first, drops = len(self.template), list[int]()
            slots.update({x: add(None) for x in step.results})
            last_uses.update({slots[x]: drops for x in step.results})
            last_uses.update(
                {slot: drops for slot, x in zip(args, step.args, strict=True) if type(x) is Value}
            )
            # The form of a ufunc's result follows from its operands', so only other steps are checked.
            sure = isinstance(step.function, Ufunc) and len(step.results) == 1 and step.results[0].shape != ()
            value: Any = None if sure else step.results[0] if len(step.results) == 1 else False
            self.calls.append((_forward(step), _fetcher(args), first, value, drops, step))
        kept = [slots[x] for x in outputs]
        for slot in last_uses.keys() - kept:
            last_uses[slot].append(slot)
        self.outputs = _fetcher(kept)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        """It empties `arrays`, so that each can be freed after its last use."""
        slots = self.template.copy()
        slots[: len(arrays)] = arrays
        arrays.clear()
        for forward, fetch, slot, value, drops, step in self.calls:
            try:
                found = slots[slot] = forward(*fetch(slots))
            except (ValueError, TypeError, IndexError) as error:
                if hasattr(step.function, "steps"):  # it has named the one that failed
                    raise
                raise explain(error, step.name, fetch(slots)) from None
            if value is not None and not (
                type(found) is np.ndarray
                and value
                and found.shape == value.shape
                and found.dtype is value.dtype
            ):
                slots[slot : slot + len(step.results)] = _checked(step, found)
            found = None
            for slot in drops:
                slots[slot] = None
        return list(self.outputs(slots))
