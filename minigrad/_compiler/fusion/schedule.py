"""Gathering work into groups that each run at one point of the program."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from minigrad._graph.graph import Value

Content = TypeVar("Content")
# Work is not moved past more units than this, since that keeps arrays alive for longer.
FURTHEST = 48


class Unit(Generic[Content]):
    def __init__(self, content: Content, position: int) -> None:
        self.content = content
        self.position = position, 0  # the second number orders the units that were moved after another
        self.deadline = float("inf"), 0  # where the first reader of its results is


class Schedule(Generic[Content]):
    """Units in an order that they can run in. One may take on later work, and wait for its operands."""

    def __init__(self) -> None:
        self.units: list[Unit[Content]] = []
        self.makers: dict[Value, Unit[Content]] = {}
        self.readers: dict[Hashable, Unit[Content]] = {}  # the latest group to read each value, or each form

    def add(self, content: Content, operands: Iterable[Value], results: Iterable[Value]) -> Unit[Content]:
        self.units.append(unit := Unit(content, len(self.units)))
        self._link(unit, operands, results)
        return unit

    def join(
        self,
        operands: list[Value],
        shared: Iterable[Hashable],
        result: Value,
        accepts: Callable[[Content], bool],
    ) -> Unit[Content] | None:
        """Give `result` to a unit that `accepts` it: one that makes an operand, or reads one of `shared`."""
        makers = [self.makers[x] for x in operands if x in self.makers]
        readers = [self.readers[x] for x in shared if x in self.readers]
        for unit in dict.fromkeys(sorted(makers, key=lambda unit: unit.position, reverse=True) + readers):
            after = [(other.position[0], other.position[1] + 1) for other in makers if other is not unit]
            position = max([unit.position, *after])
            near = len(self.units) - unit.position[0] <= FURTHEST
            if near and position < unit.deadline and accepts(unit.content):
                unit.position = position
                self._link(unit, operands, [result])
                return unit
        return None

    def _link(self, unit: Unit[Content], operands: Iterable[Value], results: Iterable[Value]) -> None:
        for x in operands:
            if (maker := self.makers.get(x, unit)) is not unit:
                maker.deadline = min(maker.deadline, unit.position)
        self.makers.update(dict.fromkeys(results, unit))

    def __iter__(self) -> Iterator[Content]:
        return (unit.content for unit in sorted(self.units, key=lambda unit: unit.position))
