"""A tangent from an op's gradient rules. They are linear in `g`, so their own gradient is the tangent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigrad import _ops
from minigrad._base.casting import cast
from minigrad._base.devices import Device, device_of
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._core.accumulate import Sum
from minigrad._core.backward import Pass, conjugate
from minigrad._core.cuts import Arguments
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import as_tensor
from minigrad._core.tape import Node, Part
from minigrad._core.tensor import Tensor, metadata, raw, wrap_result
from minigrad._core.watching import Watcher, watching
from minigrad.autograd._forward.rules import with_mask
from minigrad.autograd._forward.tangent import Directions, Moving, Tangent


def by_transposition(directions: Directions, node: Node, moving: Moving) -> Tangent:
    moving = list({edge[0]: (edge, t) for edge, t in moving}.values())
    parents = [edge[0] for edge, _ in moving]

    def run(*values: Array) -> Any:
        given = (cast(t, parent.dtype) for t, parent in zip(values, parents, strict=True))  # masks come too
        found = push(*(t if isinstance(t, Tensor) else wrap_result(t) for t in given))
        found = found if isinstance(values[0], Tensor) else list(map(raw, found))
        return found if hasattr(node, "forms") else found[0]

    with watching(without=() if directions.on_tensors else Watcher), GradMode(directions.create_graph):
        push = _transposed(node, parents, device_of(metadata(moving[0][1].values)))
        return with_mask(directions, node, moving, functools.partial(directions.each, run))


def _transposed(node: Node, parents: list[Node], device: Device) -> Callable[..., list[Tensor | None]]:
    """The function from the tangents of `parents` to those of `node`'s results, where None is zero."""
    source = Arguments("jvp", running=False)
    several = hasattr(node, "forms")
    forms: Any = node.forms if several else [(node.shape, node.dtype)]
    with GradMode(True):
        cotangents = [
            form and _placeholder(source, form[0], form[1], device, name in node.op.markers)
            for name, form in zip(node.op.outputs, forms, strict=True)
        ]
        walk = Pass([], (), retain_graph=True, create_graph=True)
        walk.needed = walk.targets = set(parents)
        for position, u in enumerate(cotangents):
            if u is not None:
                walk._deposit(node, Part(position, conjugate(u)) if several else conjugate(u))
        hooks, node.hooks = node.hooks, None
        try:
            walk.run([node])
        finally:
            node.hooks = hooks
        gradients = [_total(walk.pending.get(parent)) for parent in parents]
    targets = [None if u is None else u._node for u in cotangents]

    def push(*tangents: Tensor) -> list[Tensor | None]:
        pairs = ((g._current_node(), t) for g, t in zip(gradients, tangents, strict=True) if g is not None)
        seeds = [(end, t) for end, t in pairs if end is not None]
        back = Pass(seeds, list(filter(None, targets)), retain_graph=True, create_graph=recording.get())
        back.run(back.order)
        source.needs_tape = False
        return [None if target is None else back.results.get(target) for target in targets]

    return push


def _placeholder(source: Arguments, shape: Shape, dtype: DType, device: Device, is_marker: bool) -> Tensor:
    """A marker's gradient says that its part of the result is read, which a tangent has to allow for."""
    u = (_ops.ones if is_marker else _ops.zeros)(shape, dtype, device=device).copy()  # a step, to a tracer
    u._node = Node(source, (), {}, {}, shape, dtype)
    return u


def _total(pending: Sum | Any) -> Tensor | None:
    if pending is None:
        return None
    return conjugate(as_tensor(pending.finish()[0] if isinstance(pending, Sum) else pending))  # type: ignore[no-any-return]
