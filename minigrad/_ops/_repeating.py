"""Repeating, rotating, reversing and trimming along axes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad._base.casting import widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import Array, Shape
from minigrad._base.summation import add_up
from minigrad._core.accumulate import Key, Scattered
from minigrad._core.op import op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._core.watching import watchers
from minigrad._ops._conversion import beside
from minigrad._ops._creation import arange, zeros
from minigrad._ops._positions import along, at, on_host
from minigrad._ops._reductions import as_axes
from minigrad._ops._shape import Axes, as_shape, swapaxes

__all__ = ["flip", "fliplr", "flipud", "repeat", "resize", "roll", "rot90", "tile", "trim_zeros"]


def fold(g: Array, axis: Shape | None = None) -> Array:
    """The gradient of what was copied along `axis`. For a mask, whether any of the copies is selected."""
    return g.any(axis=axis) if g.dtype == bool else add_up(widen(g), axis)


def _sources(length: int, repeats: Array, near: Array) -> Array:
    return beside(np.arange(length).repeat(repeats), near)


@op(amp="unchanged", pattern="moves")
def _repeat(a: Array, *, repeats: Array, axis: int) -> Array:
    if is_gpu_array(a) and not isinstance(repeats, int):  # CuPy would launch a copy for each count
        return a.take(_sources(a.shape[axis], repeats, a), axis)
    return a.repeat(repeats, axis)


@_repeat.gradient("a")
def _(g: Array, a_shape: Shape, repeats: Array, axis: int) -> Any:
    if isinstance(repeats, int) and repeats > 0:
        return fold(g.reshape((*a_shape[: axis + 1], repeats, *a_shape[axis + 1 :])), (axis + 1,))
    return Scattered(g, Key(at(axis, _sources(a_shape[axis], repeats, g)), repeats=True))


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Each element, or each slice along `axis`, `repeats` times in a row. Each may have its own count."""
    x = as_tensor(a, "repeat")
    x, axis = along("repeat", x if x.ndim else x.ravel(), axis)
    counts = on_host("repeat", repeats, private=x.requires_grad)
    if counts.dtype.kind not in "biu" and counts.size:
        raise TypeError(f"repeat: repeats must be integers, got {describe(counts)}")
    if counts.ndim > 1 or counts.size not in (1, x.shape[axis]):
        raise ValueError(
            f"repeat: needs one count, or one for each of {x.shape[axis]} slices, got shape {counts.shape}"
        )
    counts = counts.astype(np.intp, copy=False)
    return _repeat.apply(x, repeats=counts.item() if counts.size == 1 else counts, axis=axis)


@op(amp="unchanged", pattern="moves")
def _tile(a: Array, *, reps: Shape) -> Array:
    return np.tile(a, reps)


@_tile.gradient("a")
def _(g: Array, a_shape: Shape, reps: Shape) -> Array:
    for axis, count in enumerate(reps):
        if count > 1:
            g = fold(g.reshape((*g.shape[:axis], count, a_shape[axis], *g.shape[axis + 1 :])), (axis,))
    return g


def tile(A: ArrayLike, reps: Any) -> Tensor:
    """The whole tensor `reps[i]` times along axis i, with the two matched from the last axis."""
    x, counts = as_tensor(A, "tile"), as_shape(reps)
    if any(count < 0 for count in counts):
        raise ValueError(f"tile: reps cannot be negative, got {counts}")
    counts = (1,) * (x.ndim - len(counts)) + counts
    if x.ndim < len(counts):
        x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    if 0 in counts:  # as a slice, so that nothing counts as selected
        x = x[tuple(slice(None if count else 0) for count in counts)]
    return _tile.apply(x, reps=counts) if counts else x.copy()


