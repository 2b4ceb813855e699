"""Gradients through a value that overflows inside a finite result, as in `1 / (1 + exp(-x))` at -100.

The division sends back 0, and `exp` multiplies that by its infinite slope. So the ops between one that can
overflow and one that flattens infinity again get guarded rules, for which that product is 0. Which ops those
are follows from the graph alone, so other graphs pay nothing and a GPU is never asked.

An infinity that can also reach the result, as in `log(1 + exp(x))`, or that comes from a pole, as in
`1 / (1 / x)`, may hide a slope of any size, and keeps its NaN.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.tape import Node, Operation, Rule, Saved

# The ops fill these in: see `_ops/_overflows.py`.
OVERFLOWING: set[Operation] = set()
# Their slopes can be infinite where an operand has overflowed, and they have no poles away from 0.
STEEP: set[Operation] = set()
# They take an infinite operand to a finite result: any operand, or for powers and quotients only some.
FLATTENING: set[Operation] = set()
POWERS: set[Operation] = set()
QUOTIENTS: set[Operation] = set()
# The ids of the composite ops that have any of those inside.
COMPOSITE: set[int] = set()
_op = operator.attrgetter("op")


def flattens(node: Node, operand: str) -> bool:
    op = node.op
    if op in POWERS and operand == "x1":
        exponent = node.saved.get("x2") if isinstance(node.saved, dict) else None
        return not isinstance(exponent, int | float | np.floating | np.integer) or bool(exponent < 0)
    return op in FLATTENING or (operand == "x2" and (op in QUOTIENTS or op in POWERS))


def needing_guards(order: Sequence[Node]) -> Iterator[Node]:
    """The steep nodes, of those in `order`, whose overflow is flattened on every way to the result."""
    if OVERFLOWING.isdisjoint(map(_op, order)):
        return
    unbounded: set[Node] = set()
    touched: dict[Node, None] = {}  # those, and the nodes that read them
    for node in reversed(order):
        if node.op in OVERFLOWING:
            unbounded.add(node)
            touched[node] = None
        for parent, _, operand in node.edges:
            if parent in unbounded:
                touched[node] = None
                if node.op.pattern and not flattens(node, operand):
                    unbounded.add(node)
    flattened: dict[Node, bool] = {}
    for node in reversed(touched):
        hidden = flattened.get(node, False)
        if hidden and node.op in STEEP:
            yield node
        for parent, _, operand in node.edges:
            if parent in unbounded:
                flattened[parent] = flattened.get(parent, True) and (hidden or flattens(node, operand))


def splitting_guards(order: Sequence[Node]) -> list[Node]:
    """The composite nodes to unfold, because an overflow may be flattened on the other side of their edge."""
    if COMPOSITE.isdisjoint(map(id, map(_op, order))):
        return []
    unbounded: set[Node] = set()
    composites, crosses = [], False
    for node in reversed(order):
        op: Any = node.op
        operands = [operand for parent, _, operand in node.edges if parent in unbounded]
        if op.composite:
            saved = node.saved if isinstance(node.saved, dict) else {}
            fed = any(may_have_overflowed(saved[i]) for i in operands if i in saved)
            if fed or "overflowed" in saved:
                composites.append(node)
                unbounded.add(node)
                crosses = crosses or fed
        elif op in OVERFLOWING or (op.pattern and not all(flattens(node, x) for x in operands)):
            unbounded.add(node)
        elif operands and composites:
            crosses = crosses or any(flattens(node, x) for x in operands)
    return composites if crosses else []


def may_have_overflowed(array: Array) -> bool:
    """A GPU is not asked, so there the answer is yes."""
    return type(array) is not np.ndarray or not np.isfinite(array).all()


def _guard(rule: Rule, g: Array, saved: Saved) -> Array:
    grad = rule(g, saved)
    lost = grad != grad
    if type(grad) is np.ndarray and not lost.any():
        return grad
    lost = lost & (g == 0)
    for value in saved.values():
        if hasattr(value, "dtype"):
            lost = lost & (value != 0)
    return np.where(lost, grad.dtype.type(0), grad)


@functools.cache
def guarded(op: Any) -> Any:
    """`op`, with guarded rules."""
    twin = object.__new__(type(op))
    vars(twin).update(vars(op), rules={name: functools.partial(_guard, r) for name, r in op.rules.items()})
    for kind in (OVERFLOWING, FLATTENING, POWERS, QUOTIENTS):
        if op in kind:
            kind.add(twin)
    return twin


def guard_overflows(order: Sequence[Node]) -> None:
    """Give guarded rules to the nodes of a backward pass that need them."""
    for node in needing_guards(order):
        guard(node)


def guard(node: Node) -> None:
    rules = guarded(node.op).rules
    node.edges = tuple([(parent, rules[name], name) for parent, _, name in node.edges])
