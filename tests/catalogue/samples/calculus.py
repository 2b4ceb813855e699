"""Samplers for calculus on samples, polynomials, clipping and special functions."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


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


def _between(kinds: str, low: float, high: float, count: int = 1) -> Case:
    return lambda d: Call(*(d.array(shape, kinds, low, high) for shape in d.broadcastable(count)))


SAMPLES: dict[str, Case] = {
    "diff": _diff,
    "ediff1d": _ediff1d,
    "gradient": _gradient,
    "trapezoid": _trapezoid,
    "interp": _interp,
    "cumulative_sum": _cumulative,
    "cumulative_prod": _cumulative,
    "unwrap": _unwrap,
    "polyval": lambda d: Call(d.array((d.size(0, 4, 5),), "fci"), d.array(kinds="fci")),
    "convolve": _sequences,
    "correlate": _sequences,
    "clip": _clip,
    "logsumexp": _logsumexp,
    "erf": lambda d: Call(d.array(kinds="fci")),
    "gammaln": lambda d: Call(d.array(None, "fi", *d.choice((0.2, 6), (-2.8, -2.2)))),
    "sinc": lambda d: Call(d.array()),
    "ldexp": lambda d: Call(
        *(d.array(shape, kinds) for shape, kinds in zip(d.broadcastable(2), "fi", strict=True))
    ),
    "frexp": lambda d: Call(d.array(kinds="fi")),
    "modf": lambda d: Call(d.array(kinds="fi")),
    **{f"scipy.special.{name}": _between("fc", -2, 2) for name in ("erfc", "ndtr")},
    **{f"scipy.special.{name}": _between("f", -4, 4) for name in ("expit", "log_expit")},
    **{f"scipy.special.{name}": _between("f", 0.1, 0.9) for name in ("erfinv", "logit")},
    **{f"scipy.special.{name}": _between("fc", 0.3, 4) for name in ("gamma", "digamma")},
    "scipy.special.xlogy": _between("fc", 0.3, 3, count=2),
}
