"""The loops that NumPy does not offer, or not at the speed of memory. Each compiles in milliseconds.

They are called as NumPy's are, but do `sizes[1]` rows, whose steps follow those along a row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import DType
from minigrad._kernels.cpu.arrays.interpreter import MOST_ARGUMENTS
from minigrad._kernels.cpu.arrays.numpy_loops import Loop
from minigrad._kernels.cpu.arrays.program import Argument
from minigrad._kernels.cpu.language import values
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.language.translator import Module
from minigrad._kernels.cpu.llvm.code import INDEX, Register, literal
from minigrad._kernels.cpu.llvm.scalars import compute, identity
from minigrad._kernels.cpu.runtime import loader, threads
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    advance,
    any_lane,
    full,
    load,
    pointer_to,
    scratch,
    shuffle,
    store,
    zeros,
)

# An argument's dtype, and its step in elements if that is 0, 1 or -1.
Kind: TypeAlias = tuple[DType, int | None]
# In a loop, an argument is its address, its steps along a row and between rows, and its kind.
Tile: TypeAlias = tuple[int, int, int, Kind]
# NumPy's pairwise sum keeps this many totals, over blocks of up to this many terms.
_TOTALS, _BLOCK = 8, 128
# A long row is shared out as the subtrees at this depth of that sum.
SPLIT_DEPTH = 3
_ROWS_AT_ONCE = 8


def kinds_of(arguments: Sequence[Argument], dtypes: Sequence[DType]) -> tuple[Kind, ...]:
    steps = [
        {0: 0, dtype.itemsize: 1, -dtype.itemsize: -1}.get(x.step)
        for x, dtype in zip(arguments, dtypes, strict=True)
    ]
    return tuple(zip(dtypes, steps, strict=True))


def as_bits(dtype: DType) -> DType:
    """One loop moves all dtypes of a size."""
    return np.dtype(f"i{dtype.itemsize}")


@inline
def _start(
    body: Any, kinds: Any, options: Any, pointers: Pointer, sizes: Pointer, steps: Pointer, data: Pointer
) -> Any:
    tiles = tuple((pointers[i], steps[i], steps[MOST_ARGUMENTS + i], kinds[i]) for i in range(len(kinds)))
    return body(sizes[1], sizes[0], tiles, data, *options)


def _compile(body: Callable[..., Any], kinds: Sequence[Kind], *options: Any) -> Loop:
    """`body(rows, columns, tiles, data, *options)`, which returns true if it fails."""
    code = Module()
    names = [Register(f"%{name}") for name in ("context", "pointers", "sizes", "steps", "data")]
    given = [values.Pointer(name, INDEX) for name in names[1:]]
    failed = threads.on_large_stack(lambda: code.call(_start, body, tuple(kinds), options, *given))
    header = f"i32 @loop({', '.join(map(str, names))}) nounwind"
    library = loader.load(code.text(header, values.cast(code, failed or 0, np.dtype(np.int32))))
    return Loop(library.address("loop"), 0, 0, library, takes_rows=True)


def _widths(kinds: Sequence[Kind]) -> tuple[int, ...]:
    """The lanes of the passes along a row. Masked vectors would cost more than narrow ones do."""
    if kinds[-1][1] != 1 or any(step is None for _, step in kinds):
        return (1,)
    widest = VECTOR_BYTES // max(dtype.itemsize for dtype, _ in kinds)
    return (widest, widest // 4, 1) if widest > 4 else (widest, 1)


@intrinsic
def _apply(code: Blocks, ufunc: str, dtype: DType, lanes: int, *operands: Register) -> Register:
    return code.splat(compute(code, ufunc, dtype, *operands), lanes)


@inline
def _at(tile: Tile, row: int, column: int) -> Pointer:
    start, step, row_step, (dtype, known) = tile
    return pointer_to(
        zeros(dtype, 1), start + row * row_step + column * (step if known is None else known * dtype.itemsize)
    )


@inline
def _read(pointer: Pointer, lanes: int) -> Vector:
    return load(pointer, lanes, zeros(pointer.dtype, lanes))


@inline
def _fetch(tile: Tile, row: int, column: int, lanes: int) -> Vector:
    if tile[3][1] == -1 and lanes > 1:
        backwards = _read(_at(tile, row, column + lanes - 1), lanes)
        return shuffle(backwards, backwards, _partners(lanes, lanes - 1))
    return _read(_at(tile, row, column), 1 if tile[3][1] == 0 else lanes)


@inline
def _map(rows: int, columns: int, tiles: Any, _: Pointer, ufunc: str, widths: Any) -> None:
    out = tiles[-1]
    for row in range(rows):
        done = 0
        for lanes in widths:
            for i in range(done, columns & -lanes, lanes):
                inputs = tuple(_fetch(x, row, i, lanes) for x in tiles[:-1])
                store(_at(out, row, i), lanes, _apply(ufunc, out[3][0], lanes, *inputs))
            done = columns & -lanes


@functools.cache
def elementwise(ufunc: str, kinds: tuple[Kind, ...]) -> Loop:
    """Whatever `scalars.compute` knows. A "cast" to the same dtype is a copy."""
    return _compile(_map, kinds, ufunc, _widths(kinds))


@inline
def _apply_formula(rows: int, columns: int, tiles: Any, _: Pointer, formula: Any, lanes: int) -> bool:
    zero = poison = zeros(tiles[-1][3][0], lanes)
    for row in range(rows):
        for i in range(0, columns, lanes):
            inputs = tuple(
                load(_at(x, row, i), columns - i, zero) if x[3][1] else full(zero, _at(x, row, 0)[0])
                for x in tiles[:-1]
            )
            y = formula(*inputs)
            store(_at(tiles[-1], row, i), columns - i, y)
            poison += y * 0.0
    return bool(any_lane(poison != poison))


@functools.cache
def vectorized(formula: Callable[..., Vector], kinds: tuple[Kind, ...]) -> Loop:
    """For steps of 0 or 1. It fails where a result is not finite, and its own errors mean nothing."""
    return _compile(_apply_formula, kinds, formula, VECTOR_BYTES // kinds[-1][0].itemsize)


def _exchange(side: int, distance: int, upper: int) -> tuple[int, ...]:
    return tuple([(j + side - distance if j & distance else j) + upper for j in range(side)])


@inline
def _transpose(rows: int, columns: int, tiles: Any, _: Pointer, side: int) -> None:
    x, out = tiles
    for row in range(0, rows & -side, side):
        for column in range(0, columns & -side, side):
            lines = tuple(_read(_at(x, row, column + i), side) for i in range(side))
            for d in (1, 2, 4)[: side.bit_length() - 1]:
                lines = tuple(
                    shuffle(lines[i & ~d], lines[i | d], _exchange(side, d, i & d)) for i in range(side)
                )
            for i in range(side):
                store(_at(out, row + i, column), side, lines[i])
    for row in range(rows):
        for column in range(columns & -side if row < rows & -side else 0, columns):
            _at(out, row, column)[0] = _at(x, row, column)[0]


@functools.cache
def transposing_copy(dtype: DType) -> Loop:
    """From dense columns to dense rows, a square of registers at a time."""
    return _compile(_transpose, [(dtype, None), (dtype, 1)], 4 if dtype.itemsize == 8 else 8)


@inline
def _columns(rows: int, columns: int, tiles: Any, _: Pointer, ufunc: str, widths: Any, counts: Any) -> None:
    (x, out), first = tiles, 0
    for count in counts:
        for row in range(first, rows & -count, count):
            done = 0
            for lanes in widths:
                for i in range(done, columns & -lanes, lanes):
                    total = _fetch(out, row, i, lanes)
                    for j in range(count):
                        total = _apply(ufunc, total.dtype, lanes, _fetch(x, row + j, i, lanes), total)
                    store(_at(out, row, i), lanes, total)
                done = columns & -lanes
        first = rows & -count


@functools.cache
def reduce_columns(ufunc: str, dtype: DType, shared: bool) -> Loop:
    """Combine rows into dense totals, in order. If those are `shared`, several rows go in at once."""
    kinds = [(dtype, 1), (dtype, 1)]
    return _compile(_columns, kinds, ufunc, _widths(kinds), (_ROWS_AT_ONCE, 1) if shared else (1,))


def _partners(lanes: int, distance: int) -> tuple[int, ...]:
    return tuple([lane ^ distance for lane in range(lanes)])


@inline
def _fold(ufunc: str, x: Pointer, count: int, lanes: int, distances: Any) -> Any:
    totals = literal(identity(ufunc, x.dtype), x.dtype, lanes)
    for i in range(0, count & -lanes, lanes):
        totals = _apply(ufunc, x.dtype, lanes, _read(advance(x, i), lanes), totals)
    for d in distances:
        totals = _apply(ufunc, x.dtype, lanes, totals, shuffle(totals, totals, _partners(lanes, d)))
    total = _first_lane(totals)
    for i in range(count & -lanes, count):
        total = _apply(ufunc, x.dtype, 1, x[i], total)
    return total


@intrinsic
def _first_lane(code: Blocks, x: Register) -> Register:
    return code.shuffle(x, [0])


@inline
def _pairwise_sum(x: Pointer, count: int) -> Any:
    """With its terms grouped exactly as NumPy's recursion has them."""
    waiting, sums, depth = scratch(0, 64), scratch(zeros(x.dtype, 1), 64), 0
    while True:
        while count > _BLOCK:
            half = count >> 1 & -_TOTALS
            waiting[depth], count, depth = count - half, half, depth + 1
        total, x = _fold("add", x, count, _TOTALS, (1, 2, 4)), advance(x, count)
        while depth > 0 and waiting[depth - 1] == 0:
            total, depth = sums[depth - 1] + total, depth - 1
        if depth == 0:
            return total
        sums[depth - 1], count, waiting[depth - 1] = total, waiting[depth - 1], 0


