"""Rows for ops that pick, put, sort and search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import Array
from minigrad.opperf._cases.functions import on_a_copy
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.row import Bad, Row


def _in_place(name: str, *bad: Bad, reference: Any = None) -> Row:
    return Row(name, reference=on_a_copy(reference or getattr(np, name)), bad=bad)


def _put_along_any_axis(x: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:  # some versions of NumPy write to a copy here
        x.flat[indices] = values
    else:
        np.put_along_axis(x, indices, values, axis)


def _falling(x: Array, axis: int) -> Array:
    return np.argsort(-x.astype(float), axis, stable=True)


def _sides(partition: Callable[..., Array]) -> Callable[..., Any]:
    """What every valid partition has in common."""

    def summary(x: Array, kth: int, axis: int | None) -> Any:
        lanes = np.moveaxis(partition(x, kth, axis), axis or 0, 0)
        return lanes[:kth].sum(axis=0), lanes[kth], lanes[kth:].sum(axis=0)

    return summary


def _applied(argpartition: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, kth, axis: np.take_along_axis(x, argpartition(x, kth, axis), axis)


def _topk_by_sorting(x: Array, k: int, axis: int, largest: bool, by_value: bool) -> Any:
    indices = (_falling(x, axis) if largest else np.argsort(x, axis, stable=True)).take(np.arange(k), axis)
    indices = indices if by_value else np.sort(indices, axis)
    return np.take_along_axis(x, indices, axis), indices


_VECTOR, _MATRIX, _BEYOND = np.arange(3.0), np.ones((2, 3)), np.array([0, 3])
_MASK = np.array([True, False, True])


ROWS = [
    Row(
        "take",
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
        bad=[
            Bad(Call(_VECTOR, _BEYOND), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, _BEYOND), ValueError, "keepdims=True"),
            Bad(Call(_VECTOR, _MASK), IndexError, "must be integers"),
        ],
    ),
    _in_place("put", Bad(Call(_VECTOR, _BEYOND, 1), IndexError, "out of bounds")),
    _in_place(
        "put_along_axis",
        Bad(Call(_VECTOR, _BEYOND, 1, 0), IndexError, "out of bounds"),
        reference=_put_along_any_axis,
    ),
    _in_place(
        "putmask",
        Bad(Call(_MATRIX, _MASK, 1), ValueError, "one entry for each element"),
        Bad(Call(_BEYOND, [True, True], _VECTOR), TypeError, "cannot cast"),
    ),
    _in_place("place", Bad(Call(_VECTOR, _MASK, []), ValueError, "vals is empty")),
    _in_place(
        "copyto",
        Bad(Call(_BEYOND, 0.5), TypeError, "cannot cast"),
        Bad(Call(_VECTOR, _MATRIX), ValueError, "broadcast"),
        Bad(Call(_VECTOR, 1, "safe", Fixed(_VECTOR)), TypeError, "must be boolean"),
    ),
    Row(
        "compress",
        bad=[
            Bad(Call(_MASK, _MATRIX, 0), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, _MATRIX), ValueError, "one dimension"),
        ],
    ),
    Row("extract", bad=[Bad(Call(_MATRIX, _VECTOR), IndexError, "out of bounds")]),
    Row(
        "choose",
        bad=[
            Bad(Call(_BEYOND, [1.0, 2.0]), ValueError, "choose: invalid entry"),
            Bad(Call(_VECTOR, [1.0, 2.0]), TypeError, "integers"),
        ],
    ),
    Row(
        "select",
        bad=[
            Bad(Call([_MASK], [1, 2]), ValueError, "one choice for each"),
            Bad(Call([_VECTOR], [1]), TypeError, "must be boolean"),
        ],
    ),
    Row("piecewise", bad=[Bad(Call(_VECTOR, [_MASK], [1, 2, 3]), ValueError, "or one more")]),
    Row("unravel_index", bad=[Bad(Call(_BEYOND, (3,)), ValueError, "out of bounds")]),
    Row("ravel_multi_index", bad=[Bad(Call([_BEYOND], (3,)), ValueError, "invalid")]),
    Row("ix_", bad=[Bad(Call(_MATRIX), ValueError, "one dimension")]),
    Row(
        "sort",
        bad=[
            Bad(Call(_VECTOR, kind="stable", stable=True), ValueError, "not both"),
            Bad(Call(_VECTOR, kind="bubble"), ValueError, "kind must be"),
            Bad(Call(_VECTOR, order="x"), ValueError, "fields"),
        ],
    ),
    Row("sort:descending", reference=lambda x, axis: np.flip(np.sort(x, axis), axis).copy()),
    Row("argsort:descending", reference=_falling),
    Row(
        "partition",
        reference=_sides(np.partition),
        function=_sides(mg.partition),
        bad=[
            Bad(Call(_VECTOR, 3, 0), ValueError, "kth 3 is out of bounds"),
            Bad(Call(_VECTOR, 0.5, 0), TypeError, "integer"),
        ],
    ),
    Row(
        "argpartition",
        reference=_sides(_applied(np.argpartition)),
        function=_sides(_applied(mg.argpartition)),
    ),
    Row(
        "topk",
        reference=_topk_by_sorting,
        bad=[
            Bad(Call(_VECTOR, 4), ValueError, "between 0 and .* 3, got 4"),
            Bad(Call(_VECTOR * 1j, 1), TypeError, "complex"),
        ],
    ),
    Row("lexsort", bad=[Bad(Call((_VECTOR, _BEYOND)), ValueError, "same shape")]),
    Row(
        "searchsorted",
        bad=[
            Bad(Call(_MATRIX, 1), ValueError, "one dimension"),
            Bad(Call(_VECTOR, 1, "middle"), ValueError, "'left' or 'right'"),
            Bad(Call(_VECTOR, 1, sorter=_BEYOND), ValueError, "sorter needs"),
        ],
    ),
    Row("digitize", bad=[Bad(Call(_VECTOR, [0, 2, 1]), ValueError, "digitize: .*monotonic")]),
    Row("unique", bad=[Bad(Call(_VECTOR, axis=1), ValueError, "unique: axis 1")]),
    Row("unique_values", reference=lambda x: np.unique(x, equal_nan=False)),
    Row("isin", bad=[Bad(Call(_VECTOR, _VECTOR, kind="hash"), ValueError, "kind must be")]),
]
