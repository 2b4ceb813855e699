"""Every activation's kernels, and the inputs on which both devices' are held to the float64 references."""

import functools

import numpy as np

import minigrad.nn  # noqa: F401  (defines the references)
from minigrad._base import dispatch
from minigrad._base.dtypes import accumulator, finfo

PLAIN = "relu hardsigmoid hardswish sigmoid gelu gelu_tanh silu logsigmoid mish softsign tanhshrink"
WITH_OPTIONS = [
    *(("leaky_relu", {"slope": slope}) for slope in (0.25, 0.0, -2.0)),
    ("hardtanh", {"low": -0.5, "high": 2.0}),
    ("threshold", {"threshold": 0.5, "value": -7.0}),
    ("softplus", {"beta": 2.0, "threshold": 4.0}),
    ("softplus", {"beta": -0.5, "threshold": np.inf}),
    *((name, {"slope": 1.5, "depth": 0.75, "width": 2.0}) for name in ("elu", "celu", "selu")),
]
CASES = [
    *(
        (name + suffix, options)
        for name, options in [*((name, {}) for name in PLAIN.split()), *WITH_OPTIONS]
        for suffix in ("", "_backward")
    ),
    *((name, {"lambd": 0.5}) for name in ("hardshrink", "softshrink", "shrink_backward")),
    ("tanh_backward", {}),
]
# Where the slope of a gated activation crosses zero, its two terms cancel.
CROSSING = ("gelu_backward", "gelu_tanh_backward", "silu_backward", "mish_backward")


@functools.cache
def points(dtype, count):
    """Corners, limits, and `count` values each of ordinary size and from far in the tails to close to 0."""
    rng = np.random.default_rng(0)
    sizes = [0, 0.5, 1, 2, 3, np.inf, np.nan, float(finfo(dtype).max), 1e4]
    sizes += [*rng.uniform(0, 6, count), *np.geomspace(1e-4, 800, count)]
    x = np.concatenate([sizes, np.negative(sizes)]).astype(dtype)
    return rng.uniform(0.5, 2, len(x)).astype(dtype), x


def inputs(name, dtype, count):
    return points(np.dtype(dtype), count)[0 if name.endswith("_backward") else 1 :]


def expected(name, options, arrays):
    with dispatch.settings(kernels=False), np.errstate(all="ignore"):
        return dispatch.references[name](*(x.astype(np.float64) for x in arrays), **options)


def assert_accurate(name, got, want, x, ulps=6):
    """Right to `ulps` of the arithmetic at each value, however small, and then rounded once for storage."""
    assert (got.shape, got.dtype) == (x.shape, x.dtype)
    stored, wide = finfo(x.dtype), finfo(accumulator(x.dtype))
    with np.errstate(all="ignore"):
        size, slack = np.abs(np.nan_to_num(x.astype(np.float64)).clip(-40, 40)), np.abs(want)
        # These round the argument of an exponential. For GELU it is the float64 reference that does.
        if name.startswith("gelu_tanh"):
            slack = slack * (1 + size + size**3 / 20)
        elif name.startswith("gelu") and (ulps > 6 or x.dtype == np.float64):
            slack = slack * (1 + size**2 / 4)
        if name in CROSSING or name.startswith(("hardswish", "hardsigmoid")):
            slack = slack + (size < 4) * 0.25
        if name == "tanhshrink":
            slack = slack + (size >= 1) * 0.5
        # A gate may underflow before it is multiplied by x.
        allowed = ulps * float(wide.eps) * slack + 1000 * float(wide.tiny)
        if stored.bits == 16:
            allowed += float(stored.eps) / 2 * np.abs(want) + float(stored.smallest_subnormal)
        got, rounded = got.astype(np.float64), want.astype(x.dtype).astype(np.float64)
        close = np.isfinite(want) & (np.abs(got - want) <= allowed)
        wrong = ~(close | (got == rounded) | (np.isnan(got) & np.isnan(want)))
    assert not wrong.any(), f"{name}({x[wrong][:3]}) gave {got[wrong][:3]}, not {want[wrong][:3]}"
