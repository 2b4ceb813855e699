"""One node's tangent from its parents', by the quickest way that its op allows."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.casting import cast
from minigrad._base.devices import activate, device_of
from minigrad._base.dtypes import COMPLEXES, Array, DType, Shape
from minigrad._core import overflow
from minigrad._core.backward import lift, recover
from minigrad._core.op import Op
from minigrad._core.rules import behind_lead, known_all
from minigrad._core.tape import Node, Saved, maker, unchanged
from minigrad._core.tensor import Tensor, metadata, raw, wrap_result
from minigrad.autograd._forward import rules, slopes
from minigrad.autograd._forward.tangent import Directions, Moving, Tangent, spread
from minigrad.autograd._forward.transposition import by_transposition

_ON_HOST = frozenset({ndarray, np.float32, np.float64})


def push(directions: Directions, node: Node, moving: Moving) -> Tangent | None:
    for _, t in moving:
        if directions.on_tensors or type(t.values) not in _ON_HOST or t.assemble or t.owned:
            break
    else:
        return _push(directions, node, moving)
    if maker(node) is not node:
        return t.values[node.edges[0][2]]  # type: ignore[no-any-return]
    with activate(device_of(metadata(t.values))):
        moving = [(edge, converted(directions, t)) for edge, t in moving]
        if not (isinstance(node.op, Op) and node.op.sparse and node.op.linear_in):
            moving = [(edge, dense(directions, t) if t.assemble else t) for edge, t in moving]
        found = _push(directions, node, moving)
    for _, t in moving if found and not node.op.splits else ():
        if t.owned:
            _unshare(found, t)  # type: ignore[arg-type]
    return found


def converted(directions: Directions, t: Tangent) -> Tangent:
    """`t` as raw arrays or as Tensors, whichever `directions` work on."""
    if isinstance(t.values, Tensor) == directions.on_tensors:
        return t
    t.owned = False
    convert, twin = wrap_result if directions.on_tensors else raw, copy.copy(t)
    twin.values, twin.mask = convert(t.values), None if t.mask is None else convert(t.mask)
    return twin


def dense(directions: Directions, t: Tangent) -> Tangent:
    def expand(values: Array) -> Array:
        sparse = t.assemble(values)  # type: ignore[misc]
        return sparse.tostype("dense") if directions.on_tensors else sparse.to_dense("jvp")

    return Tangent(directions.each(expand, t.values, maps=False))


def _unshare(found: Tangent, source: Tangent) -> None:
    """Keep `found` safe from a write to `source`: copy it if it is a small part, or else rule that out."""
    if type(found.values) is list or 2 * found.values.size > source.values.size:
        source.owned = False
    else:
        found.values, found.mask = found.values.copy(), None if found.mask is None else found.mask.copy()


def _push(directions: Directions, node: Node, moving: Moving) -> Tangent | None:
    op, saved = node.op, node.saved if isinstance(node.saved, dict) else recover(node)
    if directions.on_tensors:
        saved = lift(node, saved, directions.create_graph)
    if op.tangent_rules or op.linear_in:
        found = rules.by_rules(directions, node, saved, moving)
    elif op.pattern == "elementwise" and not op.joint and len(op.outputs) == 1:
        found = slopes.elementwise(directions, node, saved, moving)
    elif op.splits:
        return rules.by_writing(directions, node, saved, moving)
    elif op.samples:
        found = Tangent(moving[0][1].values)
        found.assemble, moving[0][1].owned = rules.applied(node, saved, moving[0][0]), False
        return found
    else:
        found = _by_kind(directions, node, saved, moving)
    if found is NotImplemented:
        found = by_transposition(directions, node, moving)
    if (values := found.values) is None:
        return None
    lead = directions.lead
    if type(values) is list or type(values) is tuple:
        parts = zip(values, node.forms, strict=True)
        return Tangent([None if t is None or not to else Tangent(_fitted(t, lead, *to)) for t, to in parts])
    if values.shape != lead + node.shape or values.dtype is not node.dtype:
        found.values = _fitted(values, lead, node.shape, node.dtype)
    if (mask := found.mask) is not None:
        found.mask = None if not directions.masks or known_all(mask) else spread(mask, lead + node.shape)
    if op in overflow.OVERFLOWING:
        found.unbounded = True
    for (_, _, name), t in moving:
        if t.unbounded and op.pattern is not None and not overflow.flattens(node, name):
            found.unbounded = True
    return found  # type: ignore[no-any-return]


def _fitted(t: Array, lead: Shape, shape: Shape, dtype: DType) -> Array:
    t = cast(t.real if t.dtype in COMPLEXES and dtype not in COMPLEXES else t, dtype)
    return spread(t, lead + shape)


def _by_kind(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Any:
    op, ((parent, rule, name), t) = node.op, moving[0]
    # A copy, a cast and a broadcast leave each value where it is.
    if rule is unchanged or (isinstance(op, Op) and op.pattern == "moves" and op.reads == {op.inputs[0]: ()}):
        parts = (
            x if x is None else behind_lead(x, directions.lead, len(node.shape)) for x in (t.values, t.mask)
        )
        return Tangent(*parts)
    if not isinstance(op, Op):
        return rules.by_method(directions, node, saved, moving) if op.pushes(node) else NotImplemented
    if rules.moves_linearly(op, name):
        return rules.by_rules(directions, node, saved, moving)
    reduces = op.pattern == "rows" and len(node.shape) <= len(parent.shape) and node.shape != parent.shape
    if len(op.outputs) == 1 and (reduces or (math.prod(node.shape) == 1 and node.dtype not in COMPLEXES)):
        return slopes.reduction(directions, node, saved, moving)
    return NotImplemented
