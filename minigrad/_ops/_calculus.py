"""Differences, slopes and integrals of sampled values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import HALVES, Array, DTypeLike
from minigrad._base.summation import is_long
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._conversion import check_cast
from minigrad._ops._creation import full
from minigrad._ops._cumulative import cumprod, cumsum
from minigrad._ops._joining import concatenate
from minigrad._ops._promotion import inexact, promoted, working
from minigrad._ops._reductions import kept_shape
from minigrad._ops._rounding import flat
from minigrad._ops._shape import Axes, broadcast_to
from minigrad._ops._shortcut import shortcut

__all__ = ["cumulative_prod", "cumulative_sum", "diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`x` without its last element along `axis`, and without its first."""
    before = (slice(None),) * axis
    return x[(*before, slice(None, -1))], x[(*before, slice(1, None))]


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Tensor:
    """Each element minus the one before it along `axis`, `n` times over. Booleans give where they change."""
    x = as_tensor(a, "diff", common_device("diff", (a, prepend, append)))
    if operator.index(n) == 0:
        return x
    if n < 0 or x.ndim == 0:
        raise ValueError(f"diff: needs n >= 0 and at least one dimension, got n={n} and shape {x.shape}")
    axis = normalize_axis_index(axis, x.ndim, "diff")
    if prepend is not None or append is not None:
        parts = as_tensors("diff", *(part for part in (prepend, x, append) if part is not None))
        edge = kept_shape(x.shape, (axis,))
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    dtype = x.dtype
    x = working(x, dtype) if n > 1 else x
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if dtype.kind == "b" else later - earlier
    return x.astype(dtype, copy=False)


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Tensor:
    """The differences of the flattened tensor, with `to_begin` before them and `to_end` after."""
    device = common_device("ediff1d", (ary, to_end, to_begin))
    x = as_tensor(ary, "ediff1d", device).ravel()
    if to_begin is None and to_end is None:
        return x[1:] - x[:-1]
    first, last = (x[:0] if v is None else as_tensor(v, "ediff1d", device) for v in (to_begin, to_end))
    for end in (first, last):
        check_cast("ediff1d", end.dtype, x.dtype, "same_kind")
    if (quick := shortcut(np.ediff1d, x, last, first)) is not None:
        return as_tensor(quick)
    return concatenate([first.astype(x.dtype), x[1:] - x[:-1], last.astype(x.dtype)], None)


def _steps(coordinates: Tensor, axis: int = -1) -> Tensor:
    """The gaps between coordinates. Narrow integers would wrap, and int64 has more digits than a float."""
    if coordinates.dtype != np.int64:
        coordinates = working(coordinates, inexact(coordinates.dtype))
    return diff(coordinates, axis=axis)


