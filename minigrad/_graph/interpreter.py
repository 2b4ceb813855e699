"""Running a graph again on tensors, as the traced function did."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.trees import map_tree
from minigrad._core.autocast import Autocast
from minigrad._core.modes import GradMode, recording
from minigrad._core.op import Op
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watched, watching
from minigrad._graph.graph import Graph, Step, Value
from minigrad._ops._shape import _reshape, _reshaped


class Diverged(RuntimeError):
    """A result is not shaped as it was in the trace, so the steps after it cannot be trusted."""


def check_form(name: str, array: Any, value: Value) -> None:
    if array.shape != value.shape or array.dtype != value.dtype:
        raise Diverged(f"{name} gave {value} when it was traced and {describe(array)} later")


def _call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return watched("on_call", lambda f, args, options: f(*args, **options))(function, args, options)


def run_step(step: Step, tensors: dict[Value, Tensor]) -> None:
    """Add the results of `step` to `tensors`. It changes the grad mode, and expects autocast to be off."""

    def fetch(x: Any) -> Any:
        return tensors[x] if type(x) is Value else x

    function, results = step.function, None
    recording.set(step.recording)
    if function is _reshape:  # which may have to link a copy to its source
        results = [_reshaped(tensors[step.args[0]], **step.options)]
    elif isinstance(function, Op):
        results = list(function.apply_many(*map(fetch, step.args), **step.options))
    else:
        args, options = map_tree(fetch, (step.args, step.options))
        if step.autocast is None:
            results = list(tensors_in(_call(function, args, options)))
        else:
            with watching(step.autocast):
                results = list(tensors_in(_call(function, args, options)))
    for value, tensor in zip(step.results, results, strict=True):
        check_form(step.name, tensor, value)
        tensors[value] = tensor


def run(graph: Graph, *inputs: Tensor) -> Any:
    """What the traced function would return for `inputs`. The ops are recorded, and watchers see them."""
    tensors = dict(zip(graph.inputs, inputs, strict=True)) | graph.captured
    # The casts of autocast are among the steps, and so are rules, whose discarded slopes may be infinite.
    with GradMode(False), watching(without=Autocast), np.errstate(all="ignore"):
        tensors |= {x: constant.copy("K") for x, constant in graph.constants.items()}
        for step in graph.live_steps():
            run_step(step, tensors)
    return map_tree(lambda x: tensors[x] if type(x) is Value else x, graph.result)
