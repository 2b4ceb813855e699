"""Distinct values and membership. A distinct value's gradient goes to its first occurrence."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast
from minigrad._base.devices import device_of, is_gpu_array, move, to_host
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, is_tracked
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._gathering import take
from minigrad._ops._sorting import comparable

__all__ = ["isin", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@op(amp="unchanged", inputs=("ar",))
def _unique(ar: Array, **options: Any) -> Any:
    # CuPy compares slices one by one from Python, and misplaces those that hold NaN.
    by_slices = is_gpu_array(ar) and options.get("axis") is not None
    found = np.unique(comparable(to_host(ar) if by_slices else ar), **options)
    values, *rest = (move(x, device_of(ar)) for x in (found if isinstance(found, tuple) else (found,)))
    return (cast(values, ar.dtype), *rest)


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices along `axis`, in order even if not `sorted`. This waits for a GPU.

    On request also where each first occurs, the indices that rebuild `ar`, and how often each occurs.
    """
    x = as_tensor(ar, "unique")
    axis = None if axis is None else normalize_axis_index(axis, x.ndim, "unique")
    tracked = is_tracked(x)
    values, *rest = _unique.apply_many(
        x,
        return_index=return_index or tracked,
        return_inverse=return_inverse,
        return_counts=return_counts,
        axis=axis,
        equal_nan=equal_nan,
    )
    if tracked:
        values = take(x, rest[0] if return_index else rest.pop(0), axis)
    return (values, *rest) if rest else values


def unique_all(x: ArrayLike) -> UniqueAllResult:
    """Everything that `unique` can return, with each NaN distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """The distinct values and how often each occurs, with each NaN distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """The distinct values and the indices into them that rebuild `x`, with each NaN distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: ArrayLike) -> Tensor:
    """The distinct values, with each NaN distinct."""
    return as_tensor(unique(x, equal_nan=False))


@op(amp="unchanged")
def _isin(element: Array, test_elements: Array, *, assume_unique: bool, invert: bool, kind: Any) -> Array:
    method = {} if is_gpu_array(element) else {"kind": kind}  # CuPy has one method, with the same results
    return np.isin(comparable(element), comparable(test_elements), assume_unique, invert, **method)


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element is among `test_elements`, or with `invert` is not."""
    operands = as_tensors("isin", element, test_elements)
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: kind must be None, 'sort' or 'table', got {kind!r}")
    if kind == "table" and any(x.dtype.kind not in "biu" for x in operands):
        raise ValueError("isin: kind='table' is for integers and booleans; leave kind out for floats")
    return _isin.apply(*operands, assume_unique=assume_unique, invert=invert, kind=kind)
