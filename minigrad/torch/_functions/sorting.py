"""Order: sorting, selecting by rank, searching and finding distinct values. Every sort is stable."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.torch._dtypes import INT64
from minigrad.torch._functions.reductions import picked
from minigrad.torch._functions.table import Native, along, axis_of, define, define_all, named, with_axis
from minigrad.torch._promotion import cast, promote, promote_all

_Sorted, _Top, _Kth, _Mode = map(named, ("sort", "topk", "kthvalue", "mode"))


@define("argsort")
def argsort(input: Native, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Native:
    x, axis = with_axis(input, dim)
    if not descending:
        return mg.argsort(x, axis, stable=True).reshape(input.shape)
    # NaN is the largest, and ties keep their order.
    backwards = mg.argsort(mg.flip(x, axis), axis, stable=True)
    return (x.shape[axis] - 1 - mg.flip(backwards, axis)).reshape(input.shape)


@define("sort")
def sort(input: Native, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    x, axis = with_axis(input, dim)
    indices = argsort(x, axis, descending)
    return _Sorted(mg.take_along_axis(x, indices, axis).reshape(input.shape), indices.reshape(input.shape))


@define("topk")
def topk(input: Native, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    x, axis = with_axis(input, dim)
    parts = mg.topk(x, k, axis, largest)
    return _Top(*(parts if input.ndim else (part.reshape(()) for part in parts)))


@define("kthvalue")
def kthvalue(input: Native, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    x, axis = with_axis(input, dim)
    if not 1 <= k <= x.shape[axis]:
        raise ValueError(f"kthvalue: k must be from 1 to {x.shape[axis]}, the size of dim {dim}, got {k}")
    return picked(_Kth, input, axis, along(argsort(x, axis), axis, slice(k - 1, k)), keepdim)


def _median(name: str) -> None:
    result = named(name)

    def call(input: Native, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None and not input.size:
            return input.sum(dtype=input.dtype) * cast(math.nan, input.dtype)
        x, axis = (input.ravel(), 0) if dim is None else with_axis(input, dim)
        numbers = (x == x).sum(axis, keepdims=True)
        rank = mg.maximum(numbers - 1, 0) // 2  # the lower of the middle two
        if name == "median":
            rank = mg.where(numbers < x.shape[axis], numbers, rank)  # the first NaN
        indices = mg.take_along_axis(argsort(x, axis), rank, axis)
        if dim is not None:
            return picked(result, input, axis, indices, keepdim)
        value = x.detach()[indices]
        return x[(x == value) | ((x != x) & (value != value))].max()  # ties share the gradient

    define(name)(call)


_median("median")
_median("nanmedian")


@define("mode")
def mode(input: Native, dim: int = -1, keepdim: bool = False) -> Any:
    x, axis = with_axis(input, dim)
    values, order = sort(x.detach(), axis)
    steps = mg.indices(x.shape, sparse=True, device=x.device)[axis]
    starts = mg.maximum.accumulate(mg.where(values != mg.roll(values, 1, axis), steps, 0), axis)
    end_of_longest_run = (steps - starts).argmax(axis, keepdims=True)
    return picked(_Mode, input, axis, mg.take_along_axis(order, end_of_longest_run, axis), keepdim)


@define("torch.searchsorted")
def searchsorted(
    sorted_sequence: Native,
    input: Native,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Native = None,
) -> Native:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right' and agree with right, got {side!r}")
    side = side or ("right" if right else "left")
    rows = sorted_sequence if sorter is None else mg.take_along_axis(sorted_sequence, sorter, -1)
    rows, values = promote_all([rows, input]) if isinstance(input, mg.Tensor) else promote(rows, input)
    if rows.ndim == 1:
        found = mg.searchsorted(rows, mg.asarray(values, device=rows.device), side)
    elif rows.shape[:-1] != values.shape[:-1]:
        raise ValueError(f"searchsorted: the leading sizes must match, got {rows.shape} and {values.shape}")
    else:
        # In a stable sort of both, a value's place is the number of the row's elements before it.
        count, first = values.shape[-1], side == "left"
        order = argsort(mg.concatenate([values, rows] if first else [rows, values], -1))
        before = (order >= count if first else order < rows.shape[-1]).cumsum(-1)
        ranks = argsort(order)
        found = mg.take_along_axis(before, ranks[..., :count] if first else ranks[..., rows.shape[-1] :], -1)
    return cast(found, np.int32 if out_int32 else INT64)


@define("torch.isin")
def isin(
    elements: Native, test_elements: Native, *, assume_unique: bool = False, invert: bool = False
) -> Native:
    sought, among = promote(elements, test_elements)
    return mg.isin(sought, among, invert=invert)


def _asked_for(values: Native, inverse: Native, counts: Native, with_inverse: bool, with_counts: bool) -> Any:
    parts = (values, *[inverse] * bool(with_inverse), *[counts] * bool(with_counts))
    return parts if len(parts) > 1 else values


@define("unique")
def unique(
    input: Native,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    axis = None if dim is None else axis_of(dim, input.ndim)
    if not (return_inverse or return_counts):
        return mg.unique(input, axis=axis, equal_nan=False)
    values, inverse, counts = mg.unique(input, False, True, True, axis, equal_nan=False)
    inverse = inverse.reshape(input.shape if dim is None else -1)
    return _asked_for(values, inverse, counts, return_inverse, return_counts)


@define("unique_consecutive")
def unique_consecutive(
    input: Native, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    x, axis = (input.ravel(), 0) if dim is None else with_axis(input, dim)
    rows, starts = mg.moveaxis(x, axis, 0), mg.ones(x.shape[axis], bool, device=x.device)
    starts[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, x.ndim)))
    inverse = starts.cumsum() - 1
    shaped = inverse.reshape(input.shape) if dim is None else inverse
    return _asked_for(along(x, axis, starts), shaped, mg.bincount(inverse), return_inverse, return_counts)


define_all({
    "msort": lambda input: sort(input, 0).values,
    "torch.bucketize": lambda input, boundaries, *, out_int32=False, right=False: searchsorted(
        boundaries, input, out_int32=out_int32, right=right
    ),
})  # fmt: skip
