"""The interpreter: for each tile of some arrays, a list of calls to loops.

A tile is some rows of the innermost axis. Threads share the tiles along the independent axes, and take
those along the others in order, so no result depends on the number of threads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.arrays import numpy_loops
from minigrad._kernels.cpu.arrays.integers import Integers
from minigrad._kernels.cpu.arrays.numpy_loops import Loop
from minigrad._kernels.cpu.llvm import jit
from minigrad._kernels.cpu.llvm.code import BOOL, BYTE, INDEX, Register, literal
from minigrad._kernels.cpu.llvm.scalars import compute
from minigrad._kernels.cpu.runtime import memory, work_stealing
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.simd import Pointer

MOST_ARRAYS, MOST_ARGUMENTS = 29, 8  # of a program, and of a loop
WORKSPACE = -1  # in place of an array's position
FAILED = 1 << 8  # beside NumPy's flags, if a loop gave up
# A tile's cursors are the rows and the columns that are left, and its addresses in the workspace and arrays.
_FIRST_ARRAY = 3
_WHOLE_TILE, _ALL_ROWS, _EACH_ROW = range(3)
_CALL_FIELDS = 5


class Axis(NamedTuple):
    size: int
    steps: Shape  # in bytes, for each array
    independent: bool = True  # different places along it write to different memory


class Argument(NamedTuple):
    """Where a loop finds a tile, all in bytes."""

    array: int
    offset: int
    step: int
    row_step: int

    def is_flat(self, columns: int) -> bool:
        return self.row_step == self.step * columns


class Call(NamedTuple):
    loop: Loop
    arguments: Sequence[Argument]


def spread_strides(x: Array, ndim: int) -> Shape:
    """The strides of `x` when it is broadcast."""
    return (0,) * (ndim - x.ndim) + tuple(
        [s if n > 1 else 0 for n, s in zip(x.shape, x.strides, strict=True)]
    )


def dense_strides(shape: Shape, order: Sequence[int], itemsize: int) -> Shape:
    """Those of a new array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def outermost_first(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def corner(x: Array) -> Array:
    """A few elements with the strides of `x`, on which NumPy shows how it would lay a result out."""
    return x[(slice(2),) * x.ndim + (...,)]


def allocator(shape: Shape, dtype: DType, strides: Shape) -> Callable[[], Array]:
    if (size := math.prod(shape) * dtype.itemsize) < memory.SMALLEST_RECYCLED:
        return functools.partial(np.ndarray, shape, dtype, None, 0, strides)
    return lambda: np.ndarray(shape, dtype, memory.recycled(size), 0, strides)


def is_distinct(x: Array) -> bool:
    """Whether the strides show that no two elements share memory."""
    reach = x.itemsize
    for stride, size in sorted(zip(map(abs, x.strides), x.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += stride * (size - 1)
    return True


def can_write(out: Array, *sources: Array) -> bool:
    """Whether threads may fill `out` in any order."""
    return out.flags.writeable and not any(np.may_share_memory(out, x) for x in sources)


def merged_axes(
    shape: Shape, strides: Sequence[Shape], order: Iterable[int], dependent: Collection[int] = ()
) -> list[Axis]:
    """At least two axes. Neighbours in `order` become one where every array steps evenly through both."""
    axes: list[Axis] = []
    for i in order:
        if shape[i] > 1:
            axis = Axis(shape[i], tuple([each[i] for each in strides]), i not in dependent)
            if axes and axes[-1][1:] == (tuple([step * axis.size for step in axis.steps]), axis.independent):
                axis = axis._replace(size=axis.size * axes.pop().size)
            axes.append(axis)
    return [Axis(1, (0,) * len(strides))] * (2 - len(axes)) + axes


class Tiling(NamedTuple):
    axes: Sequence[Axis]
    rows: int
    columns: int
    row_axis: int = -2

    def argument(self, array: int) -> Argument:
        return Argument(array, 0, self.axes[-1].steps[array], self.axes[self.row_axis].steps[array])

    def arguments(self, *arrays: int) -> list[Argument]:
        return list(map(self.argument, arrays))

    @property
    def has_whole_rows(self) -> bool:
        return self.columns == self.axes[-1].size


class Program:
    """If it `flattens`, rows that lie end to end are passed to a loop as one."""

    def __init__(self, tiling: Tiling, calls: Sequence[Call], flattens: bool = True) -> None:
        axes, rows, columns, row_axis = tiling
        outer: list[list[int]] = []
        inner: list[list[int]] = []
        for i, axis in enumerate(axes, -len(axes)):
            height, width = rows * (i == row_axis), columns * (i == -1)
            length = height or width or 1
            steps = [-height, -width, 0, *[step * length for step in axis.steps]]
            (outer if axis.independent else inner).append([-(-axis.size // length), *steps])
        self.items, tiles = (math.prod([each[0] for each in group]) for group in (outer, inner))
        self.cost = math.prod([axis.size for axis in axes]) * len(calls)
        self.loops = [call.loop for call in calls]
        table = [numpy_loops.TAKE_ERRORS, tiles, len(axes), _FIRST_ARRAY + len(axes[0].steps), len(calls)]
        table += axes[row_axis].size, axes[-1].size, rows, columns
        for counter in reversed(outer + inner):
            table += counter
        for loop, arguments in calls:
            flat = flattens and tiling.has_whole_rows and all(x.is_flat(columns) for x in arguments)
            mode = _WHOLE_TILE if flat else _ALL_ROWS if loop.takes_rows else _EACH_ROW
            table += *loop[:3], mode, len(arguments)
            padded = [(_FIRST_ARRAY + x.array, *x[1:]) for x in arguments]
            for field in zip(*padded, *[(0, 0, 0, 0)] * (MOST_ARGUMENTS - len(padded)), strict=True):
                table += field
        self.table = np.array(table, np.int64)

    def run(self, *arrays: Array) -> int:
        """Return the floating-point errors that were met, and `FAILED`."""
        job = (self.table, status := np.zeros(1, np.int64), *arrays)
        _share.run(_interpreter()[0], id(job), count=self.items, cost=self.cost)
        return status.item()  # type: ignore[no-any-return]


@kernel(outputs=0, workspace=True)
def _share(start: int, stop: int, function: int, job: int, workspace: Pointer) -> None:
    work_stealing.call(function, job, start, stop, workspace)


class _Interpreter(Integers):
    """`run(job, start, stop, workspace)`. The job is the tuple that `Program.run` makes."""

    def __init__(self) -> None:
        super().__init__()
        sizes = _FIRST_ARRAY + MOST_ARRAYS, MOST_ARGUMENTS, 2
        self.cursors, self.pointers, self.sizes = (self.read(f"alloca i64, i32 {n}", None) for n in sizes)
        self.table, self.status = (self.pointer(self.data(literal(i))) for i in range(2))
        take_errors, tiles, self.axes, self.width, self.calls, *self.extents = (
            self.get(self.table, i) for i in range(9)
        )
        take = f"call i32 {self.pointer(take_errors).name}()"
        self.write(take)
        first, last = (self.do("multiply", Register(name, INDEX), tiles) for name in ("%start", "%stop"))
        self.loop(first, last, 1, lambda tile, _: self.do_tile(tile))
        self.note(compute(self, "cast", INDEX, self.read(take, np.dtype(np.int32))))

    def data(self, place: Register) -> Register:
        """An array's data pointer is the first field after its object's header."""
        items = self.advance(Register("%job"), BYTE, tuple.__basicsize__)
        return self.get(self.advance(self.pointer(self.get(items, place)), BYTE, object.__basicsize__), 0)

    def note(self, flags: Register) -> None:
        self.write(f"atomicrmw or {self.status}, {flags} monotonic")

    def do_tile(self, tile: Register) -> None:
        cursors, counters = self.cursors, self.advance(self.table, INDEX, 9)
        for i, start in enumerate([*self.extents[:2], Register("%workspace", INDEX)]):
            self.put(cursors, i, start)
        self.loop(
            _FIRST_ARRAY, self.width, 1, lambda i, _: self.put(cursors, i, self.data(self.do("add", i, -1)))
        )

        def along(axis: Register, carried: list[Register]) -> list[Register]:
            counter = self.advance(counters, INDEX, self.ahead(axis, axis, self.width))
            count, steps = self.get(counter, 0), self.advance(counter, INDEX, 1)
            place = self.do("fmod", carried[0], count)

            def move(i: Register, _: object) -> None:
                self.put(cursors, i, self.ahead(self.get(cursors, i), place, self.get(steps, i)))

            self.loop(0, self.width, 1, move)
            return [self.do("divide", carried[0], count)]

        self.loop(0, self.axes, 1, along, [tile])
        rows, columns = (self.do("minimum", self.get(cursors, i), self.extents[2 + i]) for i in range(2))
        calls = self.advance(counters, INDEX, self.ahead(self.axes, self.axes, self.width))

        def do_call(i: Register, _: object) -> None:
            place = self.do("multiply", i, _CALL_FIELDS + 4 * MOST_ARGUMENTS)
            self.do_call(self.advance(calls, INDEX, place), rows, columns)

        self.loop(0, self.calls, 1, do_call)

    def do_call(self, call: Register, rows: Register, columns: Register) -> None:
        *addresses, mode, count = (self.get(call, i) for i in range(_CALL_FIELDS))
        function, context, data = map(self.pointer, addresses)
        arrays, offsets, steps, row_steps = (
            self.advance(call, INDEX, _CALL_FIELDS + i * MOST_ARGUMENTS) for i in range(4)
        )

        def rows_if(wanted: int) -> Register:
            return compute(self, "where", INDEX, self.do("equal", mode, wanted), rows, literal(1))

        def do_row(row: Register, _: object) -> None:
            def point(i: Register, _: object) -> None:
                start = self.do("add", self.get(self.cursors, self.get(arrays, i)), self.get(offsets, i))
                self.put(self.pointers, i, self.ahead(start, row, self.get(row_steps, i)))

            self.loop(0, count, 1, point)
            text = f"call i32 {function.name}({context}, {self.pointers}, {self.sizes}, {steps}, {data})"
            outcome = self.read(text, np.dtype(np.int32))
            self.when(compute(self, "cast", BOOL, outcome), lambda: self.note(literal(FAILED)))

        self.put(self.sizes, 0, self.do("multiply", columns, rows_if(_WHOLE_TILE)))
        self.put(self.sizes, 1, rows_if(_ALL_ROWS))
        self.loop(0, rows_if(_EACH_ROW), 1, do_row)


@functools.cache
def _interpreter() -> tuple[int, jit.Library]:
    header = "void @run(ptr %job, i64 %start, i64 %stop, i64 %workspace) nounwind"
    library = jit.load(_Interpreter().define(header))
    return library.address("run"), library
