"""Padding, packing and transposition."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.convolution.plans import Plan, planned, shared
from minigrad._kernels.cpu.convolution.tiles import get, put
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import inline
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last
from minigrad._kernels.cpu.runtime.simd import (
    LARGEST_SCRATCH,
    Pointer,
    Vector,
    any_lane,
    elements,
    full,
    itemsize,
    join,
    length,
    load,
    register,
    scratch,
    shuffle,
    store,
)

# So few channels are read one at a time from any layout.
FEW_CHANNELS = 4
BY_COLUMN, BY_DEPTH, SCATTERED = range(3)
_BAND, _ITEM = 16, 64  # the rows that are transposed together, and those of an item
_CHUNK = 16384


def dense_steps(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def offsets(shape: Shape, steps: Shape) -> Array:
    """Where each element of a strided array lies, in C order."""
    table = np.zeros(1, INDEX)
    for size, step in zip(shape, steps, strict=True):
        table = (table[:, None] + np.arange(size) * step).ravel()
    return table


@functools.cache
def _zeros(bits: int, dtype: DType) -> Array:
    return np.zeros(1 << bits, dtype)


def zeros(size: int, dtype: DType) -> Array:
    """At least `size` zeros, to be read only."""
    return _zeros(size.bit_length(), dtype)


def _shuffles(lanes: int, part: int) -> tuple[Any, ...]:
    """Rounds that transpose a square. For each new row they give two old ones and the lanes to take.

    Only the last rounds cross between the parts of a register, which is slower.
    """
    zipped = [i // part * part + i % part // 2 for i in range(lanes)]
    within = tuple(
        (row, row + part // 2, tuple(j + i % 2 * part // 2 + n % 2 * lanes for n, j in enumerate(zipped)))
        for i, row in enumerate(zipped)
    )
    rounds = [within] * (part.bit_length() - 1)
    while part < lanes:
        low = [j + lanes - part if j & part else j for j in range(lanes)]
        rounds.append(tuple((i & ~part, i | part, tuple(j + (i & part) for j in low)) for i in range(lanes)))
        part *= 2
    return tuple(rounds)


@inline
def _transposed(square: tuple[Vector, ...]) -> tuple[Vector, ...]:
    for moves in _shuffles(len(square), 16 // itemsize(square[0])):
        square = tuple(shuffle(square[a], square[b], order) for a, b, order in moves)
    return square


def order_of(depth: Array, columns: Array) -> int:
    """Which of these two tables of offsets counts up by 1, for `pack`."""
    dense = [bool((np.diff(table) == 1).all()) for table in (columns, depth)]
    return BY_COLUMN if dense[0] else BY_DEPTH if dense[1] else SCATTERED


@shared
def pack(
    out: Pointer,
    pitch: int,
    x: Pointer,
    steps: Pointer,
    places: Pointer,
    order: int,
    depth: int,
    columns: int,
) -> None:
    """`out[k * pitch + j] = x[steps[k] + places[j]]`, in whole registers."""
    lanes = length(register(out))
    if order == BY_COLUMN:
        first = x + places[0]
        for k in range(depth):
            source, target = first + steps[k], out + k * pitch
            for j in range(0, columns, lanes):
                store(target + j, lanes, get(source + j, columns - j))
        return
    squares = depth & -lanes if order == BY_DEPTH else 0
    for j in range(0, columns, lanes):
        starts = tuple(x + places[min(j + lane, columns - 1)] for lane in range(lanes))
        for k in range(0, squares, lanes):
            step = steps[k]
            for i, line in enumerate(_transposed(tuple(get(start + step) for start in starts))):
                store(out + j + (k + i) * pitch, lanes, line)
        for k in range(squares, depth):
            step = steps[k]
            store(out + j + k * pitch, lanes, join(tuple(start[step] for start in starts)))


@shared
def copy_rows(out: Pointer, pitch: int, x: Pointer, step: int, rows: int, columns: int) -> None:
    lanes = length(register(out))
    whole = columns & -lanes
    for i in range(rows):
        source, target = x + i * step, out + i * pitch
        for j in range(0, whole, lanes):
            store(target + j, lanes, get(source + j))
        if whole < columns:
            put(target + whole, columns - whole, get(source + whole, columns - whole))


@shared
def clear(out: Pointer, size: int) -> None:
    for j in range(0, size, length(register(out))):
        put(out + j, size - j, register(out))


@shared
def transpose_block(out: Pointer, pitch: int, x: Pointer, step: int, rows: int, columns: int) -> None:
    """`out[i * pitch + j] = x[j * step + i]`"""
    run = LARGEST_SCRATCH // _BAND // itemsize(x)
    room = elements(scratch(register(x), _BAND * run // length(register(x))))
    steps, places = scratch(0, _BAND), scratch(0, run)
    for j in range(run):
        steps[j % _BAND], places[j] = j % _BAND, j * step
    for left in range(0, columns, run):
        for top in range(0, rows, _BAND):
            height, width = min(_BAND, rows - top), min(run, columns - left)
            pack(room, run, x + (left * step + top), steps, places, BY_DEPTH, height, width)
            copy_rows(out + (top * pitch + left), pitch, room, run, height, width)


@planned
def _transpose(start: int, stop: int, _: Pointer, p: Any, out: Pointer, x: Pointer) -> None:
    for item in range(start, stop):
        matrix, top = item // p.bands * p.rows * p.columns, item % p.bands * _ITEM
        rows = min(_ITEM, p.rows - top)
        transpose_block(out + matrix + top * p.columns, p.columns, x + matrix + top, p.rows, rows, p.columns)


@functools.lru_cache(maxsize=256)
def _transposition(dtype: DType, count: int, columns: int, rows: int) -> Plan:
    bands, size = -(-rows // _ITEM), count * rows * columns
    return Plan(count * bands, size, bands=bands, rows=rows, columns=columns)


def transpose(x: Array) -> Array:
    """A dense stack of matrices, each transposed."""
    if x.size < 4096:
        return x.swapaxes(1, 2).copy()
    out = memory.empty((len(x), x.shape[2], x.shape[1]), x.dtype)
    _transpose(_transposition(x.dtype, *x.shape), out, x)
    return out


@planned
def _pad(start: int, stop: int, _: Pointer, p: Any, out: Pointer, x: Pointer) -> None:
    """An item is a row of pixels."""
    for item in range(start, stop):
        target, inside = out + item * p.length, p.sources[2 * item + 1]
        source, row = x + p.sources[2 * item], target + p.before
        clear(target, p.before)
        if p.channel_step == 1:
            copy_rows(row, p.pitch, source, p.step, inside * p.runs, p.run)
        else:
            for c in range(inside * p.run):
                for j in range(p.runs):
                    row[c + j * p.pitch] = source[c * p.channel_step + j * p.step]
        clear(row + inside * p.filled, p.length - p.before - inside * p.filled)


def readable(x: Array) -> Array:
    """An (N, C, ...) array as one that `Padding` takes, copied only if it is not."""
    ready = x.flags.aligned and (x.strides[1] == x.itemsize or x.shape[1] <= FEW_CHANNELS)
    return x if ready else channels_first(channels_last(x))


class Padding:
    """Makes images channels-last, with zeros around them. `steps` are the result's, as (N, C, ...).

    Pixels a multiple of 256 bytes apart crowd into a few cache sets. For a caller that `rereads` them, they
    get a gap.
    """

    def __init__(
        self, shape: Shape, steps: Shape, itemsize: int, margins: list[Shape], rereads: bool
    ) -> None:
        (batch, channels, *size), self.steps, self.plan = shape, steps, None
        crowded = rereads and channels * itemsize % 256 == 0
        if not crowded and not any(map(any, margins)):
            return
        pitch = channels + crowded * memory.CACHE_LINE // itemsize
        self.shape = (batch, *[n + sum(pair) for n, pair in zip(size, margins, strict=True)], pitch)
        image, *others, _ = dense_steps(self.shape)
        self.steps = (image, 1, *others)
        sources = np.zeros((*self.shape[:-2], 2), INDEX)
        inner = sources[:, *[slice(a, a + n) for n, (a, _) in zip(size[:-1], margins, strict=False)]]
        inner[..., 0] = offsets(inner.shape[:-1], (steps[0], *steps[2:-1])).reshape(inner.shape[:-1])
        inner[..., 1] = 1
        channel_step = 1 if channels == 1 else steps[1]
        runs = 1 if channel_step == 1 and steps[-1] == pitch == channels else size[-1]
        self.plan = Plan(
            sources.size // 2, math.prod(self.shape) // 2, sources=sources, length=self.shape[-2] * pitch,
            before=margins[-1][0] * pitch, filled=size[-1] * pitch, pitch=pitch, step=steps[-1],
            channel_step=channel_step, runs=runs, run=size[-1] * channels // runs,
        )  # fmt: skip

    def __call__(self, x: Array) -> Array:
        if self.plan is None:
            return x
        _pad(self.plan, out := memory.empty(self.shape, x.dtype), x)
        return out


@inline
def note_flaws(flaws: Pointer, poison: Vector) -> None:
    """Set the flag if `poison`, a sum of products with zero, shows that some factor was not finite."""
    if any_lane(poison != poison):
        flaws[0] = 1


@planned
def _find_flaws(start: int, stop: int, _: Pointer, p: Any, flaws: Pointer, x: Pointer) -> None:
    poison = zero = full(x, 0)
    for i in range(start * _CHUNK, min(stop * _CHUNK, p.size), length(zero)):
        poison += load(x + i, p.size - i, zero) * 0
    note_flaws(flaws, poison)


@functools.lru_cache(maxsize=256)
def _scan(dtype: DType, size: int) -> Plan:
    return Plan(-(-size // _CHUNK), size // 4, size=size)


def is_finite(x: Array) -> bool:
    """Whether all of a dense array is."""
    if x.size <= _CHUNK:
        return bool(np.count_nonzero(np.isfinite(x)) == x.size)
    _find_flaws(_scan(x.dtype, x.size), flaws := np.zeros(1, INDEX), x)
    return not flaws[0]
