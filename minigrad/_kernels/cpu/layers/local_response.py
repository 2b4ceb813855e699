"""Local response norm by its plain formula, in NumPy's loops on our threads, for values that allow it."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.strides import memory_order

LARGEST_BASE = 2.0**20  # its powers stay in range, for the exponents that this kernel accepts
BLOCK = 1 << 16  # elements worked on together, so that the temporaries stay in the cache


def _window_sums(x: Array, before: int, after: int) -> Array:
    total = x.copy(order="K")
    for shift in range(1, min(before + 1, x.shape[1])):
        total[:, shift:] += x[:, :-shift]
    for shift in range(1, min(after + 1, x.shape[1])):
        total[:, :-shift] += x[:, shift:]
    return total


def _fill(out: Array, x: Array, g: Array | None, size: int, alpha: float, beta: float, k: float) -> bool:
    """The result, or given `g` the gradient. Says whether the values allowed it."""
    base = _window_sums(x * x, size // 2, (size - 1) // 2)
    base *= alpha / size
    base += k
    if not base.max() < LARGEST_BASE:
        return False
    np.multiply(x if g is None else g, base**-beta, out=out)
    if g is not None:
        pulls = _window_sums(np.divide(out * x, base, out=base), (size - 1) // 2, size // 2)
        pulls *= 2 * beta * alpha / size
        pulls *= x
        out -= pulls
        return bool(np.isfinite(out).all())
    return True


def _by_samples(x: Array, g: Array | None, options: dict[str, Any]) -> Array | None:
    order, step = memory_order(x), max(1, BLOCK * len(x) // x.size)
    out = memory.empty(x.transpose(order).shape, x.dtype).transpose(np.argsort(order))
    outcomes: list[bool] = []

    def compute(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):
            for block in range(start, stop):
                part = slice(block * step, (block + 1) * step)
                outcomes.append(_fill(out[part], x[part], None if g is None else g[part], **options))

    threads.share(compute, -(-len(x) // step), 4 * x.size)
    return out if all(outcomes) else None


def local_response(x: Array, **options: Any) -> Array:
    y = _by_samples(x, None, options)
    return dispatch.references["local_response"](x, **options) if y is None else y


def local_response_backward(g: Array, x: Array, **options: Any) -> Array:
    dx = _by_samples(x, g, options)
    return dispatch.references["local_response_backward"](g, x, **options) if dx is None else dx
