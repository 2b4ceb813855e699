"""Keeping intermediate values in range when the answer is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array, Shape
from minigrad._core.tensor import Tensor
from minigrad._core.watching import is_traced


def in_range(x: Array, plain: Callable[[Array], Array], careful: Callable[[Array], Array]) -> Array:
    """`plain(x)`, unless it overflows or underflows on the way. A GPU or a trace cannot tell."""
    if x.dtype not in DIFFERENTIABLE or x.size == 0:
        return plain(x)
    if not is_gpu_array(x) and not (isinstance(x, Tensor) and is_traced()):
        try:
            with np.errstate(over="raise", under="raise"):
                return plain(x)
        except FloatingPointError:
            pass
    with np.errstate(under="ignore"):
        return careful(x)


def scale_of(x: Array, axis: Shape) -> Array:
    """A power of two near the largest magnitude along `axis`, to divide by without rounding."""
    size = np.maximum(abs(x.real), abs(x.imag)) if x.dtype in COMPLEXES else abs(x)
    largest = size.max(axis=axis, keepdims=True)
    exponent = np.where(np.isfinite(largest), np.frexp(largest)[1] - 1, 0)
    return np.ldexp(np.ones_like(largest), np.maximum(exponent, np.finfo(largest.dtype).minexp))
