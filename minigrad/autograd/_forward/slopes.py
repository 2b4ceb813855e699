"""Tangents from gradient rules as they are, which serves where each element feeds only one result."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._base.summation import add_up
from minigrad._core.accumulate import Selected, select
from minigrad._core.overflow import flattens
from minigrad._core.rules import behind_lead, known_all
from minigrad._core.tape import Node, Rule, Saved
from minigrad._core.tensor import metadata
from minigrad._ops._arithmetic import multiply
from minigrad.autograd._forward.tangent import Directions, Moving, Tangent, add, reduced_axes, spread


def elementwise(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Tangent:
    """Such a rule multiplies by the slope, whichever way it is used."""
    lead, op, total = directions.lead, node.op, None
    for (parent, rule, name), t in moving:
        values, mask = t.values, t.mask
        if lead and len(parent.shape) < len(node.shape):
            values = behind_lead(values, lead, len(node.shape))
            mask = None if mask is None else behind_lead(mask, lead, len(node.shape))
        if parent.dtype is not node.dtype and (parent.dtype not in COMPLEXES or node.dtype in COMPLEXES):
            values = cast(values, node.dtype)
        if not saved or op is multiply or values.shape == node.shape or _broadcasts(op, values):
            term = rule(values, saved)
        elif type(slope := _slope(node, rule, saved, values)) is Selected:
            term = select(slope.mask, values * slope.values)
        else:
            term = values * slope
        if op.has_flats and directions.masks:
            term = Selected(term, _sloped(node, rule, saved, values))
        if type(term) is Selected:
            term, mask = term.values, term.mask if mask is None else mask & term.mask
        if t.mask is not None and saved:
            term = select(mask, term).values
        if t.unbounded and flattens(node, name) and not known_all(term == term):
            term = _unless_flattened(term, values, _slope(node, rule, saved, values))
        total = Tangent(term, mask) if total is None else _added(total, term, mask, moving)
    return total  # type: ignore[return-value]


def reduction(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Any:
    """The sum of the tangents times their slopes; or NotImplemented if those are not a dense array."""
    lead, total = directions.lead, None
    for (parent, rule, name), t in moving:
        slope, kept, mask = _slope(node, rule, saved, t.values), None, None
        if type(slope) is Selected:
            slope, kept = slope
        if not hasattr(slope, "ndim") or hasattr(metadata(slope), "stype"):
            return NotImplemented
        axes = reduced_axes(node, saved, max(slope.ndim, len(parent.shape)))
        values = behind_lead(t.values, lead, slope.ndim)
        terms = widen(values) * widen(slope)
        if t.mask is not None:
            mask = behind_lead(t.mask, lead, slope.ndim)
            kept = mask if kept is None else mask & kept
        if kept is not None:
            terms = select(kept, terms).values
            mask = (
                spread(kept, terms.shape).any(axes).reshape(lead + node.shape) if directions.masks else None
            )
        if t.unbounded and flattens(node, name):
            terms = _unless_flattened(terms, values, slope)
        term = add_up(terms, tuple([terms.ndim + axis for axis in axes])).reshape(lead + node.shape)
        total = Tangent(term, mask) if total is None else _added(total, term, mask, moving)
    return total


def _broadcasts(op: Any, t: Array) -> bool:
    """Whether to give a rule a tangent of another shape than the result's, and not work out its slope first.

    A kernel may not take that, and many directions can share a slope. But a complex rule may conjugate.
    """
    return t.dtype in COMPLEXES or (t.size < 4096 and type(op.forward) is np.ufunc)


def _slope(node: Node, rule: Rule, saved: Saved, like: Array) -> Any:
    ones = np.ones_like(like, node.dtype, shape=node.shape)
    return rule(node.op.gradients(ones, saved) if node.op.joint else ones, saved)


def _sloped(node: Node, rule: Rule, saved: Saved, like: Array) -> Array:
    """Where a rule lets even NaN through. One that reads the result is a rectifier's, and flat at 0."""
    return (
        saved["out"] if "out" in saved else rule(np.full_like(like, np.nan, shape=node.shape), saved)
    ) != 0


def _added(total: Tangent, term: Array, mask: Array, moving: Moving) -> Tangent:
    total.values = add(total.values, term, moving)
    total.mask = None if mask is None or total.mask is None else total.mask | mask
    return total


def _unless_flattened(term: Array, t: Array, slope: Any) -> Array:
    """`term`, with 0 where a tangent that has overflowed meets a slope of 0."""
    slope = slope.values if type(slope) is Selected else slope
    return select((slope != 0) | np.isfinite(t), term).values
