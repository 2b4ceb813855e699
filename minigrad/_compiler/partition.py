"""Cutting a graph into what runs on raw arrays, what leaves a node on the tape, and the steps between."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from minigrad._base.devices import Device
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor
from minigrad._graph import Graph, Step, Value, remove_writes
from minigrad._ops._shape import _reshape
from minigrad.nn._linear.embedding import _sparse_embedding

DETACH = inspect.unwrap(Tensor.detach)
# Each write that becomes a pure step copies its whole destination. Together they may copy this many elements.
_MOST_COPIED = 2**22


class Group(NamedTuple):
    """Pure steps on one device. With `taped`, only the last one's result is used outside them."""

    steps: list[Step]
    taped: bool


def is_view(step: Step) -> bool:
    return isinstance(step.function, Op) and step.function.view


def is_seed(step: Step, x: Value) -> bool:
    """Whether `x` is a seed that `step` takes from the host to a GPU."""
    return getattr(step.function, "seeded", False) and not x.shape and x.device.index is None


def is_barrier(step: Step) -> bool:
    """Whether no step may be moved past this one."""
    return bool(step.writes) or hasattr(step.function, "stateful")


def taped_steps(steps: Sequence[Step], tracked: Collection[Value], wanted: Iterable[Value]) -> set[Step]:
    """The steps on the way from the `tracked` inputs to a result whose history is `wanted`."""
    reached = set(tracked)
    for step in steps:
        if any(x in reached or x.root in reached for x in step.tracked):
            reached.update(step.results, step.writes)
    made = {x for step in steps for x in step.results}
    needed, found = {y for x in wanted for y in (x, x.root)}, set()
    for step in reversed(steps):
        lasting = hasattr(step.function, "stateful") or any(x not in made for x in step.writes)
        sources = [y for x in step.tracked for y in (x, x.root) if y in reached]
        if sources and (lasting or not needed.isdisjoint((*step.results, *step.writes))):
            needed.update(sources)
            found.add(step)
    return found


def simplify_writes(graph: Graph, on_tape: Collection[Value]) -> None:
    """Make pure steps of as many writes as nobody could notice."""
    writes = [step for step in graph.steps if step.writes]
    written, roots = [x for step in writes for x in step.writes], [x.root for x in set(graph.outputs)]
    private = all(x.step is not None or x in graph.constants for x in written)
    remove_writes(
        graph,
        everywhere=bool(writes)
        and private
        and not on_tape
        and not any(hasattr(step.function, "stateful") for step in graph.steps)
        and all(step.name in ("assign", "overwrite") and not step.results for step in writes)
        and not any(roots.count(x) > 1 for x in set(written).intersection(roots))
        and sum(math.prod(x.shape) for x in written) <= _MOST_COPIED,
    )


def detach_as_view(step: Step) -> Step:
    """To a back end and to the tape, `detach` is a view that is taken while nothing is recorded."""
    if step.function is not DETACH:
        return step
    options = {"shape": step.results[0].shape}
    return dataclasses.replace(step, function=_reshape, options=options, recording=False, tracked=frozenset())


def partition(steps: Sequence[Step], outputs: Sequence[Value], taped: Collection[Step]) -> list[Group | Step]:
    """The steps, in groups where they can be. Those left alone have to run on tensors."""
    written = {x for step in steps for x in step.writes}

    def fits(step: Step) -> bool:
        # A view of what is written to stays outside, so that a subgraph saves no more of it than it reads.
        return (
            step.pure
            and step.function is not _sparse_embedding  # a traced gradient is dense
            and step.results[0].base not in written
            and all(x.device == step.results[0].device or is_seed(step, x) for x in step.operands)
        )

    def ends_subgraph(step: Step) -> bool:
        # Only a tensor can say what it is a view of, so a view ends no subgraph.
        return step in taped and fits(step) and len(step.results) == 1 and step.results[0].base is None

    found: list[Group | Step] = []
    block: list[Step] = []
    made: set[Value] = set()
    for members in _by_result(steps, outputs, {step for step in steps if fits(step)}, ends_subgraph):
        step = members[-1]
        joins = len(members) == 1 and step not in taped and fits(step)
        if joins:
            closes = bool(block) and _device(block[0]) != _device(step)
        else:  # what does not need the open block goes ahead of it
            closes = is_barrier(step) or any(x in made for member in members for x in member.operands)
        if closes and block:
            found.append(Group(block, False))
            block, made = [], set()
        if joins:
            block.append(step)
            made.update(step.results)
        else:
            found.append(Group(members, True) if len(members) > 1 else step)
    return [*found, Group(block, False)] if block else found


def _device(step: Step) -> Device:
    return step.results[0].device


@dataclasses.dataclass(eq=False)
class _Members:
    steps: list[Step]  # the last to run comes first
    barriers_later: int
    open: bool


def _by_result(
    steps: Sequence[Step], outputs: Sequence[Value], fitting: set[Step], ends_subgraph: Callable[[Step], bool]
) -> list[list[Step]]:
    """Group steps so that only each group's last result is used outside it.

    One node on the tape then stands for a group exactly: to hooks, `grad` and masks.
    """
    users: dict[Value, _Members | None] = dict.fromkeys(outputs)  # None for several
    groups, barriers = [], 0
    for step in reversed(steps):
        barriers += is_barrier(step)
        candidates = {users[x] for x in step.results if x in users}
        home = candidates.pop() if len(candidates) == 1 else None
        if home is None or not home.open or home.barriers_later != barriers or step not in fitting:
            groups.append(home := _Members([], barriers, ends_subgraph(step)))
        home.steps.append(step)
        for x in step.operands:
            users[x] = home if users.get(x, home) is home else None
    return [group.steps[::-1] for group in reversed(groups)]
