"""Rows for ops that create, convert, rearrange, index and multiply tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import Array
from minigrad._catalogue.row import Bad, Call, Draw, Row


def _permutation(d: Draw, count: int) -> list[int]:
    left = list(reversed(range(count)))
    return [left.pop(d.integer(0, len(left) - 1)) for _ in range(count)]


def _reshape(d: Draw) -> Call:
    x = d.array()
    shapes = (x.shape[::-1], -1, (1, *x.shape), (*x.shape[:1], math.prod(x.shape[1:])))
    return Call(x, d.choice(*shapes), order=d.choice("C", "F"))


def _with_axes(count: int, extra: int = 0, min_dims: int = 1) -> Callable[[Draw], Call]:
    def sample(d: Draw) -> Call:
        x = d.array(d.shape(min_dims))
        return Call(x, *(d.axis(x.ndim + extra) for _ in range(count)))

    return sample


def _transpose(d: Draw) -> Call:
    x = d.array()
    return Call(x, d.choice(None, _permutation(d, x.ndim)))


def _squeeze(d: Draw) -> Call:
    return Call(d.array((1, *d.shape(), 1)), d.choice(None, 0, -1, (0, -1), 1))


def _broadcast_to(d: Draw) -> Call:
    shape = d.shape()
    return Call(d.array(d.broadcastable(1, shape)[0]), shape)


def _concatenate(d: Draw) -> Call:
    shape = d.shape(1)
    axis = d.axis(len(shape)) % len(shape)
    parts = [d.array((*shape[:axis], d.size(), *shape[axis + 1 :])) for _ in range(d.choice(2, 1, 3))]
    return Call(parts, axis=d.choice(axis, axis - len(shape), None))


def _stack(d: Draw) -> Call:
    shape = d.shape()
    return Call([d.array(shape) for _ in range(d.choice(2, 1, 3))], axis=d.axis(len(shape) + 1))


def _matmul(d: Draw) -> Call:
    rows, inner, columns = d.size(), d.size(), d.size()
    left, right = d.choice(((), ()), ((2,), ()), ((), (2,)), ((2, 1), (3,)))
    first = d.choice((*left, rows, inner), (*left, rows, inner), (inner,))
    return Call(
        d.array(first), d.array(d.choice((*right, inner, columns), (*right, inner, columns), (inner,)))
    )


def _getitem(d: Draw) -> Call:
    x = d.array()
    return Call(x, d.index(x.shape))


def _setitem(d: Draw) -> Call:
    x = d.array()
    index = d.index(x.shape)
    kinds = "fcib" if x.dtype.kind == "c" else "fib" if x.dtype.kind == "f" else "b"
    return Call(x, index, d.array(d.broadcastable(1, x[index].shape)[0], kinds))


def _assigned(x: Array, index: Any, value: Array) -> Array:
    y = x.copy()
    y[index] = value
    return y


def _assigned_through_views(x: Array, value: Array) -> Array:
    y = x.copy()
    row = y[-1]
    y.T[::2].reshape(y.T[::2].shape)[..., -1] *= value
    return row * y


def _dtype(d: Draw) -> Any:
    return d.choice(None, np.float32, np.int8, bool, np.complex128)


def _converted(d: Draw) -> Call:
    x = d.array()
    return Call(x, np.complex128 if x.dtype.kind == "c" else d.choice(np.complex128, np.float64, bool))


def _shape_and_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: np.zeros_like(function(*args, **kwargs))


_MATRIX = np.ones((2, 3))

ROWS = [
    Row("reshape", _reshape, bad=[Bad(Call(_MATRIX, (4, 2)), ValueError, r"reshape: .*size 6.*\(4, ?2\)")]),
    Row("ravel", lambda d: Call(d.array(), d.choice("C", "F"))),
    Row("transpose", _transpose, bad=[Bad(Call(_MATRIX, (0,)), ValueError, "transpose: .*all 2 axes")]),
    Row("matrix_transpose", lambda d: Call(d.array())),
    Row("swapaxes", _with_axes(2)),
    Row("moveaxis", _with_axes(2)),
    Row("expand_dims", _with_axes(1, extra=1, min_dims=0)),
    Row("squeeze", _squeeze, bad=[Bad(Call(_MATRIX, 0), ValueError, "squeeze: only axes of size 1")]),
    Row("broadcast_to", _broadcast_to, bad=[Bad(Call(_MATRIX, (3, 3)), ValueError, r"\(2, 3\) to \(3, 3\)")]),
    Row("broadcast_arrays", lambda d: Call(*map(d.array, d.broadcastable(3)))),
    Row("concatenate", _concatenate, bad=[Bad(Call([_MATRIX, _MATRIX.T]), ValueError, "concatenate: ")]),
    Row("stack", _stack, bad=[Bad(Call([]), ValueError, "at least one")]),
    Row("matmul", _matmul, bad=[Bad(Call(_MATRIX, _MATRIX), ValueError, r"matmul: .*\(2, 3\) @ \(2, 3\)")]),
    Row(
        "getitem",
        _getitem,
        operator.getitem,
        operator.getitem,
        bad=[
            Bad(Call(_MATRIX, 2), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, [0, -3]), IndexError, "-3 is out of bounds for axis 0"),
            Bad(Call(_MATRIX, (..., np.array([3]))), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, 0.5), IndexError, "only integers"),
            Bad(Call(_MATRIX, (0, 0, 0)), IndexError, "too many indices"),
        ],
    ),
    Row(
        "setitem",
        _setitem,
        _assigned,
        _assigned,
        bad=[
            Bad(Call(_MATRIX, np.array([2]), 0.0), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, 0, np.ones(2)), ValueError, "assignment: "),
        ],
    ),
    Row(
        "setitem:views",
        lambda d: Call(d.array(d.shape(2, min_side=1), "fc"), d.array((), "f")),
        _assigned_through_views,
        _assigned_through_views,
    ),
    Row(
        "apply_along_axis", lambda d: Call(d.choice(np.cumsum, np.sum), d.choice(-1, 0), d.array(d.shape(1)))
    ),
    Row(
        "sliding_window_view",
        lambda d: Call(d.array(d.shape(2)), (2, d.integer(1, 2)), d.choice((0, -1), (1, 1), None)),
        lambda *args: np.lib.stride_tricks.sliding_window_view(*args).copy(),
    ),
    Row("nonzero", lambda d: Call(d.array(kinds="bif"))),
    *(Row(name, lambda d: Call(d.array())) for name in ("copy", "shape", "ndim", "size")),
    *(Row(name, _converted) for name in ("astype", "asarray", "array")),
    Row("tensor", _converted, np.array, bad=[Bad(Call(["a"]), TypeError, "booleans or numbers")]),
    Row("tensor:nested", lambda d: Call([[d.array(()), 2.0], [d.array(()), d.array(())]]), np.array),
    *(Row(name, lambda d: Call(d.shape(), _dtype(d) or float)) for name in ("zeros", "ones")),
    *(Row(name, lambda d: Call(d.array(), _dtype(d))) for name in ("zeros_like", "ones_like")),
    Row(
        "empty", lambda d: Call(d.shape(), _dtype(d)), _shape_and_dtype(np.empty), _shape_and_dtype(mg.empty)
    ),
    Row(
        "empty_like",
        lambda d: Call(d.array(), _dtype(d)),
        _shape_and_dtype(np.empty_like),
        _shape_and_dtype(mg.empty_like),
    ),
    Row("full", lambda d: Call(d.shape(), d.choice(2.5, 3, True, d.array(())))),
    Row("full_like", lambda d: Call(d.array(kinds="fc"), d.choice(2.5, d.array((), "fi")))),
    Row("arange", lambda d: Call(d.choice(0, -1.5), d.size(large=10**6), d.choice(1, 2, 0.3, -1))),
    Row("eye", lambda d: Call(d.size(), d.choice(None, d.size()), d.choice(0, 1, -2), _dtype(d) or float)),
    Row("identity", lambda d: Call(d.size(), _dtype(d))),
]