def _slopes(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis, the slope of the parabola through each sample and its two neighbours."""
    half = f / 2  # the difference of two halves cannot overflow
    if np.ndim(spacing) == 0:
        chords = diff(half) / spacing
        middle = (half[..., 2:] - half[..., :-2]) / spacing
    else:
        steps = _steps(spacing)
        chords, (before, after) = diff(half) / steps, _neighbours(steps, 0)
        span = before + after
        middle = (chords[..., :-1] * (after / span) + chords[..., 1:] * (before / span)) * 2
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # a parabola's chord has the average of the slopes at its ends
        first, last = first * 2 - middle[..., :1] / 2, last * 2 - middle[..., -1:] / 2
    return concatenate([first * 2, middle, last * 2], -1)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1) -> Any:
    """The slope of samples along each axis, by central differences: one tensor, or a tuple for several axes.

    `varargs` is one spacing for all axes, or for each a spacing or the samples' coordinates.
    """
    x = as_tensor(f, "gradient", common_device("gradient", (f, *varargs)))
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim, "gradient")
    spacings = as_operands("gradient", x, *varargs)[1:] or [1.0]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"gradient: takes one spacing or one for each of {len(axes)} axes, got {len(varargs)}"
        )
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    for i, spacing in zip(axes, spacings, strict=True):
        if np.shape(spacing) not in ((), (x.shape[i],)):
            raise ValueError(
                f"gradient: axis {i} takes a number or {x.shape[i]} coordinates, got shape {spacing.shape}"
            )
        if x.shape[i] <= edge_order:
            raise ValueError(f"gradient: axis {i} needs at least {edge_order + 1} samples, got {x.shape[i]}")
    if x.dtype == bool:
        raise TypeError("gradient: booleans cannot be subtracted; convert them with astype()")
    if (quick := shortcut(np.gradient, x, *spacings, axis=axes, edge_order=edge_order)) is not None:
        return quick
    dtype = inexact(x.dtype)
    results = tuple(
        _slopes(working(x, dtype).swapaxes(i, -1), spacing, edge_order)
        .swapaxes(i, -1)
        .astype(dtype, copy=False)
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@amp_class("full")
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """The area under the broken line through samples `y`, taken at `x` or else `dx` apart."""
    heights = as_tensor(y, "trapezoid", common_device("trapezoid", (y, x, dx)))
    along = normalize_axis_index(axis, heights.ndim, "trapezoid")
    _, x, widths = as_operands("trapezoid", heights, x, dx)
    dtype = inexact(promoted(heights, widths if x is None else x))
    # NumPy would let narrow or unsigned integers wrap.
    if all(v is None or promoted(v) in (dtype, np.int64) for v in (heights, x)) and not is_long(
        heights, (along,)
    ):
        quick = shortcut(np.trapezoid, heights, x, widths, axis)
        if quick is not None:
            return as_tensor(quick)
    if x is not None and np.ndim(x) == 1:
        widths = _steps(x)[(..., *[None] * (heights.ndim - 1 - along))]
    elif x is not None:
        widths = _steps(as_tensor(x), axis)
    left, right = _neighbours(working(heights, dtype) / 2, along)
    area: Tensor = ((left + right) * widths).sum(axis)
    return area.astype(dtype, copy=False)


def _cumulative(run: Callable[..., Tensor], name: str, neutral: int, doc: str) -> Callable[..., Tensor]:
    def function(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Tensor:
        values = as_tensor(x, name)
        if axis is None and values.ndim > 1:
            raise ValueError(f"{name}: needs an axis for more than one dimension, got shape {values.shape}")
        axis = normalize_axis_index(axis or 0, max(values.ndim, 1), name)
        if not include_initial:
            return run(values, axis, dtype, out)
        result = None
        if dtype is None and not (values.ndim and is_long(values, (axis,))):
            result = shortcut(getattr(np, name), values, axis=axis, include_initial=True)
        if result is None:
            totals = run(values, axis, dtype)
            start = full(kept_shape(totals.shape, (axis,)), neutral, totals.dtype, device=totals.device)
            result = concatenate([start, totals], axis)
        return deliver(name, result, out, "unsafe")

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


cumulative_sum = _cumulative(cumsum, "cumulative_sum", 0, "The running sum, from 0 if `include_initial`.")
cumulative_prod = _cumulative(
    cumprod, "cumulative_prod", 1, "The running product, from 1 if `include_initial`."
)


@op(amp="full", pattern="elementwise")
def _unwrap(p: Array, discont: Array, period: Array, *, axis: int) -> Array:
    result = np.unwrap(widen(p), discont, axis, period=period)
    return cast(result, promoted(p, period)) if p.dtype in HALVES else result


_unwrap.gradient("p")(lambda g: g)
_unwrap.gradient("discont")(flat)
_unwrap.gradient("period")(lambda g, p, period, out: g * np.rint((out - p) / period))


def unwrap(
    p: ArrayLike, discont: ArrayLike = None, axis: int = -1, *, period: ArrayLike = 2 * np.pi
) -> Tensor:
    """`p` with whole periods added, so that no jump along `axis` exceeds `max(discont, period / 2)`."""
    x = as_tensor(p, "unwrap", common_device("unwrap", (p, discont, period)))
    return _unwrap.apply(x, discont, period, axis=axis)
