"""Writing the loops of one box, for one tile of rows, with vectors along the best of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._compiler.fusion.indices import Linear
from minigrad._compiler.fusion.symbols import BOOL, FUNCTIONS, Formula, Term
from minigrad._kernels.cpu.llvm.code import INDEX, Code, Register, literal
from minigrad._kernels.cpu.llvm.scalars import across_lanes, compute, identity
from minigrad._kernels.cpu.llvm.target import REGISTERS

_LOGIC = {"logical_not": "invert", **{f"logical_{x}": f"bitwise_{x}" for x in ("and", "or", "xor")}}


class Output(NamedTuple):
    array: int
    offset: Linear
    ufunc: str | None  # combines the result with what is there


class Nest(NamedTuple):
    """`formula` at each count of the counters in `position`. An input's key is an array and an offset."""

    position: Linear  # among all the stage's elements
    width: int  # how many of those make a row
    formula: Formula
    outputs: tuple[Output, ...]

    @property
    def work(self) -> int:
        """Roughly the instructions for one element."""
        return sum(25 if term.kind in FUNCTIONS or term.kind == "power" else 1 for term in self.formula.terms)

    @property
    def cost(self) -> int:
        """Roughly the cycles for all of it."""
        return math.prod(counter.size for counter, _ in self.position.terms) * (6 + self.work) // 12


class Tile(NamedTuple):
    """Some `rows` from the `first`. It is `usually` so many, and both its ends are multiples of `unit`."""

    first: Register
    rows: Register
    usually: int
    unit: int


class _Loop(NamedTuple):
    size: int
    step: int  # in position
    strides: tuple[int, ...]  # of the inputs and then the outputs
    below: int = 0  # how far the loops inside it move the position


def arithmetic(code: Code, kind: str, a: Register, b: Register | int) -> Register:
    if isinstance(b, int) and b == {"add": 0, "multiply": 1, "divide": 1}.get(kind):
        return a
    return compute(code, kind, INDEX, a, literal(b) if isinstance(b, int) else b)


def _loops(position: Linear, offsets: Sequence[Linear]) -> list[_Loop]:
    """Outermost first. Neighbouring counters make one loop if every array steps through them evenly."""
    loops: list[_Loop] = []
    for counter, step in sorted(position.terms, key=lambda term: term[1]):
        strides = tuple([offset.slope(counter) for offset in offsets])
        last = loops[-1] if loops else _Loop(1, 0, ())
        if (step, *strides) == tuple([n * last.size for n in (last.step, *last.strides)]):
            loops[-1] = last._replace(size=last.size * counter.size)
        else:
            loops.append(_Loop(counter.size, step, strides, last.below + last.step * (last.size - 1)))
    return loops[::-1]


class Writer:
    """Writes the nests of one kernel. Numbers go in a table, so that the text holds none of the user's."""

    def __init__(self, code: Code, table: Register, operands: Collection[int]) -> None:
        self.code, self.table, self.operands = code, table, set(operands)
        self.places: dict[Term, int] = {}

    @property
    def numbers(self) -> Array:
        return np.frombuffer(b"".join(term.value.ljust(8) for term in self.places), INDEX).copy()

    def number(self, term: Term) -> Register:
        if term.dtype == BOOL or not any(term.value):
            return literal(term.number, term.dtype)
        place = self.places.setdefault(term, len(self.places))
        return self.code.load(self.code.advance(self.table, INDEX, place), term.dtype)

    def write(self, nest: Nest, bases: Mapping[int, Register], tile: Tile) -> None:
        _NestWriter(self, nest, bases, tile).write()


