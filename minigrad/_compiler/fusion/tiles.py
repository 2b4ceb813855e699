"""A kernel's function, `run(job, start, stop, workspace)`, around its nests.

The job is a Python tuple of arrays, with the table of numbers first. Nests name an array by its place there,
or by `~place` among those in the workspace. The range is of items. An item is some tiles, and a tile is some
rows. The cuts follow from the shapes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from minigrad._base.dtypes import Array, DType
from minigrad._compiler.fusion.nests import Nest, Tile, Writer, arithmetic
from minigrad._kernels.cpu.llvm.code import BYTE, INDEX, Code, Register, literal
from minigrad._kernels.cpu.runtime import loader

_JOB, _WORKSPACE = Register("%job"), Register("%workspace")
_START, _STOP = Register("%start", INDEX), Register("%stop", INDEX)


class Part(NamedTuple):
    """An array of which a tile or an item sees only its own part."""

    place: int  # in the job, or in bytes into the workspace
    dtype: DType
    size: int  # for each row, or each item


class Tiles(NamedTuple):
    rows: int  # in each
    tiles: int
    items: int
    scratch: tuple[Part, ...]
    totals: tuple[Part, ...]

    def write(self, writer: Writer, nests: tuple[Nest, ...], pointers: dict[int, Register]) -> None:
        code = writer.code

        def times(x: Register, factor: int) -> Register:
            return arithmetic(code, "multiply", x, factor)

        def do_item(item: Register, _: object) -> None:
            def do_tile(tile: Register, _: object) -> None:
                first, bases = times(tile, self.rows), dict(pointers)
                for i, (place, dtype, size) in enumerate(self.scratch):
                    bases[~i] = code.advance(
                        code.advance(_WORKSPACE, BYTE, place), dtype, times(first, -size)
                    )
                for place, dtype, size in self.totals:
                    bases[place] = code.advance(pointers[place], dtype, times(item, size))
                for nest in nests:
                    writer.write(nest, bases, Tile(first, literal(self.rows), self.rows, self.rows))

            ends = item, arithmetic(code, "add", item, 1)
            begin, end = (arithmetic(code, "divide", times(x, self.tiles), self.items) for x in ends)
            code.loop(begin, end, 1, do_tile)

        code.loop(_START, _STOP, 1, do_item)


class Blocks(NamedTuple):
    """In place of tiles, for a product's epilogue. Its nests count each element as a row."""

    columns: int
    unit: int  # a block's columns begin and end at multiples of this

    def write(self, writer: Writer, nests: tuple[Nest, ...], pointers: dict[int, Register]) -> None:
        code = writer.code
        left, count = (code.load(code.advance(_WORKSPACE, INDEX, place), INDEX) for place in (0, 1))

        def do_row(row: Register, _: object) -> None:
            first = arithmetic(code, "add", arithmetic(code, "multiply", row, self.columns), left)
            for nest in nests:
                writer.write(nest, pointers, Tile(first, count, self.columns, self.unit))

        code.loop(_START, _STOP, 1, do_row)


class Function(NamedTuple):
    source: str
    numbers: Array
    library: loader.Library  # owns the code
    address: int


@functools.lru_cache(256)  # a model's blocks and a loop's steps repeat their kernels
def function(nests: tuple[Nest, ...], cut: Tiles | Blocks, operands: int, arrays: int) -> Function:
    """The job has `arrays` after its numbers. The first are `operands`, which the kernel never changes."""
    code = Code()

    def data(place: int) -> Register:
        """An array's data pointer is the first field after its object's header."""
        item = code.advance(_JOB, BYTE, tuple.__basicsize__ + place * tuple.__itemsize__)
        field = code.advance(code.emit(f"load ptr, {item}", None, 1), BYTE, object.__basicsize__)
        return code.emit(f"load ptr, {field}", None, 1)

    writer = Writer(code, data(0), range(1, operands + 1))
    cut.write(writer, nests, {place: data(place) for place in range(1, arrays + 1)})
    source = code.define(f"void @run({_JOB}, {_START}, {_STOP}, {_WORKSPACE}) nounwind")
    library = loader.load(source)
    return Function(source, writer.numbers, library, library.address("run"))
