"""Writing or combining values at indices. The in-place forms touch only the elements that are named."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._core.operands import is_tracked
from minigrad.torch._functions.indexing import lanes, locate, positions, setitem
from minigrad.torch._functions.pointwise import scaled
from minigrad.torch._functions.table import Native, define, with_axis
from minigrad.torch._promotion import cast, together
from minigrad.torch._wrapping import writable

_UFUNCS = {"sum": mg.add, "mean": mg.add, "prod": mg.multiply, "amax": mg.maximum, "amin": mg.minimum}


def _writing(name: str) -> Callable[[Callable[..., None]], None]:
    """Publish a function that writes into its input as `name_`, and as `name`, which works on a copy."""

    def publish(update: Callable[..., None]) -> None:
        update.__qualname__ = f"minigrad.torch.{name}"
        for suffix in ("", "_"):

            @functools.wraps(update)
            def call(input: Native, *args: Any, _copies: bool = not suffix, **kwargs: Any) -> Native:
                update(target := input.copy() if _copies else writable(input), *args, **kwargs)
                return target

            define(name + suffix)(call)

    return publish


def _combine(x: Native, key: Any, values: Native, reduce: str | None, include_self: bool = True) -> None:
    """Reduce `values` into `x[key]`, or with no `reduce` assign them."""
    values = together(x, cast(values, x.dtype))[1]
    if reduce is None:
        x[key] = values
        return
    if reduce not in _UFUNCS:
        raise ValueError(f"reduce must be one of {', '.join(_UFUNCS)}, got {reduce!r}")
    extreme = reduce in ("amax", "amin")
    if extreme and is_tracked((x, values)):
        x[...] = _shared_extreme(x, key, values, reduce, include_self)
        return
    if not include_self:
        x[key] = values if extreme else cast(reduce == "prod", x.dtype)
    _UFUNCS[reduce].at(x, key, values)
    if reduce == "mean":
        counts = mg.full(x.shape, int(include_self), device=x.device)
        mg.add.at(counts, key, 1)
        counts = cast(mg.maximum(counts, 1), x.dtype)
        x[...] = x / counts if x.dtype in DIFFERENTIABLE else x // counts


def _shared_extreme(x: Native, key: Any, values: Native, reduce: str, include_self: bool) -> Native:
    """The result of "amax" or "amin", with a gradient that all the winners of a tie share equally."""
    best = x.detach().copy()
    _combine(best, key, values.detach(), reduce, include_self)
    stays, wins = x == best, values == best[key]
    if not include_self:
        stays = mg.ones(x.shape, bool, device=x.device)
        stays[key] = False
    counts, total = stays.astype(x.dtype), mg.where(stays, x, cast(0, x.dtype))
    mg.add.at(counts, key, wins.astype(x.dtype))
    mg.add.at(total, key, mg.where(wins, values, cast(0, x.dtype)))
    mean = total / counts
    return mg.where(mg.isfinite(mean), best + (mean - mean.detach()), best)


def _scatter(caller: str, input: Native, dim: int, index: Native, src: Any, *how: Any) -> None:
    x, axis = with_axis(input, dim)
    if not index.size:
        return
    index = mg.atleast_1d(index)
    if isinstance(src, mg.Tensor):
        src = mg.atleast_1d(src)
        if src.ndim != index.ndim or any(np.less(src.shape, index.shape)):
            raise ValueError(f"{caller}: src {list(src.shape)} must be as large as index {list(index.shape)}")
        src = src if src.shape == index.shape else src[tuple(map(slice, index.shape))]
    _combine(x, lanes(caller, x, axis, index), src, *how)


@_writing("scatter")
def _(
    input: Native, dim: int, index: Native, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> None:
    if reduce not in (None, "add", "multiply"):
        raise ValueError(f"scatter: reduce must be 'add' or 'multiply', got {reduce!r}")
    how = {None: None, "add": "sum", "multiply": "prod"}[reduce]
    _scatter("scatter", input, dim, index, value if src is None else src, how)


@_writing("scatter_add")
def _(input: Native, dim: int, index: Native, src: Native) -> None:
    _scatter("scatter_add", input, dim, index, src, "sum")


@_writing("scatter_reduce")
def _(input: Native, dim: int, index: Native, src: Native, reduce: str, *, include_self: bool = True) -> None:
    _scatter("scatter_reduce", input, dim, index, src, reduce, include_self)


def _slices(caller: str, input: Native, dim: int, index: Native, source: Native, *how: Any) -> None:
    x, axis = with_axis(input, dim)
    wanted = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    if index.ndim > 1 or (source.shape or (1,)) != wanted:
        raise ValueError(f"{caller}: needs a vector of indices and a source of shape {list(wanted)}")
    _combine(x, (*(slice(None),) * axis, positions(caller, index.reshape(-1))), source.reshape(wanted), *how)


@_writing("index_add")
def _(input: Native, dim: int, index: Native, source: Native, *, alpha: Any = 1) -> None:
    _slices("index_add", input, dim, index, scaled(source, alpha), "sum")


@_writing("index_copy")
def _(input: Native, dim: int, index: Native, source: Native) -> None:
    _slices("index_copy", input, dim, index, source, None)


@_writing("index_reduce")
def _(
    input: Native, dim: int, index: Native, source: Native, reduce: str, *, include_self: bool = True
) -> None:
    _slices("index_reduce", input, dim, index, source, reduce, include_self)


@_writing("index_fill")
def _(input: Native, dim: int, index: Native, value: Any) -> None:
    x, axis = with_axis(input, dim)
    _combine(x, (*(slice(None),) * axis, index.reshape(-1)), value, None)


@_writing("index_put")
def _(input: Native, indices: Any, values: Native, accumulate: bool = False) -> None:
    if accumulate:
        _combine(*locate(input, tuple(indices))[:2], values, "sum")
    else:
        setitem(input, tuple(indices), values)


@_writing("put")
def _(input: Native, index: Native, source: Native, accumulate: bool = False) -> None:
    if index.size != source.size:
        raise IndexError(f"put: index has {index.size} elements, and source has {source.size}")
    x, flat = mg.atleast_1d(input), index.ravel()
    if flat.size:
        key = mg.unravel_index(mg.where(flat < 0, flat + x.size, flat), x.shape)
        _combine(x, tuple(key), source.ravel(), "sum" if accumulate else None)
