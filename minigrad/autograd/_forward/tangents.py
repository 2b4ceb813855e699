"""One node's tangent, from its parents'.

A tangent of None is zero, and meets no slope. Zeros within a tangent have a mask, as unselected gradients
do, so that an element that does not move stays at zero through a slope that is infinite or NaN there.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from minigrad._base.casting import cast, widen
from minigrad._base.devices import activate, device_of
from minigrad._base.dtypes import COMPLEXES, Array, DType, Shape
from minigrad._base.summation import add_up
from minigrad._core import overflow
from minigrad._core.accumulate import Selected, select
from minigrad._core.backward import lift, recover
from minigrad._core.modes import GradMode
from minigrad._core.op import Op
from minigrad._core.rules import behind_lead, known_all
from minigrad._core.tape import Edge, Node, Saved, maker, unchanged
from minigrad._core.tensor import Tensor, metadata, raw, wrap_result
from minigrad._core.watching import Watcher, watching
from minigrad._ops._arithmetic import multiply
from minigrad.autograd._forward.transposition import transposed


class Tangent:
    """`values` are zero by construction wherever `mask` is false. For a hub they are a list of tangents."""

    __slots__ = ("mask", "unbounded", "values")

    def __init__(self, values: Any, mask: Array = None, unbounded: bool = False) -> None:
        self.values, self.mask = values, mask
        self.unbounded = unbounded  # it may have overflowed with its value: see `_core.overflow`


# The edges whose parents have tangents, with those.
Moving: TypeAlias = list[tuple[Edge, Tangent]]


class Pusher:
    """Pushes tangents through nodes: on raw arrays, or on Tensors for a tracer or for the next order."""

    # The leading axes of every tangent, for several directions at once.
    lead: Shape = ()

    def __init__(self, *, on_tensors: bool, create_graph: bool, masks: bool = True) -> None:
        self.on_tensors, self.create_graph, self.masks = on_tensors, create_graph, masks

    def each_direction(self, function: Callable[..., Any], *tangents: Array, maps: bool = True) -> Any:
        """Apply a function that takes only one direction, and that `vmap` may be tried on if it `maps`."""
        return function(*tangents)

    def push(self, node: Node, moving: Moving) -> Tangent | None:
        if maker(node) is not node:
            ((edge, hub),) = moving
            return hub.values[edge[2]]  # type: ignore[no-any-return]
        first = moving[0][1].values
        if type(first) is ndarray and not self.on_tensors and len(moving) == 1:
            return self._push(node, moving)
        with activate(device_of(metadata(first))):
            return self._push(node, [(edge, self.converted(t)) for edge, t in moving])

    def converted(self, t: Tangent) -> Tangent:
        if isinstance(t.values, Tensor) == self.on_tensors:
            return t
        convert = wrap_result if self.on_tensors else raw
        return Tangent(convert(t.values), None if t.mask is None else convert(t.mask), t.unbounded)

    def _push(self, node: Node, moving: Moving) -> Tangent | None:
        op, saved = node.op, node.saved if isinstance(node.saved, dict) else recover(node)
        if self.on_tensors:
            saved = lift(node, saved, self.create_graph)
            if "curvature" in saved:
                saved["curvature"] = None
        unbounded = op in overflow.OVERFLOWING
        for (_, _, name), t in moving:
            unbounded |= t.unbounded and op.pattern is not None and not overflow.flattens(node, name)
        if isinstance(op, Op) and (op.tangent_rules or op.linear_in):
            found = self._by_tangent_rules(node, op, saved, moving)
        elif op.pattern == "elementwise" and not op.joint and len(op.outputs) == 1:
            found = self._by_gradient_rules(node, saved, moving)
        else:
            found = self._by_kind(node, saved, moving)
        if found is NotImplemented:
            found = self._by_transposition(node, moving)
        if forms := getattr(node, "forms", None):
            parts = zip(found.values, forms, strict=True)
            return Tangent(
                [None if t is None or not form else Tangent(self._fitted(t, *form)) for t, form in parts]
            )
        if found is None or found.values is None:
            return None
        values, mask, shape = found.values, found.mask, self.lead + node.shape
        if values.shape != shape or values.dtype is not node.dtype:
            values = self._fitted(values, node.shape, node.dtype)
        if mask is not None:
            mask = None if not self.masks or known_all(mask) else self._spread(mask, shape)
        return Tangent(values, mask, unbounded)

    def _fitted(self, t: Array, shape: Shape, dtype: DType) -> Array:
        t = cast(t.real if t.dtype in COMPLEXES and dtype not in COMPLEXES else t, dtype)
        return self._spread(t, self.lead + shape)

    def _spread(self, t: Array, shape: Shape) -> Array:
        return t if t.shape == shape else np.broadcast_to(t, shape)

    def _aligned(self, t: Array, ndim: int) -> Array:
        return behind_lead(t, self.lead, ndim)

    def _by_kind(self, node: Node, saved: Saved, moving: Moving) -> Any:
        op, ((parent, rule, _), t) = node.op, moving[0]
        if rule is unchanged or (op.pattern == "moves" and isinstance(op, Op) and _only_passes(op)):
            mask = None if t.mask is None else self._aligned(t.mask, len(node.shape))
            return Tangent(self._aligned(t.values, len(node.shape)), mask)
        if not isinstance(op, Op):
            if not op.pushes(node):
                return NotImplemented
            return self._with_masks(node, moving, functools.partial(self._by_method, node, saved, moving))
        if op.pattern == "moves" and len(moving) == 1 and _is_linear(op, moving[0][0][2]):
            return self._by_tangent_rules(node, op, saved, moving)
        reduces = op.pattern == "rows" and len(node.shape) <= len(parent.shape) and node.shape != parent.shape
        if len(op.outputs) == 1 and (reduces or (math.prod(node.shape) == 1 and node.dtype not in COMPLEXES)):
            return self._by_slopes(node, saved, moving)
        return NotImplemented

    def _by_method(self, node: Node, saved: Saved, moving: Moving, tangents: Sequence[Array]) -> Any:
        names = [name for (_, _, name), _ in moving]

        def run(lead: Shape, *tangents: Array) -> Any:
            return node.op.push(dict(zip(names, tangents, strict=True)), saved, lead)

        if node.op.pattern == "moves":
            return run(self.lead, *tangents)
        return self.each_direction(functools.partial(run, ()), *tangents, maps=False)

    def _by_gradient_rules(self, node: Node, saved: Saved, moving: Moving) -> Tangent | None:
        """An elementwise rule multiplies by the slope, whichever way it is used."""
        total: Any = None
        for (_, rule, name), t in moving:
            values, mask = t.values, t.mask
            if self.lead and values.ndim <= len(node.shape):
                values = self._aligned(values, len(node.shape))
                mask = None if mask is None else self._aligned(mask, len(node.shape))
            term = self._times_slope(node, rule, saved, values)
            if type(term) is Selected:
                term, mask = term.values, term.mask if mask is None else mask & term.mask
            if term is None:
                continue
            if t.mask is not None and saved:
                term = select(mask, term).values
            if t.unbounded and overflow.flattens(node, name):
                term = _unless_flattened(term, values, functools.partial(self._slope, node, rule, saved))
            total = Tangent(term, mask) if total is None else _added(total, term, mask)
        return total  # type: ignore[no-any-return]

    def _times_slope(self, node: Node, rule: Any, saved: Saved, t: Array) -> Any:
        if t.dtype is not node.dtype and (t.dtype not in COMPLEXES or node.dtype in COMPLEXES):
            t = cast(t, node.dtype)
        # Only the rules of NumPy's ufuncs are sure to broadcast, since others may be kernels.
        if t.shape == node.shape or not saved or t.dtype in COMPLEXES:
            return rule(t, saved)
        if isinstance(node.op.forward, np.ufunc) and (t.size < 4096 or node.op is multiply):  # type: ignore[attr-defined]
            return rule(t, saved)
        slope = self._slope(node, rule, saved, t)
        return select(slope.mask, t * slope.values) if type(slope) is Selected else t * slope

    def _slope(self, node: Node, rule: Any, saved: Saved, like: Array) -> Any:
        ones = np.ones_like(like, node.dtype, shape=node.shape)
        return rule(node.op.gradients(ones, saved) if node.op.joint else ones, saved)

    def _by_slopes(self, node: Node, saved: Saved, moving: Moving) -> Any:
        """Where each element feeds one result, a gradient of ones gives every slope."""
        total: Any = None
        for (parent, rule, name), t in moving:
            slope, kept = self._slope(node, rule, saved, t.values), None
            if type(slope) is Selected:
                slope, kept = slope
            if not hasattr(slope, "ndim") or isinstance(slope, tuple) or hasattr(raw(slope), "stype"):
                return NotImplemented
            axes = _reduced_axes(node, saved, max(slope.ndim, len(parent.shape)))
            values = self._aligned(t.values, slope.ndim)
            terms, mask = widen(values) * widen(slope), None
            if t.mask is not None:
                mask = self._aligned(t.mask, slope.ndim)
                kept = mask if kept is None else mask & kept
                mask = self._spread(mask, terms.shape).any(axes).reshape(self.lead + node.shape)
            terms = terms if kept is None else select(kept, terms).values
            if t.unbounded and overflow.flattens(node, name):
                terms = _unless_flattened(terms, values, lambda _, slope=slope: slope)  # type: ignore[misc]
            term = add_up(terms, tuple([terms.ndim + axis for axis in axes])).reshape(self.lead + node.shape)
            total = Tangent(term, mask) if total is None else _added(total, term, mask)
        return total

    def _by_tangent_rules(self, node: Node, op: Op, saved: Saved, moving: Moving) -> Any:
        if None in op.tangent_rules:
            positions = [op.position(edge) for edge, _ in moving]
            run = self._bound(node, op, saved, None, lambda *ts: dict(zip(positions, ts, strict=True)))
            return self._with_masks(node, moving, lambda tangents: run(*tangents))
        runs = []
        for edge, _ in moving:
            if edge[2] in op.tangent_rules:
                runs.append(self._bound(node, op, saved, edge[2], lambda t: t))
            elif edge[2] in op.linear_in or not op.linear_in + tuple(op.tangent_rules):
                runs.append(functools.partial(self.each_direction, _applied(node, op, saved, edge)))
            else:
                return NotImplemented

        def summed(tangents: Sequence[Array]) -> Any:
            terms = [run(t) for run, t in zip(runs, tangents, strict=True)]
            if len(op.outputs) == 1:
                return functools.reduce(operator.add, terms)
            parts = ([t for t in part if t is not None] for part in zip(*terms, strict=True))
            return [functools.reduce(operator.add, part) if part else None for part in parts]

        return self._with_masks(node, moving, summed)

    def _bound(
        self, node: Node, op: Op, saved: Saved, name: str | None, pack: Callable[..., Any]
    ) -> Callable[..., Any]:
        rule, reads = op.tangent_rules[name]
        options = getattr(node, "options", {})
        known = {"options": options, "lead": self.lead, "out_shape": node.shape, **options, **saved}
        values = [known.get(read) for read in reads]
        if "indices" in reads and op.variadic:
            values[reads.index("indices")] = [saved[i] for i in saved["indices"]]

        def run(*tangents: Array) -> Any:
            return rule(pack(*tangents), *values)

        return run if "lead" in reads else functools.partial(self.each_direction, run)

    def _with_masks(self, node: Node, moving: Moving, run: Callable[[list[Array]], Any]) -> Any:
        """The tangent that `run` gives, with the mask that follows from the op's pattern."""
        values = run([t.values for _, t in moving])
        op, ((parent, _, name), first), mask = node.op, moving[0], None
        if not self.masks or len(op.outputs) > 1:
            return Tangent(values)
        if op.pattern == "moves" and not (op.view and first.mask is None):
            flags = [np.ones_like(t.values, bool) if t.mask is None else t.mask for _, t in moving]
            mask = cast(run(flags), np.dtype(bool))
        elif len(moving) == 1 and first.mask is not None:
            if op.pattern == "elementwise":
                mask = self._aligned(first.mask, len(node.shape))
            elif op.pattern == "rows":
                mask = first.mask.any(_reduced_axes(node, node.options, len(parent.shape)), keepdims=True)
                mask = mask if len(parent.shape) == len(node.shape) else mask.reshape(self.lead + node.shape)
            elif op.pattern == "product" and name == op.inputs[0] and parent.shape[:-1] == node.shape[:-1]:  # type: ignore[attr-defined]
                mask = first.mask.any(-1, keepdims=True) if node.shape else None
            if mask is not None and not known_all(mask):
                values = select(mask, values).values
        return Tangent(values, mask)

    def _by_transposition(self, node: Node, moving: Moving) -> Tangent:
        tangents = {parent: t.values for (parent, _, _), t in moving}

        def run(*values: Array) -> Any:
            found = push(*(t if isinstance(t, Tensor) else wrap_result(t) for t in values))
            found = found if isinstance(values[0], Tensor) else list(map(raw, found))
            return found if hasattr(node, "forms") else found[0]

        with watching(without=() if self.on_tensors else Watcher), GradMode(self.create_graph):
            push = transposed(node, list(tangents), device_of(metadata(moving[0][1].values)))
            return Tangent(self.each_direction(run, *tangents.values()))


