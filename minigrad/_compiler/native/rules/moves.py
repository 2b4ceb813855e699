"""Ops that only move or convert elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT64, Shape
from minigrad._base.summation import STRETCH
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import Trusted, along, get, updated
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._core import accumulate, checks
from minigrad._core.accumulate import Key
from minigrad._graph import writes
from minigrad._graph.graph import Value
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX
from minigrad._ops import (
    _complex,
    _conversion,
    _gathering,
    _indexing,
    _joining,
    _matrices,
    _padding,
    _repeating,
    _shape,
)


def _staged(*operands: Any) -> Staged:
    return next(x for x in operands if isinstance(x, Staged))


@lowers(_shape._reshape, _conversion._copy, _conversion._astype, _complex._real)
def _same_elements(out: Value, x: Staged, **_: Any) -> Staged:
    return x.astype(out.dtype).reshape(out.shape)


lowers(_shape._transpose)(lambda out, x, axes: x.transpose(axes))
lowers(_shape._broadcast_to)(lambda out, x, shape: x.broadcast_to(out.shape))
lowers(_matrices.last_diagonal)(lambda out, x, offset, writeable: x.diagonal(offset))
lowers(_indexing._where)(lambda out, flags, x, y: _staged(flags, x, y).lift(flags).where(x, y))
lowers(accumulate._mask)(lambda out, x, mask: _staged(x, mask).lift(mask).where(x, out.dtype.type(0)))
lowers(writes.positions)(lambda out, x: x.arange(x.size).reshape(x.shape))


@lowers(checks.raise_if_any, checks.warn_if_any)
def unless_any(out: Value, x: Staged, *operands: Staged, **_: Any) -> Staged:
    (~operands[-1].astype(BOOL)).require()
    return x


# Reading


@lowers(_indexing._getitem, _indexing._gather)
def _index(out: Value, x: Staged, *indices: Staged, key: Key) -> Staged:
    return get(x, *key.filled(iter(indices)).items)


@lowers(_gathering._take)
def _take(out: Value, x: Staged, indices: Any, *, axis: int, mode: str) -> Staged:
    axis, n, indices = axis % x.ndim, x.shape[axis], x.lift(indices, INDEX)
    if mode != "raise":
        indices = Trusted(indices % n if mode == "wrap" else np.minimum(np.maximum(indices, 0), n - 1))
    return get(x, *along(axis, indices))


def every_lane(x: Staged, axis: int, indices: Any) -> list[Any]:
    """The key of `np.take_along_axis`."""
    lanes = [x.arange(n).reshape((n,) + (1,) * (x.ndim - 1 - i)) for i, n in enumerate(x.shape)]
    return [indices if i == axis % x.ndim else Trusted(lane) for i, lane in enumerate(lanes)]


lowers(_gathering._take_along_axis)(lambda out, x, indices, axis: get(x, *every_lane(x, axis, indices)))


@lowers(_repeating._repeat)
def _repeat(out: Value, x: Staged, *, repeats: Any, axis: int) -> Staged:
    axis %= x.ndim
    if np.size(repeats) > 1:
        return get(x, *along(axis, np.arange(x.shape[axis]).repeat(repeats)))
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    return (
        x.reshape((*before, 1, *after))
        .broadcast_to((*before, out.shape[axis] // before[-1], *after))
        .reshape(out.shape)
    )


@lowers(_repeating._tile)
def _tile(out: Value, x: Staged, *, reps: Shape) -> Staged:
    sizes = (1,) * (len(out.shape) - x.ndim) + x.shape
    pairs = [(total // n, n) for total, n in zip(out.shape, sizes, strict=True)]
    spaced = x.reshape([size for n in sizes for size in (1, n)])
    return spaced.broadcast_to(tuple(itertools.chain(*pairs))).reshape(out.shape)


@lowers(_matrices._triangle)
def _triangle(out: Value, x: Staged, *, k: int, lower: bool) -> Staged:
    below = np.tri(out.shape[-2], out.shape[-1], k if lower else k - 1, bool)
    return x.lift(below if lower else ~below).where(x, out.dtype.type(0))


# Writing


def concatenate(arrays: Sequence[Staged], axis: int, dtype: Any = None) -> Staged:
    first, axis = arrays[0].astype(dtype or arrays[0].dtype), axis % arrays[0].ndim
    stops = list(itertools.accumulate(x.shape[axis] for x in arrays))
    pieces = [
        (along(axis, slice(stop - x.shape[axis], stop)), x) for x, stop in zip(arrays, stops, strict=True)
    ]
    return updated(first.empty((*first.shape[:axis], stops[-1], *first.shape[axis + 1 :])), pieces)


lowers(_joining._concatenate)(lambda out, *arrays, axis, starts: concatenate(arrays, axis, out.dtype))


@lowers(_joining._stack)
def _stack(out: Value, *arrays: Staged, axis: int) -> Staged:
    pieces = [(along(axis, i), x) for i, x in enumerate(arrays)]
    return updated(arrays[0].astype(out.dtype).empty(out.shape), pieces)


@lowers(_repeating._roll)
def _roll(out: Value, x: Staged, *, shifts: Shape, axes: Shape) -> Staged:
    for shift, axis in zip(shifts, axes, strict=True):
        if cut := -shift % x.shape[axis]:
            parts = [get(x, *along(axis % x.ndim, part)) for part in (slice(cut, None), slice(cut))]
            x = concatenate(parts, axis)
    return x


@lowers(_padding._frame)
def _frame(out: Value, x: Staged, constants: Any, *, widths: Any, any_order: bool = False) -> Staged:
    borders = _padding._borders(x.shape, widths)
    pieces = [(key, get(x.lift(constants), axis, side)) for axis, side, key in borders]
    return updated(x.empty(out.shape), [(_padding._inside(x.shape, widths), x), *pieces])


@lowers(_padding._extend)
def _extend(out: Value, x: Staged, *, widths: Any, mode: Any, any_order: bool = False) -> Staged:
    for axis, (before, after) in enumerate(widths):
        sources, n = _padding._sources(x.shape[axis], (before, after), mode), x.shape[axis]
        left, right = (
            [get(x, *along(axis, part))] if part.size else []
            for part in np.split(sources, [before, before + n])[::2]
        )
        x = concatenate([*left, x, *right], axis) if left or right else x
    return x


@lowers(_matrices._diag)
def _diag(out: Value, x: Staged, *, k: int) -> Staged:
    if x.ndim == 2:
        return x.diagonal(k)
    n = out.shape[0]
    start = k if k > 0 else -k * n
    return updated(x.full((n * n,), 0), [([slice(start, start + x.size * (n + 1), n + 1)], x)]).reshape(
        out.shape
    )


def scattered(out: Value, pieces: Sequence[tuple[Sequence[Any], Staged]], crowded: bool) -> Staged:
    """Zeros plus the pieces, added in float64 if so many may meet that their total would drift."""
    zeros = pieces[0][1].full(out.shape, 0, FLOAT64 if crowded and out.dtype.kind == "f" else out.dtype)
    return updated(zeros, pieces, add=True).astype(out.dtype)


@lowers(accumulate._scatter_add)
def _scatter_add(out: Value, *operands: Staged, keys: Sequence[Key], shape: Shape) -> Staged:
    indices = iter(operands[len(keys) :])
    pieces = [(key.filled(indices).items, x) for key, x in zip(keys, operands, strict=False)]
    crowded = any(key.repeats and x.size > STRETCH for key, x in zip(keys, operands, strict=False))
    return scattered(out, pieces, crowded)


@lowers(accumulate._scatter_mask)
def _scatter_mask(out: Value, like: Staged, *operands: Any, keys: Sequence[Key], shape: Shape) -> Any:
    if all(x is None or x.is_known for x in operands):
        known = [None if x is None else x.known for x in operands]
        return accumulate._scatter_mask.forward(np.empty(()), *known, keys=keys, shape=shape)
    indices = iter(operands[len(keys) :])
    pieces = [
        (key.filled(indices).items, True if x is None else x) for key, x in zip(keys, operands, strict=False)
    ]
    return updated(like.full(shape, False, BOOL), pieces, add=True)


@lowers(writes.assigned)
def _assign(out: Value, x: Staged, source: Any, *indices: Staged, key: Key) -> Staged:
    items = key.filled(iter(indices)).items
    if len(items) == 1 and isinstance(mask := items[0], Staged) and mask.dtype == BOOL:
        if (source := x.lift(source, x.dtype)).size > 1:
            raise Unsupported
        return mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)).where(source.reshape(()), x)
    return updated(x, [(items, source)])


@lowers(writes.assigned_flat)
def _assign_flat(out: Value, x: Staged, places: Staged, source: Any) -> Staged:
    return updated(x.reshape([math.prod(x.shape)]), [([Trusted(places)], source)]).reshape(x.shape)
