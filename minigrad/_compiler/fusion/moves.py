"""For the ops that only move values: which element of an operand each element of the result is.

A rule gets a step, an index into its result, a way to `read` an operand at an index, and a builder.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import Shape
from minigrad._compiler.fusion.indices import ZERO, Index, Linear, dense_steps, dot
from minigrad._compiler.fusion.symbols import BOOL, Builder, Symbol
from minigrad._core.accumulate import Key, _scatter_add, _scatter_mask
from minigrad._core.rules import Opaque
from minigrad._graph.graph import Step, Value
from minigrad._graph.writes import assigned
from minigrad._ops._indexing import _getitem
from minigrad._ops._joining import _concatenate, _stack
from minigrad._ops._padding import _frame, _frame_backward
from minigrad._ops._repeating import _roll
from minigrad._ops._shape import _broadcast_to, _reshape, _transpose

Read: TypeAlias = Callable[[Value, Index], Symbol]
Rule: TypeAlias = Callable[[Step, Index, Read, Builder], Symbol]
# Each operand is a loop of its own, which has to be compiled.
MOST_OPERANDS = 12


def function_of(step: Step) -> Any:
    """What tables know a step by. A traced rule makes a new op of its function in every call."""
    return step.function.function if type(step.function) is Opaque else step.function


def broadcast(index: Index, shape: Shape) -> Index:
    """Where an operand of `shape` is read for the element at `index` of what it is broadcast to."""
    return tuple([i if n > 1 else ZERO for i, n in zip(reversed(index), reversed(shape), strict=False)][::-1])


def _items(key: Key, shape: Shape) -> Iterator[range | int | None]:
    """A basic index, with an item for each axis and each new axis."""
    items: list[Any] = list(key.items) if ... in key.items else [*key.items, ...]
    at = items.index(...)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1 + items.count(None))
    sizes = iter(shape)
    return (None if item is None else range(next(sizes))[item] for item in items)


def _is_basic(key: Key) -> bool:
    return all(
        x is None or x is ... or type(x) in (int, slice) or isinstance(x, np.integer) for x in key.items
    )


def _within(index: Index, key: Key, shape: Shape) -> Index | None:
    """Where the element at `index` of an array is in `array[key]`, if it is there."""
    found, places = [], iter(index)
    for item in _items(key, shape):
        if item is None:
            found.append(ZERO)
            continue
        span = item if isinstance(item, range) else range(item, item + 1)
        distance = next(places).shifted(-span.start).times(1 if span.step > 0 else -1)
        count, remainder = distance.divided(abs(span.step))
        if not remainder.below(1) or count.below(0) or not count.below(len(span)):
            return None
        found += [count] * isinstance(item, range)
    return tuple(found)


def _indexed(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    source, places = [], iter(index)
    for item in _items(step.options["key"], step.args[0].shape):
        if isinstance(item, range):
            source.append(next(places).times(item.step).shifted(item.start))
        elif item is None:
            next(places)
        else:
            source.append(Linear(item))
    return read(step.args[0], tuple(source))


def _reshaped(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    flat, source = dot(index, dense_steps(step.results[0].shape)), []
    for size in reversed(step.args[0].shape):
        flat, place = flat.divided(size)
        source.append(place)
    return read(step.args[0], tuple(source[::-1]))


def _transposed(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    places = {axis % len(index): place for axis, place in zip(step.options["axes"], index, strict=True)}
    return read(step.args[0], tuple([places[axis] for axis in range(len(index))]))


def _broadcast(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    return read(step.args[0], broadcast(index, step.args[0].shape))


def _unpadded(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    pairs = zip(index, step.options["widths"], strict=True)
    return read(step.args[0], tuple([place.shifted(before) for place, (before, _) in pairs]))


def _padded(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    x, constants = step.args
    source = [
        place.shifted(-before) for place, (before, _) in zip(index, step.options["widths"], strict=True)
    ]
    for axis in reversed(range(len(index))):  # a corner belongs to the later axis
        if (before := source[axis].below(0)) or not source[axis].below(x.shape[axis]):
            return read(constants, (Linear(axis), Linear(int(not before)))).astype(x.dtype)
    return read(x, tuple(source))


def _rolled(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    source, shape = list(index), step.args[0].shape
    for shift, axis in zip(step.options["shifts"], step.options["axes"], strict=True):
        place = source[axis].shifted(-(shift % shape[axis]))
        source[axis] = place.shifted(shape[axis]) if place.below(0) else place
    return read(step.args[0], tuple(source))


def _joined(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    stacked, axis = step.function is _stack, step.options["axis"] % len(index)
    place = index[axis]
    for x in step.args:
        if place.below(size := 1 if stacked else x.shape[axis]):
            break
        place = place.shifted(-size)
    return read(x, (*index[:axis], *[place] * (not stacked), *index[axis + 1 :])).astype(
        step.results[0].dtype
    )


def _scattered(step: Step, index: Index, read: Read, builder: Builder) -> Symbol:
    result = step.results[0]
    pieces = step.args[step.function is _scatter_mask :]
    found = [builder.convert(0, result.dtype)]
    for key, piece in zip(step.options["keys"], pieces, strict=True):
        if (place := _within(index, key, result.shape)) is not None:
            found.append(
                builder.convert(1, BOOL) if piece is None else read(piece, broadcast(place, piece.shape))
            )
    combine = operator.or_ if result.dtype == BOOL else lambda total, x: (total + x).astype(result.dtype)
    return functools.reduce(combine, found)


def _assigned(step: Step, index: Index, read: Read, _: Builder) -> Symbol:
    target, source = step.args
    if (place := _within(index, step.options["key"], target.shape)) is None:
        return read(target, index)
    return read(source, broadcast((ZERO,) * len(source.shape) + place, source.shape)).astype(target.dtype)


VIEWS: dict[Any, Rule] = {
    _getitem: _indexed, _reshape: _reshaped, _transpose: _transposed, _broadcast_to: _broadcast,
    _frame_backward: _unpadded,
}  # fmt: skip
PIECEWISE: dict[Any, Rule] = {
    _frame: _padded, _roll: _rolled, _concatenate: _joined, _stack: _joined, _scatter_add: _scattered,
    _scatter_mask: _scattered, assigned: _assigned,
}  # fmt: skip


def rule_of(step: Step) -> Rule | None:
    function = function_of(step)
    if (rule := VIEWS.get(function) or PIECEWISE.get(function)) is None or len(step.args) > MOST_OPERANDS:
        return None
    keys = [step.options["key"]] if "key" in step.options else step.options.get("keys", ())
    arrays = all(not x.weak if type(x) is Value else x is None for x in step.args)
    return rule if arrays and all(map(_is_basic, keys)) else None


def is_view(step: Step) -> bool:
    """Whether the step moves no data, if its operand is laid out as it was in the trace."""
    if step.function is not _reshape:
        return function_of(step) in VIEWS
    x = step.args[0]
    try:
        form = np.lib.stride_tricks.as_strided(np.empty(0, x.dtype), x.shape, x.strides or None)
        form.reshape(step.results[0].shape, copy=False)
    except ValueError:
        return False
    return True
