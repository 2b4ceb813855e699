"""A tangent from an op's gradient rules. They are linear in `g`, so their own gradient is the tangent."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigrad import _ops
from minigrad._base.casting import cast
from minigrad._base.devices import device_of
from minigrad._base.dtypes import Array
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
    several = hasattr(node, "forms")
    forms: Any = node.forms if several else [(node.shape, node.dtype)]

    def run(*values: Array) -> Any:
        given = (cast(t, parent.dtype) for t, parent in zip(values, parents, strict=True))  # masks come too
        found = push(*(t if isinstance(t, Tensor) else wrap_result(t) for t in given))
        found = found if isinstance(values[0], Tensor) else list(map(raw, found))
        return found if several else found[0]

    with watching(without=() if directions.on_tensors else Watcher), GradMode(directions.create_graph):
        device = device_of(metadata(moving[0][1].values))
        # A marker's gradient says that its part of the result is read, which a tangent has to allow for.
        cotangents = [
            form and _ops.full(form[0], name in node.op.markers, form[1], device=device)
            for name, form in zip(node.op.outputs, forms, strict=True)
        ]
        push = transposed([node], parents, cotangents)
        return with_mask(directions, node, moving, functools.partial(directions.each, run))


def transposed(
    nodes: Sequence[Node], parents: Sequence[Node], cotangents: Sequence[Tensor | None]
) -> Callable[..., list[Tensor | None]]:
    """The function from the tangents of `parents` to those of the results of `nodes[0]`, where None is zero.

    `nodes` are all that lies between, newest first. Their rules run once, on copies of `cotangents`.
    """
    source, end = Arguments("jvp", running=False), nodes[0]
    targets: list[Node | None] = [None] * len(cotangents)
    with GradMode(True):
        walk = Pass([], (), retain_graph=True, create_graph=True)
        walk.needed, walk.curvature = {*nodes, *parents}, "tracked"
        for position, cotangent in enumerate(cotangents):
            if cotangent is not None:
                u = cotangent.copy()  # a step, to a tracer
                u._node = targets[position] = Node(source, (), {}, {}, u.shape, u.dtype)
                walk._deposit(end, Part(position, conjugate(u)) if hasattr(end, "forms") else conjugate(u))
        hooks = {node: node.hooks for node in nodes if node.hooks}
        try:
            for node in hooks:
                node.hooks = None
            walk.run(nodes)
        finally:
            for node, own in hooks.items():
                node.hooks = own
        gradients = [_total(walk.pending.get(parent)) for parent in parents]

    def push(*tangents: Tensor) -> list[Tensor | None]:
        pairs = ((g._current_node(), t) for g, t in zip(gradients, tangents, strict=True) if g is not None)
        seeds = [(root, t) for root, t in pairs if root is not None]
        back = Pass(seeds, list(filter(None, targets)), retain_graph=True, create_graph=recording.get())
        back.run(back.order)
        source.needs_tape = False
        return [None if target is None else back.results.get(target) for target in targets]

    return push


def _total(pending: Sum | Any) -> Tensor | None:
    if pending is None:
        return None
    return conjugate(as_tensor(pending.finish()[0] if isinstance(pending, Sum) else pending))  # type: ignore[no-any-return]
