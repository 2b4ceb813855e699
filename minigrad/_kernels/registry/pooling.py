"""Kernels for max and average pooling."""

from __future__ import annotations

import math
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, Array, Shape
from minigrad._kernels.cpu.runtime.refusals import empty, empty_window

SMALLEST = 4096


def _small_gradient(g: Array, *others: Array, input_size: Shape, **_: Any) -> str | None:
    small = math.prod(g.shape[:2] + input_size) < SMALLEST
    return f"the result has fewer than {SMALLEST} elements" if small else empty(g)


def _too_many_axes(*arrays: Array, kernel: Shape, **_: Any) -> str | None:
    return "more than 3 spatial axes" if len(kernel) > 3 else None


for _name in ("max_pool", "max_pool_backward", "avg_pool", "avg_pool_backward"):
    _cpu, _cuda = f"minigrad._kernels.cpu.pooling.pool:{_name}", f"minigrad._kernels.cuda.pooling:{_name}"
    dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, min_size=SMALLEST, refuses=empty_window)
    dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS, refuses=_too_many_axes)
    # A large window makes a large gradient of a small one, and `min_size` sees only the arguments.
    if _name.endswith("backward"):
        dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, refuses=_small_gradient)
