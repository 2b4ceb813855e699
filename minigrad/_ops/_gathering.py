"""Picking elements by index or by condition. What is not picked contributes exactly zero to gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base import large_arrays
from minigrad._base.casting import cast
from minigrad._base.devices import is_gpu_array, namespace
from minigrad._base.dtypes import Array, Shape
from minigrad._core import accumulate
from minigrad._core.accumulate import Scattered, Selected
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._ops._assignment import deliver
from minigrad._ops._conversion import asarray
from minigrad._ops._creation import zeros_like
from minigrad._ops._indexing import Gathering, checked, gathered, where
from minigrad._ops._joining import stack
from minigrad._ops._positions import (
    along,
    as_indices,
    at,
    check_mode,
    confine,
    flatnonzero,
    lane_indices,
    lanes,
)
from minigrad._ops._promotion import promoted
from minigrad._ops._shape import ndim

__all__ = ["choose", "compress", "extract", "piecewise", "select", "take", "take_along_axis"]


@Gathering
def _take(a: Array, indices: Array, *, axis: int, mode: str) -> Array:
    if is_gpu_array(a) or is_gpu_array(indices):  # CuPy has no modes
        return a.take(checked(a, at(axis, confine(indices, a.shape[axis], mode)))[axis], axis)
    return large_arrays.take(a, indices, axis) if mode == "raise" else a.take(indices, axis, mode=mode)


@_take.gradient("a")
def _(g: Array, a_shape: Shape, indices: Array, axis: int, mode: str) -> Scattered:
    return gathered(g, at(axis, confine(indices, a_shape[axis], mode)))


def _taken(caller: str, x: Tensor, indices: Tensor, axis: int | None, mode: str = "raise") -> Tensor:
    x, axis = along(caller, x if x.ndim else x.ravel(), axis)
    return _take.apply(x, indices, axis=axis, mode=mode)


def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Tensor:
    """The elements at `indices`, flat or along `axis`. Out of bounds, `mode` can "wrap" or "clip" them."""
    check_mode("take", mode)
    x = as_tensor(a, "take", common_device("take", (indices,)))
    return deliver("take", _taken("take", x, as_indices("take", indices), axis, mode), out)


@Gathering
def _take_along_axis(a: Array, indices: Array, *, axis: int) -> Array:
    return large_arrays.gather(a, checked(a, lanes(a.shape, indices, axis)))


@_take_along_axis.gradient("a")
def _(g: Array, a_shape: Shape, indices: Array, axis: int) -> Scattered:
    return gathered(g, lanes(a_shape, indices, axis))


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """From each lane along `axis`, the elements at that lane's `indices`, such as `argsort` gives."""
    x = as_tensor(arr, "take_along_axis", common_device("take_along_axis", (indices,)))
    x, axis = along("take_along_axis", x, axis)
    return _take_along_axis.apply(x, lane_indices("take_along_axis", x, indices), axis=axis)


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None) -> Tensor:
    """The slices along `axis` at which the 1-D `condition` holds. This waits for a GPU."""
    mask, x = as_tensors("compress", condition, a)
    if mask.ndim != 1:
        raise ValueError(f"compress: condition must have one dimension, got {describe(mask)}; see extract")
    return deliver("compress", _taken("compress", x, flatnonzero(mask), axis), out)


def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """The elements at which `condition` holds, both flattened. This waits for a GPU."""
    mask, x = as_tensors("extract", condition, arr)
    return _taken("extract", x, flatnonzero(mask), None)


@op(amp="widest", pattern="moves", checks=True)
def _choose(a: Array, *choices: Array, count: int, mode: Any) -> Array:
    if not is_gpu_array(a):
        return cast(np.choose(a, choices, mode=mode), promoted(*choices))
    if mode == "raise" and ((a < 0) | (a >= count)).any():
        raise ValueError(f"invalid entry in choice array: with {count} choices, use 0 to {count - 1}")
    shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in (a, *choices)))
    chosen, numbers = namespace(a).empty(shape, promoted(*choices)), confine(a, count, mode)
    for number, choice in enumerate(choices):
        np.copyto(chosen, choice, where=numbers == number)
    return chosen


@_choose.gradient("choices")
def _(g: Array, a: Array, position: int, count: int, mode: str) -> Selected:
    return accumulate.select(confine(a, count, mode) == position - 1, g)


def choose(a: ArrayLike, choices: ArrayLike, out: Any = None, mode: str = "raise") -> Tensor:
    """At each position, the element of the choice that `a` numbers. Under "raise" this waits for a GPU."""
    check_mode("choose", mode)
    if len(choices) == 0:
        raise ValueError("choose: needs at least one choice")
    numbers = as_tensor(a, "choose", common_device("choose", (a, *choices)))
    if numbers.dtype.kind not in "biu":
        raise TypeError(f"choose: the choices are numbered by integers, got {describe(numbers)}")
    chosen = _choose.apply(numbers.astype(np.intp, copy=False), *choices, count=len(choices), mode=mode)
    return deliver("choose", chosen, out, "unsafe")


def select(condlist: ArrayLike, choicelist: ArrayLike, default: ArrayLike = 0) -> Tensor:
    """At each position, the choice of the first condition that holds, or `default` if none does."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError(
            "select: needs one choice for each condition, and at least one, "
            f"got {len(condlist)} conditions and {len(choicelist)} choices"
        )
    device = common_device("select", (*condlist, *choicelist, default))
    masks = [as_tensor(condition, "select", device) for condition in condlist]
    *choices, result = as_operands("select", masks[0], *choicelist, default)[1:]
    result = asarray(result, promoted(*choices, result), device=device)
    for mask, choice in zip(masks[::-1], choices[::-1], strict=True):
        if mask.dtype != bool:
            raise TypeError(f"select: conditions must be boolean, got {describe(mask)}; compare with 0")
        result = where(mask, choice, result)
    return as_tensor(result)


def piecewise(x: ArrayLike, condlist: ArrayLike, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Each function or constant where its condition holds, and a spare last one elsewhere. Later ones win."""
    points = as_tensor(x, "piecewise", common_device("piecewise", (x, condlist)))
    listed = isinstance(condlist, list | tuple) or ndim(condlist) > 0
    if not listed or (points.ndim > 0 and ndim(condlist[0]) == 0):
        condlist = [condlist]
    masks = [mask.astype(bool, copy=False) for mask in as_tensors("piecewise", points, *condlist)[1:]]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(axis=0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"piecewise: {len(masks)} conditions need as many functions, or one more, got {len(funclist)}"
        )
    result = zeros_like(points)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (inside := points[mask]).size:
            result[mask] = piece(inside, *args, **kw)
    return result
