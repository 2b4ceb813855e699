"""Arithmetic, comparisons and the other functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT32, FLOAT64, HALVES, finfo
from minigrad._core.operands import is_tracked
from minigrad.nn import functional as F
from minigrad.torch._dtypes import BOOL, COMPLEX128, complex_of
from minigrad.torch._functions.table import Native, define, define_all, named, number
from minigrad.torch._promotion import (
    cast,
    floating,
    inexact,
    promote,
    result_type,
    together,
    widened,
)

_Binary = Callable[[Native, Native], Native]


def _alike(x: Native, y: Native) -> bool:
    """Whether neither has to be cast, nor moved as a 0-d tensor may be."""
    return x.dtype is y.dtype and bool((x.shape and y.shape) or x.device is y.device)


def binary(function: Any, *, to_float: bool = False, compares: bool = False) -> _Binary:
    """`function` of two operands in their common dtype."""
    function = getattr(function, "plain_call", function)

    def call(input: Native, other: Native) -> Native:
        x, y = (input, other) if isinstance(input, mg.Tensor) else (other, input)
        if (
            isinstance(x, mg.Tensor)
            and ((dtype := x.dtype) is FLOAT32 or dtype is FLOAT64)
            and (type(y) in (float, int) or (isinstance(y, mg.Tensor) and _alike(x, y)))
        ):
            return function(input, other)
        dtype = result_type(input, other)
        dtype = inexact(dtype) if to_float else dtype
        # A number must not be rounded to 16 bits before it is used: 1e5 would be inf.
        exact = dtype in HALVES and not compares and any(getattr(v, "dtype", 0) != dtype for v in (x, y))
        result = function(*(cast(v, FLOAT32 if exact else dtype) for v in together(input, other)))
        return cast(result, dtype) if exact else result

    return call


def of_floats(function: Callable[[Native], Native]) -> Callable[[Native], Native]:
    """`function`, of integers and booleans as the default float."""
    return lambda input: function(floating(input))


def in_float32(function: Callable[..., Native]) -> Callable[..., Native]:
    """A formula of several steps, rounded to 16 bits only at the end."""

    def call(input: Native, *args: Any, **kwargs: Any) -> Native:
        x = floating(input)
        return cast(function(widened(x), *args, **kwargs), x.dtype)

    return call


def _rounding(function: Callable[[Native], Native]) -> Callable[[Native], Native]:
    return lambda input: function(input) if input.dtype in DIFFERENTIABLE else input.copy()


def _logical(function: _Binary) -> _Binary:
    return lambda input, other: function(*together(cast(input, BOOL), cast(other, BOOL)))


def _dividing(function: _Binary) -> _Binary:
    def call(x: Native, y: Native) -> Native:
        on_host = getattr(y, "device", CPU) == "cpu"
        if getattr(y, "dtype", FLOAT32).kind in "iu" and on_host and np.size(x) and (y == 0).any():
            raise RuntimeError("ZeroDivisionError: integer division by zero; divide floats to get inf")
        return function(x, y)

    return binary(call)


def _truncated(x: Native, y: Native) -> Native:
    if getattr(x, "dtype", FLOAT32).kind in "iu":
        return mg.floor_divide(mg.subtract(x, mg.fmod(x, y)), y)
    return mg.trunc(mg.divide(x, y))


plus, minus, times = binary(mg.add), binary(mg.subtract), binary(mg.multiply)
true_divide, floor_divide = binary(mg.divide, to_float=True), _dividing(mg.floor_divide)
remainder, maximum, minimum = _dividing(mg.remainder), binary(mg.maximum), binary(mg.minimum)
_DIVISIONS = {None: true_divide, "floor": floor_divide, "trunc": _dividing(_truncated)}
_power = binary(mg.power)


def scaled(x: Native, factor: Any) -> Native:
    return x if type(factor) in (int, bool) and factor == 1 else times(x, factor)


def _scaled_operand(caller: str, input: Native, other: Native, alpha: Any) -> Native:
    if type(alpha) is int and alpha == 1:
        return other
    if (dtype := result_type(input, other)) not in DIFFERENTIABLE and isinstance(number(alpha), float):
        raise RuntimeError(f"{caller}: for tensors of {dtype}, alpha must be an integer, got {alpha}")
    if not isinstance(other, mg.Tensor):
        return bool(other and alpha) if dtype == BOOL else other * number(alpha)
    return times(cast(other, dtype), bool(alpha) if dtype == BOOL else alpha)


@define("add add_")
def add(input: Native, other: Native, *, alpha: Any = 1) -> Native:
    return plus(input, _scaled_operand("add", input, other, alpha))


@define("sub subtract sub_ subtract_")
def sub(input: Native, other: Native, *, alpha: Any = 1) -> Native:
    return minus(input, _scaled_operand("sub", input, other, alpha))


@define("div divide div_ divide_")
def div(input: Native, other: Native, *, rounding_mode: str | None = None) -> Native:
    if rounding_mode not in _DIVISIONS:
        raise ValueError(f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}")
    return _DIVISIONS[rounding_mode](input, other)


@define("pow pow_")
def power(input: Native, exponent: Native) -> Native:
    dtype = result_type(input, exponent)
    if not isinstance(exponent, mg.Tensor):
        if dtype in (FLOAT32, FLOAT64) and exponent in (2, 3, 0.5):
            x = cast(input, dtype)
            return mg.sqrt(x) if exponent == 0.5 else mg.square(x) if exponent == 2 else mg.square(x) * x
        if dtype == BOOL:
            return input | (not exponent)
        if dtype not in DIFFERENTIABLE and exponent < 0:
            raise RuntimeError("pow: integers have no negative powers; convert the tensor with .float()")
    elif dtype.kind == "i":  # a negative power is 0, but for those of 1 and -1
        x, y = promote(input, exponent)
        return mg.where((y < 0) & (mg.abs(x) != 1), dtype.type(0), mg.power(x, mg.where(y < 0, y & 1, y)))
    return _power(input, exponent)


@define("float_power float_power_")
def float_power(input: Native, exponent: Native) -> Native:
    dtype = COMPLEX128 if result_type(input, exponent) in COMPLEXES else FLOAT64
    return mg.power(*(cast(x, dtype) for x in together(input, exponent)))


@define("clamp clip clamp_ clip_ torch.clamp_ torch.clip_")
def clamp(input: Native, min: Native = None, max: Native = None) -> Native:
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    dtype = result_type(*(x for x in (input, min, max) if x is not None))
    if dtype.kind in "iu":  # a number that the dtype cannot hold limits nothing
        limits = np.iinfo(dtype)
        min, max = (np.clip(x, limits.min, limits.max).item() if type(x) is int else x for x in (min, max))
    x, low, high = (cast(each, dtype) for each in together(input, min, max))
    if not is_tracked((x, low, high)):
        return mg.clip(x, low, high)
    # An element on a bound gets all of the gradient, where `mg.clip` shares it.
    x = x if low is None else mg.where((x < low) | (low != low), low, x)
    return x if high is None else mg.where((x > high) | (high != high), high, x)


@define("round round_ special.round")
def round_to(input: Native, *, decimals: int = 0) -> Native:
    if input.dtype not in DIFFERENTIABLE and not decimals:
        return input.copy()
    return cast(mg.round(widened(input), decimals), input.dtype)


@define("lerp lerp_")
def lerp(input: Native, end: Native, weight: Native) -> Native:
    gap = minus(end, input)
    if not isinstance(weight, mg.Tensor):  # each end is exact
        return plus(input, times(gap, weight)) if abs(weight) < 0.5 else minus(end, times(gap, 1 - weight))
    return where(abs(weight) < 0.5, plus(input, times(gap, weight)), minus(end, times(gap, 1 - weight)))


@define("torch.where")
def where(condition: Native, input: Native = None, other: Native = None) -> Any:
    if input is None and other is None:
        return mg.nonzero(mg.atleast_1d(condition))
    if condition.dtype not in (BOOL, np.uint8):
        raise RuntimeError(f"where: the condition must be a boolean tensor, got {condition.dtype}")
    return mg.where(*together(condition, *promote(input, other)))


@define("nan_to_num nan_to_num_ torch.nan_to_num_")
def nan_to_num(input: Native, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Native:
    if input.dtype in COMPLEXES:
        return to_complex(*(nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)))
    if input.dtype not in DIFFERENTIABLE:
        return input.copy()
    largest = float(finfo(input.dtype).max)
    result = mg.where(input != input, cast(nan or 0.0, input.dtype), input)
    for sign, value in ((1, posinf), (-1, neginf)):
        replacement = cast(sign * largest if value is None else value, input.dtype)
        result = mg.where(input == sign * math.inf, replacement, result)
    return result


@define("torch.complex")
def to_complex(real: Native, imag: Native) -> Native:
    if real.dtype != imag.dtype or real.dtype not in (FLOAT32, FLOAT64):
        raise RuntimeError(
            f"complex: both parts must be float32 or float64, got {real.dtype} and {imag.dtype}"
        )
    if is_tracked((real, imag)) or real._storage.level or imag._storage.level:
        return real + imag * 1j
    result: Native = mg.empty(
        np.broadcast_shapes(real.shape, imag.shape), complex_of(real.dtype), device=real.device
    )
    result.real, result.imag = real, imag  # multiplying an infinite part would make the other NaN
    return result


@define("isclose")
def isclose(
    input: Native, other: Native, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Native:
    if input.dtype != other.dtype:
        raise RuntimeError(f"isclose: the dtypes must match, got {input.dtype} and {other.dtype}")
    x, y = together(widened(input), widened(other))
    return mg.isclose(x, y, rtol, atol, equal_nan)


@define("sign sign_")
def sign(input: Native) -> Native:
    if input.dtype == BOOL:
        return input.copy()
    if input.dtype in COMPLEXES:
        raise RuntimeError("sign: complex numbers have no sign; use torch.sgn")
    return mg.where(input != input, cast(0, input.dtype), mg.sign(input))


@define("angle")
def angle(input: Native) -> Native:
    if input.dtype in COMPLEXES:
        return mg.angle(input)
    x = floating(input)
    return mg.abs(mg.minimum(mg.sign(x), cast(0, x.dtype))) * cast(math.pi, x.dtype)


def _adding(combine: _Binary) -> Callable[..., Native]:
    def call(input: Native, tensor1: Native, tensor2: Native, *, value: Any = 1) -> Native:
        x, y, z = promote(input, tensor1, tensor2)
        value = value if x.dtype in DIFFERENTIABLE else int(value)
        return cast(plus(widened(x), combine(scaled(widened(y), value), widened(z))), x.dtype)

    return call


def _imag(input: Native) -> Native:
    if input.dtype not in COMPLEXES:
        raise RuntimeError(f"imag: a tensor of {input.dtype} has no imaginary part")
    return input.imag


_Frexp = named("frexp", "mantissa exponent")
_FLOAT_FUNCTIONS = (
    "acos arccos", "acosh arccosh", "asin arcsin", "asinh arcsinh", "atan arctan", "atanh arctanh", "cos",
    "cosh", "deg2rad", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "rad2deg", "reciprocal",
    "sin", "sinc", "sinh", "sqrt", "tan", "tanh",
)  # fmt: skip


def with_in_place(names: str) -> str:
    return " ".join(f"{name} {name}_" for name in names.split())


define_all({with_in_place(names): of_floats(getattr(mg, names.split()[0])) for names in _FLOAT_FUNCTIONS})

COMPARISONS = {
    name: binary(getattr(mg, function), compares=True)
    for name, function in {
        "eq": "equal", "ne not_equal": "not_equal", "lt less": "less", "le less_equal": "less_equal",
        "gt greater": "greater", "ge greater_equal": "greater_equal",
    }.items()
}  # fmt: skip
BITWISE = {
    name: binary(getattr(mg, f"bitwise_{name}")) for name in ("and", "or", "xor", "left_shift", "right_shift")
}
_WITH_IN_PLACE: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{f"bitwise_{name}": function for name, function in BITWISE.items()},
    "mul multiply": times,
    "true_divide": true_divide,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": _dividing(mg.fmod),
    "atan2 arctan2": binary(mg.arctan2, to_float=True),
    "copysign": binary(mg.copysign, to_float=True),
    "hypot": binary(mg.hypot, to_float=True),
    "nextafter": binary(mg.nextafter),
    "gcd": binary(mg.gcd),
    "lcm": binary(mg.lcm),
    "heaviside": lambda input, values: mg.where(input == 0, values, cast(input > 0, input.dtype)),
    "ldexp": lambda input, other: times(input, power(2.0, cast(other, inexact(result_type(input, other))))),
    "logical_and": _logical(mg.logical_and),
    "logical_or": _logical(mg.logical_or),
    "logical_xor": _logical(mg.logical_xor),
    "logical_not": lambda input: ~cast(input, BOOL),
    "bitwise_not": lambda input: ~input,
    "abs absolute": lambda input: mg.abs(input),
    "neg negative": lambda input: -input,
    "square": lambda input: power(input, 2),
    "rsqrt": in_float32(lambda input: mg.reciprocal(mg.sqrt(input))),
    "ceil": _rounding(mg.ceil),
    "floor": _rounding(mg.floor),
    "trunc fix": _rounding(mg.trunc),
    "frac": lambda input: input - mg.trunc(input),
    "sgn": lambda input: mg.sign(input) if input.dtype in COMPLEXES else sign(input),
    "relu": lambda input: F.relu(input),
    "clamp_min": lambda input, min: clamp(input, min),
    "clamp_max": lambda input, max: clamp(input, None, max),
    "conj_physical": lambda input: mg.conj(input) if input.dtype in COMPLEXES else input,
    "addcmul": _adding(times),
    "addcdiv": _adding(true_divide),
}
define_all({with_in_place(names): function for names, function in _WITH_IN_PLACE.items()})
define_all({
    "maximum": maximum,
    "minimum": minimum,
    "fmax": binary(lambda x, y: mg.where((x >= y) | (y != y), x, y)),  # a tie goes to the first
    "fmin": binary(lambda x, y: mg.where((x <= y) | (y != y), x, y)),
    "logaddexp": binary(mg.logaddexp, to_float=True),
    "logaddexp2": binary(mg.logaddexp2, to_float=True),
    "torch.rsub": lambda input, other, *, alpha=1: sub(other, input, alpha=alpha),
    "Tensor.where": lambda input, condition, other: where(condition, input, other),
    "torch.polar": lambda abs, angle: to_complex(abs * mg.cos(angle), abs * mg.sin(angle)),
    "torch.real": lambda input: input.real,
    "torch.imag": _imag,
    "conj": _WITH_IN_PLACE["conj_physical"],
    "positive resolve_conj resolve_neg": lambda input: input,
    "is_conj is_neg": lambda input: False,
    "frexp": lambda input: _Frexp(*mg.frexp(input)),
    "signbit": lambda input: mg.signbit(input),
    "isnan": lambda input: mg.isnan(input),
    "isinf": lambda input: mg.isinf(input),
    "isfinite": lambda input: mg.isfinite(input),
    "isposinf": lambda input: mg.isposinf(widened(input)),
    "isneginf": lambda input: mg.isneginf(widened(input)),
    "isreal": lambda input: mg.imag(input) == 0,
    "allclose": lambda input, other, rtol=1e-5, atol=1e-8, equal_nan=False: bool(
        isclose(input, other, rtol, atol, equal_nan).all()
    ),
    "equal": lambda input, other: input.shape == other.shape and bool(COMPARISONS["eq"](input, other).all()),
    "torch.relu_": lambda input: F.relu(input),
    "special.exp2": of_floats(mg.exp2),
    "special.expm1": of_floats(mg.expm1),
    "special.log1p": of_floats(mg.log1p),
    "special.sinc": of_floats(mg.sinc),
})  # fmt: skip
