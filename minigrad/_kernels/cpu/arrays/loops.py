"""The loops that NumPy does not offer, or not at the speed of memory. Each compiles in milliseconds.

They are called as NumPy's are, but do `sizes[1]` rows, whose steps follow those along a row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from minigrad._base.dtypes import DType
from minigrad._kernels.cpu.arrays.integers import Integers
from minigrad._kernels.cpu.arrays.numpy_loops import Loop
from minigrad._kernels.cpu.arrays.program import MOST_ARGUMENTS, Argument
from minigrad._kernels.cpu.llvm import jit
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX, Register, literal, type_of
from minigrad._kernels.cpu.llvm.scalars import compute, identity

# An argument's dtype, and its step in elements if that is 0 or 1.
Kind: TypeAlias = tuple[DType, int | None]
_INT32 = np.dtype(np.int32)
_VECTOR_BYTES = 64
# NumPy's pairwise sum keeps this many totals, over blocks of up to this many terms.
_TOTALS, _BLOCK = 8, 128
# A long row is shared out as the subtrees at this depth of that sum.
SPLIT_DEPTH = 3


def kinds_of(arguments: Sequence[Argument], dtypes: Sequence[DType]) -> tuple[Kind, ...]:
    steps = [{0: 0, dtype.itemsize: 1}.get(x.step) for x, dtype in zip(arguments, dtypes, strict=True)]
    return tuple(zip(dtypes, steps, strict=True))


def as_bits(dtype: DType) -> DType:
    """One loop moves all dtypes of a size."""
    return np.dtype(f"i{dtype.itemsize}")


class _Writer(Integers):
    def __init__(self, kinds: Sequence[Kind]) -> None:
        super().__init__()
        self.kinds = kinds
        self.columns, self.rows = (self.get(Register("%sizes"), i) for i in range(2))
        self.starts, self.steps, self.row_steps = (
            [self.get(Register(name), first + i) for i in range(len(kinds))]
            for name, first in (("%pointers", 0), ("%steps", 0), ("%steps", MOST_ARGUMENTS))
        )

    def address(self, i: int, row: Register, column: Register | int = 0) -> Register:
        dtype, step = self.kinds[i]
        start = self.ahead(self.starts[i], row, self.row_steps[i])
        return start if step == 0 else self.ahead(start, column, dtype.itemsize if step else self.steps[i])

    def fetch(self, i: int, address: Register, lanes: int = 1) -> Register:
        dtype, step = self.kinds[i]
        return self.load(self.pointer(address), dtype, 1 if step == 0 else lanes, changes=step != 0)

    def along_row(self, body: Callable[[Register, int], object], vectors: bool = True) -> None:
        """`body(column, lanes)`, with whole vectors first and then narrower ones."""
        widest, start = _VECTOR_BYTES // max(dtype.itemsize for dtype, _ in self.kinds[-2:]), literal(0)
        vectors = vectors and self.kinds[-1][1] == 1 and all(step is not None for _, step in self.kinds)
        for lanes in (widest, widest // 4, 1) if vectors else (1,):
            stop = self.do("bitwise_and", self.columns, -lanes)
            self.span(start, stop, lanes, lambda column, lanes=lanes: body(column, lanes))  # type: ignore[misc]
            start = stop

    def each_row(self, body: Callable[[Register], object]) -> None:
        self.span(0, self.rows, 1, body)

    def finish(self, outcome: Register | None = None, more: str = "") -> Loop:
        result = literal(0, _INT32) if outcome is None else self.load(outcome, _INT32, changes=True)
        header = "i32 @loop(ptr %context, ptr %pointers, ptr %sizes, ptr %steps, ptr %data) nounwind"
        library = jit.load(f"{self.define(header, result)}\n{more}")
        return Loop(library.address("loop"), 0, 0, library, takes_rows=True)


@functools.cache
def elementwise(ufunc: str, kinds: tuple[Kind, ...]) -> Loop:
    """Whatever `scalars.compute` knows. A "cast" to the same dtype is a copy."""
    code, out = _Writer(kinds), len(kinds) - 1

    def each_row(row: Register) -> None:
        def body(column: Register, lanes: int) -> None:
            inputs = [code.fetch(i, code.address(i, row, column), lanes) for i in range(out)]
            result = code.splat(compute(code, ufunc, kinds[out][0], *inputs), lanes)
            code.store(code.pointer(code.address(out, row, column)), result)

        code.along_row(body)

    code.each_row(each_row)
    return code.finish()


@functools.cache
def transposing_copy(dtype: DType) -> Loop:
    """From dense columns to dense rows, a square of registers at a time."""
    code, side = _Writer([(dtype, None), (dtype, 1)]), 4 if dtype.itemsize == 8 else 8
    rows, columns = (code.do("bitwise_and", n, -side) for n in (code.rows, code.columns))

    def interleave(a: Register, b: Register, distance: int, upper: int) -> Register:
        lanes = [(j + side - distance if j & distance else j) + upper for j in range(side)]
        mask = f"<{side} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return code.emit(f"shufflevector {a}, {b}, {mask}", dtype, side, a, b)

    def square(row: Register, column: Register) -> None:
        lines = [code.fetch(0, code.address(0, row, code.do("add", column, i)), side) for i in range(side)]
        for d in (1, 2, 4)[: side.bit_length() - 1]:
            lines = [interleave(lines[i & ~d], lines[i | d], d, i & d) for i in range(side)]
        for i, line in enumerate(lines):
            code.store(code.pointer(code.address(1, code.do("add", row, i), column)), line)

    def edge(row: Register) -> None:
        def one(column: Register) -> None:
            code.store(
                code.pointer(code.address(1, row, column)), code.fetch(0, code.address(0, row, column))
            )

        start = compute(code, "where", INDEX, code.do("less", row, rows), columns, literal(0))
        code.span(start, code.columns, 1, one)

    code.span(0, rows, side, lambda row: code.span(0, columns, side, lambda column: square(row, column)))
    code.each_row(edge)
    return code.finish()


@functools.cache
def reduce_columns(ufunc: str, dtype: DType, at_once: int) -> Loop:
    """Combine rows into their dense totals, in order. Up to `at_once` share each load and store of those."""
    code = _Writer([(dtype, 1), (dtype, 1)])

    def combine(row: Register, count: int) -> None:
        def body(column: Register, lanes: int) -> None:
            total = code.fetch(1, place := code.address(1, row, column), lanes)
            for i in range(count):
                terms = code.fetch(0, code.address(0, code.do("add", row, i), column), lanes)
                total = compute(code, ufunc, dtype, terms, total)
            code.store(code.pointer(place), total)

        code.along_row(body)

    whole = code.do("bitwise_and", code.rows, -at_once) if at_once > 1 else literal(0)
    code.span(0, whole, at_once, lambda row: combine(row, at_once))
    code.span(whole, code.rows, 1, lambda row: combine(row, 1))
    return code.finish()


def _first_half(code: Integers, count: Register) -> Register:
    return code.do("bitwise_and", code.do("right_shift", count, 1), -_TOTALS)


def _pairwise(ufunc: str, dtype: DType) -> str:
    """`fold(x, count)`, which groups its terms exactly as NumPy's sum does."""
    code, x, count = Integers(), Register("%x"), Register("%count", INDEX)
    start, element = identity(ufunc, dtype), type_of(dtype)
    totals, result = code.variable(literal(start, dtype, _TOTALS)), code.variable(literal(start, dtype))

    def gather(place: Register, i: Register, lanes: int) -> None:
        terms = code.load(code.advance(x, dtype, i), dtype, lanes)
        code.store(place, compute(code, ufunc, dtype, terms, code.load(place, dtype, lanes, changes=True)))

    def block() -> None:
        whole = code.do("bitwise_and", count, -_TOTALS)
        code.span(0, whole, _TOTALS, lambda i: gather(totals, i, _TOTALS))
        parts = code.load(totals, dtype, _TOTALS, changes=True)
        for d in (4, 2, 1) if ufunc != "add" else (1, 2, 4):
            parts = compute(code, ufunc, dtype, parts, code.shuffle(parts, [i ^ d for i in range(_TOTALS)]))
        code.store(result, code.shuffle(parts, [0]))
        code.span(whole, count, 1, lambda i: gather(result, i, 1))

    def halves() -> None:
        half = _first_half(code, count)
        parts = (x, half), (code.advance(x, dtype, half), code.do("subtract", count, half))
        found = [code.read(f"call {element} @fold({first}, {n})", dtype) for first, n in parts]
        code.store(result, compute(code, ufunc, dtype, *found))

    code.when(code.do("less_equal", count, _BLOCK), block)
    code.when(code.do("less", _BLOCK, count), halves)
    return code.define(
        f"internal {element} @fold({x}, {count}) nounwind", code.load(result, dtype, changes=True)
    )


