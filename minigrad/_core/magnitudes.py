"""Telling whether two magnitudes, such as norms, leave their tips alike: see `backward._curvature`."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import is_array
from minigrad._base.dtypes import Array
from minigrad._core.op import Op, op
from minigrad._core.tape import Node


def is_magnitude(node: Node) -> bool:
    """A variance has the rule of a standard deviation, and no tip."""
    return isinstance(saved := node.saved, dict) and "curvature" in saved and bool(saved.get("root", True))


def same_slopes(a: Node, b: Node, traced: bool) -> bool:
    """Whether two magnitudes are the same ops of the same nodes, with the same values for their rules.

    Where both are 0, they are then the same function to first order. A trace may not compare values.
    """
    pairs, seen = [(a, b)], {(a, b)}
    for x, y in pairs:
        if (
            x.op is not y.op
            or not isinstance(x.op, Op)
            or x.op.composite
            or (x.shape, x.dtype) != (y.shape, y.dtype)
        ):
            return False
        if (
            [edge[2] for edge in x.edges] != [edge[2] for edge in y.edges]
            or x.saved is None
            or y.saved is None
        ):
            return False
        if list(map(x.op.position, x.edges)) != list(map(x.op.position, y.edges)):
            return False
        # An operand that is on the tape has no other values than its node has.
        own = {p[2] for p, q in zip(x.edges, y.edges, strict=True) if p[0] is q[0]}
        rules: list[Any] = [{} if node is a or node is b else _without(node.saved, own) for node in (x, y)]
        if not _equal([getattr(x, "options", {}), rules[0]], [getattr(y, "options", {}), rules[1]], traced):
            return False
        parents = {(p[0], q[0]) for p, q in zip(x.edges, y.edges, strict=True) if p[0] is not q[0]} - seen
        seen |= parents
        pairs += parents
    return True


def _without(saved: Any, names: set[Any]) -> Any:
    return {name: x for name, x in saved.items() if name not in names} if isinstance(saved, dict) else saved


def _equal(a: Any, b: Any, traced: bool) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_equal(a[name], b[name], traced) for name in a)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(_equal(x, y, traced) for x, y in zip(a, b, strict=True))
    if is_array(a):
        return not traced and a.shape == b.shape and bool((a == b).all())
    return isinstance(a, int | float | complex | str | slice | frozenset | np.generic) and bool(a == b)


@op(amp="unchanged", pattern="elementwise", uncast=("unknown",))
def undefined_slope(x: Array, unknown: Array) -> Array:
    """Zero, with a slope of NaN where it is `unknown`."""
    return np.zeros_like(x)


@undefined_slope.gradient("x")
def _(g: Array, unknown: Array) -> Array:
    return g * np.where(unknown, g.dtype.type(np.nan), g.dtype.type(0))
