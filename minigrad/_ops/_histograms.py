"""Counting elements by bin. Weights get gradients, and so does whatever places the edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_array, is_gpu_array, namespace, to_host
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT64, HALVES, Array, is_bfloat16
from minigrad._core.accumulate import Key, Selected, add_at, select
from minigrad._core.checks import Check, raise_if_any
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, common_device, is_tracked
from minigrad._core.rules import run_as_one_step
from minigrad._core.tensor import ArrayLike, Tensor, raw
from minigrad._ops._calculus import diff
from minigrad._ops._conversion import asarray, beside
from minigrad._ops._creation import arange
from minigrad._ops._cumulative import widest
from minigrad._ops._interpolation import interval_of, lerp
from minigrad._ops._promotion import promoted

__all__ = ["bincount", "histogram", "histogram_bin_edges"]

_BLOCK = 2**22  # elements binned at a time, since each needs an index of 8 bytes


def _range(low: Any, high: Any) -> Any:
    return None if low is None else tuple(to_host(end)[()] if is_array(end) else end for end in (low, high))


@op(amp="full", name="histogram_bin_edges", uncast=("low", "high"), checks=True)
def _edges(a: Array, low: Any, high: Any, *, bins: Any) -> Array:
    """NumPy places the edges for every device, from as little of the data as it needs."""
    sample = a.astype(np.float32) if is_bfloat16(a.dtype) else a
    if is_gpu_array(a) and not isinstance(bins, str):
        needed = low is None and a.size
        sample = np.stack([sample.min(), sample.max()]) if needed else np.empty(0, sample.dtype)
    edges = np.histogram_bin_edges(to_host(sample), bins, _range(low, high))
    return beside(cast(edges, a.dtype) if is_bfloat16(a.dtype) else edges, a)


def _bins_of(a: Array, edges: Array) -> tuple[Array, Array]:
    """Each element's bin, and whether it is in one at all."""
    dtype = promoted(widen(a), widen(edges))
    a, edges = cast(a, dtype), cast(edges, dtype)
    return interval_of(a, edges), (a >= edges[0]) & (a <= edges[-1])


def _fill(a: Array, weights: Array, edges: Array) -> Array:
    dtype = np.dtype(np.intp) if weights is None else weights.dtype
    totals = namespace(a).zeros(
        max(len(edges) - 1, 0), widest(dtype) if dtype in DIFFERENTIABLE else np.int64
    )
    for start in range(0, a.size if totals.size else 0, _BLOCK):
        bins, inside = _bins_of(a[start : start + _BLOCK], edges)
        amounts = inside if weights is None else np.where(inside, widen(weights[start : start + _BLOCK]), 0)
        add_at(totals, Key((bins,), True), cast(amounts, totals.dtype))
    return cast(totals, dtype)


@op(amp="full", residuals=("edges",), uncast=("low", "high"), checks=True)
def _histogram(a: Array, weights: Array, bins: Any, low: Any, high: Any, *, rule: Any) -> tuple[Array, Array]:
    """`bins` holds the edges, or else `rule` gives their number or the name of a way to choose it."""
    plain = not is_gpu_array(a) and not is_bfloat16(a.dtype)
    # NumPy adds weights up in their own dtype, and between given edges by subtracting running totals.
    if plain and (weights is None or (bins is None and weights.dtype not in HALVES)):
        return np.histogram(a, rule if bins is None else widen(bins), _range(low, high), weights=weights)
    edges = _edges(a, low, high, bins=rule) if bins is None else bins
    return _fill(a, weights, edges), edges if bins is None else edges.copy()


@_histogram.gradient("weights")
def _(g: Array, a: Array, edges: Array) -> Selected | None:
    if not g.size:
        return None
    bins, inside = run_as_one_step(_bins_of, (a, edges), {})
    return select(inside, g[bins])


@Check
def _check_edges(edges: Array, *, caller: str) -> None:
    if (edges[..., 1:] < edges[..., :-1]).any():
        raise ValueError(f"{caller}: edges must be 1-d and must not decrease, got {edges}")


