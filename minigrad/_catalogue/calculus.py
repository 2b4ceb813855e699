"""Rows for calculus on samples, polynomials, clipping and special functions."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._catalogue.row import Bad, Call, Draw, Row

_MATRIX, _THREE = np.arange(6.0).reshape(2, 3), np.arange(3.0)
_BAD_AXIS = Bad(Call(_MATRIX, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds")


def _rising(d: Draw, count: int) -> Array:
    """Coordinates from about -1.5, with no two close together."""
    steps = d.array((count,), "f", 0.5, 1)
    return (steps.cumsum() * 3 / max(count, 3) - 2).astype(steps.dtype)


def _diff(d: Draw) -> Call:
    x = d.array()
    axis = d.axis(x.ndim) if x.ndim else -1
    edge = tuple(2 if i == axis % x.ndim else n for i, n in enumerate(x.shape))
    ends = {name: d.choice(0, d.array(edge), d.array(())) for name in ("prepend", "append") if d.flag()}
    return Call(x, d.choice(1, 2, 0, 3), axis, **ends)


def _ediff1d(d: Draw) -> Call:
    ends = {name: d.choice(1, d.array((2, 1), "fi")) for name in ("to_end", "to_begin") if d.flag()}
    return Call(d.array(kinds="fci"), **ends)


def _gradient(d: Draw) -> Call:
    f = d.array(d.shape(0, 3, 2), "fci")
    axis = d.choice(d.axis(f.ndim, multiple=True, allow_none=True), None)
    sizes = f.shape if axis is None else [f.shape[i] for i in np.ravel(axis)]
    each = [d.choice(_rising(d, n), 0.5, d.array((), "f", 1, 2)) for n in sizes]
    return Call(f, *d.choice([], [2], each, each), axis=axis, edge_order=d.choice(1, 2))


def _trapezoid(d: Draw) -> Call:
    y = d.array(d.shape(1), "fci", 0, 3)
    axis = d.axis(y.ndim)
    name, value = d.choice(
        ("dx", 0.5),
        ("dx", d.array((), "f")),
        ("x", d.array((y.shape[axis],), "f")),
        ("x", d.array(y.shape, "fc")),
    )
    return Call(y, axis=axis, **{name: value})


def _interp(d: Draw) -> Call:
    count = d.size(1, 5)
    options = d.choice(
        {}, {"left": 3.0}, {"left": d.array((), "f"), "right": d.array((), "f")}, {"period": 2.7}
    )
    return Call(d.array(kinds="fi"), _rising(d, count), d.array((count,), "fci"), **options)


def _cumulative(d: Draw) -> Call:
    x = d.array(None, "fcib", 0.8, 1.2)
    return Call(x, axis=d.axis(x.ndim, allow_none=True), include_initial=d.flag())


def _unwrap(d: Draw) -> Call:
    p = d.array(d.shape(1), "fi", -9, 9)
    options = d.choice({}, {"period": 4}, {"period": d.array((), "f", 2, 3)}, {"discont": 5})
    return Call(p, axis=d.axis(p.ndim), **options)


def _sequences(d: Draw) -> Call:
    a, v = d.array((d.size(0, 9, 10**6),)), d.array((d.size(0, 4, 16),))
    return Call(*d.choice((a, v), (v, a)), **d.choice({}, *({"mode": m} for m in ("same", "full", "valid"))))


def _clip(d: Draw) -> Call:
    shapes = d.broadcastable(3)
    low = d.choice(-0.5, None, -1, d.array(shapes[1], "fi", -2, 0.5))
    high = d.choice(0.5, None, 300, d.array(shapes[2], "fi", -0.5, 2))
    x = d.array(shapes[0], "fi")
    return Call(x, min=low, max=high) if d.flag() else Call(x, low, high)


def _logsumexp(d: Draw) -> Call:
    a = d.array(d.shape(1, 3, 1), "fci", -1, 1)
    b = d.array(d.broadcastable(1, a.shape)[0], "f", 0.5, 2) if d.flag() else None
    return Call(a, d.axis(a.ndim, multiple=True, allow_none=True), b, d.flag())


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)


def _through_scipy(name: str, kinds: str, low: float, high: float, count: int = 1) -> Row:
    """A function that is reached only by calling SciPy's on a tensor."""
    return Row(
        f"scipy.special.{name}",
        lambda d: Call(*(d.array(s, kinds, low, high) for s in d.broadcastable(count))),
        _scipy(name),
        _scipy(name),
    )


