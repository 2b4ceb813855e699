"""`jvp`. Each running call is a level, and one watcher gives every new node its tangent at each level."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from minigrad import _ops
from minigrad._base.dispatch import one_step
from minigrad._base.interrupts import setting
from minigrad._base.trees import Tree
from minigrad._core.autocast import Autocast
from minigrad._core.cuts import Arguments
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import as_tensor, tensors_in
from minigrad._core.rules import known_all, run_as_one_step
from minigrad._core.tape import Edge, Leaf, Node, Untaped, time_of
from minigrad._core.tensor import Tensor, wrap_result
from minigrad._core.watching import Watcher, watchers, watching
from minigrad.autograd._calls import Call, as_arguments, map_tensors, named_after
from minigrad.autograd._forward.pushing import push
from minigrad.autograd._forward.tangent import Directions, Moving, Tangent

# Stands for any backward pass outside the calls of `jvp`, and for any to a leaf.
_OUTSIDE = Arguments("backward")
_OUTSIDE.time = 0
_NOBODY: frozenset[Arguments] = frozenset()
_NO_STATES: dict[Level, State] = {}
_untaped = functools.lru_cache(maxsize=1024)(Untaped)


class _OnArrays(Directions):
    def may_use_up(self, parent: Node, node: Node) -> bool:
        """After a write no tensor has the old node. One made out of sight may, and must then raise."""
        if type(parent.op) is not Untaped:
            return False
        for state in parent.forward.values():
            state.tangents = dict.fromkeys(state.tangents, RuntimeError(_OVERWRITTEN))
        return True


_ON_ARRAYS = _OnArrays(on_tensors=False, create_graph=False)
_OVERWRITTEN = (
    "jvp: a tensor was written to after another thread or a module's hook had read it, and its old tangent "
    "is gone. Write to a copy()."
)


class Level(Arguments):
    """One call of `jvp`."""

    def __init__(self) -> None:
        super().__init__("jvp", needs_tape=False)
        # All that is left of an untaped node's history. It shows conversions what they would cut.
        self.edge: Edge = (Node(self, (), {}, {}, (), np.dtype(float)), lambda g, saved: None, "x")
        self.seeds: dict[Node, Tangent] = {}
        # Those to clear at the end: a tracer holds their nodes, or their tangents lead back to them.
        self.lasting: weakref.WeakSet[State] = weakref.WeakSet()


class State:
    """A node's tangents, or the errors that they met; and the transforms that need the tape behind it."""

    __slots__ = ("__weakref__", "holders", "tangents")

    def __init__(self, holders: frozenset[Arguments]) -> None:
        self.holders = holders
        self.tangents: dict[Level, Tangent | Exception] = {}


