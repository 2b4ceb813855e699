"""Rows for statistics, quantiles and the reductions that skip NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._catalogue.row import Bad, Call, Draw, Fixed, Row

_MATRIX, _THREE = np.arange(6.0).reshape(2, 3), np.ones(3)
_BAD_AXIS = Bad(Call(_MATRIX, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds")
_METHODS = (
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


def _skipping(kinds: str, low: float = -2, high: float = 2, **extras: Any) -> Callable[[Draw], Call]:
    """A sampler that may also pass each of `extras`, and a `where` mask."""

    def sample(d: Draw) -> Call:
        x = _spoiled(d, d.array(None, kinds, low, high), np.nan)
        options = {name: value for name, value in extras.items() if d.choice(False, False, True)}
        if d.choice(False, False, True) and ("initial" in options or "initial" not in extras):
            options["where"] = d.array(d.broadcastable(1, x.shape)[0], "b")
        return Call(x, **_axes(d, x), **options)

    return sample


def _skipping_along(kinds: str, low: float = -2, high: float = 2) -> Callable[[Draw], Call]:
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


def _median(*holes: float) -> Callable[[Draw], Call]:
    def sample(d: Draw) -> Call:
        x = _spoiled(d, d.array(d.shape(1, 3, 1), "fi"), *holes)
        return Call(x, **_axes(d, x))

    return sample


def _quantile(whole: int, *holes: float) -> Callable[[Draw], Call]:
    def sample(d: Draw) -> Call:
        x, method = _spoiled(d, d.array(d.shape(1, 3, 1), "fi", 0, 9), *holes), d.choice(*_METHODS)
        q = d.choice(0.3 * whole, [0.0, whole / 4, whole / 2, whole], d.array((2,), "f", 0, whole))
        options = _axes(d, x)
        if method == "inverted_cdf" and d.flag():
            options |= {"weights": Fixed(d.array(x.shape, "fi", 1, 3)), "axis": d.axis(x.ndim)}
        return Call(x, q, method=method, **options)

    return sample


def _quantile_row(name: str, whole: int, *holes: float) -> Row:
    bad = [
        Bad(Call(_THREE, whole + 1), ValueError, rf"{name}: q must be in the range \[0, {whole}\]"),
        Bad(Call(_THREE, np.array([np.nan])), ValueError, "q must be in the range"),
        Bad(Call(_THREE, 0.5, method="cubic"), ValueError, "method must be one of"),
        Bad(Call(_THREE + 1j, 0.5), TypeError, "real numbers"),
        Bad(Call(_THREE, 0.5, weights=_THREE), ValueError, "weights need method='inverted_cdf'"),
        Bad(Call(_THREE, 0.5, weights=-_THREE, method="inverted_cdf"), ValueError, "not negative"),
    ]
    return Row(name, _quantile(whole, *holes), bad=bad)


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


def _histogram(density: bool) -> Callable[[Draw], Call]:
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


_NO_DATA = Bad(Call(np.ones((0, 3)), axis=0), ValueError, "size 0")
_ALL_NAN = Bad(Call(np.array([[np.nan, np.nan], [1, 2]]), axis=1), ValueError, "All-NaN slice")
_INTEGER_RESULT = Bad(Call(_THREE, dtype=int), TypeError, "float or complex")
_BAD_DATA = [
    Bad(Call(np.ones((2, 2, 2))), ValueError, "at most 2 dimensions"),
    Bad(Call(_THREE, np.ones(4)), ValueError, "equally many observations"),
    _INTEGER_RESULT,
]
_BAD_BINS = [
    Bad(Call(_THREE, 0), ValueError, "must be positive"),
    Bad(Call(_THREE, 2.5), TypeError, "must be an integer"),
    Bad(Call(_THREE, "widest"), ValueError, "not a valid estimator"),
    Bad(Call(_THREE, np.array([1, 0.0])), ValueError, "must not decrease"),
    Bad(Call(_THREE, range=(1, 0)), ValueError, "max must be larger than min"),
    Bad(Call(_THREE * np.nan), ValueError, "not finite"),
    Bad(Call(_THREE, weights=np.ones(2)), ValueError, "shape of a"),
    Bad(Call(_THREE, "auto", weights=_THREE), TypeError, "cannot take weights"),
]
_MISMATCH = [Bad(Call(_MATRIX, np.ones(4)), ValueError, "must broadcast")]

ROWS = [
    Row("nansum", _skipping("fcib", initial=2), bad=[_BAD_AXIS]),
    Row("nanprod", _skipping("fci", 0.8, 1.2, initial=2), bad=[_BAD_AXIS]),
    Row("nanmean", _skipping("fcib"), bad=[_BAD_AXIS, _INTEGER_RESULT]),
    Row("nanvar", _skipping("fcib", ddof=1), bad=[_BAD_AXIS, _INTEGER_RESULT]),
    Row("nanstd", _skipping("fcib", correction=1), bad=[_BAD_AXIS, _INTEGER_RESULT]),
    *(Row(name, _skipping("fi", initial=1), bad=[_BAD_AXIS, _NO_DATA]) for name in ("nanmax", "nanmin")),
    *(Row(name, _skipping_along("fib"), bad=[_ALL_NAN]) for name in ("nanargmax", "nanargmin")),
    Row("nancumsum", _skipping_along("fcib"), bad=[_BAD_AXIS]),
    Row("nancumprod", _skipping_along("fci", 0.8, 1.2), bad=[_BAD_AXIS]),
    Row("nan_to_num", _nan_to_num),
    *(Row(name, _close, bad=_MISMATCH) for name in ("isclose", "allclose")),
    Row("array_equal", lambda d: Call(*d.choice(_pair(d), d.operands(2)), equal_nan=d.flag())),
    *(
        Row(name, lambda d: Call(_spoiled(d, d.array(), np.nan, np.inf, -np.inf)))
        for name in ("isposinf", "isneginf")
    ),
    Row("median", _median(), bad=[_BAD_AXIS]),
    Row("nanmedian", _median(np.nan), bad=[_BAD_AXIS]),
    _quantile_row("quantile", 1),
    _quantile_row("percentile", 100),
    _quantile_row("nanquantile", 1, np.nan),
    _quantile_row("nanpercentile", 100, np.nan),
    Row("ptp", lambda d: Call(x := d.array(kinds="fib"), **_axes(d, x)), bad=[_BAD_AXIS, _NO_DATA]),
    Row(
        "average",
        _average,
        bad=[
            Bad(Call(_MATRIX, weights=_THREE), TypeError, "no axis"),
            Bad(Call(_MATRIX, 0, _THREE), ValueError, r"got \(3,\) for axis 0"),
        ],
    ),
    Row(
        "cov",
        _cov,
        bad=[
            *_BAD_DATA,
            Bad(Call(_MATRIX, ddof=0.5), ValueError, "ddof must be an integer"),
            Bad(Call(_MATRIX, fweights=_THREE / 2), TypeError, "fweights must be integers"),
            Bad(Call(_MATRIX, aweights=-_THREE), ValueError, "cannot be negative"),
            Bad(Call(_MATRIX, aweights=np.ones(2)), RuntimeError, "each of 3 samples"),
        ],
    ),
    Row("corrcoef", lambda d: _observations(d, "fc")[0], bad=_BAD_DATA),
    Row("histogram", _histogram(True), bad=_BAD_BINS),
    Row("histogram_bin_edges", _histogram(False), bad=_BAD_BINS),
    Row(
        "bincount",
        _bincount,
        bad=[
            Bad(Call(_THREE), TypeError, "must hold integers"),
            Bad(Call(np.array([1, -1])), ValueError, "negative"),
            Bad(Call(np.ones((2, 2), int)), ValueError, "1-d"),
            Bad(Call(np.ones(2, int), _THREE), ValueError, "shape of x"),
        ],
    ),
]
