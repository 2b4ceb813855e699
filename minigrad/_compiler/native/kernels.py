"""One nest of loops with fixed sizes, as a vectorised LLVM function of pointers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigrad._base.dtypes import DType, Shape
from minigrad._compiler.native.windows import merged
from minigrad._kernels.cpu.llvm.code import INDEX, Code, Register, literal
from minigrad._kernels.cpu.llvm.scalars import VECTOR_MATH, across_lanes, compute, identity
from minigrad._kernels.cpu.llvm.target import REGISTERS

# A nest of up to this many vectors is written out, so that its arrays can stay in registers.
UNROLLED = 4


class Term(NamedTuple):
    """A "load", an "iota", a "literal", or what `scalars.compute` makes of the earlier terms `args`.

    A load reads `pointer[offset + strides · index]`, moved further by its argument if it has one.
    """

    kind: str
    dtype: DType
    args: tuple[int, ...] = ()
    strides: Shape = ()
    offset: int = 0
    pointer: int = 0


class Nest(NamedTuple):
    """The `values` go to the place that `target` would load: set, added, or reduced along the last axes."""

    shape: Shape
    terms: tuple[Term, ...]
    values: tuple[int, ...]  # two for a "dot"
    target: Term
    how: str  # "set", or a ufunc or "dot"
    reduced: int = 0


class Kernel(NamedTuple):
    text: str  # with NAME for its name and ATTRIBUTES for its attributes
    straight: bool  # whether it has no loop
    lines: int
    work: int


def _simplest(nest: Nest) -> Nest:
    """With as few axes as its strides allow."""
    strided, kept = (
        [x.strides for x in (*nest.terms, nest.target) if x.strides],
        len(nest.shape) - nest.reduced,
    )
    outer = merged(nest.shape[:kept], strided)
    runs = outer + merged((1,) * kept + nest.shape[kept:], strided)
    *terms, target = (
        x._replace(strides=tuple([x.strides[axis] for _, axis in runs])) if x.strides else x
        for x in (*nest.terms, nest.target)
    )
    shape = tuple([n for n, _ in runs])
    return Nest(shape, tuple(terms), nest.values, target, nest.how, len(runs) - len(outer))


class _Position(NamedTuple):
    """An index along one axis: a loop's counter, if any, plus a constant."""

    counter: Register | None
    constant: int


_Index = dict[int, _Position]
_Body = Callable[[_Position, int, list[Register]], list[Register]]


