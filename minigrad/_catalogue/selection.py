"""Rows for ops that pick, put, sort and search."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import Array, Shape
from minigrad._catalogue.row import Bad, Call, Draw, Fixed, Row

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


def _in_place(name: str, sample: Callable[[Draw], Call], *bad: Bad, reference: Any = None) -> Row:
    def on_a_copy(write: Callable[..., None]) -> Callable[..., Array]:
        def written(x: Array, *args: Any) -> Array:
            y = x.copy("K")
            write(y, *args)
            return y

        return written

    return Row(name, sample, on_a_copy(reference or getattr(np, name)), on_a_copy(getattr(mg, name)), bad)


def _put_along_any_axis(x: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:  # some versions of NumPy write to a copy here
        x.flat[indices] = values
    else:
        np.put_along_axis(x, indices, values, axis)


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


def _falling(x: Array, axis: int) -> Array:
    return np.argsort(-x.astype(float), axis, stable=True)


def _partition(d: Draw) -> Call:
    x = d.array(d.shape(1, min_side=1))
    axis, length = _along(d, x)
    return Call(x, d.choice(length // 2, -1, 0), axis)


def _sides(partition: Callable[..., Array]) -> Callable[..., Any]:
    """What every valid partition has in common."""

    def summary(x: Array, kth: int, axis: int | None) -> Any:
        lanes = np.moveaxis(partition(x, kth, axis), axis or 0, 0)
        return lanes[:kth].sum(axis=0), lanes[kth], lanes[kth:].sum(axis=0)

    return summary


def _applied(argpartition: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, kth, axis: np.take_along_axis(x, argpartition(x, kth, axis), axis)


def _topk(d: Draw) -> Call:
    x, axis = _one_axis(d).args
    return Call(x, d.size(0, x.shape[axis], large=10), axis, not d.flag(), not d.flag())


def _topk_by_sorting(x: Array, k: int, axis: int, largest: bool, by_value: bool) -> Any:
    indices = (_falling(x, axis) if largest else np.argsort(x, axis, stable=True)).take(np.arange(k), axis)
    indices = indices if by_value else np.sort(indices, axis)
    return np.take_along_axis(x, indices, axis), indices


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


_VECTOR, _MATRIX, _BEYOND = np.arange(3.0), np.ones((2, 3)), np.array([0, 3])
_MASK = np.array([True, False, True])

ROWS = [
    Row(
        "take",
        _take,
        bad=[
            Bad(Call(_VECTOR, _BEYOND), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, [-3], 0), IndexError, "-3 is out of bounds"),
            Bad(Call(np.ones(0), [0], mode="wrap"), IndexError, "empty|size 0"),
            Bad(Call(_VECTOR, _VECTOR), TypeError, "must be integers"),
            Bad(Call(_VECTOR, 0, mode="fill"), ValueError, "'wrap' or 'clip'"),
        ],
    ),
    Row(
        "take_along_axis",
        _take_along_axis,
        bad=[
            Bad(Call(_VECTOR, _BEYOND), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, _BEYOND), ValueError, "keepdims=True"),
            Bad(Call(_VECTOR, _MASK), IndexError, "must be integers"),
        ],
    ),
    _in_place("put", _put, Bad(Call(_VECTOR, _BEYOND, 1), IndexError, "out of bounds")),
    _in_place(
        "put_along_axis",
        _put_along_axis,
        Bad(Call(_VECTOR, _BEYOND, 1, 0), IndexError, "out of bounds"),
        reference=_put_along_any_axis,
    ),
    _in_place(
        "putmask",
        _masked_write,
        Bad(Call(_MATRIX, _MASK, 1), ValueError, "one entry for each element"),
        Bad(Call(_BEYOND, [True, True], _VECTOR), TypeError, "cannot cast"),
    ),
    _in_place("place", _masked_write, Bad(Call(_VECTOR, _MASK, []), ValueError, "vals is empty")),
    _in_place(
        "copyto",
        _copyto,
        Bad(Call(_BEYOND, 0.5), TypeError, "cannot cast"),
        Bad(Call(_VECTOR, _MATRIX), ValueError, "broadcast"),
        Bad(Call(_VECTOR, 1, "safe", Fixed(_VECTOR)), TypeError, "must be boolean"),
    ),
    Row(
        "compress",
        _compress,
        bad=[
            Bad(Call(_MASK, _MATRIX, 0), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, _MATRIX), ValueError, "one dimension"),
        ],
    ),
    Row("extract", _extract, bad=[Bad(Call(_MATRIX, _VECTOR), IndexError, "out of bounds")]),
    Row(
        "choose",
        _choose,
        bad=[
            Bad(Call(_BEYOND, [1.0, 2.0]), ValueError, "choose: invalid entry"),
            Bad(Call(_VECTOR, [1.0, 2.0]), TypeError, "integers"),
        ],
    ),
    Row(
        "select",
        _select,
        bad=[
            Bad(Call([_MASK], [1, 2]), ValueError, "one choice for each"),
            Bad(Call([_VECTOR], [1]), TypeError, "must be boolean"),
        ],
    ),
    Row("piecewise", _piecewise, bad=[Bad(Call(_VECTOR, [_MASK], [1, 2, 3]), ValueError, "or one more")]),
    *(Row(name, lambda d: Call(d.array(kinds="bif"))) for name in ("argwhere", "flatnonzero")),
    Row("count_nonzero", _reduced),
    Row("unravel_index", _unravel_index, bad=[Bad(Call(_BEYOND, (3,)), ValueError, "out of bounds")]),
    Row("ravel_multi_index", _ravel_multi_index, bad=[Bad(Call([_BEYOND], (3,)), ValueError, "invalid")]),
    Row(
        "ix_",
        lambda d: Call(d.array(d.shape(1, 1), "bi"), d.choice([0, 1], [], d.array((2,), "i"))),
        bad=[Bad(Call(_MATRIX), ValueError, "one dimension")],
    ),
    Row(
        "sort",
        _sort,
        bad=[
            Bad(Call(_VECTOR, kind="stable", stable=True), ValueError, "not both"),
            Bad(Call(_VECTOR, kind="bubble"), ValueError, "kind must be"),
            Bad(Call(_VECTOR, order="x"), ValueError, "fields"),
        ],
    ),
    Row("argsort", _argsort),
    Row(
        "sort:descending",
        _one_axis,
        lambda x, axis: np.flip(np.sort(x, axis), axis).copy(),
        lambda x, axis: mg.sort(x, axis, descending=True),
    ),
    Row("argsort:descending", _one_axis, _falling, lambda x, axis: mg.argsort(x, axis, descending=True)),
    Row(
        "partition",
        _partition,
        _sides(np.partition),
        _sides(mg.partition),
        bad=[
            Bad(Call(_VECTOR, 3, 0), ValueError, "kth 3 is out of bounds"),
            Bad(Call(_VECTOR, 0.5, 0), TypeError, "integer"),
        ],
    ),
    Row("argpartition", _partition, _sides(_applied(np.argpartition)), _sides(_applied(mg.argpartition))),
    Row(
        "topk",
        _topk,
        _topk_by_sorting,
        bad=[
            Bad(Call(_VECTOR, 4), ValueError, "between 0 and .* 3, got 4"),
            Bad(Call(_VECTOR * 1j, 1), TypeError, "complex"),
        ],
    ),
    Row("lexsort", _lexsort, bad=[Bad(Call((_VECTOR, _BEYOND)), ValueError, "same shape")]),
    Row(
        "searchsorted",
        _searchsorted,
        bad=[
            Bad(Call(_MATRIX, 1), ValueError, "one dimension"),
            Bad(Call(_VECTOR, 1, "middle"), ValueError, "'left' or 'right'"),
            Bad(Call(_VECTOR, 1, sorter=_BEYOND), ValueError, "sorter needs"),
        ],
    ),
    Row("digitize", _digitize, bad=[Bad(Call(_VECTOR, [0, 2, 1]), ValueError, "digitize: .*monotonic")]),
    Row("unique", _unique, bad=[Bad(Call(_VECTOR, axis=1), ValueError, "unique: axis 1")]),
    *(Row(f"unique_{name}", lambda d: Call(d.array())) for name in ("all", "counts", "inverse")),
    Row("unique_values", lambda d: Call(d.array()), lambda x: np.unique(x, equal_nan=False)),
    Row("isin", _isin, bad=[Bad(Call(_VECTOR, _VECTOR, kind="hash"), ValueError, "kind must be")]),
]
