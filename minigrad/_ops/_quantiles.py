"""Medians and quantiles. Equal elements share the gradient of the rank that they hold."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array, namespace, to_host
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT32, FLOAT64, Array, DType, Shape
from minigrad._base.large_arrays import LARGE, by_rows, call_large
from minigrad._base.summation import add_up
from minigrad._core.accumulate import Key, Selected, scatter_add, select
from minigrad._core.checks import Check, warn_if_any
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, common_device, is_tracked, tensors_in
from minigrad._core.rules import run_as_one_step
from minigrad._core.tensor import ArrayLike, Tensor, metadata
from minigrad._ops._assignment import deliver
from minigrad._ops._clipping import clip
from minigrad._ops._indexing import where as choose
from minigrad._ops._interpolation import lerp
from minigrad._ops._joining import concatenate
from minigrad._ops._logic import isnan
from minigrad._ops._promotion import inexact, promoted, working
from minigrad._ops._reductions import as_axes, merge_axes, reduced_shape
from minigrad._ops._shape import Axes, broadcast_to
from minigrad._ops._statistics import aligned_weights

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# A method says where, from 0, quantile q lies among n sorted values. A fraction lies between two of them.
Method = Callable[[Array, Array], Array]


def _plotting(offset: float, extra: float) -> Method:
    return lambda n, q: (n + extra) * q + (offset - 1)


_CONTINUOUS: dict[str, Method] = {
    "linear": lambda n, q: (n - 1) * q,
    "interpolated_inverted_cdf": _plotting(0, 0),
    "hazen": _plotting(1 / 2, 0),
    "weibull": _plotting(0, 1),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 1 / 4),
}
_PICKING: dict[str, Method] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_METHODS: dict[str, Method] = {
    **_CONTINUOUS,
    **_PICKING,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
}


@op(amp="unchanged", name="quantile")
def _at_ranks(rows: Array, ranks: Array) -> Array:
    """The elements that sorting each row would put at `ranks`. NaN sorts last."""
    wide = widen(rows)
    if not is_gpu_array(rows) and 0 < len(wanted := np.unique(ranks)) <= 8:
        ordered = by_rows(lambda x: np.partition(x, wanted), wide, axis=-1)
    else:
        ordered = by_rows(np.sort, wide, axis=-1)
    return cast(np.take_along_axis(ordered, ranks, axis=-1), rows.dtype)


def _runs(rows: Array, ranks: Array) -> tuple[Array, Array]:
    """Number the runs of equal values. Gives each element's run, and the run at each of `ranks`."""
    values, xp = widen(rows), namespace(rows)
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    starts = xp.ones(values.shape, bool)
    starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & ~np.isnan(ordered[:, :-1])
    run_at_rank = starts.cumsum().reshape(values.shape) - 1
    run = xp.empty_like(run_at_rank)
    run[xp.arange(len(rows))[:, None], order] = run_at_rank  # CuPy 13 has no put_along_axis
    return run, np.take_along_axis(run_at_rank, ranks, axis=-1)


def _equal_and_ones(rows: Array, value: Array) -> tuple[Array, Array]:
    equal = (rows == value) | ((rows != rows) & (value != value))
    return equal, equal.astype(rows.dtype)


def _shared_with_equals(g: Array, rows: Array, picked: Array) -> Selected:
    """For a few ranks, a pass over the rows for each costs less than sorting them."""
    parts = []
    for i in range(picked.shape[-1]):
        equal, ones = call_large(_equal_and_ones, rows, picked[:, i, None])
        parts.append(select(equal, g[:, i, None] / add_up(ones, 1, keepdims=True)))
    shares, masks = zip(*parts, strict=True)
    return Selected(
        functools.reduce(functools.partial(call_large, np.add), shares),
        functools.reduce(np.bitwise_or, masks),
    )


@_at_ranks.gradient("rows")
def _(g: Array, rows: Array, ranks: Array, out: Array) -> Selected:
    """Equal values pool their gradients."""
    if (
        type(g) is np.ndarray
        and rows.size >= LARGE
        and out.shape[-1] <= 4
        and rows.dtype == g.dtype in (FLOAT32, FLOAT64)
    ):
        return _shared_with_equals(g, rows, out)
    xp, (run, picked) = namespace(metadata(g)), run_as_one_step(_runs, (rows, ranks), {})

    def pooled(amounts: Array, runs: Array) -> Array:
        return scatter_add(amounts, keys=(Key((runs,), True),), shape=(rows.size,))[run]

    shares = pooled(widen(g), picked) / pooled(xp.ones(run.shape), run)
    return select(pooled(xp.ones(picked.shape), picked) > 0, shares)


@op(amp="full", checks=True)
def _weighted_ranks(rows: Array, weights: Array, q: Array) -> Array:
    """The first rank at which the weight so far is positive, and at least the fraction `q` of it all."""
    weights = np.take_along_axis(widen(weights), np.argsort(widen(rows), axis=-1), axis=-1)
    reached = weights.cumsum(axis=-1, dtype=FLOAT64)
    if not ((weights >= 0).all() and np.isfinite(reached[:, -1]).all() and (reached[:, -1] > 0).all()):
        raise ValueError("quantile: weights must be finite, not negative, and not all zero in a slice")
    reached = cast(reached / reached[:, -1:], q.dtype)
    levels = np.maximum(q, np.finfo(q.dtype).tiny)
    ranks = namespace(rows).empty((len(rows), len(q)), FLOAT64)
    if is_gpu_array(rows):
        for i in range(len(q)):
            ranks[:, i] = (reached < levels[i]).sum(axis=-1)
    else:
        for i, row in enumerate(reached):
            ranks[i] = row.searchsorted(levels)
    return ranks