_BAD_SEQUENCES = [
    Bad(Call(_MATRIX, _THREE), ValueError, "two 1-d tensors"),
    Bad(Call(_THREE, np.ones(0)), ValueError, "not empty"),
    Bad(Call(_THREE, _THREE, "wide"), ValueError, "mode must be"),
]
_NO_AXIS = [Bad(Call(_MATRIX), ValueError, "needs an axis"), _BAD_AXIS]
_NOT_REAL = [Bad(Call(_THREE + 1j), TypeError, "not supported")]

ROWS = [
    Row("diff", _diff, bad=[_BAD_AXIS, Bad(Call(_THREE, -1), ValueError, "n >= 0")]),
    Row("ediff1d", _ediff1d, bad=[Bad(Call(np.arange(3), 0.5), TypeError, "cannot cast float64 to int64")]),
    Row(
        "gradient",
        _gradient,
        bad=[
            Bad(Call(_MATRIX, 1, 2, 3), TypeError, "each of 2 axes"),
            Bad(Call(_THREE, np.ones(2)), ValueError, "3 coordinates"),
            Bad(Call(_MATRIX, edge_order=2), ValueError, "at least 3 samples"),
            Bad(Call(_THREE, edge_order=3), ValueError, "1 or 2"),
        ],
    ),
    Row(
        "trapezoid", _trapezoid, bad=[_BAD_AXIS, Bad(Call(_THREE, np.ones(5)), ValueError, "must broadcast")]
    ),
    Row(
        "interp",
        _interp,
        bad=[
            Bad(Call(_THREE, _THREE, np.ones(2)), ValueError, "of one length"),
            Bad(Call(_THREE + 1j, _THREE, _THREE), TypeError, "must be real"),
            Bad(Call(_THREE, _THREE, _THREE, period=0), ValueError, "must not be zero"),
        ],
    ),
    Row("cumulative_sum", _cumulative, bad=_NO_AXIS),
    Row("cumulative_prod", _cumulative, bad=_NO_AXIS),
    Row("unwrap", _unwrap, bad=[_BAD_AXIS]),
    Row(
        "polyval",
        lambda d: Call(d.array((d.size(0, 4, 5),), "fci"), d.array(kinds="fci")),
        bad=[Bad(Call(2.0, _THREE), TypeError, "sequence of coefficients")],
    ),
    Row("convolve", _sequences, bad=_BAD_SEQUENCES),
    Row("correlate", _sequences, bad=_BAD_SEQUENCES),
    Row("clip", _clip, bad=[Bad(Call(_THREE, 0, max=1), ValueError, "give one pair")]),
    Row("logsumexp", _logsumexp, _scipy("logsumexp"), bad=[_BAD_AXIS]),
    Row("erf", lambda d: Call(d.array(kinds="fci")), _scipy("erf")),
    Row(
        "gammaln",
        lambda d: Call(d.array(None, "fi", *d.choice((0.2, 6), (-2.8, -2.2)))),
        _scipy("gammaln"),
        bad=_NOT_REAL,
    ),
    Row("sinc", lambda d: Call(d.array())),
    Row(
        "ldexp",
        lambda d: Call(
            *(d.array(shape, kinds) for shape, kinds in zip(d.broadcastable(2), "fi", strict=True))
        ),
        bad=[Bad(Call(_THREE, _THREE), TypeError, "not supported")],
    ),
    Row("frexp", lambda d: Call(d.array(kinds="fi")), bad=_NOT_REAL),
    Row("modf", lambda d: Call(d.array(kinds="fi")), bad=_NOT_REAL),
    *(_through_scipy(name, "fc", -2, 2) for name in ("erfc", "ndtr")),
    *(_through_scipy(name, "f", -4, 4) for name in ("expit", "log_expit")),
    *(_through_scipy(name, "f", 0.1, 0.9) for name in ("erfinv", "logit")),
    *(_through_scipy(name, "fc", 0.3, 4) for name in ("gamma", "digamma")),
    _through_scipy("xlogy", "fc", 0.3, 3, count=2),
]
