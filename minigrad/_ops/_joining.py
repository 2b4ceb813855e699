"""Joining tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base import large_arrays
from minigrad._base.channels_last import channels_to_last, channels_to_second, is_channels_last
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import Array, DTypeLike, Shape
from minigrad._base.pytorch_names import explaining_keywords
from minigrad._core.op import op
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._conversion import check_cast
from minigrad._ops._promotion import promoted

__all__ = ["concat", "concatenate", "stack"]


@op(amp="widest", pattern="moves")
def _concatenate(*arrays: Array, axis: int, starts: Shape) -> Array:
    if is_gpu_array(arrays[0]) and is_channels_last(max(arrays, key=lambda x: x.size)):
        moved, axis = list(map(channels_to_last, arrays)), axis and (axis - 1 or -1)
        return channels_to_second(np.concatenate(moved, axis=axis))
    return large_arrays.concatenate(arrays, axis)


@_concatenate.gradient("arrays")
def _(g: Array, position: int, axis: int, starts: Shape) -> Array:
    return g[(*(slice(None),) * axis, slice(starts[position], starts[position + 1]))]


@_concatenate.tangent()
def _(t: dict[int, Array], axis: int, starts: Shape, out_shape: Shape, lead: Shape) -> Array:
    before, after = lead + out_shape[:axis], out_shape[axis + 1 :]
    shapes = [(*before, stop - start, *after) for start, stop in itertools.pairwise(starts)]
    return np.concatenate(_with_zeros(t, shapes), len(lead) + axis)


def _with_zeros(tangents: dict[int, Array], shapes: list[Shape]) -> list[Array]:
    like = next(iter(tangents.values()))
    return [tangents[i] if i in tangents else np.zeros_like(like, shape=s) for i, s in enumerate(shapes)]


@op(amp="widest", pattern="moves")
def _stack(*arrays: Array, axis: int) -> Array:
    if arrays[0].size >= large_arrays.LARGE_MOVE and all(x.shape == arrays[0].shape for x in arrays):
        return large_arrays.concatenate([x[(slice(None),) * axis + (None,)] for x in arrays], axis)
    return np.stack(arrays, axis=axis)


@_stack.gradient("arrays")
def _(g: Array, position: int, axis: int) -> Array:
    return g[(*(slice(None),) * axis, position, ...)]


@_stack.tangent()
def _(t: dict[int, Array], axis: int, out_shape: Shape, lead: Shape) -> Array:
    shape = lead + out_shape[:axis] + out_shape[axis + 1 :]
    return np.stack(_with_zeros(t, [shape] * out_shape[axis]), len(lead) + axis)


def _parts(
    caller: str, arrays: Iterable[ArrayLike], out: Any, dtype: DTypeLike, casting: str
) -> list[Tensor]:
    parts = as_tensors(caller, *arrays)
    if not parts:
        raise ValueError(f"{caller}: needs at least one array")
    if dtype is not None and out is not None:
        raise TypeError(f"{caller}: give dtype or out, not both")
    if dtype is not None or casting != "same_kind":
        dtype = promoted(*{part.dtype for part in parts}) if dtype is None else dtype
        for part in parts:
            check_cast(caller, part.dtype, dtype, casting)
        parts = [part.astype(dtype, copy=False) for part in parts]
    return parts


@explaining_keywords
def concatenate(
    arrays: Iterable[ArrayLike],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Tensor:
    """Join along an existing axis, or flattened if `axis` is None."""
    parts = _parts("concatenate", arrays, out, dtype, casting)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if any(part.ndim == 0 or part.ndim != parts[0].ndim for part in parts):
        raise ValueError(
            "concatenate: the arrays must have the same number of dimensions, at least 1, "
            f"got shapes {[part.shape for part in parts[:8]]}; stack joins along a new axis"
        )
    axis = normalize_axis_index(axis, parts[0].ndim, "concatenate")
    starts = tuple(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    return deliver("concatenate", _concatenate.apply(*parts, axis=axis, starts=starts), out, casting)


concat = concatenate


@explaining_keywords
def stack(
    arrays: Iterable[ArrayLike],
    axis: int = 0,
    out: Any = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts("stack", arrays, out, dtype, casting)
    axis = normalize_axis_index(axis, parts[0].ndim + 1, "stack")
    return deliver("stack", _stack.apply(*parts, axis=axis), out, casting)
