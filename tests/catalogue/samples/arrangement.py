"""Samplers for ops that create, convert, rearrange, index and multiply tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _permutation(d: Draw, count: int) -> list[int]:
    left = list(reversed(range(count)))
    return [left.pop(d.integer(0, len(left) - 1)) for _ in range(count)]


def _reshape(d: Draw) -> Call:
    x = d.array()
    shapes = (x.shape[::-1], -1, (1, *x.shape), (*x.shape[:1], math.prod(x.shape[1:])))
    return Call(x, d.choice(*shapes), order=d.choice("C", "F"))


def _with_axes(count: int, extra: int = 0, min_dims: int = 1) -> Case:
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


def _dtype(d: Draw) -> Any:
    return d.choice(None, np.float32, np.int8, bool, np.complex128)


def _converted(d: Draw) -> Call:
    x = d.array()
    return Call(x, np.complex128 if x.dtype.kind == "c" else d.choice(np.complex128, np.float64, bool))


SAMPLES: dict[str, Case] = {
    "reshape": _reshape,
    "ravel": lambda d: Call(d.array(), d.choice("C", "F")),
    "transpose": _transpose,
    "matrix_transpose": lambda d: Call(d.array()),
    "swapaxes": _with_axes(2),
    "moveaxis": _with_axes(2),
    "expand_dims": _with_axes(1, extra=1, min_dims=0),
    "squeeze": _squeeze,
    "broadcast_to": _broadcast_to,
    "broadcast_arrays": lambda d: Call(*map(d.array, d.broadcastable(3))),
    "concatenate": _concatenate,
    "stack": _stack,
    "matmul": _matmul,
    "getitem": _getitem,
    "setitem": _setitem,
    "setitem:views": lambda d: Call(d.array(d.shape(2, min_side=1), "fc"), d.array((), "f")),
    "apply_along_axis": lambda d: Call(d.choice(np.cumsum, np.sum), d.choice(-1, 0), d.array(d.shape(1))),
    "sliding_window_view": lambda d: Call(
        d.array(d.shape(2)), (2, d.integer(1, 2)), d.choice((0, -1), (1, 1), None)
    ),
    "nonzero": lambda d: Call(d.array(kinds="bif")),
    **dict.fromkeys(("copy", "shape", "ndim", "size"), lambda d: Call(d.array())),
    **dict.fromkeys(("astype", "asarray", "array"), _converted),
    "tensor": _converted,
    "tensor:nested": lambda d: Call([[d.array(()), 2.0], [d.array(()), d.array(())]]),
    **dict.fromkeys(("zeros", "ones"), lambda d: Call(d.shape(), _dtype(d) or float)),
    **dict.fromkeys(("zeros_like", "ones_like"), lambda d: Call(d.array(), _dtype(d))),
    "empty": lambda d: Call(d.shape(), _dtype(d)),
    "empty_like": lambda d: Call(d.array(), _dtype(d)),
    "full": lambda d: Call(d.shape(), d.choice(2.5, 3, True, d.array(()))),
    "full_like": lambda d: Call(d.array(kinds="fc"), d.choice(2.5, d.array((), "fi"))),
    "arange": lambda d: Call(d.choice(0, -1.5), d.size(large=10**6), d.choice(1, 2, 0.3, -1)),
    "eye": lambda d: Call(d.size(), d.choice(None, d.size()), d.choice(0, 1, -2), _dtype(d) or float),
    "identity": lambda d: Call(d.size(), _dtype(d)),
}
