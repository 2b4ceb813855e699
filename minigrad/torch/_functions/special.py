"""`torch.special`, and those of its functions that are also in `torch`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import COMPLEXES
from minigrad._ops import _special
from minigrad._ops._probability import gammainc, gammaincc, i0e, i1e, ndtri, over_x, scipy_op
from minigrad.nn import functional as F
from minigrad.torch._functions.pointwise import binary, clamp, in_float32, of_floats
from minigrad.torch._functions.table import Native, define, define_all
from minigrad.torch._promotion import cast, floating, promote

_ROOT_TWO_PI, _ROOT_PI = math.sqrt(2 * math.pi), math.sqrt(math.pi)


_i0: Any = scipy_op("i0", x=lambda g, x: g * _i1(x))
_i1: Any = scipy_op("i1", x=lambda g, x, out: g * (_i0(x) - over_x(out, x)))
_log_ndtr = scipy_op("log_ndtr", x=lambda g, x, out: g * np.exp(-x * x / 2 - out) / _ROOT_TWO_PI)
_erfcx = scipy_op("erfcx", x=lambda g, x, out: g * (2 * x * out - 2 / _ROOT_PI))
_entr = scipy_op("entr", x=lambda g, x: -g * (1 + np.log(x)))


def _x_times(logarithm: Any) -> Any:
    """`x * logarithm(y)`, and 0 where `x` is, unless `y` is NaN."""

    def call(input: Native, other: Native) -> Native:
        x, y = promote(input, other, to_float=True)
        factor = logarithm(y)
        return x * mg.where((x == 0) & (y == y) & ~mg.isfinite(factor), cast(0, factor.dtype), factor)

    return call


def _lgamma(input: Native) -> Native:
    x = floating(input)
    return mg.gammaln(mg.where(x == -math.inf, cast(math.inf, x.dtype), x))  # SciPy's is -inf there


@define("sigmoid sigmoid_ torch.sigmoid_ special.expit")
def sigmoid(input: Native) -> Native:
    return 1 / (1 + mg.exp(-input)) if input.dtype in COMPLEXES else F.sigmoid(floating(input))


@define("logit logit_ special.logit")
def logit(input: Native, eps: float | None = None) -> Native:
    x = floating(input)
    return _special._logit(x if eps is None else clamp(x, eps, 1 - eps))


@define("special.polygamma torch.polygamma")
def polygamma(n: int, input: Native) -> Native:
    if n < 0:
        raise ValueError(f"polygamma: n must not be negative, got {n}")
    return _special._polygamma.apply(floating(input), order=n) if n else _special._digamma(floating(input))


def _multigammaln(input: Native, p: int) -> Native:
    halves = mg.arange(p, dtype=input.dtype, device=input.device) / 2
    return _lgamma(input[..., None] - halves).sum(-1) + p * (p - 1) * math.log(math.pi) / 4


define_all({
    "erf erf_ special.erf": of_floats(mg.erf),
    "erfc erfc_ special.erfc": of_floats(_special._erfc),
    "erfinv erfinv_ special.erfinv": of_floats(_special._erfinv),
    "lgamma lgamma_ special.gammaln": _lgamma,
    "digamma digamma_ special.digamma special.psi": of_floats(_special._digamma),
    "Tensor.polygamma polygamma_": lambda input, n: polygamma(n, input),
    "mvlgamma mvlgamma_ special.multigammaln": in_float32(_multigammaln),
    "xlogy xlogy_ special.xlogy": _x_times(mg.log),
    "special.xlog1py": _x_times(mg.log1p),
    "igamma igamma_ special.gammainc": binary(gammainc, to_float=True),
    "igammac igammac_ special.gammaincc": binary(gammaincc, to_float=True),
    "i0 i0_ special.i0": of_floats(_i0),
    "special.i1": of_floats(_i1),
    "special.i0e": of_floats(i0e),
    "special.i1e": of_floats(i1e),
    "special.ndtr": of_floats(_special._ndtr),
    "special.ndtri": of_floats(ndtri),
    "special.log_ndtr": of_floats(_log_ndtr),
    "special.erfcx": of_floats(_erfcx),
    "special.entr": of_floats(_entr),
})  # fmt: skip
