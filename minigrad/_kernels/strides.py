"""Questions about memory layout, which need no compiler."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array


def memory_order(x: Array) -> list[int]:
    """The axes of `x` from outermost to innermost in memory. Broadcast axes count as outermost."""
    keys = [(stride != 0, -abs(stride)) for stride in x.strides]
    return sorted(range(x.ndim), key=keys.__getitem__)


def broadcast_like(x: Array, like: Array) -> Array:
    """`np.broadcast_to` takes several microseconds even when it has nothing to do."""
    return x if x.shape == like.shape else np.broadcast_to(x, like.shape)
