"""Special functions. SciPy computes them on the CPU and `cupyx` on a GPU, each imported on first use."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dispatch import Placeholder
from minigrad._base.dtypes import HALVES, Array, accumulator, as_dtype
from minigrad._base.interrupts import import_module
from minigrad._base.large_arrays import LARGE, by_rows
from minigrad._core import overflow
from minigrad._core.accumulate import Selected, select
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._cumulative import widest
from minigrad._ops._exponential import sigmoid
from minigrad._ops._promotion import inexact, promoted
from minigrad._ops._range import in_range
from minigrad._ops._ufunc import Ufunc

__all__ = ["erf", "gammaln", "sinc"]


class _Deferred:
    """One of SciPy's ufuncs, on either device and keeping 16-bit dtypes."""

    def __init__(self, name: str, nin: int) -> None:
        self.__name__, self.nin = name, nin

    def __call__(
        self, *operands: Array, out: Array = None, dtype: Any = None, casting: Any = "same_kind"
    ) -> Array:
        function = getattr(import_module("scipy.special"), self.__name__)
        if isinstance(operands[0], Placeholder) and out is dtype is None:
            return function(*operands)
        if any(map(is_gpu_array, (*operands, out))):
            function = functools.partial(import_module("minigrad._ops._gpu_ufuncs").call, function)
        wanted = promoted(*operands) if dtype is None else as_dtype(dtype)
        options = {"casting": casting} | ({} if dtype is None else {"dtype": accumulator(wanted)})
        operands = tuple(widen(x) if hasattr(x, "dtype") else x for x in operands)
        if out is None and wanted not in HALVES and _may_be_shared(operands):
            return by_rows(functools.partial(function, **options), *operands)
        if wanted not in HALVES:
            return function(*operands, out=out, **options)
        result = function(*operands, **options).astype(wanted)
        if out is not None:
            np.copyto(out, result, casting)
        return result


def _may_be_shared(operands: tuple[Array, ...]) -> bool:
    """Whether threads may each take some rows. SciPy's settings for errors hold in only one thread."""
    if not all(type(x) is np.ndarray and x.size >= LARGE and x.shape == operands[0].shape for x in operands):
        return False
    return all(
        how == "ignore" for kind, how in sys.modules["scipy.special"].geterr().items() if kind != "memory"
    )


_BY_SCIPY_NAME: dict[str, Ufunc] = {}


def _special(name: str, doc: str, nin: int = 1) -> Ufunc:
    return _BY_SCIPY_NAME.setdefault(name, Ufunc(_Deferred(name, nin), doc, "full"))


def from_scipy(ufunc: np.ufunc) -> Ufunc | None:
    """minigrad's version of a ufunc in `scipy.special`, if it has one."""
    name = ufunc.__name__
    return (
        _BY_SCIPY_NAME.get(name) if getattr(sys.modules.get("scipy.special"), name, None) is ufunc else None
    )


erf = _special("erf", "The error function.")
_erfc = _special("erfc", "`1 - erf(x)`, accurate for large `x`.")
_erfinv = _special("erfinv", "The inverse of `erf`.")
_ndtr = _special("ndtr", "The standard normal distribution function.")
_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _gaussian(x: Array, rate: float) -> Array:
    wide = widen(x)
    return np.exp(wide * wide * -rate)


erf.gradient("x")(lambda g, x: g * (_gaussian(x, 1) / _HALF_ROOT_PI))
_erfc.gradient("x")(lambda g, x: g * (_gaussian(x, 1) / -_HALF_ROOT_PI))
_erfinv.gradient("x")(lambda g, out: g * (_HALF_ROOT_PI / _gaussian(out, 1)))
_ndtr.gradient("x")(lambda g, x: g * (_gaussian(x, 0.5) / math.sqrt(2 * math.pi)))

_expit = _special("expit", "`1 / (1 + exp(-x))`.")
_log_expit = _special("log_expit", "`log(expit(x))`, accurate far from 0.")
_logit = _special("logit", "The inverse of `expit`.")
_expit.gradient("x")(lambda g, x: g * (sigmoid(x) * sigmoid(-x)))
_log_expit.gradient("x")(lambda g, x: g * sigmoid(-x))
_logit.gradient("x")(lambda g, x: g / x / (1 - x))

_xlogy = _special("xlogy", "`x1 * log(x2)`, and 0 where `x1` is.", nin=2)


def _unless_defined_away(slope: Array, x1: Array, x2: Array) -> Selected:
    """Where only the convention for `x1 == 0` gives xlogy a value, it has no slope."""
    everywhere = np.ones_like(slope, bool)
    return select(everywhere & ((x1 != 0) | (x2.real > 0) | (x2.imag != 0)), slope)


