"""Running pure steps on raw arrays, with no tensors and no tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._base.large_arrays import LARGE
from minigrad._core.op import explain
from minigrad._graph.graph import Step, Value, frozen, needed
from minigrad._graph.interpreter import check_form
from minigrad._ops._ufunc import Ufunc


class _Call(NamedTuple):
    forward: Callable[..., Any]
    args: tuple[int, ...]
    options: dict[str, Any]
    results: tuple[int, ...]
    drops: list[int]  # the slots that nothing reads afterwards
    step: Step


class Program:
    """The steps that lead from `inputs` and `constants` to `outputs`. Arrays and numbers live in slots.

    A step that repeats an earlier one shares its result, unless it is the last.
    """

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
        self.calls: list[_Call] = []
        known: dict[Hashable, _Call] = {}
        for step in needed(steps, outputs, slots):
            op: Any = step.function
            key = op, frozen(([[slots[x]] if type(x) is Value else x for x in step.args], step.options))
            if key not in known or step is steps[-1] or not step.pure:
                args = tuple([slots[x] if type(x) is Value else add(x) for x in step.args])
                large = (
                    isinstance(op, Ufunc) and not step.options and math.prod(step.results[0].shape) >= LARGE
                )
                results = tuple([add(None) for _ in step.results])
                known[key] = _Call(op._large if large else op.forward, args, step.options, results, [], step)
                self.calls.append(known[key])
            slots.update(zip(step.results, known[key].results, strict=True))
        self.outputs = [slots[x] for x in outputs]
        last_uses = {slot: call for call in self.calls for slot in (*call.args, *call.results)}
        for slot in last_uses.keys() - self.outputs:
            last_uses[slot].drops.append(slot)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        """It empties `arrays`, so that each can be freed after its last use."""
        slots = self.template.copy()
        slots[: len(arrays)] = arrays
        arrays.clear()
        for forward, args, options, results, drops, step in self.calls:
            try:
                found = forward(*[slots[slot] for slot in args], **options)
            except (ValueError, TypeError, IndexError) as error:
                raise explain(error, step.name, [slots[slot] for slot in args]) from None
            value = step.results[0]
            if type(found) is np.ndarray and found.shape == value.shape and found.dtype is value.dtype:
                slots[results[0]] = found
            else:
                found = found if isinstance(found, tuple) else (found,)
                for slot, value, array in zip(results, step.results, found, strict=True):
                    slots[slot] = np.asarray(array) if isinstance(array, np.generic | int | float) else array
                    check_form(step.name, slots[slot], value)
            for slot in drops:
                slots[slot] = None
        return [slots[slot] for slot in self.outputs]
