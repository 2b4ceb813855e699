"""Reading and writing parts of staged arrays, with NumPy's keys."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.nodes import Node, Unsupported
from minigrad._compiler.native.windows import Window, whole
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX


class Trusted(NamedTuple):
    """In a key, indices that are known to be in bounds and not negative."""

    indices: Staged


def _expanded(items: Sequence[Any], ndim: int) -> list[Any]:
    """An item for each axis, and None for each new one. `...` stays, since it separates index arrays."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, Staged) and item.is_known:
            item = item.known if item.ndim or item.dtype == BOOL else int(item.known)
        if isinstance(item, bool) or getattr(item, "dtype", None) == BOOL:
            if not isinstance(item, np.ndarray) or not item.ndim:
                raise Unsupported
            found += item.nonzero()
        else:
            found.append(item)
    if not any(item is ... for item in found):
        found.append(...)
    gap = next(i for i, item in enumerate(found) if item is ...)
    found[gap:gap] = [slice(None)] * (ndim - sum(item is not None and item is not ... for item in found))
    return found


def _checked(like: Staged, index: Any, n: int) -> Any:
    if isinstance(index, Trusted):
        return index.indices
    index = index.astype(INDEX) if isinstance(index, Staged) else np.asarray(index).astype(INDEX)
    like.lift((index >= -n) & (index < n)).require()
    return index + (index < 0) * n


def _locate(like: Staged, window: Window, items: Sequence[Any]) -> tuple[Window, Staged | None]:
    """The part of `window` that `items` name, and for index arrays how far each element lies from there."""
    axes, offset = iter(zip(window.shape, window.strides, strict=True)), window.offset
    kept: list[tuple[int, int]] = []
    moves, places, at = [], [], 0
    for place, item in enumerate(_expanded(items, len(window.shape))):
        if item is None:
            kept.append((1, 0))
        elif isinstance(item, slice):
            n, stride = next(axes)
            picked = range(n)[item]
            kept.append((len(picked), stride * picked.step))
            offset += picked.start * stride
        elif item is not ...:
            n, stride = next(axes)
            places.append(place)
            at = len(kept)
            if isinstance(item, int | np.integer):
                offset += range(n)[item] * stride
            else:
                moves.append(like.lift(_checked(like, item, n) * stride))
    if not moves:
        return Window.of([n for n, _ in kept], [stride for _, stride in kept], offset), None
    offsets = functools.reduce(operator.add, moves)
    at = at if places[-1] - places[0] < len(places) else 0  # index arrays that are apart come first
    after = len(kept) - at
    kept[at:at] = [(n, 0) for n in offsets.shape]
    window = Window.of([n for n, _ in kept], [stride for _, stride in kept], offset)
    return window, offsets.reshape(offsets.shape + (1,) * after).broadcast_to(window.shape)


def get(x: Staged, *items: Any) -> Staged:
    """`x[items]`."""
    base, window = x.node.source
    window, offsets = _locate(x, window, items)
    if offsets is None or base.kind == "number":
        return x.wrap(base).view(window)
    args = x.builder.stored(base), offsets.node
    return x.wrap(x.builder.node("lookup", args, window.shape, x.dtype, window))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    return *[slice(None)] * axis, item


def updated(x: Staged, pieces: Iterable[tuple[Sequence[Any], Any]], *, add: bool = False) -> Staged:
    """A copy of `x` after `x[items] = values` for each piece in turn, or with `add` after `np.add.at`."""
    args: list[Node] = []
    windows: list[tuple[Window, bool, bool]] = []
    for items, values in pieces:
        window, offsets = _locate(x, whole(x.shape), items)
        if not window.size:
            continue
        values = x.lift(values, x.dtype)
        values = values.reshape(values.shape[max(values.ndim - len(window.shape), 0) :]).broadcast_to(
            window.shape
        )
        if offsets is None and window.covers(x.size) and not windows:
            x = x + values.reshape(x.shape) if add else values.reshape(x.shape)
        else:
            args += values.node, *([] if offsets is None else [offsets.node])
            windows.append((window, offsets is not None, add))
    if not windows:
        return x
    return x.wrap(x.builder.new("update", (x.builder.stored(x.node), *args), x.shape, x.dtype, windows))