@functools.cache
def reduce_rows(ufunc: str, dtype: DType, split: bool) -> Loop:
    """Combine each dense row into its total. If `split`, a third argument says which subtree of it."""
    code = _Writer([(dtype, 1), (dtype, 0), (INDEX, 0)][: 2 + split])

    def each_row(row: Register) -> None:
        x, count = code.address(0, row), code.columns
        for level in reversed(range(SPLIT_DEPTH * split)):
            second = compute(
                code, "cast", BOOL, code.do("bitwise_and", code.fetch(2, code.address(2, row)), 1 << level)
            )
            half = _first_half(code, count)
            x = compute(code, "where", INDEX, second, code.ahead(x, half, dtype.itemsize), x)
            count = compute(code, "where", INDEX, second, code.do("subtract", count, half), half)
        found = code.read(f"call {type_of(dtype)} @fold({code.pointer(x)}, {count})", dtype)
        total = code.pointer(code.address(1, row))
        code.store(total, compute(code, ufunc, dtype, code.load(total, dtype, changes=True), found))

    code.each_row(each_row)
    return code.finish(more=_pairwise(ufunc, dtype))


@functools.cache
def indexed(adds: bool, banded: bool, kinds: tuple[Kind, ...]) -> Loop:
    """`values = x[indices]`, or `x[indices] += values`. The arguments are the indices, `x` and the values.

    The loop's data is the size and the stride of each indexed axis, and it fails at an index out of bounds.
    If `banded`, two arguments come first, and the first index is skipped unless it lies between them.
    """
    code, (x, values) = _Writer(kinds), range(len(kinds))[-2:]
    dtype, indices, outcome = kinds[x][0], range(2 * banded, x), code.variable(literal(0, _INT32))
    axes = [[code.get(Register("%data"), 2 * i + j) for j in range(2)] for i in range(len(indices))]

    def locate(row: Register, column: Register | int, then: Callable[[Register], object]) -> None:
        offset, inside, wanted = literal(0), literal(1, BOOL), literal(1, BOOL)
        for i, (size, stride) in zip(indices, axes, strict=True):
            index = compute(code, "cast", INDEX, code.fetch(i, code.address(i, row, column)))
            index = code.do("add", index, code.do("bitwise_and", code.do("right_shift", index, 63), size))
            inside = compute(
                code,
                "bitwise_and",
                BOOL,
                inside,
                code.emit(f"icmp ult {index}, {size.name}", BOOL, 1, index, size),
            )
            offset = code.ahead(offset, index, stride)
            if banded and i == indices[0]:
                low, high = (code.fetch(j, code.address(j, row)) for j in range(2))
                wanted = compute(
                    code, "bitwise_and", BOOL, code.do("less_equal", low, index), code.do("less", index, high)
                )
        code.when(compute(code, "invert", BOOL, inside), lambda: code.store(outcome, literal(-1, _INT32)))
        code.when(compute(code, "bitwise_and", BOOL, inside, wanted), lambda: then(offset))

    def move(row: Register, offset: Register, column: Register, lanes: int) -> None:
        place = code.pointer(code.do("add", code.address(x, row, column), offset))
        own, found = code.address(values, row, column), code.load(place, dtype, lanes, changes=True)
        if adds:
            code.store(place, compute(code, "add", dtype, found, code.fetch(values, own, lanes)))
        else:
            code.store(code.pointer(own), found)

    def each_row(row: Register) -> None:
        if any(kinds[i][1] != 0 for i in indices):
            code.along_row(lambda column, _: locate(row, column, lambda at: move(row, at, column, 1)), False)
        else:
            locate(row, 0, lambda at: code.along_row(functools.partial(move, row, at), kinds[x][1] == 1))

    code.each_row(each_row)
    return code.finish(outcome)
