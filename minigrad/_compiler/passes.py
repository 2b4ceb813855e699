"""Simplifying a graph, and cutting it into groups. Each pass takes time in proportion to the steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from minigrad._base.trees import map_tree
from minigrad._graph import Graph, Step, Value
from minigrad._graph.graph import frozen


def remove_repeats(graph: Graph) -> None:
    """Drop the steps that repeat an earlier one and get no gradient.

    Repeats that do get one keep their own gradients, since `(a + b) * slope` is not `a * slope + b * slope`
    where the slope is infinite. A kernel or a subgraph still computes their values only once.
    """
    visible = {x.root for x in graph.outputs} | {x for step in graph.steps for x in step.writes}
    names: dict[Value, Value] = {}
    known: dict[Hashable, Step] = {}
    steps = []

    def rename(x: Any) -> Any:
        return names.get(x, x) if type(x) is Value else x

    for step in graph.steps:
        if names:
            step.rename(rename)
        if step.writes:
            known = {}
        elif step.pure and not step.tracked and not any(x.root in visible for x in step.results):
            first = known.setdefault((step.function, step.recording, frozen((step.args, step.options))), step)
            if first is not step:
                names.update(zip(step.results, first.results, strict=True))
                continue
        steps.append(step)
    graph.steps, graph.result = steps, map_tree(rename, graph.result)


class Unit(Protocol):
    @property
    def operands(self) -> Sequence[Value]: ...
    @property
    def results(self) -> Sequence[Value]: ...
    @property
    def writes(self) -> Sequence[Value]: ...


Member = TypeVar("Member", bound=Unit)


@dataclasses.dataclass(eq=False)
class _Group:
    members: list[Any]  # the last to run comes first
    writes_later: int


def group(
    units: Sequence[Member], outputs: Iterable[Value], joins: Callable[[Member, list[Member]], bool]
) -> list[list[Member]]:
    """Group `units` so that only each group's last result is used outside it.

    A unit joins the group that has all of its uses, if `joins(unit, members)` and no write comes between.
    So a group has one result, and one node on the tape stands for it exactly: to hooks, `grad` and masks.
    """
    users: dict[Value, _Group | None] = dict.fromkeys(outputs)  # None for several
    groups, writes = [], 0
    for unit in reversed(units):
        writes += bool(unit.writes)
        candidates = {users[x] for x in unit.results if x in users}
        home = candidates.pop() if len(candidates) == 1 else None
        if home is None or home.writes_later != writes or not joins(unit, home.members):
            groups.append(home := _Group([], writes))
        home.members.append(unit)
        for x in unit.operands:
            users[x] = home if users.get(x, home) is home else None
    return [found.members[::-1] for found in reversed(groups)]
