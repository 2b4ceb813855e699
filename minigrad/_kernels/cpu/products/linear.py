"""The three passes of a linear layer."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.losses.distances import row_dots
from minigrad._kernels.cpu.products.product import matmul
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, fma, full, lanes, load, store

# One sample is worth no packing. BLAS would do, but its threads then spin on the cores that ours need.
ROWS_AT_ONCE = 16


@kernel(outputs=1)
def _mix_rows(start: int, stop: int, out: Array, rows: Array, factors: Array, group: int) -> None:
    """Each row of `out` is the sum of the next `group` dense `rows`, times their factors."""
    length, zero = out.shape[1], full(out, 0)
    for i in range(start, stop):
        for j in range(0, length, lanes(out)):
            total = zero
            for k in range(i * group, min((i + 1) * group, len(rows))):
                total = fma(load(address(rows, (k, j)), length - j, zero), factors[k], total)
            store(address(out, (i, j)), length - j, total)


def _mixed(rows: Array, factors: Array, group: int) -> Array:
    out = memory.empty((ceil_div(len(rows), group), rows.shape[1]), rows.dtype)
    _mix_rows.run(out, rows, dense(factors)[0], group, count=len(out), cost=rows.size // 2)
    return out


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    if len(x) > 1:
        return matmul(x, weight.T, bias)
    with np.errstate(all="ignore"):
        y = row_dots(dense(weight), np.broadcast_to(dense(x), weight.shape))
        return (y if bias is None else y + bias).astype(x.dtype)[None]


def linear_input_grad(g: Array, weight: Array) -> Array:
    if len(g) > 1:
        return matmul(g, weight)
    with np.errstate(all="ignore"):
        return _mixed(dense(weight), g, ROWS_AT_ONCE).sum(axis=0, keepdims=True)


def linear_weight_grad(g: Array, x: Array) -> Array:
    if len(g) > 1:
        return matmul(g.T, x)
    return _mixed(np.broadcast_to(dense(x), (g.shape[1], x.shape[1])), g, 1)