@inline
def _rows(rows: int, columns: int, tiles: Any, _: Pointer, ufunc: str, lanes: int, distances: Any) -> None:
    for row in range(rows):
        x, out, count = _at(tiles[0], row, 0), _at(tiles[1], row, 0), columns
        for level in range(SPLIT_DEPTH if len(tiles) > 2 else 0):
            half = count >> 1 & -_TOTALS
            if _at(tiles[2], row, 0)[0] >> SPLIT_DEPTH - 1 - level & 1:
                x, count = advance(x, half), count - half
            else:
                count = half
        total = _pairwise_sum(x, count) if ufunc == "add" else _fold(ufunc, x, count, lanes, distances)
        out[0] = _apply(ufunc, x.dtype, 1, out[0], total)


@functools.cache
def reduce_rows(ufunc: str, dtype: DType, split: bool) -> Loop:
    """Combine each dense row into its total. If `split`, a third argument says which subtree of it."""
    lanes = VECTOR_BYTES // dtype.itemsize
    distances = tuple([lanes >> i for i in range(1, lanes.bit_length())])
    return _compile(_rows, [(dtype, 1), (dtype, 0), (INDEX, 0)][: 2 + split], ufunc, lanes, distances)


@inline
def _scan(rows: int, columns: int, tiles: Any, _: Pointer, ufunc: str) -> None:
    x, out = tiles
    for row in range(rows):
        total = _at(out, row, 0)[0] = _at(x, row, 0)[0]
        for i in range(1, columns):
            total = _at(out, row, i)[0] = _apply(ufunc, total.dtype, 1, total, _at(x, row, i)[0])


