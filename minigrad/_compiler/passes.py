"""Simplifying a graph, and cutting it into groups. Each pass takes time in proportion to the steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import FLOATS
from minigrad._base.trees import map_tree
from minigrad._compiler import saving
from minigrad._core.op import Op
from minigrad._graph import Graph, Step, Value

_IN_PLACE = (_ops.add, _ops.subtract, _ops.multiply, _ops.divide)


def _renamed(step: Step, names: dict[Value, Value]) -> Step:
    """`step`, changed to use the values that have replaced its own."""

    def rename(x: Any) -> Any:
        return names.get(x, x) if type(x) is Value else x

    if names:
        if isinstance(step.function, Op):
            step.args = tuple(map(rename, step.args))
        else:
            step.args, step.options = map_tree(rename, (step.args, step.options))
        step.tracked, step.writes = frozenset(map(rename, step.tracked)), tuple(map(rename, step.writes))
        for result in step.results:
            result.base = rename(result.base)
    return step


def _finish(graph: Graph, steps: list[Step], names: dict[Value, Value]) -> None:
    graph.steps = steps
    graph.result = map_tree(lambda x: names.get(x, x) if type(x) is Value else x, graph.result)


def remove_writes(graph: Graph) -> None:
    """Turn `y += v` into `y = y + v`, where `y` is a temporary that nothing else can see."""
    last_use = {x: step for step in graph.steps for x in step.operands}
    outputs = set(graph.outputs)
    names: dict[Value, Value] = {}
    origins: dict[Value, Value] = {}  # for a replacement, the value that later steps still name
    seen: set[Value] = set()  # has a view, or has really been written to
    savers: dict[Value, set[Step]] = {}
    checks: dict[Value, list[Step]] = {}  # what goes before a write, held back until its fate is known
    steps: list[Step] = []

    def private(x: Any) -> bool:
        return type(x) is Value and x.step is not None and x.step.pure and not x.base and x not in seen

    def replacement(step: Step, target: Value) -> Value | None:
        made: Any = target.step
        if step.name == "overwrite":
            ufunc, _, (first, *others), options = step.args
            same = all(type(x) in (int, float) or getattr(x, "dtype", None) is target.dtype for x in others)
            simple = ufunc in _IN_PLACE and first is target and target.dtype in FLOATS and not options
            if not (same and simple) or made.tracked or target in savers:
                return None
            new = target.like(Step(ufunc, (first, *others), {}, False, frozenset()))
            steps.append(new.step)  # type: ignore[arg-type]
            return new
        _, index, new = step.args
        if index is not ... or not private(new) or last_use.get(new) is not step or new in outputs:
            return None
        if (new.shape, new.dtype, new.strides) != (target.shape, target.dtype, target.strides):
            return None
        if new in origins or new in savers or savers.get(target, set()) - {new.step}:
            return None
        return new if new in step.tracked or not (made.tracked or new.step.tracked) else None

    for step in graph.steps:
        _renamed(step, names)
        where = None if isinstance(step.function, Op) else _TARGET.get(step.name)
        if where is not None and private(target := step.args[where]) and target.shape:
            if step.name == "begin_write":
                checks.setdefault(target, []).append(step)
                continue
            waiting = checks.pop(target, [])
            if (new := replacement(step, target)) is not None:
                origins[new] = origins.get(target, target)
                names[origins[new]] = new
                continue
            steps += waiting
        elif where is not None:
            steps += checks.pop(step.args[where], [])
        seen.update(step.writes, (x.base for x in step.results if x.base))
        for value in saving.held(step):
            savers.setdefault(value, set()).add(step)
        steps.append(step)
    _finish(graph, steps, names)


# The opaque calls that make up a write, and which of their arguments is the destination.
_TARGET = {"begin_write": 1, "assign": 0, "overwrite": 1}


def frozen(x: Any) -> Any:
    """A key that is equal only for arguments that are sure to act alike."""
    if isinstance(x, tuple | list):
        return type(x), *map(frozen, x)
    if isinstance(x, dict):
        return dict, *((frozen(name), frozen(item)) for name, item in x.items())
    if isinstance(x, slice):
        return slice, *map(frozen, (x.start, x.stop, x.step))
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    if isinstance(x, float | complex):
        return type(x), repr(x)
    return (type(x), x) if isinstance(x, Hashable) else id(x)


def remove_repeats(graph: Graph) -> None:
    """Drop the steps that repeat an earlier one and get no gradient.

    Repeats that do get one keep their own gradients, since `(a + b) * slope` is not `a * slope + b * slope`
    where the slope is infinite. A kernel or a region still computes their values only once.
    """
    visible = {x.root for x in graph.outputs} | {x for step in graph.steps for x in step.writes}
    names: dict[Value, Value] = {}
    known: dict[Hashable, Step] = {}
    steps = []
    for step in graph.steps:
        _renamed(step, names)
        if step.writes:
            known = {}
        elif step.pure and not step.tracked and not any(x.root in visible for x in step.results):
            first = known.setdefault((step.function, step.recording, frozen((step.args, step.options))), step)
            if first is not step:
                names.update(zip(step.results, first.results, strict=True))
                continue
        steps.append(step)
    _finish(graph, steps, names)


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
    """`units` in groups that can each run where its last member did, and of which only that one shows.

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
