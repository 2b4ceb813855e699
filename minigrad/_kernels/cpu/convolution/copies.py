"""Padding, packing and transposition."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.llvm.kernels import Kernel, Plan, subroutine
from minigrad._kernels.cpu.llvm.language import (
    Pointer,
    Value,
    Variable,
    branches,
    constant,
    iota,
    loop,
    minimum,
    scratch,
    vectors,
    when,
    where,
)
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last

# So few channels are read one at a time from any layout.
FEW_CHANNELS = 4
BY_COLUMN, BY_DEPTH, SCATTERED = range(3)
_BAND, _RUN, _ITEM = 16, 112, 64  # the rows and columns that are transposed together, and an item's rows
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


def _transposed(square: list[Value]) -> list[Value]:
    """Swap ever larger blocks. Only the last rounds cross between the 16-byte parts of a register."""
    lanes, part = len(square), 16 // square[0].dtype.itemsize
    zipped = [i // part * part + i % part // 2 + i % 2 * lanes for i in range(lanes)]
    for _ in range(part.bit_length() - 1):
        pairs = [(i // part * part + i % part // 2, i % 2 * part // 2) for i in range(lanes)]
        square = [square[i].shuffle([j + half for j in zipped], square[i + part // 2]) for i, half in pairs]
    while part < lanes:
        low = [j + lanes - part if j & part else j for j in range(lanes)]
        square = [
            square[i & ~part].shuffle([j + (i & part) for j in low], square[i | part]) for i in range(lanes)
        ]
        part *= 2
    return square


def order_of(depth: Array, columns: Array) -> int:
    """Which of these two tables of offsets counts up by 1, for `pack`."""
    dense = [bool((np.diff(table) == 1).all()) for table in (columns, depth)]
    return BY_COLUMN if dense[0] else BY_DEPTH if dense[1] else SCATTERED


@subroutine
def pack(
    out: Pointer, pitch: Value, x: Pointer, steps: Pointer, places: Pointer, order: Value, depth: Value,
    columns: Value,
) -> None:  # fmt: skip
    """`out[k * pitch + j] = x[steps[k] + places[j]]`, in whole vectors."""
    lanes = out.lanes
    for plain in branches(order.equals(BY_COLUMN)):
        if plain:
            first = x + places[0]
            for k in loop(0, depth):
                source, target = first + steps[k], out + k * pitch
                for j, count in vectors(columns, lanes):
                    (target + j).store((source + j).load(count))
            continue
        squares = where(order.equals(BY_DEPTH), depth & -lanes, 0)
        for j in loop(0, columns, lanes):
            starts = [x + places[minimum(j + lane, columns - 1)] for lane in range(lanes)]
            for k in loop(0, squares, lanes):
                step = steps[k]
                for i, line in enumerate(_transposed([(start + step).load() for start in starts])):
                    (out + j + (k + i) * pitch).store(line)
            for k in loop(squares, depth):
                step, line = steps[k], constant(0, x.dtype, lanes)
                for lane, start in enumerate(starts):
                    line = line.with_lane(lane, start[step])
                (out + j + k * pitch).store(line)


@subroutine
def _copy(out: Pointer, pitch: Value, x: Pointer, step: Value, rows: Value, columns: Value) -> None:
    for i in loop(0, rows):
        source, target = x + i * step, out + i * pitch
        for j, count in vectors(columns, out.lanes):
            (target + j).store((source + j).load(count), count)


@subroutine
def transpose_block(out: Pointer, pitch: Value, x: Pointer, step: Value, rows: Value, columns: Value) -> None:
    """`out[i * pitch + j] = x[j * step + i]`"""
    room, steps, places = scratch(x.dtype, _BAND * _RUN), scratch(INDEX, _BAND), scratch(INDEX, _RUN)
    steps.store(iota(_BAND))
    for j in loop(0, minimum(columns, _RUN)):
        places[j] = j * step
    for left in loop(0, columns, _RUN):
        for top in loop(0, rows, _BAND):
            height, width = minimum(_BAND, rows - top), minimum(_RUN, columns - left)
            pack(room, _RUN, x + (left * step + top), steps, places, BY_DEPTH, height, width)
            _copy(out + (top * pitch + left), pitch, room, _RUN, height, width)


@Kernel
def _transpose(start: Value, stop: Value, _: Pointer, p: Any, out: Pointer, x: Pointer) -> None:
    for item in loop(start, stop):
        matrix, top = item // p.bands * p.rows * p.columns, item % p.bands * _ITEM
        rows = minimum(_ITEM, p.rows - top)
        transpose_block(out + matrix + top * p.columns, p.columns, x + matrix + top, p.rows, rows, p.columns)


@functools.lru_cache(maxsize=256)
def _transposition(count: int, columns: int, rows: int) -> Plan:
    bands, size = -(-rows // _ITEM), count * rows * columns
    return Plan(count * bands, size, bands=bands, rows=rows, columns=columns)


def transpose(x: Array) -> Array:
    """A dense stack of matrices, each transposed."""
    if x.size < 4096:
        return x.swapaxes(1, 2).copy()
    out = memory.empty((len(x), x.shape[2], x.shape[1]), x.dtype)
    _transpose(_transposition(*x.shape), out, x)
    return out


def clear(out: Pointer, size: Value) -> None:
    for j, count in vectors(size, out.lanes):
        (out + j).store(constant(0, out.dtype, out.lanes), count)


@Kernel
def _pad(start: Value, stop: Value, _: Pointer, p: Any, out: Pointer, x: Pointer) -> None:
    """An item is a row of pixels."""
    for item in loop(start, stop):
        target, inside = out + item * p.length, p.sources[2 * item + 1]
        source, row = x + p.sources[2 * item], target + p.before
        clear(target, p.before)
        for plain in branches(p.channel_step.equals(1)):
            if plain:
                _copy(row, p.pitch, source, p.step, inside * p.runs, p.run)
            else:
                for c in loop(0, inside * p.run):
                    for j in loop(0, p.runs):
                        (row + c)[j * p.pitch] = (source + c * p.channel_step)[j * p.step]
        clear(row + inside * p.filled, p.length - p.before - inside * p.filled)


def readable(x: Array) -> Array:
    """An (N, C, ...) array as one that `Padding` takes, copied only if it is not."""
    ready = x.flags.aligned and (x.strides[1] == x.itemsize or x.shape[1] <= FEW_CHANNELS)
    return x if ready else channels_first(channels_last(x))


class Padding:
    """Makes images channels-last, with zeros around them. `steps` are the result's, as (N, C, ...).

    Pixels a multiple of `clash` bytes apart would crowd into a few sets of the cache, so they get a gap.
    """

    def __init__(self, shape: Shape, steps: Shape, itemsize: int, margins: list[Shape], clash: int) -> None:
        (batch, channels, *size), self.steps, self.plan = shape, steps, None
        crowded = clash > 0 and channels * itemsize % clash == 0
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


def note_flaws(flaws: Pointer, poison: Value) -> None:
    """Set the flag if `poison`, a sum of products with zero, shows that some factor was not finite."""
    total = poison.total()
    with when(total.differs(total)):
        flaws[0] = 1


@Kernel
def _find_flaws(start: Value, stop: Value, _: Pointer, p: Any, flaws: Pointer, x: Pointer) -> None:
    poison, first = Variable(constant(0, x.dtype, 4 * x.lanes)), x + start * _CHUNK
    for i, count in vectors(minimum(stop * _CHUNK, p.size) - start * _CHUNK, 4 * x.lanes):
        poison.value += (first + i).load(count, 4 * x.lanes) * 0
    note_flaws(flaws, poison.value)


@functools.lru_cache(maxsize=256)
def _scan(size: int) -> Plan:
    return Plan(-(-size // _CHUNK), size // 4, size=size)


def is_finite(x: Array) -> bool:
    """Whether all of a dense array is."""
    if x.size <= _CHUNK:
        return bool(np.isfinite(x).all())
    _find_flaws(_scan(x.size), flaws := np.zeros(1, INDEX), x)
    return not flaws[0]
