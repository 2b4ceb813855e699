"""A stage as formulas: one for each box of its elements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from minigrad._compiler.fusion.indices import ZERO, Box, Index, Linear, Split, dense_steps, dot
from minigrad._compiler.fusion.moves import broadcast
from minigrad._compiler.fusion.stages import Node, memory_order, size_of
from minigrad._compiler.fusion.symbols import Builder, Formula, Symbol, Unfusable
from minigrad._graph.graph import Value

# These bound the time that a stage takes to compile.
MOST_BOXES, MOST_TERMS = 130, 3000
# Longer loops run out of registers.
MOST_MERGED = 150
# Threads can each keep their own totals if this many terms go into one.
LONG_SUM = 64


class Piece(NamedTuple):
    """The inputs of `formula` are keyed by a value and an index into it."""

    box: Box
    formula: Formula


class Stage:
    """The loops that make `value`: over its elements, or a reduction's operand's, in memory order."""

    def __init__(self, value: Value, nodes: Mapping[Value, Node], stored: Collection[Value]) -> None:
        self.value, self.nodes, self.stored = value, nodes, stored
        self.reduction = reduction = nodes[value].reduction
        self.source: Value = nodes[value].step.args[0] if reduction else value
        shape, order = self.source.shape, memory_order(self.source)
        reduced = reduction.axes if reduction else ()
        kept = [axis for axis in order if axis not in reduced]
        if not (long := size_of(self.source) >= LONG_SUM * size_of(value)):
            order = (*kept, *(axis for axis in order if axis in reduced))
        self.order, self.space = order, tuple([shape[axis] for axis in order])
        self.size = math.prod(self.space)
        # The value's strides in elements: for each of the loops, and for each of its own axes.
        steps = dense_steps(shape, kept)
        self.loop_steps = tuple([steps[axis] for axis in order])
        squeezed = len(value.shape) < len(shape)
        self.steps = tuple([step for axis, step in enumerate(steps) if not (squeezed and axis in reduced)])
        # How many rows a kernel may cut the loops into, and the most for which each has whole results.
        leading = itertools.takewhile(lambda axis: axis not in reduced, order)
        self.whole_rows = math.prod([shape[axis] for axis in leading])
        counts = itertools.accumulate(self.space, operator.mul, initial=1)
        self.rows = frozenset(n for n in counts if long or n <= self.whole_rows)

        self.computed, self.operands = [value], dict[Value, None]()
        for x in self.computed:
            for y in nodes[x].step.operands:
                if y in stored or y not in nodes:
                    self.operands[y] = None
                elif y not in self.computed:
                    self.computed.append(y)
        self.pieces = list(self._cut_up())
        self.terms = sum(len(piece.formula.terms) for piece in self.pieces)

    def _cut_up(self) -> Iterator[Piece]:
        boxes, attempts, terms = [Box.whole(self.space)], 0, 0
        while boxes:
            box, attempts = boxes.pop(), attempts + 1
            try:
                piece = Piece(box, formula_in(box, [self]))
            except Split as split:
                boxes += reversed(box.parts(split))
            else:
                terms += len(piece.formula.terms)
                yield piece
            if attempts > 2 * MOST_BOXES or terms > MOST_TERMS:
                raise Unfusable

    @property
    def boxes(self) -> list[Box]:
        return [piece.box for piece in self.pieces]

    def position(self, box: Box) -> Linear:
        """How many elements of the loops come before the one that `box` is at."""
        return dot(box.element, dense_steps(self.space))

    def accesses(self, other: Stage) -> Iterator[tuple[Box, Linear]]:
        """Where it reads the value of `other`."""
        for box, formula in self.pieces:
            yield from ((box, dot(index, other.steps)) for x, index in formula.inputs if x is other.value)

    def reads_own_rows(self, other: Stage, rows: int) -> bool:
        """Whether each row reads only what the same row of `other` has finished."""
        try:
            return rows <= other.whole_rows and all(
                offset.divided(size_of(other.value) // rows)[0]
                == self.position(box).divided(self.size // rows)[0]
                for box, offset in self.accesses(other)
            )
        except Split:
            return False

    def reads_in_step(self, other: Stage) -> bool:
        """Whether it reads only the element that `other` would have just made in the same loops."""
        return all(
            not other.reduction and offset == self.position(box) for box, offset in self.accesses(other)
        )


def formula_in(box: Box, stages: Sequence[Stage]) -> Formula:
    """The formula of `stages` that share their loops, with an output for each."""
    first, builder = stages[0], Builder()
    own = {stage.value for stage in stages if not stage.reduction}
    known: dict[tuple[Value, Index], Symbol] = {}

    def read(x: Value, index: Index) -> Symbol:
        if (symbol := known.get((x, index))) is None:
            symbol = known[x, index] = compute(x, index)
        return symbol

    def compute(x: Value, index: Index) -> Symbol:
        if (node := first.nodes.get(x)) is None or (x in first.stored and x not in own):
            return builder.input((x, index), x.dtype)
        if node.move:
            return node.move(node.step, index, read, builder)
        assert node.formula is not None
        operands = [
            read(y, index if y.shape == x.shape else broadcast(index, y.shape)) for y in node.step.operands
        ]
        return builder.apply(node.formula, operands)

    results = []
    for stage in stages:
        places = dict(zip(stage.order, box.element, strict=True))
        result = read(
            stage.source, tuple([places.get(axis, ZERO) for axis in range(len(stage.source.shape))])
        )
        results.append(result.astype(stage.reduction.dtype) if stage.reduction else result)
    return builder.formula(results)


def merged(stages: Sequence[Stage]) -> list[list[Stage]]:
    """The stages in sets that share their loops, so that values pass between them in registers."""
    loops: list[list[Stage]] = []
    for stage in stages:
        home = None
        for loop in reversed(loops):
            sources = [other for other in loop if other.value in stage.operands]
            alike = (loop[0].space, loop[0].boxes) == (stage.space, stage.boxes)
            short = sum(x.terms for x in (*loop, stage)) <= MOST_MERGED * len(stage.pieces)
            if alike and short and all(map(stage.reads_in_step, sources)):
                home = loop
            if home or sources:
                break
        if home is None:
            loops.append(home := [])
        home.append(stage)
    return loops