def _only_passes(op: Op) -> bool:
    """Whether an op that moves values leaves each where it is, as a copy, a cast and a broadcast do."""
    return len(op.inputs) == 1 and not op.reads[op.inputs[0]]


def _is_linear(op: Op, name: str) -> bool:
    """Whether an op that moves one input's values decides where from its other inputs, which are saved."""
    reads = set(op.reads[name])
    return (
        len(op.rules) == 1
        and name == op.inputs[0]
        and set(op.inputs) - reads == {name}
        and "out" not in reads
    )


def _applied(node: Node, op: Op, saved: Saved, edge: Edge) -> Callable[[Array], Array]:
    """The op, as a function of the input along `edge`."""
    position, reads = op.position(edge), op.reads[edge[2]]
    others = [saved[name] if name in reads else None for name in op.inputs]
    if op.variadic:
        others[-1:] = [saved[i] for i in saved.get("indices", ())]
    return lambda t: op(*others[:position], t, *others[position + 1 :], **node.options)


def _reduced_axes(node: Node, known: Saved, ndim: int) -> Shape:
    """The axes of an input that go into each result, counted from the end."""
    if math.prod(node.shape) == 1:
        return tuple(range(-ndim, 0))
    axis = known.get("axis", -1)
    return tuple([i % ndim - ndim for i in (axis if isinstance(axis, tuple) else (axis,))])


def _added(total: Tangent, term: Array, mask: Array) -> Tangent:
    return Tangent(total.values + term, None if mask is None or total.mask is None else total.mask | mask)


def _unless_flattened(term: Array, t: Array, slope_for: Callable[[Array], Any]) -> Array:
    """`term`, with 0 where a tangent that has overflowed meets a slope of 0."""
    if known_all(sound := term == term):
        return term
    slope = slope_for(t)
    slope = slope.values if type(slope) is Selected else slope
    return select(sound | (slope != 0) | np.isfinite(t), term).values
