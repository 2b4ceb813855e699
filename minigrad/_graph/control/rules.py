"""Giving each control-flow op its rules, whose names and number depend on its bodies."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from minigrad._base.dtypes import Shape
from minigrad._base.trees import leaves, map_tree
from minigrad._core.modes import GradMode, recording
from minigrad._core.tape import Saved, pick
from minigrad._core.tensor import Tensor, raw, wrap_result
from minigrad._graph.batching import vmap
from minigrad._graph.batching.call import Call, fill_examples
from minigrad._graph.control.batching import batch
from minigrad._graph.control.body import mask_of
from minigrad._graph.control.body_tracer import Untraceable
from minigrad._graph.control.gradients import Sparse, pull_back
from minigrad._graph.control.ops import Control, Scan, While
from minigrad._graph.control.tangents import push_forward


def _attach_rules(op: Control) -> None:
    kept: list[int] = []
    if isinstance(op, Scan) and op.with_history[0] is op:
        kept = op.with_history[1]
    elif isinstance(op, While) and op.counting:
        kept = [op.carries - 1]
    reads = (*op.inputs, *(op.outputs[i] for i in kept), "tracked")
    op.rules = {name: pick(i) for i, name in enumerate(op.inputs)}
    op.reads = dict.fromkeys(op.inputs, reads)
    op._sources = dict.fromkeys(op.inputs, tuple(map(op._source, reads)))
    op.joint, op._joint_rule = True, functools.partial(_gradients, op)
    op.batch = functools.partial(_batches, op)
    op.tangent_rules = {None: (functools.partial(_tangents, op), ("lead", *op.inputs))}


@contextlib.contextmanager
def _tracing_rules(op: Control) -> Iterator[None]:
    try:
        yield
    except Untraceable as error:  # by now there is no plain loop to fall back on
        raise RuntimeError(f"{op.name}: a rule of an op in the body cannot be traced: {error}") from None


def _on_tensors(
    op: Control, rule: Callable[[Callable[[Any], Any]], Sparse], count: int, like: Any
) -> list[Any]:
    """`count` results of a rule that takes a way to make tensors. They are raw arrays if `like` is one."""
    lifted = isinstance(like, Tensor)
    with GradMode(lifted and recording.get()), _tracing_rules(op):
        found = rule(lambda x: x if x is None or isinstance(x, Tensor) else wrap_result(x))
    return [found.get(i) if lifted else map_tree(raw, found.get(i)) for i in range(count)]


def _gradients(op: Control, g: Any, saved: Saved) -> list[Any]:
    given = {i: x for i, x in enumerate(g if type(g) is tuple else (g,)) if x is not None}
    tracked = mask_of(name in saved["tracked"] for name in op.inputs)

    def rule(lift: Callable[[Any], Any]) -> Sparse:
        inputs, outputs = ([lift(saved.get(name)) for name in names] for names in (op.inputs, op.outputs))
        return pull_back(op, inputs, outputs, map_tree(lift, given), tracked)

    return _on_tensors(op, rule, len(op.inputs), leaves(given)[0])


def _tangents(op: Control, t: dict[int, Any], lead: Shape, *inputs: Any) -> Any:
    def rule(lift: Callable[[Any], Any]) -> Sparse:
        push = functools.partial(push_forward, op, list(map(lift, inputs)))
        found: Sparse = (vmap(push) if lead else push)({i: lift(t[i]) for i in sorted(t)})
        return found

    found = _on_tensors(op, rule, len(op.outputs), next(iter(t.values())))
    return found if len(found) > 1 else found[0]


def _batches(op: Control, call: Call, *inputs: Tensor) -> list[Tensor]:
    with _tracing_rules(op):
        results = batch(op, call, *inputs)
    fill_examples(call.examples, results)
    return results


Control.attach_rules = _attach_rules