class _NestWriter:
    def __init__(self, writer: Writer, nest: Nest, bases: Mapping[int, Register], tile: Tile) -> None:
        self.writer, self.code, self.nest = writer, writer.code, nest
        terms, outputs = nest.formula.terms, nest.formula.outputs
        accesses: list[Any] = [(*term.value, term.dtype) for term in terms if term.kind == "input"]
        self.inputs = len(accesses)
        accesses += [(x.array, x.offset, terms[i].dtype) for x, i in zip(nest.outputs, outputs, strict=True)]
        self.dtypes = [dtype for _, _, dtype in accesses]
        self.starts = [self.code.advance(bases[array], dtype, at.constant) for array, at, dtype in accesses]
        self.loops = _loops(nest.position, [offset for _, offset, _ in accesses])
        self.first, count = (arithmetic(self.code, "multiply", n, nest.width) for n in tile[:2])
        self.end = arithmetic(self.code, "add", self.first, count)
        self.span, self.unit = tile.usually * nest.width, tile.unit * nest.width
        sizes = [dtype.itemsize for dtype in self.dtypes[: self.inputs] if dtype.kind == "f"]
        self.lanes = REGISTERS.vector_bytes // min(sizes, default=4)

    def write(self) -> None:
        """The loops that cross rows come first, since the tile bounds them. The vectors' loop comes last."""
        loops, position = self.loops, literal(self.nest.position.constant)
        crossing = [loop for loop in loops if self._crosses(loop)]
        if not crossing:  # all of it is in one row, which other tiles skip
            width = self.nest.width
            crossing = [_Loop(1, width, (0,) * len(self.starts), ~self.nest.position.constant % width)]
            loops = crossing + loops
        along = min(reversed(loops[len(crossing) - 1 :]), key=self._cost)
        self._descend(loops, along, position, self.starts, None)

    def _crosses(self, loop: _Loop) -> bool:
        return loop.step * loop.size > self.nest.width

    def _cost(self, loop: _Loop) -> float:
        """For each element, if vectors lie along `loop`."""
        size = min(loop.size, max(1, self.span // loop.step))
        lanes = min(size, self.lanes // 2)
        apart = sum(abs(stride) > 1 for stride in loop.strides)
        folds = loop.strides[self.inputs :].count(0)
        return (self.nest.work + 2) / lanes + 2 * apart * (lanes > 1) + 8 * folds / size

    def _bounds(self, loop: _Loop, position: Register) -> tuple[Register, Register]:
        """The counts of `loop` at which the loops inside it reach the tile."""
        code, ends = self.code, []
        for edge, extra in ((self.first, -loop.below), (self.end, 0)):
            distance = arithmetic(
                code, "add", arithmetic(code, "subtract", edge, position), extra + loop.step - 1
            )
            ends.append(arithmetic(code, "divide", arithmetic(code, "maximum", distance, 0), loop.step))
        return ends[0], arithmetic(code, "minimum", ends[1], loop.size)

    def _moved(self, pointers: Sequence[Register], loop: _Loop, count: Register) -> list[Register]:
        return [
            self.code.advance(pointer, dtype, arithmetic(self.code, "multiply", count, stride))
            if stride
            else pointer
            for pointer, dtype, stride in zip(pointers, self.dtypes, loop.strides, strict=True)
        ]

    def _descend(
        self,
        loops: Sequence[_Loop],
        along: _Loop,
        position: Register,
        pointers: Sequence[Register],
        bounds: tuple[Register, Register] | None,
    ) -> None:
        code = self.code
        if not loops:
            self._innermost(along, pointers, bounds)
            return
        loop, *rest = loops

        def body(count: Register, _: object) -> None:
            further = arithmetic(code, "add", position, arithmetic(code, "multiply", count, loop.step))
            self._descend(rest, along, further, self._moved(pointers, loop, count), bounds)

        if self._crosses(loop) or loop.size == 1:
            begin, end = self._bounds(loop, position)
            inside: Callable[[], object] = (
                (lambda: self._descend(rest, along, position, pointers, (begin, end)))
                if loop is along
                else (lambda: code.loop(begin, end, 1, body))
            )
            code.when(compute(code, "less", BOOL, begin, end), inside)
        elif loop is along:
            self._descend(rest, along, position, pointers, bounds)
        else:
            code.loop(0, loop.size, 1, body)

    def _innermost(
        self, loop: _Loop, pointers: Sequence[Register], bounds: tuple[Register, Register] | None
    ) -> None:
        """Whole vectors, and then what is left: one short vector if its length is known, or else scalars."""
        code, lanes = self.code, self.lanes
        if bounds is None:
            if whole := loop.size // lanes * lanes:
                self._sweep(loop, pointers, literal(0), literal(whole), lanes)
            if loop.size > whole:
                self._sweep(loop, pointers, literal(whole), literal(loop.size), loop.size - whole)
            return
        begin, end = bounds
        counts = min(loop.size, max(1, self.span // loop.step))
        lanes = min(lanes, 1 << counts.bit_length() - 1)
        outer = [other.step for other in self.loops if other.step > loop.step]
        ends = (self.unit, loop.size * loop.step, self.nest.position.constant, *outer)
        if lanes == 1 or all(n % (lanes * loop.step) == 0 for n in ends):
            self._sweep(loop, pointers, begin, end, lanes)
            return
        left = arithmetic(code, "bitwise_and", arithmetic(code, "subtract", end, begin), lanes - 1)
        middle = arithmetic(code, "subtract", end, left)
        code.when(
            compute(code, "less", BOOL, begin, middle),
            lambda: self._sweep(loop, pointers, begin, middle, lanes),
        )
        code.when(
            compute(code, "less", BOOL, middle, end), lambda: self._sweep(loop, pointers, middle, end, 1)
        )

    def _sweep(
        self, loop: _Loop, pointers: Sequence[Register], begin: Register, end: Register, lanes: int
    ) -> None:
        """A total that stays in one place is kept in a register until the end."""
        code, outputs = self.code, list(enumerate(self.nest.outputs, self.inputs))
        staying = {k: x.ufunc for k, x in outputs if x.ufunc and not loop.strides[k]}

        def put(k: int, pointer: Register, x: Register, ufunc: str | None) -> None:
            if ufunc:
                before = code.load(pointer, x.dtype, x.lanes, loop.strides[k], changes=True)
                x = compute(code, ufunc, x.dtype, before, x)
            code.store(pointer, x, loop.strides[k])

        def body(count: Register, carried: list[Register]) -> list[Register]:
            places, totals = self._moved(pointers, loop, count), dict(zip(staying, carried, strict=True))
            for (k, output), x in zip(outputs, self._results(places, loop, lanes), strict=True):
                if k in staying:
                    totals[k] = compute(code, staying[k], x.dtype, totals[k], x)
                else:
                    put(k, places[k], code.splat(x, lanes), output.ufunc)
            return list(totals.values())

        starts = [
            literal(identity(ufunc, self.dtypes[k]), self.dtypes[k], lanes) for k, ufunc in staying.items()
        ]
        for k, total in zip(staying, code.loop(begin, end, lanes, body, starts), strict=True):
            put(k, pointers[k], across_lanes(code, staying[k], [total]), staying[k])

    def _results(self, pointers: Sequence[Register], loop: _Loop, lanes: int) -> list[Register]:
        code, places, found = self.code, zip(pointers, loop.strides, strict=True), list[Register]()
        for term in self.nest.formula.terms:
            if term.kind == "input":
                pointer, stride = next(places)
                changes = term.value[0] not in self.writer.operands
                found.append(code.load(pointer, term.dtype, lanes, stride, changes=changes))
            elif term.kind == "number":
                found.append(self.writer.number(term))
            else:
                found.append(
                    compute(
                        code, _LOGIC.get(term.kind, term.kind), term.dtype, *[found[i] for i in term.args]
                    )
                )
        return [found[i] for i in self.nest.formula.outputs]
