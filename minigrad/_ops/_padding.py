"""`pad`. Axes are padded in order, so a corner belongs to the last axis that reaches it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast, widen
from minigrad._base.channels_last import assign_all, empty_images, is_channels_last
from minigrad._base.devices import is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import HALVES, Array, Shape
from minigrad._core.accumulate import Key, Selected, scatter_add, select
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, is_tracked, tensors_in
from minigrad._core.tensor import ArrayLike, Tensor, describe, wrap
from minigrad._core.watching import watchers
from minigrad._ops._conversion import beside
from minigrad._ops._grids import linspace
from minigrad._ops._joining import concatenate
from minigrad._ops._positions import at, on_host
from minigrad._ops._repeating import fold
from minigrad._ops._rounding import rint
from minigrad._ops._shape import broadcast_to, moveaxis

__all__ = ["pad"]

# For each axis, how much comes before and after.
Widths: TypeAlias = tuple[tuple[int, int], ...]
# Makes one border from the values that it adjoins, its width, its axis and its side (0 or 1). In both
# the values and the border, that axis comes first and starts where they meet.
Border: TypeAlias = Callable[[Tensor, int, int, int], Tensor]

_STATISTICS: dict[str, Any] = {"maximum": np.max, "mean": np.mean, "median": np.median, "minimum": np.min}
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _inside(shape: Shape, widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + n) for n, (before, _) in zip(shape, widths, strict=True))


def _borders(shape: Shape, widths: Widths) -> Iterator[tuple[int, int, tuple[slice, ...]]]:
    """The axis, side and index of each border. They do not overlap."""
    inside = _inside(shape, widths)
    for axis, span in enumerate(inside):
        for side, outside in enumerate((slice(span.start), slice(span.stop, None))):
            yield axis, side, (*at(axis, outside), *inside[axis + 1 :])


@op(amp="unchanged", name="pad", pattern="moves")
@overridable
def _frame(array: Array, constants: Array, *, widths: Widths, any_order: bool = False) -> Array:
    """With `any_order` a kernel may keep the array's order in memory, where NumPy has only C and F."""
    shape = tuple(n + sum(pair) for n, pair in zip(array.shape, widths, strict=True))
    by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
    if any_order and is_gpu_array(array) and is_channels_last(array):
        padded = empty_images(namespace(array), shape, array.dtype, channels_last=True)
        assign_all(padded[_inside(array.shape, widths)], array)
    else:
        padded = namespace(array).empty(shape, array.dtype, "F" if by_columns else "C")
        padded[_inside(array.shape, widths)] = array
    for axis, side, border in _borders(array.shape, widths):
        if widths[axis][side]:
            padded[border] = constants[axis, side]
    return padded


@overridable
def _frame_backward(g: Array, *, shape: Shape, widths: Widths) -> Array:
    return g[_inside(shape, widths)]


@_frame.gradient("array")
def _(g: Array, array_shape: Shape, widths: Widths) -> Array:
    return _frame_backward(g, shape=array_shape, widths=widths)


@_frame.tangent("array")
def _(t: Array, widths: Widths, lead: Shape) -> Array:
    return _frame(t, np.zeros_like(t, shape=(t.ndim, 2)), widths=((0, 0),) * len(lead) + tuple(widths))


@_frame.gradient("constants")
def _(g: Array, array_shape: Shape, widths: Widths) -> Selected:
    borders = [g[border] for _, _, border in _borders(array_shape, widths)]
    used = beside(np.array([border.size > 0 for border in borders]).reshape(-1, 2), g)
    return select(used, np.stack([fold(border) for border in borders]).reshape(-1, 2))


def _sources(length: int, pair: tuple[int, int], mode: Any) -> Array:
    """For each position along a padded axis, the one that it copies."""
    return np.pad(np.arange(length), pair, mode)