_xlogy.gradient("x1")(lambda g, x1, x2: _unless_defined_away(g * np.log(x2), x1, x2))
_xlogy.gradient("x2")(lambda g, x1, x2: _unless_defined_away(g * np.divide(x1, x2), x1, x2))

gammaln = _special("gammaln", "The logarithm of the magnitude of the gamma function.")
_gamma = _special("gamma", "The gamma function.")
_digamma = _special("psi", "The derivative of `gammaln`.")

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _cotangent_derivative(x: Array, order: int) -> Array:
    """A derivative of `pi * cot(pi * x)`. Each is a polynomial in the cotangent, as cot' = -1 - cot**2."""
    coefficients = np.array([1.0, 0.0])
    for _ in range(order):
        coefficients = np.convolve(np.polyder(coefficients), [-np.pi, 0, -np.pi])
    cotangent = 1 / np.tan(np.pi * (x - np.rint(x.real)))
    total, *rest = coefficients.tolist()
    for coefficient in rest:
        total = total * cotangent + coefficient
    return np.pi * total


@op(amp="full", pattern="elementwise")
def _polygamma(x: Array, *, order: int) -> Array:
    """A derivative of digamma, from the first on. SciPy's is real only, and slow far below 0."""
    return by_rows(functools.partial(_polygamma_series, order=order), x)


@np.errstate(all="ignore")
def _polygamma_series(x: Array, order: int) -> Array:
    wide = cast(widen(x), widest(x.dtype))
    reflected = wide.real < 0
    z = np.where(reflected, 1 - wide, wide)
    # The sum over k of (z + k) ** -(order + 1): some terms one by one, and Euler-Maclaurin for the rest.
    steps = 12 + order
    total = sum((1 / (z + k)) ** (order + 1) for k in range(steps))
    r = 1 / (z + steps)
    tail = sum(b * math.comb(k + order - 1, k) * r**k for k, b in _BERNOULLI.items())
    total = (total + r**order * ((1 + tail) / order + r / 2)) * float(math.factorial(order))
    direct = total if order % 2 else -total
    return cast(np.where(reflected, -total - _cotangent_derivative(wide, order), direct), x.dtype)


def _psi(x: Array) -> Array:
    """Digamma for rules: raw arrays stay raw, which calling the ufunc would not allow."""
    return Op.__call__(_digamma, widen(x))


gammaln.gradient("x")(lambda g, x: g * _psi(x))
_gamma.gradient("x")(lambda g, x, out: g * (out * _psi(x)))
_digamma.gradient("x")(lambda g, x: g * _polygamma(widen(x), order=1))
_polygamma.gradient("x")(lambda g, x, order: g * _polygamma(x, order=order + 1))


def _sinc_derivative(y: Array, order: int) -> Array:
    """A derivative of `sin(y) / y`: its Taylor series near 0, where the closed form cancels."""
    waves = (np.sin(y), np.cos(y))
    far = waves[0] / y
    for n in range(1, order + 1):  # from differentiating y * f(y) = sin(y) n times
        far = ((-1) ** (n // 2) * waves[n % 2] - n * far) / y
    near, term = 0, y if order % 2 else 1
    for power in range(order % 2, 22 + 2 * order, 2):
        near = near + term * ((-1) ** ((power + order) // 2) / (power + order + 1))
        term = term * y * y / ((power + 1) * (power + 2))
    return np.where(abs(y) < 1 + order / 2, near, far)


def _sinc_of_huge(x: Array) -> Array:
    """Where `pi * x` would overflow, `x` is an integer."""
    huge = np.isfinite(x) & (abs(x.real) > np.finfo(x.dtype).max / 4)
    # CuPy's sinc is 1 at NaN.
    return np.where(huge, 0, np.where(np.isnan(x), x, np.sinc(np.where(huge, 0, x))))


@op(amp="full", pattern="elementwise")
def _sinc(x: Array, *, order: int) -> Array:
    dtype = inexact(x.dtype)
    if order == 0:
        return cast(in_range(cast(x, accumulator(dtype)), np.sinc, _sinc_of_huge), dtype)

    @np.errstate(all="ignore")
    def derivative(x: Array) -> Array:
        return cast(_sinc_derivative(np.pi * cast(widen(x), widest(dtype)), order) * np.pi**order, dtype)

    return by_rows(derivative, x)


_sinc.gradient("x")(lambda g, x, order: g * _sinc(x, order=order + 1))


def sinc(x: ArrayLike) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    return _sinc.apply(as_tensor(x, "sinc"), order=0)


overflow.OVERFLOWING.add(_gamma)
overflow.STEEP.add(_gamma)
overflow.FLATTENING.update((_expit, _log_expit, erf, _erfc, _ndtr))
