"""Running one step of a graph on tensors, as the traced function did."""

from __future__ import annotations

from typing import Any

from minigrad._base.trees import map_tree
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watchers
from minigrad._graph import Step, Value
from minigrad._ops._shape import _reshape, _reshaped


class Diverged(RuntimeError):
    """A result is not shaped as it was in the trace, so the steps after it cannot be trusted."""


def check_form(name: str, array: Any, value: Value) -> None:
    if array.shape != value.shape or array.dtype != value.dtype:
        raise Diverged(f"{name} gave {value} when it was traced and {describe(array)} later")


def run_step(step: Step, tensors: dict[Value, Tensor]) -> None:
    """Add the results of `step` to `tensors`. It leaves the grad mode as the step had it."""

    def fetch(x: Any) -> Any:
        return tensors[x] if type(x) is Value else x

    function, results = step.function, None
    recording.set(step.recording)
    if function is _reshape:  # which may have to link a copy to its source
        results = [_reshaped(tensors[step.args[0]], **step.options)]
    elif isinstance(function, Op):
        results = list(function._place(list(map(fetch, step.args)), step.options))
    else:
        args, options = map_tree(fetch, (step.args, step.options))
        token = watchers.set(() if step.autocast is None else (step.autocast,))
        try:
            results = list(tensors_in(function(*args, **options)))
        finally:
            watchers.reset(token)
    for value, tensor in zip(step.results, results, strict=True):
        check_form(step.name, tensor._array, value)
        tensors[value] = tensor
