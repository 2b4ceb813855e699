"""`jvp` itself: seeding the arguments, and reading the tangents of the results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigrad import _ops
from minigrad._base.trees import Tree
from minigrad._core.autocast import Autocast
from minigrad._core.deferral import transform
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import as_tensor
from minigrad._core.rules import known_all
from minigrad._core.tape import Node, history
from minigrad._core.tensor import Tensor, wrap_result
from minigrad._core.watching import watchers, watching
from minigrad.autograd._calls import Call, as_arguments, map_tensors, named_after
from minigrad.autograd._forward.levels import ForwardMode, Level, active_tracers
from minigrad.autograd._forward.singularities import may_have_nan, through_tape
from minigrad.autograd._forward.tangent import Tangent


def _seed(direction: Tensor, x: Tensor) -> Tangent:
    """An element whose direction is zero does not move, unless that zero is itself being differentiated."""
    values = direction.astype(x.dtype)
    return Tangent(values, None if values.requires_grad or known_all(mask := values != 0) else mask)


def jvp(fun: Callable[..., Any], primals: Tree, tangents: Tree, has_aux: bool = False) -> Any:
    """`(fun(*primals), its derivative along tangents)`. Both are tuples of arguments, or one argument.

    The tangents are computed beside the values, so memory does not grow with the number of ops.
    """
    named_after("jvp", fun)
    return _jvp(fun, as_arguments(primals), as_arguments(tangents), has_aux)


class _Seeded(Call):
    """A call whose arguments have tangents."""

    def __init__(self, mode: ForwardMode, primals: Tree, tangents: Tree) -> None:
        self.mode, self.tangents = mode, tangents
        super().__init__(mode.levels[-1], primals)

    def _enter(self, values: list[Any]) -> list[Tensor]:
        inputs, level = super()._enter(values), self.mode.levels[-1]
        directions = self.matched("tangents", self.tangents, self.arguments, inputs)
        level.seeds = {x._node: _seed(t, x) for x, t in zip(inputs, directions, strict=True) if x._node}
        with watching(self.mode, without=ForwardMode):
            self.mode.catch_up(list(level.seeds))
        return inputs


@transform("jvp")
def _jvp(fun: Callable[..., Any], primals: Tree, tangents: Tree, has_aux: bool) -> Any:
    level = Level()
    outer = next((w for w in watchers.get() if isinstance(w, ForwardMode)), None)
    if (
        outer is not None
        and recording.get()
        and outer.levels[-1].running
        and outer.tracers == active_tracers()
    ):
        mode = ForwardMode((*outer.levels, level), outer.attached)
    else:
        mode = ForwardMode((level,), recording.get())
    try:
        call = _Seeded(mode, primals, tangents)
        with watching(mode, without=ForwardMode):
            call.run(fun, has_aux)
            nodes = [y._current_node() for y in call.outputs]
            mode.catch_up(filter(None, nodes))
            aux = map_tensors(functools.partial(_released, mode), call.aux)
            values = [_released(mode, y) for y in call.outputs]
        changes = [_change(mode, y, node) for y, node in zip(values, nodes, strict=True)]
    finally:
        level.singular.needs_tape = False
        for state in level.lasting:
            state.tangents.pop(level, None)
    results = call.structure.unflatten(values), call.structure.unflatten(changes)
    return (*results, aux) if has_aux else results


def _released(mode: ForwardMode, y: Tensor) -> Tensor:
    """`y` off the tape, unless something outside the innermost level needs it there."""
    if (node := y._current_node()) is None:
        return y
    mode.catch_up([node])
    state = mode.state(node)
    needed = mode.attached if state is None else mode.matters_outside(state, len(mode.levels) - 1)
    return y if needed else y.detach()


def _change(mode: ForwardMode, y: Tensor, node: Node | None) -> Tensor:
    level = mode.levels[-1]
    if node is None or (state := mode.state(node)) is None or (tangent := state.tangents.get(level)) is None:
        return _ops.zeros_like(y)
    if isinstance(tangent, Exception):
        raise tangent
    change = as_tensor(t if isinstance(t := tangent.values, Tensor) else wrap_result(t)).copy("K")
    if level.singular not in state.holders or not (level.met_tip or may_have_nan(change)):
        return change
    states = {x: found for x in history([node], level.time) if (found := mode.state(x)) is not None}
    nodes = [x for x, kept in states.items() if level.singular in kept.holders]
    entering: dict[Node, Any] = {
        parent: kept.tangents[level]
        for x in nodes
        for parent, _, _ in x.edges
        if (kept := states.get(parent)) and level in kept.tangents and level.singular not in kept.holders
    }
    with watching(without=Autocast), GradMode(recording.get() and (y.requires_grad or change.requires_grad)):
        return through_tape(y, nodes, entering, change)
