"""Turning a Python function of tensors into pure steps, with what it captures as further inputs."""

from __future__ import annotations

import dataclasses
import gc
import inspect
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import Array
from minigrad._base.interrupts import setting
from minigrad._core.autocast import Autocast
from minigrad._core.journal import Journal, open_journals
from minigrad._core.modes import GradMode
from minigrad._core.op import Op, op
from minigrad._core.storage import Storage, exposed_storage
from minigrad._core.tape import Node, Operation
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import is_exact, watchers
from minigrad._graph import raw_reads, reasons
from minigrad._graph.control.body import Body, is_differentiable
from minigrad._graph.control.body_tracer import BodyTracer, Untraceable
from minigrad._graph.control.foreign_random import ForeignRandom
from minigrad._graph.control.ops import pruned, zeros_for
from minigrad._graph.control.weak import Weak
from minigrad._graph.graph import Graph, Step, Value
from minigrad._graph.writes import remove_writes
from minigrad._ops._conversion import _copy
from minigrad.random import _streams

_INPUT = Operation("input")
_DETACH = inspect.unwrap(Tensor.detach)
# A function that calls itself through `cond` would be traced for ever, since both branches are.
_MOST_NESTED = 24
_depth = ContextVar("minigrad.control.depth", default=0)


@op(amp="unchanged", pattern="elementwise", view=True)
def stop_gradient(x: Array) -> Array:
    return x[...]


@dataclasses.dataclass
class Traced:
    """Steps from `inputs` and the `captured` tensors to `outputs`. Unlike a body's, they may draw."""

    inputs: list[Value]
    steps: list[Step]
    outputs: list[Value]
    captured: dict[Value, Tensor]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return Body([*self.captured, *self.inputs], self.steps, self.outputs)(
            *self.captured.values(), *inputs
        )


def _placeholder(form: Any) -> Tensor:
    """Floats are on the tape, so that a gradient taken inside the body can be differentiated again."""
    node = Node(_INPUT, (), {}, {}, form.shape, form.dtype) if is_differentiable(form) else None
    tensor = wrap(zeros_for(form), node)
    tensor._storage.scalar = not form.shape
    return tensor


def trace(
    function: Callable[..., Sequence[Tensor]],
    forms: Sequence[Any],
    constants: Sequence[Tensor] = (),
    *,
    source: Callable[..., Any] | None = None,
) -> Traced:
    """`function(*constants, *inputs)`, for inputs with the shapes, dtypes and devices of `forms`.

    `source` is the user's function that it calls, if it is not one of our own rules.
    """
    from_user = source is not None
    if from_user and _depth.get() >= _MOST_NESTED:
        raise Untraceable(f"it nests control flow more than {_MOST_NESTED} deep, as a recursion does")
    # Where the Python is to mean what it does eagerly, a `Function` may do anything, and ends the trace.
    tracer, journal = BodyTracer(is_exact()), Journal()
    policies = [watcher for watcher in watchers.get() if from_user and isinstance(watcher, Autocast | Weak)]
    foreign = ForeignRandom(source) if from_user else None
    with (
        setting(raw_reads.listener, None),
        setting(watchers, (*policies, tracer.speculation)),
        setting(one_step, None),
        setting(open_journals, (journal,)),
        setting(_depth, _depth.get() + from_user),
        _streams._routed(lambda stream, draw: draw(np.random.default_rng(0))),  # so that no stream moves
        np.errstate(all="ignore"),
        GradMode(True),
    ):
        inputs = [_placeholder(form) for form in (*constants, *forms)]
        given = list(map(weakref.ref, inputs))
        try:
            tracer.run(lambda *xs: list(function(*xs)), inputs, {})
            if foreign and foreign.moved():
                raise Untraceable(reasons.FOREIGN_DRAW)
            if tracer.graph.problem is not None:
                raise Untraceable(tracer.graph.problem)
            del inputs
            # What is left of the journal's tensors are temporaries, which it would keep alive.
            journal.entries = {k: x for k, x in journal.entries.items() if type(k[0]) is not Storage}
            if from_user:
                _require_nothing_kept(lambda: [*tracer.kept(), *(x for x in given if x() is not None)])
            steps, graph = _pure_steps(tracer.graph), tracer.graph
        except (Exception, Untraceable) as error:
            journal.undo()
            if foreign:
                foreign.restore()
            if isinstance(error, Untraceable) or not from_user:
                raise
            raise Untraceable(f"it raises {type(error).__name__}") from error
        arrays = {x: (metadata(tensor), tensor._storage.exposed) for x, tensor in graph.constants.items()}
    # These are made anew, so that the tracer around this one knows them for constants.
    captured = {
        x: wrap(array, None, exposed_storage() if shared else None) for x, (array, shared) in arrays.items()
    }
    captured |= graph.captured | dict(zip(graph.inputs, constants, strict=False))
    used = {*graph.result, *(x for step in steps for x in step.operands)}
    captured = {x: tensor for x, tensor in captured.items() if x in used}
    return Traced(graph.inputs[len(constants) :], steps, graph.result, captured)


def _require_nothing_kept(kept: Callable[[], list[weakref.ref[Tensor]]]) -> None:
    if kept():
        gc.collect()
        if alive := kept():
            raise Untraceable("it keeps a tensor for later", alive)


def _pure_steps(graph: Graph) -> list[Step]:
    """The steps as ops, without writes, and without copies, which only writes had need of."""
    remove_writes(graph, everywhere=True)
    names: dict[Value, Value] = {}
    steps = []
    for step in graph.steps:
        if step.function is _DETACH:
            step.function = stop_gradient
        if not isinstance(step.function, Op):
            raise Untraceable(f"it calls {step.name}, which works on a tensor's raw array")
        step.args = tuple([names.get(x, x) if type(x) is Value else x for x in step.args])
        if step.function is _copy and step.recording:
            names[step.results[0]] = step.args[0]
        else:
            steps.append(step)
    graph.result = [names.get(x, x) for x in graph.result]
    return pruned(steps, graph.result)
