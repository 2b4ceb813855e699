"""Samplers for ops that pick, put, sort and search."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw

_MODES = ("raise", "wrap", "clip")


def _indices(d: Draw, length: int, shape: Shape, mode: str = "raise") -> Array:
    """Indices for an axis of `length`, out of bounds only where `mode` allows."""
    reach = length if mode == "raise" else 3 * length
    return d.rng.integers(-reach, reach, shape) if length else np.zeros((*shape[1:], 0), int)


def _along(d: Draw, x: Array) -> tuple[Any, int]:
    axis = d.axis(x.ndim, allow_none=True)
    return axis, x.size if axis is None else x.shape[axis]


def _take(d: Draw) -> Call:
    x, mode = d.array(), d.choice(*_MODES)
    axis, length = _along(d, x)
    indices = _indices(d, length, d.choice((d.size(),), (), (2, 2)), mode)
    return Call(x, d.choice(indices, indices.tolist()), axis, mode=mode)


def _take_along_axis(d: Draw) -> Call:
    x = d.array()
    axis, length = _along(d, x)
    shape = [0] if axis is None else [d.choice(n, 1) for n in x.shape]
    shape[axis or 0] = d.size() if length else 0
    return Call(x, d.rng.integers(-length, max(length, 1), shape), axis)


def _values_for(d: Draw, x: Array, shape: Shape) -> Array:
    """Values whose cast to the dtype of `x` keeps their gradient."""
    return d.array(shape, "fcib" if x.dtype.kind == "c" else "fib" if x.dtype.kind == "f" else "b")


def _put(d: Draw) -> Call:
    x, mode = d.array(), d.choice(*_MODES)
    indices = _indices(d, x.size, d.choice((d.size(large=10**6),), (), (2, 2)), mode)
    return Call(x, indices, _values_for(d, x, d.choice(indices.shape, (), (2,), (7,))), mode)


def _put_along_axis(d: Draw) -> Call:
    x, indices, axis = _take_along_axis(d).args
    shape = indices.shape if axis is None else np.take_along_axis(x, indices, axis).shape
    return Call(x, indices, _values_for(d, x, d.choice(shape, ())), axis)


def _masked_write(d: Draw) -> Call:
    x = d.array()
    values = _values_for(d, x, d.choice(x.shape, (2,), (), (0,))).astype(x.dtype)
    return Call(x, d.array(d.choice(x.shape, (x.size,)), "b"), values)


def _copyto(d: Draw) -> Call:
    x = d.array()
    source, mask = d.broadcastable(2, x.shape)
    values = d.choice(_values_for(d, x, source), 1, 2.5)
    return Call(x, values, d.choice("same_kind", "safe", "unsafe"), d.choice(d.array(mask, "b"), True))


def _compress(d: Draw) -> Call:
    x = d.array()
    axis, length = _along(d, x)
    return Call(d.array((d.choice(length, length // 2),), "bi"), x, axis)


def _extract(d: Draw) -> Call:
    x = d.array()
    return Call(d.array(x.shape, "bi"), x)


def _choose(d: Draw) -> Call:
    choices, mode = d.operands(3), d.choice(*_MODES)
    shape = d.broadcastable(1, np.broadcast_shapes(*map(np.shape, choices)))[0]
    return Call(d.array(shape, "ib", *((0, 2) if mode == "raise" else (-5, 5))), choices, mode=mode)


def _select(d: Draw) -> Call:
    *choices, default = d.operands(3)
    shapes = d.broadcastable(2, np.broadcast_shapes(*map(np.shape, choices)))
    return Call([d.array(shape, "b") for shape in shapes], choices, d.choice(0, default))


def _piecewise(d: Draw) -> Call:
    x = d.array(kinds="fc")
    first, second = d.array(x.shape, "b"), d.array(x.shape, "b")
    conditions, count = d.choice(([first, second], 2), (first if x.ndim else [first], 1))
    pieces = [np.sin, d.choice(2.0, d.array((), "f")), np.square]
    return Call(x, conditions, pieces[: count + d.choice(1, 0)])


def _reduced(d: Draw) -> Call:
    x = d.array(kinds="bif")
    return Call(x, d.axis(x.ndim, multiple=True, allow_none=True), keepdims=d.flag())


def _unravel_index(d: Draw) -> Call:
    shape = d.shape(1, min_side=1)
    return Call(d.rng.integers(0, math.prod(shape), d.shape()), shape, d.choice("C", "F"))


def _ravel_multi_index(d: Draw) -> Call:
    dims, shape, mode = d.shape(1, min_side=1), d.shape(), d.choice(*_MODES)
    coordinates = tuple(d.rng.integers(0, n if mode == "raise" else 2 * n, shape) for n in dims)
    return Call(coordinates, dims, mode, d.choice("C", "F"))


def _sort(d: Draw) -> Call:
    x = d.array()
    options = d.choice({}, {"kind": "stable"}, {"stable": True}, {"kind": "heapsort"}, {"stable": False})
    return Call(x, _along(d, x)[0], **options)


def _argsort(d: Draw) -> Call:
    x = d.array()
    stable = ({"kind": "mergesort"}, {"stable": True})
    return Call(x, _along(d, x)[0], **d.choice(*stable) if x.dtype.kind in "biu" else d.choice({}, *stable))


def _one_axis(d: Draw) -> Call:
    x = d.array(d.shape(1), "fib")
    return Call(x, d.axis(x.ndim))


def _partition(d: Draw) -> Call:
    x = d.array(d.shape(1, min_side=1))
    axis, length = _along(d, x)
    return Call(x, d.choice(length // 2, -1, 0), axis)


def _topk(d: Draw) -> Call:
    x, axis = _one_axis(d).args
    return Call(x, d.size(0, x.shape[axis], large=10), axis, not d.flag(), not d.flag())


def _lexsort(d: Draw) -> Call:
    shape = d.shape(1)
    keys = (d.array(shape), d.array(shape, "ib"), d.array(shape, "bi"))[: d.choice(2, 1, 3)]
    return Call(d.choice(keys, np.stack(keys)), d.axis(len(shape)))


def _searchsorted(d: Draw) -> Call:
    line, values, side = d.array((d.size(),), "fi"), d.array(kinds="fi"), d.choice("left", "right")
    if d.flag():
        return Call(line, values, side, np.argsort(line))
    return Call(np.sort(line), d.choice(values, 1), side)


def _digitize(d: Draw) -> Call:
    return Call(d.array(kinds="fi"), np.sort(d.array((d.size(),), "fi"))[:: d.choice(1, -1)], d.flag())


def _unique(d: Draw) -> Call:
    x = d.array()
    axis = d.choice(None, d.axis(x.ndim, allow_none=True))
    return Call(x, d.flag(), d.flag(), d.flag(), axis, equal_nan=not d.flag())


def _isin(d: Draw) -> Call:
    x = d.array(kinds="ifb")
    return Call(x, d.array(kinds="ifb"), invert=d.flag(), kind=d.choice(None, "sort", "table"))


SAMPLES: dict[str, Case] = {
    "take": _take,
    "take_along_axis": _take_along_axis,
    "put": _put,
    "put_along_axis": _put_along_axis,
    "putmask": _masked_write,
    "place": _masked_write,
    "copyto": _copyto,
    "compress": _compress,
    "extract": _extract,
    "choose": _choose,
    "select": _select,
    "piecewise": _piecewise,
    **dict.fromkeys(("argwhere", "flatnonzero"), lambda d: Call(d.array(kinds="bif"))),
    "count_nonzero": _reduced,
    "unravel_index": _unravel_index,
    "ravel_multi_index": _ravel_multi_index,
    "ix_": lambda d: Call(d.array(d.shape(1, 1), "bi"), d.choice([0, 1], [], d.array((2,), "i"))),
    "sort": _sort,
    "argsort": _argsort,
    "sort:descending": _one_axis,
    "argsort:descending": _one_axis,
    "partition": _partition,
    "argpartition": _partition,
    "topk": _topk,
    "lexsort": _lexsort,
    "searchsorted": _searchsorted,
    "digitize": _digitize,
    "unique": _unique,
    **{f"unique_{name}": lambda d: Call(d.array()) for name in ("all", "counts", "inverse")},
    "unique_values": lambda d: Call(d.array()),
    "isin": _isin,
}
