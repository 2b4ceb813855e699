"""Limiting elements to a range."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._core.operands import as_operands, as_tensor, common_device
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._arithmetic import positive
from minigrad._ops._extrema import maximum, minimum
from minigrad._ops._promotion import promoted
from minigrad._ops._shortcut import shortcut

__all__ = ["clip"]


def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
    **keywords: Any,
) -> Tensor:
    """`minimum(maximum(a, min), max)`, where None is no bound. An element on a bound shares its gradient."""
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise ValueError("clip: min and max are other names for a_min and a_max; give one pair")
        a_min, a_max = min, max
    x = as_tensor(a, "clip", common_device("clip", (a, a_min, a_max)))
    _, low, high = as_operands("clip", x, a_min, a_max)
    if x.dtype.kind in "iu":  # a Python integer that the dtype cannot hold limits nothing
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is None:
        return positive(x, out, **keywords) if high is None else minimum(x, high, out, **keywords)
    if high is None:
        return maximum(x, low, out, **keywords)
    if out is None and not keywords and (quick := shortcut(np.clip, x, low, high)) is not None:
        return as_tensor(quick)
    return minimum(maximum(x.astype(promoted(x, low, high), copy=False), low), high, out, **keywords)
