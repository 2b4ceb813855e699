"""Looking at a tensor a slice or a window at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._creation import arange
from minigrad._ops._joining import stack
from minigrad._ops._shape import Axes, as_shape, broadcast_to, moveaxis

__all__ = ["apply_along_axis", "sliding_window_view"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Tensor:
    """`func1d` of each vector along `axis`, whose results take that axis's place."""
    x = as_tensor(arr, "apply_along_axis")
    axis = normalize_axis_index(axis, x.ndim, "apply_along_axis")
    vectors = moveaxis(x, axis, -1)
    if 0 in (rest := vectors.shape[:-1]):
        raise ValueError(f"apply_along_axis: has no vector to call the function on in shape {x.shape}")
    results = stack([func1d(vectors[index], *args, **kwargs) for index in np.ndindex(rest)])
    added = results.ndim - 1
    return moveaxis(results.reshape(rest + results.shape[1:]), range(-added, 0), range(axis, axis + added))


def sliding_window_view(x: ArrayLike, window_shape: Axes, axis: Axes | None = None) -> Tensor:
    """Every window of `window_shape`, on new last axes. It is read-only, and unlike NumPy's a copy."""
    result, sizes = as_tensor(x, "sliding_window_view"), as_shape(window_shape)
    axes = (
        range(result.ndim) if axis is None else normalize_axis_tuple(axis, result.ndim, allow_duplicate=True)
    )
    if len(axes) != len(sizes):
        raise ValueError(f"sliding_window_view: needs a size for each of the axes {tuple(axes)}, got {sizes}")
    for i, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= result.shape[i]:
            raise ValueError(
                f"sliding_window_view: a window of {size} does not fit an axis of {result.shape[i]}"
            )
        starts, offsets = (arange(n, device=result.device) for n in (result.shape[i] - size + 1, size))
        result = moveaxis(result[(*(slice(None),) * i, starts[:, None] + offsets)], i + 1, -1)
    return broadcast_to(result, result.shape)