def resize(a: ArrayLike, new_shape: Any) -> Tensor:
    """A new tensor filled with the flattened elements, repeated or cut short. Zeros if there are none."""
    x, shape = as_tensor(a, "resize").ravel(), as_shape(new_shape)
    if any(n < 0 for n in shape):
        raise ValueError(f"resize: sizes cannot be negative, got {shape}; reshape takes -1")
    size = math.prod(shape)
    if x.size >= size:
        return x[:size].copy().reshape(shape)
    if x.size == 0:
        return zeros(shape, x.dtype, device=x.device)
    return tile(x, -(-size // x.size))[:size].reshape(shape)


@op(amp="unchanged", pattern="moves")
def _roll(a: Array, *, shifts: Shape, axes: Shape) -> Array:
    return np.roll(a, shifts, axes) if a.size and axes else a.copy()


@_roll.gradient("a")
def _(g: Array, shifts: Shape, axes: Shape) -> Array:
    return _roll(g, shifts=tuple(-shift for shift in shifts), axes=axes)


def _roll_by_index(x: Tensor, shifts: Tensor, axis: Axes) -> Tensor:
    """`roll` for shifts that a trace must not read."""
    axes = normalize_axis_tuple(axis, x.ndim, "roll", allow_duplicate=True)
    for i, each in np.broadcast(np.arange(len(shifts)), np.array(axes, int)):
        x = x[at(each, (arange(n := x.shape[each], device=x.device) - shifts[i]) % max(n, 1))]
    return x if axes and len(shifts) else x.copy()


def roll(a: ArrayLike, shift: Any, axis: Axes | None = None) -> Tensor:
    """The elements moved `shift` places along `axis`, or flat. Those that leave one end enter the other."""
    x = as_tensor(a, "roll")
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    if isinstance(shift, Tensor) and shift.dtype.kind in "iu" and shift.ndim <= 1 and watchers.get():
        return _roll_by_index(x, shift.astype(np.intp).ravel().to(x.device), axis)
    shifts, axes = as_shape(shift), normalize_axis_tuple(axis, x.ndim, "roll", allow_duplicate=True)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: needs one shift, or one for each axis, got {shift} for axes {axis}")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    shifts, axes = (tuple(itertools.islice(itertools.cycle(items), count)) for items in (shifts, axes))
    return _roll.apply(x, shifts=shifts, axes=axes)


def flip(m: ArrayLike, axis: Axes | None = None) -> Tensor:
    """A view with the order reversed along `axis`, or along every axis."""
    x = as_tensor(m, "flip")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, "flip")
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def flipud(m: ArrayLike) -> Tensor:
    """A view with the rows in reverse order."""
    x = as_tensor(m, "flipud")
    if x.ndim < 1:
        raise ValueError("flipud: needs at least 1 dimension, got a 0-d tensor")
    return x[::-1]


def fliplr(m: ArrayLike) -> Tensor:
    """A view with the columns in reverse order."""
    x = as_tensor(m, "fliplr")
    if x.ndim < 2:
        raise ValueError(f"fliplr: needs at least 2 dimensions, got shape {x.shape}; flip reverses a vector")
    return x[:, ::-1]


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view turned `k` quarter turns, from the first of `axes` toward the second."""
    x = as_tensor(m, "rot90")
    if len(axes) != 2:
        raise ValueError(f"rot90: needs the two axes of a plane, got {axes}")
    first, second = normalize_axis_tuple(axes, x.ndim, "rot90")
    turns = operator.index(k) % 4
    flipped = flip(x, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes | None = None) -> Tensor:
    """A view without the all-zero slices at the front ("f") and back ("b"). This waits for a GPU."""
    x, ends = as_tensor(filt, "trim_zeros"), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}")
    nonzero, index = x != 0, [slice(None)] * x.ndim
    for i in as_axes("trim_zeros", axis, x.ndim):
        used = on_host("trim_zeros", nonzero.any(tuple(j for j in range(x.ndim) if j != i)))
        if not used.any():
            index[i] = slice(0)
        else:
            front, back = int(used.argmax()), used.size - int(used[::-1].argmax())
            index[i] = slice(front if "f" in ends else None, back if "b" in ends else None)
    return x[(*index, ...)]