def _at_positions(rows: Tensor, position: Tensor, last: Tensor, dtype: DType) -> Tensor:
    """The values at fractional ranks, which are kept between 0 and `last`."""
    if dtype not in DIFFERENTIABLE:
        return _at_ranks.apply(rows, clip(position, 0, last).astype(np.intp))
    lower = clip(position.detach() // 1, 0, clip(last - 1, 0))
    t = position - lower
    t = choose(t < 0, 0, choose(t > 1, 1, t))
    upper = clip(lower + 1, None, last)
    if not is_tracked(t):  # an element without weight is not selected, unless the slope in q needs it
        lower, upper = choose(t == 1, upper, lower), choose(t == 0, lower, upper)
    ends = working(_at_ranks.apply(rows, concatenate([lower, upper], -1).astype(np.intp)), dtype)
    count = position.shape[-1]
    return lerp.apply(ends[:, :count], ends[:, count:], t).astype(dtype, copy=False)


def _rows(x: Tensor, axes: Shape) -> Tensor:
    merged = merge_axes(x, axes)[0]
    return as_tensor(merged.reshape(math.prod(merged.shape[:-1]), merged.shape[-1]))


def _quantiles(
    x: Tensor, q: Tensor, axes: Shape, method: str, weights: Tensor | None, dtype: DType, skip_nan: bool
) -> Tensor:
    """A matrix with a row for each of `q` and a column for each slice."""
    rows, levels = _rows(x, axes), working(q, inexact(q.dtype)).ravel()
    slices, length = rows.shape
    if length == 0:
        totals = warn_if_any(rows.sum(-1), rows.all(-1), message="Mean of empty slice")
        return broadcast_to(totals.astype(inexact(dtype)) + np.nan, (q.size, slices)).copy()
    missing = isnan(rows)
    count = as_tensor(length, device=x.device)
    if skip_nan:
        count = length - missing.sum(-1, keepdims=True)
        count = warn_if_any(count, count == 0, message="All-NaN slice encountered")
    if weights is None:
        # A method with steps works in q's own precision, so that 10 * float32(0.1) is on the step.
        position = _METHODS[method](count.astype(FLOAT64 if method in _CONTINUOUS else levels.dtype), levels)
    else:
        weights = _rows(broadcast_to(weights, x.shape), axes)
        position = _weighted_ranks.apply(
            rows, choose(missing & (count > 0), 0, weights) if skip_nan else weights, levels
        )
    if not skip_nan:
        position = choose(missing.any(-1, keepdims=True), length - 1, position)
    result = _at_positions(rows, position.astype(FLOAT64, copy=False), clip(count - 1, 0), dtype)
    return as_tensor(
        choose(count == 0, np.nan, result) if skip_nan and x.dtype in DIFFERENTIABLE else result
    ).T


def _medians(name: str, doc: str) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Tensor:
        x = as_tensor(a, name)
        axes, half = as_axes(name, axis, x.ndim), as_tensor(0.5, name, x.device)
        result = _quantiles(x, half, axes, "linear", None, inexact(x.dtype), name.startswith("nan"))
        return deliver(name, result.reshape(reduced_shape(x.shape, axes, keepdims)), out, "unsafe")

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


@Check
def _check_levels(q: Array, *, caller: str, whole: int) -> None:
    values = to_host(q)
    if values.dtype in COMPLEXES or not ((values >= 0) & (values <= whole)).all():
        raise ValueError(f"{caller}: q must be in the range [0, {whole}], got {values}")


def _levels(caller: str, q: ArrayLike, x: Tensor, whole: int) -> Tensor:
    """`q` as fractions, beside `x`. Checking a `q` that is on a GPU waits for it."""
    levels = as_tensor(q, caller)
    if next(tensors_in(q), None) is not None:
        common_device(caller, (x, q))
    levels = _check_levels(levels, caller=caller, whole=whole)
    return (levels if whole == 1 else levels / whole).to(x.device)


def _quantile_function(name: str, whole: int, doc: str) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
    ) -> Tensor:
        x = as_tensor(a, name, common_device(name, (a, weights)))
        if x.dtype in COMPLEXES:
            raise TypeError(f"{name}: needs real numbers, got {x.dtype}; pass x.real or abs(x)")
        if method not in _METHODS:
            raise ValueError(f"{name}: method must be one of {', '.join(_METHODS)}, got {method!r}")
        if weights is not None and method != "inverted_cdf":
            raise ValueError(f"{name}: weights need method='inverted_cdf', got {method!r}")
        levels, axes = _levels(name, q, x, whole), as_axes(name, axis, x.ndim)
        if method in _PICKING or (method == "linear" and levels.dtype not in DIFFERENTIABLE):
            dtype = x.dtype
        else:
            dtype = inexact(promoted(x, 1.0 if type(q) in (int, float) else levels))
        weights = None if weights is None else aligned_weights(name, x, weights, axis)
        result = _quantiles(x, levels, axes, method, weights, dtype, name.startswith("nan"))
        return deliver(name, result.reshape(levels.shape + reduced_shape(x.shape, axes, keepdims)), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


median = _medians("median", "The middle value, or the mean of the two in the middle.")
nanmedian = _medians("nanmedian", "The `median` of the elements that are not NaN.")
quantile = _quantile_function("quantile", 1, "The value that a fraction `q` of the elements lie below.")
nanquantile = _quantile_function("nanquantile", 1, "The `quantile` of the elements that are not NaN.")
percentile = _quantile_function("percentile", 100, "The value that `q` percent of the elements lie below.")
nanpercentile = _quantile_function("nanpercentile", 100, "The `percentile` of the elements that are not NaN.")