class ForwardMode(Watcher):
    """Serves `levels`, outermost first. Their own work is seen only by the levels outside them."""

    rank: ClassVar[int] = -5  # inside autocast, and outside tracers, to which tangents are then steps
    drops_tape: ClassVar[bool] = True

    def __init__(self, levels: tuple[Level, ...], attached: bool) -> None:
        # Levels that cannot see one another, as from two sides of a `vmap`, keep their states apart by this.
        self.levels, self.key = levels, levels[0]
        self.attached = attached  # whether the caller of the outermost one was recording
        self.tracers = _tracers()

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        results = proceed(op, inputs, options)
        if nodes := [y._node for y in results if y._node is not None]:
            self._keep_up(nodes)
        return results

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result = proceed(function, args, kwargs)
        self._keep_up(filter(None, (x._root()._node for x in tensors_in(args[:1]))))  # it may have written
        return result

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result = proceed(name, args, kwargs)
        self._keep_up(filter(None, (y._node for y in tensors_in(result))))
        return result

    def _keep_up(self, nodes: Iterable[Node]) -> None:
        """A tracer inside must not see the tangents, and one outside must. Until then, nodes wait."""
        if self.levels[-1].running and _tracers() == self.tracers:
            self.catch_up(nodes)

    def state(self, node: Node) -> State | None:
        return getattr(node, "forward", _NO_STATES).get(self.key)

    def catch_up(self, nodes: Iterable[Node]) -> None:
        """Give `nodes` their tangents, after any others behind them, such as those of another thread."""
        start = self.key.time
        found = [node for node in nodes if node.time > start and self.state(node) is None]
        seen = set(found)
        for node in found:
            if node.op.composite:
                node.op.unfold(node)
            for parent, _, _ in node.edges:
                if parent.time > start and self.state(parent) is None and parent not in seen:
                    seen.add(parent)
                    found.append(parent)
        for node in sorted(seen, key=time_of):
            if self.state(node) is None:  # the rule of one may read another's result
                self._process(node)

    def _process(self, node: Node) -> None:
        holders, parents = self._own_holders(node), []
        for edge in node.edges:
            if (parent := self.state(edge[0])) is not None:
                parents.append((edge, parent.tangents))
                if parent.holders:
                    holders |= {h for h in parent.holders if h.needs_tape or h.running}
            elif self.attached:
                holders |= {_OUTSIDE}
        state = State(holders)
        node.forward = {**getattr(node, "forward", _NO_STATES), self.key: state}
        for depth, level in enumerate(self.levels):
            moving = [(edge, tangents[level]) for edge, tangents in parents if level in tangents]
            tangent = self._push(node, state, depth, moving) if moving else level.seeds.pop(node, None)
            if tangent is not None:
                state.tangents[level] = tangent
                if holders or self.tracers:
                    level.lasting.add(state)
        if not holders and (node.edges or state.tangents):
            node.op, node.edges = _untaped(node.op.name), tuple([level.edge for level in state.tangents])
            node.saved, node.storages, node.step = {}, {}, None

    def _own_holders(self, node: Node) -> frozenset[Arguments]:
        if isinstance(op := node.op, Arguments):
            return _NOBODY if op in self.levels or not (op.needs_tape or op.running) else frozenset({op})
        return frozenset({_OUTSIDE}) if isinstance(node, Leaf) else _NOBODY

    def matters_outside(self, state: State, depth: int) -> bool:
        """Whether a transform outside the level at `depth` follows the node that has `state`."""
        time = self.levels[depth].time
        return any(x.time < time for x in (*state.holders, *state.tangents))

    def _push(self, node: Node, state: State, depth: int, moving: list[Any]) -> Tangent | Exception | None:
        create_graph = bool(state.holders or depth) and self.matters_outside(state, depth)
        for _, t in moving:
            if isinstance(t, Exception):
                return t
            create_graph = create_graph or _is_tracked(t)
            t.owned = t.owned and not state.holders  # a backward pass may read the parent's value again
        try:
            if not create_graph and not self.tracers:
                with np.errstate(all="ignore"):
                    return push(_ON_ARRAYS, node, moving)
            return self._push_in_context(node, depth, moving, create_graph)
        except RuntimeError as error:  # as in a backward pass, it counts only if a result depends on the node
            return error

    def _push_in_context(self, node: Node, depth: int, moving: Moving, create_graph: bool) -> Tangent | None:
        outer = [ForwardMode(self.levels[:depth], self.attached)] if depth else []
        traced = bool(self.tracers)
        with (
            watching(*outer, without=(ForwardMode, Autocast)),
            setting(one_step, run_as_one_step if traced and not create_graph else None),
            GradMode(create_graph),
            np.errstate(all="ignore"),
        ):
            return push(
                Directions(on_tensors=create_graph or traced, create_graph=create_graph), node, moving
            )


def _tracers() -> list[Watcher]:
    return [watcher for watcher in watchers.get() if watcher.traces_rules]


def _is_tracked(t: Tangent | None) -> bool:
    if t is not None and type(t.values) is list:
        return any(map(_is_tracked, t.values))
    return t is not None and isinstance(t.values, Tensor) and t.values.requires_grad


def _seed(direction: Tensor, x: Tensor) -> Tangent:
    """An element whose direction is zero does not move, unless that zero is itself being differentiated."""
    values = direction.astype(x.dtype)
    return Tangent(values, None if values.requires_grad or known_all(mask := values != 0) else mask)


def jvp(fun: Callable[..., Any], primals: Tree, tangents: Tree, has_aux: bool = False) -> Any:
    """`(fun(*primals), its derivative along tangents)`. Both are tuples of arguments, or one argument.

    The tangents are computed beside the values, so memory does not grow with the number of ops.
    """
    named_after("jvp", fun)
    level = Level()
    call = Call(level, as_arguments(primals))
    directions = call.matched("tangents", as_arguments(tangents), call.arguments, call.inputs)
    level.seeds = {x._node: _seed(t, x) for x, t in zip(call.inputs, directions, strict=True) if x._node}
    outer = next((w for w in watchers.get() if isinstance(w, ForwardMode)), None)
    if outer is not None and recording.get() and outer.levels[-1].running and outer.tracers == _tracers():
        mode = ForwardMode((*outer.levels, level), outer.attached)
    else:
        mode = ForwardMode((level,), recording.get())
    try:
        with watching(mode, without=ForwardMode):
            mode.catch_up(list(level.seeds))
            call.run(fun, has_aux)
            nodes = [y._current_node() for y in call.outputs]
            mode.catch_up(filter(None, nodes))
            aux = map_tensors(functools.partial(_released, mode), call.aux)
            values = [_released(mode, y) for y in call.outputs]
        changes = [
            _change(y, None if node is None else mode.state(node), level)
            for y, node in zip(values, nodes, strict=True)
        ]
    finally:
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


def _change(y: Tensor, state: State | None, level: Level) -> Tensor:
    if state is None or (tangent := state.tangents.get(level)) is None:
        return _ops.zeros_like(y)
    if isinstance(tangent, Exception):
        raise tangent
    return as_tensor(t if isinstance(t := tangent.values, Tensor) else wrap_result(t)).copy("K")
