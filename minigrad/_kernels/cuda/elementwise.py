"""Launches a kernel that treats its arrays as flat, in whatever order the data lies in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_pack
from minigrad._kernels.strides import memory_order


def map_elements(kernel: Kernel, like: Array, arrays: Sequence[Array], *values: Any) -> Array:
    """The result of `kernel(result, *arrays, size, *values)`, in the shape, dtype and layout of `like`."""
    if not like.flags.c_contiguous and (order := memory_order(like)) != sorted(order):
        moved = [_spread(x, like).transpose(order) for x in arrays]
        result = map_elements(kernel, like.transpose(order), moved, *values)
        return result.transpose(np.argsort(order).tolist())
    result = cupy().empty(like.shape, like.dtype)
    kernel(per_pack(result), result, *[contiguous(_spread(x, like)) for x in arrays], result.size, *values)
    return result


def _spread(x: Array, like: Array) -> Array:
    return x if x.shape == like.shape else cupy().broadcast_to(x, like.shape)
