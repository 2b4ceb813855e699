"""A node's tangent, and the ways in which tangents are computed.

A tangent of None is zero, and meets no slope. Zeros within a tangent have a mask, as unselected gradients
do, so that an element that does not move stays at zero through a slope that is infinite or NaN there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._core.storage import owner
from minigrad._core.tape import Edge, Node, Saved

_WORTH_REUSING = 16384


class Tangent:
    """`values` are zero by construction wherever `mask` is false. For a hub they are a list of tangents."""

    # It may have overflowed with its value: see `_core.overflow`.
    unbounded = False
    # A write made it and nothing shares it, so the next write need not copy it.
    owned = False
    # Set if `values` are only the stored ones of a sparse tensor. It makes that tensor of them.
    assemble: Callable[[Array], Array] | None = None

    def __init__(self, values: Any, mask: Array = None) -> None:
        self.values, self.mask = values, mask

    def flags(self) -> Array:
        """The mask, spelled out."""
        return np.ones_like(self.values, bool, order="C") if self.mask is None else self.mask


# The edges whose parents have tangents, with those.
Moving: TypeAlias = list[tuple[Edge, Tangent]]


class Directions:
    """One direction, on raw arrays, or on Tensors for a tracer or for the next order."""

    # The leading axes of every tangent, where a subclass takes several directions at once.
    lead: Shape = ()

    def __init__(self, *, on_tensors: bool, create_graph: bool, masks: bool = True) -> None:
        self.on_tensors, self.create_graph, self.masks = on_tensors, create_graph, masks

    def each(self, function: Callable[..., Any], *tangents: Array, maps: bool = True) -> Any:
        """Apply a function that takes only one direction, and that `vmap` may be tried on if it `maps`."""
        return function(*tangents)

    def may_use_up(self, parent: Node, node: Node) -> bool:
        """Whether `node` is the last to read the tangent of `parent`."""
        return False


def add(total: Array, term: Array, kept: Moving) -> Array:
    """`total + term`, in place if `total` is large and shares no memory with the tangents to be `kept`."""
    large = type(total) is np.ndarray and total.size >= _WORTH_REUSING and total.flags.writeable
    if large and total.dtype == term.dtype and np.broadcast_shapes(total.shape, term.shape) == total.shape:
        memory = owner(total)
        if all(owner(x) is not memory for _, t in kept for x in (t.values, t.mask)):
            total += term
            return total
    return total + term


def spread(t: Array, shape: Shape) -> Array:
    return t if t.shape == shape else np.broadcast_to(t, shape)


def reduced_axes(node: Node, known: Saved, ndim: int) -> Shape:
    """The axes of an input that go into each of `node`'s results, counted from the end."""
    if math.prod(node.shape) == 1:
        return tuple(range(-ndim, 0))
    axis = known.get("axis", -1)
    return tuple([i % ndim - ndim for i in (axis if isinstance(axis, tuple) else (axis,))])