@op(amp="unchanged", name="pad_extend", pattern="moves")
@overridable
def _extend(array: Array, *, widths: Widths, mode: Any, any_order: bool = False) -> Array:
    if not is_gpu_array(array):
        return np.pad(array, widths, mode)
    # NumPy works out the pattern on every device, so that borders wider than the axis agree.
    padded = array
    for axis, pair in enumerate(widths):
        if any(pair):
            padded = padded.take(beside(_sources(array.shape[axis], pair, mode), array), axis)
    return padded.copy() if padded is array else padded


@_extend.gradient("array")
def _(g: Array, array_shape: Shape, widths: Widths, mode: str) -> Array:
    return _extend_backward(g, shape=array_shape, widths=widths, mode=mode)


@overridable
def _extend_backward(g: Array, *, shape: Shape, widths: Widths, mode: str) -> Array:
    total = g.astype(np.int32) if g.dtype == bool else widen(g)
    for axis, (length, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        if before or after:
            outside = np.concatenate([np.arange(before), before + length + np.arange(after)])
            sources = _sources(length, (before, after), mode)[outside]
            total = scatter_add(
                total[at(axis, slice(before, before + length))],
                total[at(axis, beside(outside, g))],
                keys=(Key((...,), repeats=False), Key(at(axis, beside(sources, g)), repeats=True)),
                shape=(*shape[: axis + 1], *total.shape[axis + 1 :]),
            )
    return total > 0 if g.dtype == bool else cast(total, g.dtype)


def _ramp(ends: Tensor, values: Tensor, width: int, axis: int, side: int) -> Tensor:
    ramp: Tensor = linspace(ends[axis, side], values[0], width, endpoint=False, dtype=values.dtype)
    return ramp[::-1]


def _statistic(mode: str, lengths: Widths | None, values: Tensor, width: int, axis: int, side: int) -> Tensor:
    values = values if lengths is None else values[: lengths[axis][side]]
    if len(values) == 0 and mode in ("maximum", "minimum"):
        raise ValueError(f"pad: a {mode} needs a stat_length of at least 1, got {lengths}")
    # The rule may save these values, and their memory is about to be written to.
    result: Tensor = _STATISTICS[mode](values.copy() if is_tracked(values) else values, axis=0)
    return rint(result) if values.dtype.kind in "iu" and result.dtype.kind == "f" else result


def _odd_reflection(repeat_edge: bool, values: Tensor, width: int, axis: int, side: int) -> Tensor:
    skip = 0 if repeat_edge or len(values) == 1 else 1
    line = widen(values[: width + skip].astype(np.int8 if values.dtype == bool else values.dtype))
    known = len(line)
    while (missing := known + width - len(line)) > 0:
        # Twice the edge could overflow where the result does not.
        line = concatenate([line[0] + (line[0] - line[skip : skip + missing][::-1]), line])
    return as_tensor(line[:width][::-1])


def _computed(x: Tensor, widths: Widths, make: Border, same_on_both_sides: bool = False) -> Tensor:
    padded, inside = _constant(x, widths, 0), _inside(x.shape, widths)
    made = None
    for axis, side, border in _borders(x.shape, widths):
        made = made if side and same_on_both_sides else None
        if (width := widths[axis][side]) and x.size:
            inward = slice(None, None, -1 if side else 1)
            if made is None:
                values = moveaxis(padded[(..., *inside[axis:])], axis, 0)
                made = make(values[inward], width, axis, side)
            moveaxis(padded[border], axis, 0)[::-1][inward] = made
    return padded


def _pairs(name: str, values: Tensor, ndim: int) -> Tensor:
    try:
        return broadcast_to(values, (ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad: {name} must be one number, a (before, after) pair, or a pair for each of {ndim} axes, "
            f"got shape {values.shape}"
        ) from None


def _lengths(name: str, values: Any, ndim: int) -> Widths:
    lengths = on_host("pad", values)
    if lengths.dtype.kind not in "iu" and lengths.size:
        raise TypeError(f"pad: {name} must be integers, got {describe(lengths)}")
    if (lengths < 0).any():
        raise ValueError(f"pad: {name} cannot be negative, got {lengths.tolist()}; slice to crop")
    return tuple(map(tuple, _pairs(name, as_tensor(lengths), ndim).tolist())) if ndim else ()


def _widths(pad_width: Any, ndim: int) -> Widths:
    if not isinstance(pad_width, dict):
        return _lengths("pad_width", pad_width, ndim)
    given = {normalize_axis_index(axis, ndim, "pad"): width for axis, width in pad_width.items()}
    return tuple(_lengths("pad_width", given.get(axis, 0), 1)[0] for axis in range(ndim))


def _constant(x: Tensor, widths: Widths, values: ArrayLike, **options: bool) -> Tensor:
    constants = as_tensor(values, "pad", x.device).astype(x.dtype, copy=False)
    return _frame.apply(x, _pairs("constant_values", constants, x.ndim), widths=widths, **options)


def pad_in_any_order(x: Tensor, widths: Widths, mode: str, value: ArrayLike) -> Tensor:
    """`pad` with a constant or with copies, for a layer: its result need not be laid out as NumPy's is."""
    if x.size == 0 or x.ndim == 0:
        return pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))
    if mode == "constant":
        return _constant(x, widths, value, any_order=True)
    return _extend.apply(x, widths=widths, mode=mode, any_order=True)