@functools.cache
def scan_rows(ufunc: str, dtype: DType) -> Loop:
    """The running totals along each row."""
    return _compile(_scan, [(dtype, None), (dtype, None)], ufunc)


@inline
def _locate(band: Any, indices: Any, axes: Any, row: int, column: int) -> tuple[int, bool, bool]:
    """An element's offset, whether that is in bounds, and whether it is in this band."""
    offset, inside, wanted = 0, True, True
    for i in range(len(indices)):
        (size, stride), index = axes[i], int(_at(indices[i], row, column)[0])
        index += index >> 63 & size
        offset, inside = offset + index * stride, inside & bool(np.uint64(index) < np.uint64(size))
        if band and i == 0:
            wanted = (_at(band[0], row, 0)[0] <= index) & (index < _at(band[1], row, 0)[0])
    return offset, inside, wanted


@inline
def _move(x: Tile, own: Tile, offset: int, row: int, column: int, lanes: int, adds: bool) -> None:
    place = _at((x[0] + offset, *x[1:]), row, column)
    if adds:
        store(
            place,
            lanes,
            _apply("add", place.dtype, lanes, _read(place, lanes), _fetch(own, row, column, lanes)),
        )
    else:
        store(_at(own, row, column), lanes, _read(place, lanes))


@inline
def _index(rows: int, columns: int, tiles: Any, data: Pointer, adds: bool, bounds: int, widths: Any) -> bool:
    band, indices, (x, own), failed = tiles[:bounds], tiles[bounds:-2], tiles[-2:], False
    axes = tuple((data[2 * i], data[2 * i + 1]) for i in range(len(indices)))
    for row in range(rows):
        for column in range(1 if widths else columns):
            offset, inside, wanted = _locate(band, indices, axes, row, column)
            if not inside:
                failed = True
            elif wanted and not widths:
                _move(x, own, offset, row, column, 1, adds)
            elif wanted:
                done = 0
                for lanes in widths:
                    for i in range(done, columns & -lanes, lanes):
                        _move(x, own, offset, row, i, lanes, adds)
                    done = columns & -lanes
    return failed


@functools.cache
def indexed(adds: bool, banded: bool, kinds: tuple[Kind, ...]) -> Loop:
    """`values = x[indices]`, or `x[indices] += values`. The arguments are the indices, `x` and the values.

    The loop's data is the size and the stride of each indexed axis, and it fails at an index out of bounds.
    If `banded`, two arguments come first, and the first index is skipped unless it lies between them.
    """
    whole_rows = all(step == 0 for _, step in kinds[:-2])
    widths = () if not whole_rows else _widths(kinds[-2:]) if kinds[-2][1] == 1 else (1,)
    return _compile(_index, kinds, adds, 2 * banded, widths)
