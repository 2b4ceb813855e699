"""Padding with a constant or with copies, a row at a time, in whatever order the result lies in memory."""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, advance, copy
from minigrad._kernels.strides import memory_order

Widths: TypeAlias = tuple[tuple[int, int], ...]


@kernel(outputs=1)
def _gather(
    start: int,
    stop: int,
    out: Array,
    x: Array,
    planes: Array,
    rows: Array,
    cells: Array,
    left: int,
    fill: Array,
) -> None:
    """For dense arrays of (images, planes, rows, elements). An item is a plane.

    Each table gives the position that each of its own copies, or -1 for `fill`. The `cells` stand for the
    elements of a row, and are read only outside the source row, which starts at `left`.
    """
    size, value = out.shape[3], fill[0]
    begin, end = max(left, 0), min(left + x.shape[3], size)
    for item in range(start, stop):
        n, i = divmod(item, len(planes))
        for j in range(len(rows)):
            row, source = address(out, (n, i, j)), address(x, (n, planes[i], rows[j]))
            if planes[i] < 0 or rows[j] < 0:
                for k in range(size):
                    row[k] = value
                continue
            copy(advance(row, begin), advance(source, begin - left), end - begin)
            for border in range(begin + size - end):
                k = border if border < begin else border - begin + end
                row[k] = value if cells[k] < 0 else source[cells[k]]


@functools.lru_cache(maxsize=64)
def _sources(length: int, pair: tuple[int, int], mode: Any, inner: int = 1) -> Array:
    """A table for an axis whose positions are `inner` elements each. Negative widths crop."""
    places = np.arange(length * inner).reshape(length, inner)
    if min(pair) < 0:
        return places[-pair[0] : length + pair[1]].ravel()
    return np.pad(
        places, (pair, (0, 0)), mode, **({"constant_values": -1} if mode == "constant" else {})
    ).ravel()


def _resized(x: Array, widths: Widths, mode: str, fill: Array, any_order: bool) -> Array | None:
    """None unless the padded axes are among three neighbours in memory."""
    order = memory_order(x) if any_order else list(range(x.ndim))[:: -1 if x.flags.fnc else 1]
    shape, pairs = (
        [1, 1, *(x.shape[axis] for axis in order)],
        [(0, 0), (0, 0), *(widths[axis] for axis in order)],
    )
    padded = [axis for axis, pair in enumerate(pairs) if any(pair)]
    result = [n + sum(pair) for n, pair in zip(shape, pairs, strict=True)]
    if not padded or (last := padded[-1]) - padded[0] > 2 or 0 in result:
        return None
    inner, images = math.prod(shape[last + 1 :]), math.prod(shape[: last - 2])
    tables = [
        _sources(shape[axis], pairs[axis], mode, inner if axis == last else 1)
        for axis in range(last - 2, last + 1)
    ]
    out = memory.empty((images, *map(len, tables)), x.dtype)
    source = dense(x.transpose(order)).reshape(images, *shape[last - 2 : last], -1)
    count, left = images * len(tables[0]), int(pairs[last][0] * inner)
    _gather.run(out, source, *tables, left, fill, count=count, cost=out.size // 2)
    return out.reshape(result[2:]).transpose(np.argsort(order))


def frame(array: Array, constants: Array, *, widths: Widths, any_order: bool = False) -> Array:
    values = constants.flatten()
    same = values.tobytes() == values[:1].tobytes() * values.size
    out = _resized(array, widths, "constant", values, any_order) if same else None
    return dispatch.references["frame"](array, constants, widths=widths) if out is None else out


def extend(array: Array, *, widths: Widths, mode: str, any_order: bool = False) -> Array:
    out = _resized(array, widths, mode, np.zeros(1, array.dtype), any_order)
    return dispatch.references["extend"](array, widths=widths, mode=mode) if out is None else out


def _inside(shape: Shape, widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + n) for n, (before, _) in zip(shape, widths, strict=True))


def frame_backward(g: Array, *, shape: Shape, widths: Widths) -> Array:
    out = _resized(g, tuple((-a, -b) for a, b in widths), "constant", np.zeros(1, g.dtype), any_order=True)
    return g[_inside(shape, widths)].copy(order="K") if out is None else out


def _add_borders(out: Array, g: Array, widths: Widths, mode: str) -> Array:
    """Add to each element of `out` its copies in the borders of `g`."""
    inside = _inside(out.shape, widths)
    for axis, (length, (before, after)) in enumerate(zip(out.shape, widths, strict=True)):
        for place in (*range(before), *range(before + length, before + length + after)):
            source = _sources(length, (before, after), mode)[place]
            border, target = g[*inside[:axis], place, ...], out[*[slice(None)] * axis, source, ...]
            if border.shape != target.shape:  # it has corners along the later axes
                later = ((0, 0),) * axis + widths[axis + 1 :]
                border = _add_borders(
                    border[_inside(target.shape, later)].copy(order="K"), border, later, mode
                )
            target += border
    return out


def extend_backward(g: Array, *, shape: Shape, widths: Widths, mode: str) -> Array:
    return _add_borders(frame_backward(g, shape=shape, widths=widths), g, widths, mode)