def _by_function(x: Tensor, widths: Widths, function: Callable[..., Any], options: dict[str, Any]) -> Tensor:
    padded = _constant(x, widths, 0)
    for axis, pair in enumerate(widths):
        vectors = moveaxis(padded, axis, -1)
        for index in np.ndindex(vectors.shape[:-1]):
            function(vectors[(*index, ...)], pair, axis, options)
    return padded


def _check_mode(mode: str, options: dict[str, Any]) -> None:
    if mode not in _KEYWORDS:
        raise ValueError(f"pad: mode must be a function or one of {sorted(_KEYWORDS)}, got {mode!r}")
    if spare := options.keys() - {_KEYWORDS[mode]}:
        raise ValueError(f"pad: mode {mode!r} takes {_KEYWORDS[mode] or 'no keyword'}, got {sorted(spare)}")
    if options.get("reflect_type", "even") not in ("even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', got {options['reflect_type']!r}")


def _by_numpy(x: Tensor, pad_width: Any, mode: Any, options: dict[str, Any]) -> Tensor | None:
    """NumPy's own result, where that is right and no gradient is at stake."""
    plain = next(tensors_in((pad_width, options)), None) is None
    if not plain or watchers.get() or is_gpu_array(x._array) or x.dtype in HALVES or is_tracked(x):
        return None
    try:
        with np.errstate(over="raise"):
            return wrap(np.pad(x._array, pad_width, mode, **options))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None  # our own code stays in range, or explains the mistake


def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> Tensor:
    """A copy with borders of `pad_width`, filled as in NumPy's `mode`. Fill values get gradients too."""
    x = as_tensors("pad", array, kwargs.get("constant_values", 0), kwargs.get("end_values", 0))[0]
    if callable(mode):
        return _by_function(x, _widths(pad_width, x.ndim), mode, kwargs) if x.ndim else x.copy()
    _check_mode(mode, kwargs)
    if (padded := _by_numpy(x, pad_width, mode, kwargs)) is not None:
        return padded
    widths = _widths(pad_width, x.ndim)
    if x.ndim == 0:
        return x.copy()
    if mode in ("constant", "empty"):
        return _constant(x, widths, kwargs.get("constant_values", 0))
    if any(n == 0 and any(pair) for n, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"pad: only a constant can extend an empty axis, got mode {mode!r} for {x.shape}")
    if mode == "linear_ramp":
        ends = _pairs("end_values", as_tensor(kwargs.get("end_values", 0), "pad", x.device), x.ndim)
        return _computed(x, widths, functools.partial(_ramp, ends))
    if mode in _STATISTICS:
        given = kwargs.get("stat_length")
        lengths = None if given is None else _lengths("stat_length", given, x.ndim)
        return _computed(x, widths, functools.partial(_statistic, mode, lengths), lengths is None)
    if kwargs.get("reflect_type") == "odd":
        return _computed(x, widths, functools.partial(_odd_reflection, mode == "symmetric"))
    return _extend.apply(x, widths=widths, mode=mode)
