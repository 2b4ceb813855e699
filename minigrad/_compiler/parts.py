"""Taking a step apart into simpler ones, by tracing its forward pass. Both CPU back ends do so."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.trees import leaves
from minigrad._core.rules import Opaque
from minigrad._core.tensor import Tensor, wrap
from minigrad._graph.graph import Graph, Step, Value
from minigrad._graph.tracer import RuleTracer
from minigrad._graph.writes import remove_writes


def filled_like(xp: Any, x: Any, value: Any) -> Any:
    """An array with the shape and dtype of `x`, and its axes in the order of the strides of `x`."""
    order = sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis]) if x.strides else 0)
    array = xp.full([x.shape[axis] for axis in order], value, x.dtype)
    return array.transpose([order.index(axis) for axis in range(len(order))])


def traced(step: Step, forward: Callable[..., Any] | None = None) -> Graph | None:
    """The pure steps of the op's forward pass, or of another; or None if that looks at values or memory."""
    op: Any = step.function

    def function(*tensors: Tensor) -> list[Tensor]:
        given, options = iter(tensors), step.options
        args = [next(given) if type(x) is Value else x for x in step.args]
        found = op.nested(args, options) if type(op) is Opaque else (forward or op.forward)(*args, **options)
        return [x if isinstance(x, Tensor) else wrap(np.array(x)) for x in leaves(found) if x is not None]

    def run() -> None:
        with dispatch.settings(kernels=False), np.errstate(all="ignore"):
            tracer.run(function, [wrap(filled_like(np, x, x.dtype.kind in "fc")) for x in step.operands], {})

    tracer = RuleTracer()
    try:
        contextvars.Context().run(run)  # with none of the caller's modes and watchers
    except Exception:  # it needs real arrays
        return None
    graph = tracer.graph
    if graph.problem is not None or graph.captured or len(graph.outputs) != len(step.results):
        return None
    remove_writes(graph, everywhere=True)
    graph.steps = graph.live_steps()
    return graph if all(x.pure for x in graph.steps) else None


def inlined(step: Step, forward: Callable[..., Any] | None = None) -> list[Step]:
    """The steps of `traced` from the operands of `step` to its one result, or else `step` itself."""
    if (graph := traced(step, forward)) is None or graph.constants:
        return [step]
    names = dict(zip(graph.inputs, step.operands, strict=True))
    for part in graph.steps:
        part.rename(lambda x: names.get(x, x) if type(x) is Value else x)
        part.place, part.caller = step.place, step.caller
    return [*graph.steps[:-1], dataclasses.replace(graph.steps[-1], results=step.results)]
