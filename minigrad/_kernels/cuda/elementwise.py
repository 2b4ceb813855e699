"""Launches a kernel that treats its arrays as flat, in whatever order the data lies in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_pack
from minigrad._kernels.strides import broadcast_like, memory_order


def map_elements(kernel: Kernel, like: Array, arrays: Sequence[Array], *values: Any) -> Array:
    """The result of `kernel(result, *arrays, size, *values)`, in the shape, dtype and layout of `like`."""
    for x in arrays:
        if not x._c_contiguous or x.shape != like.shape:
            break
    else:
        result = cupy().empty(like.shape, like.dtype)
        kernel(per_pack(result), result, *arrays, result.size, *values)
        return result
    if not like.flags.c_contiguous and (order := memory_order(like)) != sorted(order):
        moved = [broadcast_like(x, like).transpose(order) for x in arrays]
        result = map_elements(kernel, like.transpose(order), moved, *values)
        return result.transpose(np.argsort(order).tolist())
    return map_elements(kernel, like, [contiguous(broadcast_like(x, like)) for x in arrays], *values)
