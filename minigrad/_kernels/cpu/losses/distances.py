"""Cosines and Euclidean distances between matching rows. Lengths that need care go to the references."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, fma, full, lanes, load, store, sum_lanes

BLOCK = 1024  # elements summed in their own dtype before the total moves to float64
LONGEST = 2.0**40  # up to this, and down to its inverse, lengths can be squared


@kernel(outputs=1)
def _products(start: int, stop: int, sums: Array, a: Array, b: Array, gap: bool, eps: float) -> None:
    """Each row's `a @ a`, `b @ b` and `a @ b`. With `gap`, `a - b + eps` takes the place of `a`."""
    length, zero, padding = a.shape[1], full(a, 0), full(a, eps if gap else 0.0)
    for row in range(start, stop):
        for block in range(ceil_div(length, BLOCK)):
            uu = vv = uv = zero
            for i in range(block * BLOCK, min((block + 1) * BLOCK, length), lanes(a)):
                u, v = (
                    load(address(a, (row, i)), length - i, zero),
                    load(address(b, (row, i)), length - i, padding),
                )
                if gap:
                    u = (u - v) + eps
                uu, vv, uv = fma(u, u, uu), fma(v, v, vv), fma(u, v, uv)
            sums[0, row] += sum_lanes(uu)
            sums[1, row] += sum_lanes(vv)
            sums[2, row] += sum_lanes(uv)


@kernel(outputs=2)
def _mix(
    start: int, stop: int, da: Array, db: Array, a: Array, b: Array, factors: Array, gap: bool, eps: float
) -> None:
    """`da = a * f[0] + b * f[2]` and `db = b * f[1] + a * f[2]`, or with `gap`, `±(a - b + eps) * f[0]`."""
    length, zero = a.shape[1], full(a, 0)
    for row in range(start, stop):
        for i in range(0, length, lanes(a)):
            u, v = load(address(a, (row, i)), length - i, zero), load(address(b, (row, i)), length - i, zero)
            if gap:
                du = ((u - v) + eps) * factors[0, row]
                dv = 0 - du
            else:
                du = fma(u, factors[0, row], v * factors[2, row])
                dv = fma(v, factors[1, row], u * factors[2, row])
            store(address(da, (row, i)), length - i, du)
            store(address(db, (row, i)), length - i, dv)


def _rows(x: Array) -> Array:
    return dense(x).reshape(-1, x.shape[-1])


def _sums(a: Array, b: Array, gap: bool, eps: float) -> Array:
    sums = np.zeros((3, a.size // a.shape[-1]))
    _products.run(sums, _rows(a), _rows(b), gap, float(eps), count=sums.shape[1], cost=a.size // 2)
    return sums


def row_dots(a: Array, b: Array) -> Array:
    """In float64, for matrices with dense rows."""
    sums = np.zeros((3, len(a)))
    _products.run(sums, a, b, False, 0.0, count=len(a), cost=a.size // 2)
    return sums[2]


def _mixed(a: Array, b: Array, factors: Array, gap: bool, eps: float) -> tuple[Array, Array]:
    da, db = memory.empty(a.shape, a.dtype), memory.empty(a.shape, a.dtype)
    arguments = _rows(da), _rows(db), _rows(a), _rows(b), factors.astype(a.dtype), gap, float(eps)
    _mix.run(*arguments, count=factors.shape[1], cost=a.size)
    return da, db


def _ordinary(lengths: Array, floor: float = 0.0) -> bool:
    return bool(lengths.min() > max(1 / LONGEST, floor) and lengths.max() < LONGEST)


def cosine(a: Array, b: Array, *, axis: int, eps: float) -> Array:
    sums = _sums(a, b, False, 0.0)
    if not _ordinary(lengths := np.sqrt(sums[:2]), eps):
        return dispatch.references["cosine"](a, b, axis=axis, eps=eps)
    return (sums[2] / (lengths[0] * lengths[1])).astype(a.dtype).reshape(a.shape[:-1])


def cosine_backward(g: Array, a: Array, b: Array, *, axis: int, eps: float) -> Any:
    sums = _sums(a, b, False, 0.0)
    if not _ordinary(lengths := np.sqrt(sums[:2]), eps):
        return dispatch.references["cosine_backward"](g, a, b, axis=axis, eps=eps)
    across = g.ravel() / (lengths[0] * lengths[1])
    return _mixed(a, b, np.vstack([-across * sums[2] / sums[:2], across]), False, 0.0)


def euclidean(a: Array, b: Array, *, eps: float) -> Array:
    if not _ordinary(lengths := np.sqrt(_sums(a, b, True, eps)[0])):
        return dispatch.references["euclidean"](a, b, eps=eps)
    return lengths.astype(a.dtype).reshape(a.shape[:-1])


def euclidean_backward(g: Array, a: Array, b: Array, out: Array, *, eps: float) -> Any:
    if not _ordinary(out):
        return dispatch.references["euclidean_backward"](g, a, b, out, eps=eps)
    return _mixed(a, b, (g / out).reshape(1, -1), True, eps)
