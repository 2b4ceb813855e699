"""Rows for statistics, quantiles and the reductions that skip NaN."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row

_MATRIX, _THREE = np.arange(6.0).reshape(2, 3), np.ones(3)
_BAD_AXIS = Bad(Call(_MATRIX, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds")


def _quantile_row(name: str, whole: int) -> Row:
    bad = [
        Bad(Call(_THREE, whole + 1), ValueError, rf"{name}: q must be in the range \[0, {whole}\]"),
        Bad(Call(_THREE, np.array([np.nan])), ValueError, "q must be in the range"),
        Bad(Call(_THREE, 0.5, method="cubic"), ValueError, "method must be one of"),
        Bad(Call(_THREE + 1j, 0.5), TypeError, "real numbers"),
        Bad(Call(_THREE, 0.5, weights=_THREE), ValueError, "weights need method='inverted_cdf'"),
        Bad(Call(_THREE, 0.5, weights=-_THREE, method="inverted_cdf"), ValueError, "not negative"),
    ]
    return Row(name, bad=bad)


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
    Row("nansum", bad=[_BAD_AXIS]),
    Row("nanprod", bad=[_BAD_AXIS]),
    Row("nanmean", bad=[_BAD_AXIS, _INTEGER_RESULT]),
    Row("nanvar", bad=[_BAD_AXIS, _INTEGER_RESULT]),
    Row("nanstd", bad=[_BAD_AXIS, _INTEGER_RESULT]),
    *(Row(name, bad=[_BAD_AXIS, _NO_DATA]) for name in ("nanmax", "nanmin")),
    *(Row(name, bad=[_ALL_NAN]) for name in ("nanargmax", "nanargmin")),
    Row("nancumsum", bad=[_BAD_AXIS]),
    Row("nancumprod", bad=[_BAD_AXIS]),
    *(Row(name, bad=_MISMATCH) for name in ("isclose", "allclose")),
    Row("median", bad=[_BAD_AXIS]),
    Row("nanmedian", bad=[_BAD_AXIS]),
    _quantile_row("quantile", 1),
    _quantile_row("percentile", 100),
    _quantile_row("nanquantile", 1),
    _quantile_row("nanpercentile", 100),
    Row("ptp", bad=[_BAD_AXIS, _NO_DATA]),
    Row(
        "average",
        bad=[
            Bad(Call(_MATRIX, weights=_THREE), TypeError, "no axis"),
            Bad(Call(_MATRIX, 0, _THREE), ValueError, r"got \(3,\) for axis 0"),
        ],
    ),
    Row(
        "cov",
        bad=[
            *_BAD_DATA,
            Bad(Call(_MATRIX, ddof=0.5), ValueError, "ddof must be an integer"),
            Bad(Call(_MATRIX, fweights=_THREE / 2), TypeError, "fweights must be integers"),
            Bad(Call(_MATRIX, aweights=-_THREE), ValueError, "cannot be negative"),
            Bad(Call(_MATRIX, aweights=np.ones(2)), RuntimeError, "each of 3 samples"),
        ],
    ),
    Row("corrcoef", bad=_BAD_DATA),
    Row("histogram", bad=_BAD_BINS),
    Row("histogram_bin_edges", bad=_BAD_BINS),
    Row(
        "bincount",
        bad=[
            Bad(Call(_THREE), TypeError, "must hold integers"),
            Bad(Call(np.array([1, -1])), ValueError, "negative"),
            Bad(Call(np.ones((2, 2), int)), ValueError, "1-d"),
            Bad(Call(np.ones(2, int), _THREE), ValueError, "shape of x"),
        ],
    ),
]
