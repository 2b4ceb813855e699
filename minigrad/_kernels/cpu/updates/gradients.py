"""The norm of many arrays, and scaling them, each in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.simd import full, lanes, pointer_to, sum_lanes
from minigrad._kernels.cpu.updates.streams import CHUNK, like, locate, read, table_of, write


@kernel(outputs=1)
def _squares(start: int, stop: int, totals: Array, table: Array, stored: Array, wide: Array) -> None:
    """Each chunk's sum of squares, in float64, which holds the square of any float32."""
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        grads, total = pointer_to(stored, table[row, 2]), full(wide, 0).astype(totals.dtype)
        for i in range(begin, end, lanes(wide)):
            g = read(grads, i, end).astype(totals.dtype)
            total += g * g
        totals[item] = sum_lanes(total)


@kernel(outputs=1)
def _rescale(
    start: int,
    stop: int,
    checks: Array,
    table: Array,
    stored: Array,
    result: Array,
    wide: Array,
    factor: float,
) -> None:
    """A chunk's check is 0 if all its products are finite, and otherwise NaN."""
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        grads, check = pointer_to(stored, table[row, 2]), full(wide, 0)
        products = pointer_to(result, table[row, 3] if table[row, 3] else table[row, 2])
        for i in range(begin, end, lanes(wide)):
            # In float64, since the factor can be too small for less.
            g = (read(grads, i, end).astype(checks.dtype) * factor).astype(wide.dtype)
            write(products, i, end, g)
            check += g * 0
        checks[item] = sum_lanes(check)


def grad_norm(grads: list[Array], **_: Any) -> Array:
    dtype = grads[0].dtype
    with table_of([grads], read_only={0}) as table:
        totals, types = np.empty(table.chunks), (like(dtype), like(accumulator(dtype)))
        _squares.run(totals, table.rows, *types, count=table.chunks, cost=table.chunks * CHUNK // 4)
    return np.asarray(np.sqrt(totals.sum()))


def rescale_grads(grads: list[Array], widened: list[Array] | None, factor: Array) -> Array:
    dtype = grads[0].dtype
    types = like(dtype), like((widened or grads)[0].dtype), like(accumulator(dtype))
    with table_of([grads, widened], read_only={0} if widened else ()) as table:
        checks = np.empty(table.chunks)
        _rescale.run(
            checks, table.rows, *types, float(factor), count=table.chunks, cost=table.chunks * CHUNK // 2
        )
    return np.array([checks.any()], np.int32)
