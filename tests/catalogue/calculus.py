"""Rows for calculus on samples, polynomials, clipping and special functions."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._cases.functions import FUNCTIONS, scipy_special
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row

_MATRIX, _THREE = np.arange(6.0).reshape(2, 3), np.arange(3.0)
_BAD_AXIS = Bad(Call(_MATRIX, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds")


_BAD_SEQUENCES = [
    Bad(Call(_MATRIX, _THREE), ValueError, "two 1-d tensors"),
    Bad(Call(_THREE, np.ones(0)), ValueError, "not empty"),
    Bad(Call(_THREE, _THREE, "wide"), ValueError, "mode must be"),
]
_NO_AXIS = [Bad(Call(_MATRIX), ValueError, "needs an axis"), _BAD_AXIS]
_NOT_REAL = [Bad(Call(_THREE + 1j), TypeError, "not supported")]


ROWS = [
    Row("diff", bad=[_BAD_AXIS, Bad(Call(_THREE, -1), ValueError, "n >= 0")]),
    Row("ediff1d", bad=[Bad(Call(np.arange(3), 0.5), TypeError, "cannot cast float64 to int64")]),
    Row(
        "gradient",
        bad=[
            Bad(Call(_MATRIX, 1, 2, 3), TypeError, "each of 2 axes"),
            Bad(Call(_THREE, np.ones(2)), ValueError, "3 coordinates"),
            Bad(Call(_MATRIX, edge_order=2), ValueError, "at least 3 samples"),
            Bad(Call(_THREE, edge_order=3), ValueError, "1 or 2"),
        ],
    ),
    Row("trapezoid", bad=[_BAD_AXIS, Bad(Call(_THREE, np.ones(5)), ValueError, "must broadcast")]),
    Row(
        "interp",
        bad=[
            Bad(Call(_THREE, _THREE, np.ones(2)), ValueError, "of one length"),
            Bad(Call(_THREE + 1j, _THREE, _THREE), TypeError, "must be real"),
            Bad(Call(_THREE, _THREE, _THREE, period=0), ValueError, "must not be zero"),
        ],
    ),
    Row("cumulative_sum", bad=_NO_AXIS),
    Row("cumulative_prod", bad=_NO_AXIS),
    Row("unwrap", bad=[_BAD_AXIS]),
    Row("polyval", bad=[Bad(Call(2.0, _THREE), TypeError, "sequence of coefficients")]),
    Row("convolve", bad=_BAD_SEQUENCES),
    Row("correlate", bad=_BAD_SEQUENCES),
    Row("clip", bad=[Bad(Call(_THREE, 0, max=1), ValueError, "give one pair")]),
    Row("logsumexp", reference=scipy_special("logsumexp"), bad=[_BAD_AXIS]),
    Row("erf", reference=scipy_special("erf")),
    Row("gammaln", reference=scipy_special("gammaln"), bad=_NOT_REAL),
    Row("ldexp", bad=[Bad(Call(_THREE, _THREE), TypeError, "not supported")]),
    Row("frexp", bad=_NOT_REAL),
    Row("modf", bad=_NOT_REAL),
    *(Row(name, reference=function) for name, function in FUNCTIONS.items() if name.startswith("scipy.")),
]
