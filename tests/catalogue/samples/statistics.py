"""Samplers for statistics, quantiles and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.samples.draw import Case, Draw

METHODS = (
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf",
    "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased",
    "normal_unbiased",
)  # fmt: skip


def _spoiled(d: Draw, x: Array, *values: float) -> Array:
    """`x` with each of `values` in about a fifth of its elements."""
    for value in values if x.dtype.kind in "fc" else ():
        x[d.rng.random(x.shape) < 0.2] = value
    return x


def _axes(d: Draw, x: Array) -> dict[str, Any]:
    return {"axis": d.axis(x.ndim, multiple=True, allow_none=True), "keepdims": d.flag()}


def _skipping(kinds: str, low: float = -2, high: float = 2, **extras: Any) -> Case:
    """A sampler that may also pass each of `extras`, and a `where` mask."""

    def sample(d: Draw) -> Call:
        x = _spoiled(d, d.array(None, kinds, low, high), np.nan)
        options = {name: value for name, value in extras.items() if d.choice(False, False, True)}
        if d.choice(False, False, True) and ("initial" in options or "initial" not in extras):
            options["where"] = d.array(d.broadcastable(1, x.shape)[0], "b")
        return Call(x, **_axes(d, x), **options)

    return sample


def _skipping_along(kinds: str, low: float = -2, high: float = 2) -> Case:
    def sample(d: Draw) -> Call:
        x = _spoiled(d, d.array(None, kinds, low, high), np.nan)
        return Call(x, axis=d.axis(x.ndim, allow_none=True))

    return sample


def _nan_to_num(d: Draw) -> Call:
    options = d.choice({}, {"nan": 3.0}, {"posinf": 5, "neginf": -7.0})
    infinities = (
        (np.inf, -np.inf) if "posinf" in options else ()
    )  # the default would swamp finite differences
    return Call(_spoiled(d, d.array(), np.nan, *infinities), **options)


def _median(*holes: float) -> Case:
    def sample(d: Draw) -> Call:
        x = _spoiled(d, d.array(d.shape(1, 3, 1), "fi"), *holes)
        return Call(x, **_axes(d, x))

    return sample


def _quantile(whole: int, *holes: float) -> Case:
    def sample(d: Draw) -> Call:
        x, method = _spoiled(d, d.array(d.shape(1, 3, 1), "fi", 0, 9), *holes), d.choice(*METHODS)
        q = d.choice(0.3 * whole, [0.0, whole / 4, whole / 2, whole], d.array((2,), "f", 0, whole))
        options = _axes(d, x)
        if method == "inverted_cdf" and d.flag():
            options |= {"weights": Fixed(d.array(x.shape, "fi", 1, 3)), "axis": d.axis(x.ndim)}
        return Call(x, q, method=method, **options)

    return sample


def _average(d: Draw) -> Call:
    x = d.array(d.shape(0, 3, 1))
    options = _axes(d, x)
    form = d.choice("whole", "axes", None)
    if form == "axes" and options["axis"] is not None:
        options["weights"] = d.array(tuple(x.shape[i] for i in np.ravel(options["axis"])), "fi", 1, 3)
    elif form:
        options["weights"] = d.array(x.shape, "fi", 1, 3)
    return Call(x, returned=d.flag(), **options)


def _observations(d: Draw, kinds: str) -> tuple[Call, int]:
    count, rowvar = d.size(4, 5), not d.flag()

    def variables() -> Array:
        shape = d.choice((d.size(2, 3), count), (count,))
        return d.array(shape if rowvar else shape[::-1], kinds, -9, 9)

    return Call(variables(), variables() if d.flag() else None, rowvar), count


def _cov(d: Draw) -> Call:
    call, count = _observations(d, "fci")
    call.kwargs = dict(d.choice({}, {"bias": True}, {"ddof": 2}, {"dtype": np.complex128}))
    if d.flag():
        call.kwargs["fweights"] = d.array((count,), "i", 1, 3)
    if d.flag():
        call.kwargs["aweights"] = d.array((count,), "f", 1, 1.5)
    return call


def _histogram(density: bool) -> Case:
    def sample(d: Draw) -> Call:
        x = d.array(kinds="fi")
        bins = d.choice(10, 3, np.sort(d.array((4,), "f", -2.5, 2.5)), [-1.5, 0.25, 1], "sturges", "sqrt")
        options = {"range": d.choice(None, (-1, 1.5))}
        if not isinstance(bins, str) and d.flag():
            options["weights"] = d.array(x.shape, "fci", 1, 3)
        return Call(x, bins, **options, **({"density": d.flag()} if density else {}))

    return sample


def _bincount(d: Draw) -> Call:
    weighted = d.flag()
    shape = (d.size(int(weighted), 6, 10**6),)
    return Call(d.array(shape, "ib", 0, 5), d.array(shape, "fib") if weighted else None, d.choice(0, 3, 8))


def _pair(d: Draw) -> tuple[Array, Array]:
    x = _spoiled(d, d.array(), np.nan, np.inf)
    return x, np.array(d.choice(x, x * 1.000001, d.array(x.shape)))


def _close(d: Draw) -> Call:
    return Call(*_pair(d), **d.choice({}, {"rtol": 0.5}, {"atol": 1}), equal_nan=d.flag())


SAMPLES: dict[str, Case] = {
    "nansum": _skipping("fcib", initial=2),
    "nanprod": _skipping("fci", 0.8, 1.2, initial=2),
    "nanmean": _skipping("fcib"),
    "nanvar": _skipping("fcib", ddof=1),
    "nanstd": _skipping("fcib", correction=1),
    **dict.fromkeys(("nanmax", "nanmin"), _skipping("fi", initial=1)),
    **dict.fromkeys(("nanargmax", "nanargmin"), _skipping_along("fib")),
    "nancumsum": _skipping_along("fcib"),
    "nancumprod": _skipping_along("fci", 0.8, 1.2),
    "nan_to_num": _nan_to_num,
    **dict.fromkeys(("isclose", "allclose"), _close),
    "array_equal": lambda d: Call(*d.choice(_pair(d), d.operands(2)), equal_nan=d.flag()),
    **dict.fromkeys(
        ("isposinf", "isneginf"), lambda d: Call(_spoiled(d, d.array(), np.nan, np.inf, -np.inf))
    ),
    "median": _median(),
    "nanmedian": _median(np.nan),
    "quantile": _quantile(1),
    "percentile": _quantile(100),
    "nanquantile": _quantile(1, np.nan),
    "nanpercentile": _quantile(100, np.nan),
    "ptp": lambda d: Call(x := d.array(kinds="fib"), **_axes(d, x)),
    "average": _average,
    "cov": _cov,
    "corrcoef": lambda d: _observations(d, "fc")[0],
    "histogram": _histogram(True),
    "histogram_bin_edges": _histogram(False),
    "bincount": _bincount,
}
