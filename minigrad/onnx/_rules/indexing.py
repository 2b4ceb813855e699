"""NumPy's indexing, as Slice and the Gather nodes."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from minigrad._base.devices import to_host
from minigrad._core.accumulate import Key
from minigrad._graph import writes
from minigrad._ops import _gathering, _indexing
from minigrad.nn._linear import embedding
from minigrad.nn._resampling import bilinear
from minigrad.onnx._builder import END, INT64, Builder, Symbol, wide
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule


def _integers(g: Builder, item: Any) -> list[Symbol]:
    """An index array, or those that a fixed mask stands for."""
    if isinstance(item, Symbol):
        if item.dtype == bool:
            raise Unsupported("the shape that a boolean index gives depends on the data")
        return [g.cast(item, INT64)]
    array = np.asarray(to_host(item) if hasattr(item, "dtype") else item)
    if array.dtype == bool and not array.ndim:
        raise Unsupported("its index is a single True or False")
    return [g.constant(each, INT64) for each in (array.nonzero() if array.dtype == bool else [array])]


def _items(g: Builder, index: Any) -> list[Any]:
    items: list[Any] = []
    for item in index if type(index) is tuple else (index,):
        if item is None or item is ... or isinstance(item, slice):
            items.append(item)
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(g.constant(item, INT64))
        else:
            items += _integers(g, item)
    return items


def _slice(g: Builder, x: Symbol, items: list[Any]) -> Symbol:
    cuts = []
    for axis, item in enumerate(items):
        if isinstance(item, slice) and item != slice(None):
            step = operator.index(item.step or 1)
            start = (0 if step > 0 else -1) if item.start is None else operator.index(item.start)
            stop = (END if step > 0 else -END) if item.stop is None else operator.index(item.stop)
            if step < 0 and start < -x.shape[axis]:  # NumPy takes nothing, and ONNX the first
                start = stop = 0
            cuts.append((*(max(-END, min(bound, END - (step < 0))) for bound in (start, stop)), axis, step))
    return g.node("Slice", x, *zip(*cuts, strict=True)) if cuts else x


def select(g: Builder, x: Symbol, index: Any) -> Symbol:
    """`x[index]`."""
    items = _items(g, index)
    picked = [i for i, item in enumerate(items) if isinstance(item, Symbol)]
    adjacent = not picked or picked[-1] - picked[0] < len(picked)
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (
        x.ndim - sum(item is not None and item is not ... for item in items)
    )
    real = [item for item in items if item is not None]
    y = g.unsqueeze(_slice(g, x, real), *(i for i, item in enumerate(items) if item is None))
    picks = {axis: item for axis, item in enumerate(items) if isinstance(item, Symbol)}
    rank = max((pick.ndim for pick in picks.values()), default=0)
    if not rank or (adjacent and sum(pick.ndim > 0 for pick in picks.values()) == 1):
        for axis in reversed(picks):
            y = g.node("Gather", y, picks[axis], axis=axis)
        return y
    # Several arrays broadcast together. Their axes come first, unless they stood side by side.
    rest = [axis for axis in range(len(items)) if axis not in picks]
    first, *others = picks.values()
    shape = g.node("Shape", sum(others, first))
    points = g.node("Concat", *(g.unsqueeze(g.node("Expand", p, shape), -1) for p in picks.values()), axis=-1)
    y = g.node("GatherND", g.transpose(y, [*picks, *rest]), points)
    before = min(picks) if adjacent else 0
    return g.transpose(
        y, [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(rest))]
    )


rule(_indexing._gather, takes="any")(
    lambda g, x, *indices, key: select(g, x, key.filled(iter(indices)).items)
)
rule(_indexing._getitem, takes="any")(lambda g, x, key: select(g, x, key.items))


@rule(_gathering._take, takes="any")
def _take(g: Builder, x: Symbol, indices: Symbol, axis: int, mode: str) -> Symbol:
    picks, length = g.cast(indices, INT64), x.shape[axis]
    if mode != "raise":
        picks = g.node("Mod", picks, length) if mode == "wrap" else g.node("Clip", picks, 0, length - 1)
    return g.node("Gather", x, picks, axis=axis)


@rule(_gathering._take_along_axis, takes="float16")
def _take_along_axis(g: Builder, x: Symbol, indices: Symbol, *, axis: int) -> Symbol:
    picks, lanes = g.cast(indices, INT64), list(g.shape)
    lanes[axis] = 1
    return g.node("GatherElements", g.node("Expand", x, lanes), g.node("Expand", picks, lanes), axis=axis)


@rule(embedding._ids_below, takes="any")
def _checked_ids(g: Builder, ids: Symbol, *, caller: str, count: int | None, error: type) -> Symbol:
    return ids


@rule(embedding._one_hot)
def _one_hot(g: Builder, ids: Symbol, *, classes: int) -> Symbol:
    return g.unsqueeze(ids, -1).equals(g.arange(classes))


@rule(bilinear.bilinear)
def _grid_sample(g: Builder, x: Symbol, rows: Symbol, columns: Symbol) -> Symbol:
    """ONNX's own node takes positions from -1 to 1, which would round them again."""
    batch, channels, height, width = x.shape

    def neighbours(at: Symbol, n: int) -> list[tuple[Symbol, Symbol]]:
        end = g.cast(g.constant(n, np.int64), at.dtype)
        at = g.where(at < -2, -2, g.where(at > end, end, at))
        left = g.node("Floor", g.where(g.node("IsNaN", at), 0, at))
        pixel, past = g.cast(left, np.int64), at - left
        return [(pixel, 1 - past), (pixel + 1, past)]

    pixels = g.reshape(g.transpose(x, (0, 2, 3, 1)), (-1, channels))
    image, sides, terms = g.unsqueeze(g.arange(batch), 1), neighbours(columns, width), []
    for i, down in neighbours(rows, height):
        for j, across in sides:
            inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
            values = g.node("Gather", pixels, g.where(inside, (image * height + i) * width + j, 0))
            terms.append(g.where(g.unsqueeze(inside, 2), values, 0) * g.unsqueeze(down * across, 2))
    return g.node("Sum", *terms)


@rule(embedding._embedding, takes="any")
def _embedding(g: Builder, weight: Symbol, ids: Symbol, *, padding: int | None, by_frequency: bool) -> Symbol:
    return g.node("Gather", weight, ids)


@rule(writes.positions, takes="any")
def _positions(g: Builder, x: Symbol) -> Symbol:
    return dataclasses.replace(g.reshape(g.arange(math.prod(x.shape)), x.shape), shape=x.shape)


@rule(writes.assigned_flat, takes="any")
def _assigned_flat(g: Builder, target: Symbol, places: Symbol, source: Symbol) -> Symbol:
    flat = (g.reshape(x, [-1]) for x in (target, places, source))
    return g.reshape(g.node("ScatterElements", *flat), target.shape)


@rule(writes.assigned, takes="any")
def _assigned(g: Builder, target: Symbol, source: Symbol, *indices: Symbol, key: Key) -> Symbol:
    items, source = key.filled(iter(indices)).items, g.cast(source, target.dtype)
    only = items[0] if len(items) == 1 else None
    if isinstance(only, Symbol) and only.dtype == bool:
        if source.ndim:
            raise Unsupported("only one number can be assigned through a boolean mask")
        mask, kind = g.unsqueeze(only, *range(only.ndim, target.ndim)), wide(target.dtype)
        return g.where(mask, g.cast(source, kind), g.cast(target, kind))
    places = select(g, _positions(g, target), items)
    return _assigned_flat(g, target, places, g.node("Expand", source, g.node("Shape", places)))
