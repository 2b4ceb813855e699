"""Spreads, quantiles, covariances and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE, FLOAT32, FLOAT64
from minigrad.torch._dtypes import real_of
from minigrad.torch._functions.reductions import mean
from minigrad.torch._functions.table import Native, axes_of, define, define_all, named, number, with_axis
from minigrad.torch._promotion import cast, floating, promote_all, widened


def _spread(name: str, with_mean: bool) -> Callable[..., Any]:
    def call(
        input: Native,
        dim: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        if input.dtype not in DIFFERENTIABLE:
            raise RuntimeError(
                f"{name}: needs floating-point or complex input, got {input.dtype}; use .float()"
            )
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        axes, lost = (
            axes_of(dim, input.ndim),
            int(unbiased is not False) if correction is None else correction,
        )
        if (count := math.prod(input.shape[axis] for axis in axes)) > max(lost, 0):
            spread = getattr(input, name)(axes, ddof=lost, keepdims=keepdim)
        elif count:  # no degrees of freedom are left
            spread = getattr(input, name)(axes, keepdims=keepdim) * math.inf
        else:
            spread = input.real.sum(axes, keepdims=keepdim) * math.nan
        return (spread, mean(input, dim, keepdim)) if with_mean else spread

    return call


def _quantile(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(
        input: Native, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> Native:
        if input.dtype not in (FLOAT32, FLOAT64) or not input.size:
            raise RuntimeError(
                f"quantile: needs some float32 or float64 values, got {input.dtype}{input.shape}"
            )
        x, axis = (input, None) if dim is None or not input.ndim else with_axis(input, dim)
        return cast(function(x, q, axis, method=interpolation, keepdims=keepdim), input.dtype)

    return call


@define("cov")
def cov(input: Native, *, correction: int = 1, fweights: Native = None, aweights: Native = None) -> Native:
    if input.ndim > 2:
        raise ValueError(f"cov: expects at most 2 dimensions, got {input.ndim}")
    x = mg.atleast_2d(floating(input if aweights is None else promote_all([input, aweights])[0]))
    weights = mg.ones(x.shape[1], real_of(x.dtype), device=x.device)
    for each in (fweights, aweights):
        if each is not None and (each.size != len(weights) or each.ndim > 1 or (each < 0).any()):
            raise ValueError(f"cov: needs a weight of 0 or more for each of {len(weights)} observations")
        weights = weights if each is None else weights * cast(each, weights.dtype)
    total = weights.sum()
    lost = (
        correction if aweights is None else correction * (weights * cast(aweights, total.dtype)).sum() / total
    )
    centered = x - (x * weights).sum(1, keepdims=True) / total
    return (centered @ (centered * weights).T.conj() / mg.maximum(total - lost, 0)).squeeze()


@define("corrcoef")
def corrcoef(input: Native) -> Native:
    matrix = cov(input)
    if not matrix.ndim:
        return matrix / matrix
    deviations = mg.sqrt(matrix.diagonal().real)
    result = matrix / deviations[:, None] / deviations
    return result if result.dtype.kind == "c" else mg.where(abs(result) > 1, mg.sign(result), result)


@define("bincount")
def bincount(input: Native, weights: Native = None, minlength: int = 0) -> Native:
    counts = mg.bincount(input, weights, minlength)
    return (
        cast(counts, FLOAT32) if input.size and weights is not None and weights.dtype == FLOAT32 else counts
    )


@define("histc")
def histc(input: Native, bins: int = 100, min: Any = 0, max: Any = 0) -> Native:
    x, low, high = widened(floating(input.detach())).ravel(), number(min), number(max)
    if low == high and x.size:
        low, high = x.min().item(), x.max().item()
    if low == high:
        low, high = low - 1, high + 1
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"histc: the range must be finite and rising, got [{low}, {high}]")
    places = ((x[(x >= low) & (x <= high)] - low) * bins / (high - low)).astype(np.int64)
    return cast(mg.bincount(mg.minimum(places, bins - 1), minlength=bins), input.dtype)


_Histogram = named("histogram", "hist bin_edges")


@define("histogram")
def histogram(
    input: Native, bins: Any = 100, *, range: Any = None, weight: Native = None, density: bool = False
) -> Any:
    return _Histogram(
        *(cast(x, input.dtype) for x in mg.histogram(input.detach(), bins, range, density, weight))
    )


define_all({
    "var": _spread("var", False),
    "std": _spread("std", False),
    "torch.var_mean": _spread("var", True),
    "torch.std_mean": _spread("std", True),
    "quantile": _quantile(mg.quantile),
    "nanquantile": _quantile(mg.nanquantile),
})  # fmt: skip
