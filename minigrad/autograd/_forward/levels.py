"""Each running call of `jvp` is a level, and one watcher gives every new node its tangent at each level."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import FLOAT32, FLOAT64
from minigrad._base.interrupts import setting
from minigrad._base.large_arrays import LARGE
from minigrad._core.autocast import Autocast
from minigrad._core.cuts import Arguments
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import tensors_in
from minigrad._core.rules import run_as_one_step
from minigrad._core.tape import Edge, Leaf, Node, Untaped, time_of
from minigrad._core.tensor import Tensor, wrap_result
from minigrad._core.watching import Watcher, watchers, watching
from minigrad.autograd._forward.pushing import push
from minigrad.autograd._forward.singularities import may_be_at_tip, may_have_nan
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
_push_on_arrays = np.errstate(all="ignore")(functools.partial(push, _ON_ARRAYS))
_OVERWRITTEN = (
    "jvp: a tensor was written to after another thread or a module's hook had read it, and its old tangent "
    "is gone. Write to a copy()."
)


class Level(Arguments):
    """One call of `jvp`."""

    def __init__(self) -> None:
        super().__init__("jvp", needs_tape=False)
        self.seeds: dict[Node, Tangent] = {}
        # Those to clear at the end: a tracer holds their nodes, or their tangents lead back to them.
        self.lasting: weakref.WeakSet[State] = weakref.WeakSet()
        # Holds the tape from a singular point on: see `singularities`.
        self.singular = Arguments("jvp", running=False)
        self.met_tip = False

    def start(self) -> None:
        super().start()
        self.singular.start()
        # All that is left of an untaped node's history. It shows conversions what they would cut.
        self.edges: tuple[Edge] = ((Node(self, (), {}, {}, (), FLOAT64), lambda g, saved: None, "x"),)


class State:
    """A node's tangents, or the errors that they met; and the transforms that need the tape behind it."""

    __slots__ = ("__weakref__", "holders", "tangents")

    def __init__(self, holders: frozenset[Arguments]) -> None:
        self.holders = holders
        self.tangents: dict[Level, Tangent | Exception] = {}


class ForwardMode(Watcher):
    """Serves `levels`, outermost first. Their own work is seen only by the levels outside them."""

    rank: ClassVar[int] = -5  # inside autocast, and outside tracers, to which tangents are then steps
    allows_checkpoints: ClassVar[bool] = False

    def __init__(self, levels: tuple[Level, ...], attached: bool) -> None:
        # Levels that cannot see one another, as from two sides of a `vmap`, keep their states apart by this.
        self.levels, self.key = levels, levels[0]
        self.attached = attached  # whether the caller of the outermost one was recording
        self.tracers = active_tracers()

    def on_ufunc(self, op: Any, a: Any, b: Any, otherwise: Callable[[Any, Any], Any]) -> Any:
        """`on_op` for small float arrays with no tape behind them, where its loops cost more than the op."""
        level = self.key
        if (
            len(watchers.get()) + len(self.levels) > 2
            or self.tracers
            or not (level.running and recording.get())
        ):
            return otherwise(a, b)
        values, moving, dtype = {}, [], None
        for name, x in zip(op.inputs, (a, b), strict=False):
            if isinstance(x, Tensor):
                if (node := x._node if x._view is None else x._current_node()) and name in op.rules:
                    state = node.forward.get(level) if type(node.op) is Untaped else None
                    if state is None or type(t := state.tangents.get(level)) is not Tangent or _is_tracked(t):
                        return otherwise(a, b)
                    moving.append(((node, op.rules[name], name), t))
                x = x._array
                if type(x) is not ndarray or x.size >= LARGE or (dtype is not None and x.dtype is not dtype):
                    return otherwise(a, b)
                dtype = x.dtype
            elif type(x) is not float and type(x) is not int:
                return otherwise(a, b)
            values[name] = x
        if dtype is not FLOAT64 and dtype is not FLOAT32:
            return otherwise(a, b)
        try:
            result = wrap_result(op.forward(*values.values()))
        except (TypeError, ValueError):
            return otherwise(a, b)
        out = values["out"] = result._array
        if not moving:
            return result
        if out.dtype is not dtype:
            return otherwise(a, b)
        saved = {read: values.get(read) for edge, _ in moving for read in op.reads[edge[2]]}
        result._node = node = Node(op, level.edges, saved, {}, out.shape, dtype)
        state = State(_NOBODY)
        state.tangents[level] = _push_on_arrays(node, moving)  # type: ignore[assignment]
        node.op, node.saved, node.forward = _untaped(op.name), {}, {level: state}
        return result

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
        alone = len(watchers.get()) == 1 and not self.tracers
        if self.levels[-1].running and (alone or active_tracers() == self.tracers):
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
        for node in sorted(seen, key=time_of) if len(seen) > 1 else found:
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
                if state.holders or self.tracers:
                    level.lasting.add(state)
        if not state.holders and (node.edges or state.tangents):
            node.op, node.edges = _untaped(node.op.name), tuple([level.edges[0] for level in state.tangents])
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
                found = _push_on_arrays(node, moving)
            else:
                found = self._push_in_context(node, depth, moving, create_graph)
        except RuntimeError as error:  # as in a backward pass, it counts only if a result depends on the node
            return error
        at_tip = create_graph and may_be_at_tip(node)
        if at_tip or (node.op.markers and found is not None and may_have_nan(found.values)):
            level = self.levels[depth]
            state.holders |= {level.singular}
            level.met_tip |= at_tip
            for _, t in moving:
                t.owned = False
        return found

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


def active_tracers() -> list[Watcher]:
    return [watcher for watcher in watchers.get() if watcher.traces_rules]


def _is_tracked(t: Tangent | None) -> bool:
    if t is not None and type(t.values) is list:
        return any(map(_is_tracked, t.values))
    return t is not None and isinstance(t.values, Tensor) and t.values.requires_grad
