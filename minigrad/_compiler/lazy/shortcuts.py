"""Edges of the trie that stand for a whole call of one of our functions, so that its Python is skipped."""

from __future__ import annotations

from typing import Any

from minigrad._compiler.lazy.pending import Pending
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.trie import Edge, Link
from minigrad._compiler.partition import DETACH
from minigrad._core.tensor import Tensor


def shortcut(pending: Pending, start: Link, tensors: list[Tensor], result: Any, checks: Any) -> Edge | None:
    """The edge for a call that led from `start` to where `pending` is, if its arguments were all it read."""
    results = result if type(result) is tuple else (result,)
    if not all(type(x) is Lazy and x._pending is pending and x._slot >= start.slots for x in results):
        return None
    positions = {id(x): i for i, x in enumerate(tensors) if type(x) is not Lazy or x._pending is not pending}
    inputs = pending.inputs[start.inputs :]
    if not all(id(x) in positions for x in (*inputs, *(x for _, operands in checks for x in operands))):
        return None
    if len(set(map(id, results))) < len(results):
        return None
    links, link = [], pending.link
    while link is not start:
        links.append(link)
        link = link.parent  # type: ignore[assignment]
    views = [link for link in links if link.op is DETACH or link.op.view]
    return Edge(
        pending.link,
        tuple([(x._slot, x._form) for x in results]),
        tuple([slot for link in views for slot in (link.args[0].number, link.slots - 1)]),
        type(result) is not tuple,
        tuple([positions[id(x)] for x in inputs]),
        tuple(pending.numbers[start.numbers :]),
        tuple([(test, tuple([positions[id(x)] for x in operands])) for test, operands in checks]),
    )