def _prepare(
    caller: str, a: ArrayLike, bins: Any, range: Any, weights: ArrayLike
) -> tuple[Tensor, Tensor | None, Tensor | None, Any, Any]:
    """The flat data and weights, the edges if they were given, and the rule and the limits if not."""
    device = common_device(caller, (a, weights, *([] if is_array(bins) else [bins])))
    x = as_tensor(a, caller, device)
    if x.dtype in COMPLEXES:
        raise TypeError(f"{caller}: needs real numbers, got {x.dtype}; pass x.real or abs(x)")
    if weights is not None:
        weights = as_tensor(weights, caller, device)
        if weights.shape != x.shape:
            raise ValueError(f"{caller}: weights must have the shape of a, {x.shape}, got {weights.shape}")
        if isinstance(bins, str):
            raise TypeError(
                f"{caller}: the rule {bins!r} cannot take weights; give a number of bins or edges"
            )
        weights = weights.ravel()
    x = (x.astype(np.uint8) if x.dtype == bool else x).ravel()
    if isinstance(bins, str) or np.ndim(bins) == 0:
        low, high = (None, None) if range is None else range
        limits = [end.detach().to(device) if isinstance(end, Tensor) else end for end in (low, high)]
        limits = [end[()] if isinstance(end, np.ndarray) else end for end in limits]
        return x, weights, None, bins.item() if isinstance(bins, Tensor) else bins, limits
    if (edges := as_tensor(bins, caller)).ndim != 1:
        raise ValueError(f"{caller}: edges must be 1-d and must not decrease, got {edges}")
    return (
        x,
        weights,
        asarray(_check_edges(edges, caller=caller), device=device, copy=True),
        None,
        (None, None),
    )


def _following(edges: Tensor, x: Tensor, range: Any) -> Tensor:
    """Evenly spaced `edges`, tied to the two values that they run between."""
    if not is_tracked(x if range is None else range) or (range is None and not x.size):
        return edges
    ends = (x.min(), x.max()) if range is None else as_tensors("histogram", x, *range)[1:]
    first, last = (end.astype(FLOAT64) - end.detach() for end in ends)
    t = asarray(np.linspace(0, 1, edges.size), device=edges.device)
    return edges + lerp.apply(first, last, t).astype(edges.dtype)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Tensor:
    """The edges that `histogram` would use."""
    x, _, given, rule, limits = _prepare("histogram_bin_edges", a, bins, range, weights)
    if given is not None:
        return given
    return _following(_edges.apply(x, *limits, bins=rule), x, range)


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Tensor, Tensor]:
    """The count or total weight in each bin, and the edges. `bins` is a number, the edges or a rule's name.

    A GPU is waited for if the edges depend on the data, or are given on it.
    """
    x, weights, given, rule, limits = _prepare("histogram", a, bins, range, weights)
    totals, edges = _histogram.apply_many(x, weights, given, *limits, rule=rule)
    edges = _following(edges, x, range) if given is None else given
    if density:
        totals = totals.astype(widest(totals.dtype), copy=False)
        totals = totals / diff(edges.astype(FLOAT64, copy=False)) / totals.sum()
    return totals, edges


@op(amp="full", pattern="moves", checks=True)
def _bincount(x: Array, weights: Array, *, minlength: int) -> Array:
    if not x.size:
        return namespace(x).zeros(minlength, np.intp if weights is None else FLOAT64)
    return np.bincount(x, weights, minlength)


@_bincount.gradient("weights")
def _(g: Array, x: Array) -> Array:
    return g[x]


@_bincount.batching
def _(call: Any, x: Tensor, weights: Tensor | None, *, minlength: int) -> Tensor:
    """Each example gets bins of its own."""
    length, x = call.examples[0].size, call.full(0)
    message = f"bincount: inside vmap x must be from 0 to minlength - 1, {length - 1}; raise minlength"
    x = raise_if_any(x, (x < 0) | (x >= length), error=ValueError, message=message)
    bins = x + arange(call.size, device=x.device)[:, None] * length
    weights = None if weights is None else call.full(1).ravel()
    return _bincount.apply(bins.ravel(), weights, minlength=call.size * length)


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in `x`, or its total weight. This waits for a GPU."""
    device = common_device("bincount", (x, weights))
    labels = as_tensor(x, "bincount", device)
    if labels.size and labels.dtype.kind not in "biu":
        raise TypeError(f"bincount: x must hold integers, got {labels.dtype}; histogram takes floats")
    if labels.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: needs a 1-d x and minlength >= 0, got {labels.shape} and {minlength}")
    if weights is not None:
        weights = as_tensor(weights, "bincount", device)
        if weights.dtype in COMPLEXES:
            raise TypeError(f"bincount: weights must be real, got {weights.dtype}; count each part by itself")
        if weights.shape != labels.shape:
            raise ValueError(
                f"bincount: weights must have the shape of x, {labels.shape}, got {weights.shape}"
            )
        weights = weights.astype(FLOAT64, copy=False)
    counts = _bincount.apply(labels.astype(np.intp, copy=False), weights, minlength=minlength)
    if 0 < minlength < len(counts):
        raw(labels)  # a trace counts on `minlength` to be enough, so tell it that the values decided
    return counts