class _Writer:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.code, self.straight = nest, Code(), True
        self.kept = len(nest.shape) - nest.reduced
        self.register = REGISTERS.size // max(nest.terms[i].dtype.itemsize for i in nest.values)
        self.register = min(self.register, *(REGISTERS.size // x.dtype.itemsize for x in nest.terms), 16)
        axes = range(len(nest.shape))
        # Where an index array names an element twice, the last value has to win.
        candidates = axes[-1:] if nest.target.args and nest.how == "set" else reversed(axes)
        self.axis = min(candidates, key=self._cost, default=-1)
        self.row_axis, self.rows, self.lanes = self._tile()
        steps = math.prod([-(-n // self.lanes) if i == self.axis else n for i, n in enumerate(nest.shape)])
        few = steps <= UNROLLED or steps * len(nest.terms) <= 8 * UNROLLED
        self.unrolled = few and math.prod(nest.shape) <= 64

    def _varies(self, term: Term, axis: int) -> bool:
        varies: list[bool] = []
        for x in (*self.nest.terms[: max(term.args, default=-1) + 1], term):
            varies.append(bool(x.strides and x.strides[axis]) or any(varies[i] for i in x.args))
        return varies[-1]

    def _cost(self, axis: int) -> float:
        """Roughly the instructions for each element, if vectors lie along `axis`."""
        nest, n = self.nest, self.nest.shape[axis]
        registers = -(-n // self.register)

        def cost(x: Term) -> float:
            if x.kind != "load":
                return registers * _weight(x)
            apart = abs(x.strides[axis]) > 1 or any(self._varies(nest.terms[i], axis) for i in x.args)
            return 1.5 * n if apart else registers if x.strides[axis] else 0.5

        repeats = math.prod(nest.shape[self.kept :])
        total = (sum(map(cost, nest.terms)) + registers + 1) / n
        return total + (8 if axis >= self.kept else cost(nest.target) / n) / repeats

    def _tile(self) -> tuple[int, int, int]:
        """A reduction keeps several totals going, and in a product several rows share each load."""
        nest, lanes = self.nest, self.register * REGISTERS.per_vector
        others = [axis for axis in range(self.kept) if axis != self.axis]
        if any(x.kind in VECTOR_MATH for x in nest.terms):  # long chains, which overlap only side by side
            return -1, 1, 4 * self.register
        if nest.shape and self._cost(self.axis) > sum(map(_weight, nest.terms)) + 1:  # mostly shuffling lanes
            return -1, 1, self.register if nest.reduced else 1
        if not nest.reduced or len(nest.terms) > 8:
            return -1, 1, lanes

        def shared(axis: int) -> tuple[int, int]:
            loads = [x for x in nest.terms if x.kind == "load" and not x.strides[axis]]
            return sum(bool(x.strides[self.axis]) for x in loads), nest.shape[axis]

        axis = max(others, key=shared, default=-1)
        if axis < 0 or not shared(axis)[0]:
            return -1, 1, 2 * lanes
        n, most = nest.shape[axis], REGISTERS.tile_rows if self.axis < self.kept and nest.how == "dot" else 4
        return axis, next((rows for rows in range(most, 3, -1) if n % rows == 0), min(n, most)), lanes

    def _steps(self, n: int, width: int, body: _Body, carried: Sequence[Register] = ()) -> list[Register]:
        """`body` for each whole `width` in `n`."""
        results = list(carried)
        if self.unrolled or n < 2 * width:
            for start in range(0, n - width + 1, width):
                results = body(_Position(None, start), width, results)
            return results
        self.straight = False
        return self.code.loop(
            0, n - n % width, width, lambda i, xs: body(_Position(i, 0), width, xs), results
        )

    def _over(
        self, axes: Sequence[int], index: _Index, widths: dict[int, int], body: Callable[..., None]
    ) -> None:
        """`body(index, widths)` for each tile of these kept axes."""
        if not axes:
            return body(index, widths)
        axis, n = axes[0], self.nest.shape[axes[0]]
        width = self.lanes if axis == self.axis else self.rows if axis == self.row_axis else 1

        def inner(position: _Position, width: int, _: list[Register]) -> list[Register]:
            self._over(axes[1:], index | {axis: position}, widths | {axis: width}, body)
            return []

        self._steps(n, width, inner)
        if n % width:
            inner(_Position(None, n - n % width), n % width, [])

    def _offset(self, term: Term, index: _Index) -> tuple[list[Register], int]:
        moving = [(x.counter, term.strides[axis]) for axis, x in index.items() if term.strides[axis]]
        parts = [compute(self.code, "multiply", INDEX, i, literal(stride)) for i, stride in moving if i]
        return parts, term.offset + sum(x.constant * term.strides[axis] for axis, x in index.items())

    def _places(
        self, term: Term, index: _Index, values: Sequence[Register]
    ) -> tuple[Register | list[Register], int]:
        """The first lane's address and the stride between lanes, or else each lane's address."""
        code, pointer, (parts, constant) = self.code, Register(f"%p{term.pointer}"), self._offset(term, index)
        stride = term.strides[self.axis] if index else 0
        moves = [values[i] for i in term.args]
        for part in sorted([*parts, *(x for x in moves if x.lanes == 1)], key=lambda x: x.depth):
            pointer = code.advance(pointer, term.dtype, part)
        pointer = code.advance(pointer, term.dtype, constant)
        if not moves or moves[0].lanes == 1:
            return pointer, stride
        starts = [code.advance(pointer, term.dtype, lane * stride) for lane in range(moves[0].lanes)]
        return [code.advance(x, term.dtype, m) for x, m in zip(starts, code.split(moves[0]), strict=True)], 0

    def _evaluate(self, index: _Index, lanes: int) -> list[Register]:
        """Every term. One that is the same in all lanes is a scalar."""
        code = self.code
        values: list[Register] = []
        for term in self.nest.terms:
            if term.kind == "load":
                place, stride = self._places(term, index, values)
                if isinstance(place, list):
                    values.append(code.join([code.load(each, term.dtype) for each in place]))
                else:
                    values.append(code.load(place, term.dtype, lanes, stride))
            elif term.kind == "iota":
                (parts, first), stride = self._offset(term, index), term.strides[self.axis] if index else 0
                found = code.join([literal(first + lane * stride) for lane in range(lanes if stride else 1)])
                values.append(functools.reduce(functools.partial(compute, code, "add", INDEX), parts, found))
            elif term.kind == "literal":
                values.append(literal(term.offset, term.dtype))
            else:
                values.append(compute(code, term.kind, term.dtype, *[values[i] for i in term.args]))
        return values

    def _store(self, index: _Index, x: Register, values: Sequence[Register] = (), add: bool = False) -> None:
        code, (place, stride) = self.code, self._places(self.nest.target, index, values)
        if not isinstance(place, list) and not stride:
            place = [place] * x.lanes
        for pointer, part in (
            zip(place, code.split(x), strict=True) if isinstance(place, list) else [(place, x)]
        ):
            if add:
                before = code.load(pointer, x.dtype, part.lanes, stride, changes=True)
                part = compute(code, "add", x.dtype, before, part)
            code.store(pointer, part, stride)

    def _map(self, index: _Index, widths: dict[int, int]) -> None:
        lanes = widths.get(self.axis, 1)
        values = self._evaluate(index, lanes)
        self._store(
            index, self.code.splat(values[self.nest.values[0]], lanes), values, self.nest.how == "add"
        )

    def _reduce(self, index: _Index, widths: dict[int, int]) -> None:
        nest, code, dtype = self.nest, self.code, self.nest.target.dtype
        ufunc, across = "add" if nest.how == "dot" else nest.how, self.axis >= self.kept
        rows = [index]
        if (first := index.get(self.row_axis)) is not None:
            starts = range(first.constant, first.constant + widths[self.row_axis])
            rows = [index | {self.row_axis: first._replace(constant=start)} for start in starts]

        def take(at: _Index, totals: list[Register]) -> list[Register]:
            results = []
            for row, total in zip(rows, totals, strict=True):
                values = self._evaluate(row | at, total.lanes)
                operands = [values[i] for i in nest.values]
                results.append(compute(code, "fma" if nest.how == "dot" else ufunc, dtype, *operands, total))
            return results

        def walk(axes: Sequence[int], at: _Index, totals: list[Register]) -> list[Register]:
            if not axes:
                return take(at, totals)
            axis, n = axes[0], nest.shape[axes[0]]
            if axis != self.axis:
                return self._steps(n, 1, lambda i, _, xs: walk(axes[1:], at | {axis: i}, xs), totals)
            found, start = [], 0  # the last few elements have narrower totals of their own
            for k, lanes in enumerate(sizes):
                mine = totals[k * len(rows) : (k + 1) * len(rows)]
                if lanes == self.lanes:
                    found += self._steps(n, lanes, lambda i, _, xs: take(at | {axis: i}, xs), mine)
                    start = n - n % lanes
                else:
                    found += take(at | {axis: _Position(None, start)}, mine)
            return found

        n = nest.shape[self.axis] if across else widths[self.axis]
        sizes = [self.lanes] * (n >= self.lanes) + [n % self.lanes] * (n % self.lanes > 0)
        totals = [literal(identity(ufunc, dtype), dtype, lanes) for lanes in sizes for _ in rows]
        totals = walk(sorted(range(self.kept, len(nest.shape)), key=self.axis.__eq__), {}, totals)
        for k, row in enumerate(rows):
            parts = totals[k :: len(rows)]
            self._store(row, across_lanes(code, ufunc, parts) if across else parts[0])

    def write(self) -> None:
        axes = sorted(range(self.kept), key=lambda axis: (axis == self.row_axis, axis == self.axis))
        self._over(axes, {}, {}, self._reduce if self.nest.reduced else self._map)


def _weight(term: Term) -> int:
    return 20 if term.kind in VECTOR_MATH else 4 if term.kind in ("divide", "sqrt") else 1


@functools.lru_cache(4096)
def kernel(nest: Nest) -> Kernel:
    writer = _Writer(_simplest(nest))
    writer.write()
    pointers = ", ".join(f"ptr %p{i}" for i in range(1 + max([x.pointer for x in nest.terms])))
    text = writer.code.define(f"internal void @NAME({pointers}) ATTRIBUTES nounwind")
    return Kernel(text, writer.straight, text.count("\n"), math.prod(nest.shape) * len(nest.terms))
