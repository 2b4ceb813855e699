"""Ufuncs and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._ops import _exponential, _indexing, _nan, _rounding, _special
from minigrad.nn._activation import piecewise, relu_softmax, smooth
from minigrad.onnx._builder import BOOL, Builder, Symbol, wide
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule

_NODES = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs",
    "fabs": "Abs", "sign": "Sign", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "power": "Pow",
    "float_power": "Pow", "maximum": "Max", "minimum": "Min", "sin": "Sin", "cos": "Cos", "tan": "Tan",
    "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh",
    "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh", "equal": "Equal", "less": "Less",
    "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual",
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor",
    "invert": "BitwiseNot", "ceil": "Ceil", "floor": "Floor", "rint": "Round", "isnan": "IsNaN",
    "isinf": "IsInf",
}  # fmt: skip
_ON_BOOLS = {
    "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not",
    "bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not",
}  # fmt: skip


def log1p(g: Builder, x: Symbol) -> Symbol:
    """ONNX has none. The quotient makes up for the rounding of `1 + x`."""
    u = 1 + x
    return g.where(u.equals(1) | x.equals(math.inf), x, g.node("Log", u) * (x / (u - 1)))


def _expm1(g: Builder, x: Symbol) -> Symbol:
    u = g.node("Exp", x)
    return g.where(abs(x) < 1, g.node("Tanh", x / 2) * (u + 1), u - 1)


def _logaddexp(g: Builder, x: Symbol, y: Symbol) -> Symbol:
    return g.node("Max", x, y) + log1p(g, g.node("Exp", -abs(g.where(x.equals(y), 0, x - y))))


def _integer_remainder(g: Builder, x: Symbol, y: Symbol) -> Symbol:
    return g.node("Mod", x, g.where(y.equals(0), 1, y))  # NumPy gives 0 where an engine would fail


def _remainder(g: Builder, x: Symbol, y: Symbol) -> Symbol:
    rest = g.node("Mod", x, y, fmod=1)
    return g.where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)


_FORMULAS: dict[str, Callable[..., Symbol]] = {
    "positive": lambda g, x: x,
    "conjugate": lambda g, x: x,
    "square": lambda g, x: x * x,
    "not_equal": lambda g, x, y: ~x.equals(y),
    "reciprocal": lambda g, x: 1 / x,
    "trunc": lambda g, x: g.where(x < 0, g.node("Ceil", x), g.node("Floor", x)),
    "isfinite": lambda g, x: abs(x) < math.inf,
    "exp2": lambda g, x: g.node("Pow", 2, x),
    "log2": lambda g, x: g.node("Log", x) / math.log(2),
    "log10": lambda g, x: g.node("Log", x) / math.log(10),
    "log1p": log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "deg2rad": lambda g, x: x * (math.pi / 180),
    "rad2deg": lambda g, x: x * (180 / math.pi),
    "fmax": lambda g, x, y: g.where((x >= y) | ~y.equals(y), x, y),
    "fmin": lambda g, x, y: g.where((x <= y) | ~y.equals(y), x, y),
    "fmod": lambda g, x, y: g.node("Mod", x, y, fmod=1),
    "remainder": _remainder,
    "floor_divide": lambda g, x, y: g.where(
        y.equals(0), x / y, g.node("Round", (x - _remainder(g, x, y)) / y)
    ),
}
_ON_INTEGERS: dict[str, Callable[..., Symbol] | None] = {
    **dict.fromkeys(("ceil", "floor", "trunc"), lambda g, x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda g, x: x < x),
    **dict.fromkeys(("reciprocal", "fmod")),
    "isfinite": lambda g, x: x.equals(x),
    "remainder": _integer_remainder,
    "floor_divide": lambda g, x, y: g.where(
        y.equals(0), 0, (x - _integer_remainder(g, x, y)) / g.where(y.equals(0), 1, y)
    ),
}


def apply_ufunc(g: Builder, ufunc: np.ufunc, operands: Sequence[Any], options: dict[str, Any]) -> Symbol:
    """Cast the operands as NumPy does, since ONNX promotes nothing, and then compute."""
    name = ufunc.__name__
    given = [BOOL if type(x) is bool else getattr(x, "dtype", type(x)) for x in operands]
    if complex in given:
        raise Unsupported("ONNX engines do not compute with complex numbers")
    wanted = options.get("dtype")
    signature: Any = (*(None,) * ufunc.nin, None if wanted is None else np.dtype(wanted))
    *dtypes, result = ufunc.resolve_dtypes((*given, None), signature=signature, casting="unsafe")
    if name in _ON_BOOLS and result == BOOL:
        return g.node(_ON_BOOLS[name], *(g.cast(x, BOOL) for x in operands))
    dtype = wide(dtypes[0])

    def convert(x: Any, loop: np.dtype[Any]) -> Symbol:
        # A Python integer may be compared with a dtype that cannot hold it.
        if type(x) is int and loop.kind in "iu":
            if not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
                raise Unsupported(f"{x} does not fit in {dtype}")
            return g.constant(x, dtype)
        if isinstance(x, Symbol):
            return g.cast(g.cast(x, loop), dtype)
        return g.constant(np.asarray(x).astype(loop), dtype)

    xs = [convert(x, loop) for x, loop in zip(operands, dtypes, strict=True)]
    formulas = _FORMULAS if dtype.kind == "f" else _FORMULAS | _ON_INTEGERS
    if (formula := formulas.get(name)) is not None:
        return g.cast(formula(g, *xs), result)
    if name in _NODES:
        return g.cast(g.node(_NODES[name], *xs), result)
    raise Unsupported(f"it has no ONNX translation for {dtypes[0]}")


def _single(kind: str, **attributes: float) -> Callable[[Builder, Symbol], Symbol]:
    return lambda g, x: g.node(kind, x, **attributes)


rule(_exponential.sigmoid, _special._expit, takes="float16")(_single("Sigmoid"))
rule(_special.erf)(_single("Erf"))
rule(smooth._softsign)(_single("Softsign"))
rule(piecewise._hardswish)(_single("HardSwish"))
rule(piecewise._hardsigmoid)(_single("HardSigmoid", alpha=1 / 6, beta=0.5))
rule(smooth._silu)(lambda g, x: x * g.node("Sigmoid", x))
rule(smooth._mish)(lambda g, x: x * g.node("Tanh", g.node("Softplus", x)))
rule(smooth._tanhshrink)(lambda g, x: x - g.node("Tanh", x))
rule(smooth._logsigmoid, _special._log_expit)(lambda g, x: -g.node("Softplus", -x))
rule(piecewise._leaky_relu, takes="float16")(lambda g, x, slope: g.node("LeakyRelu", x, alpha=slope))
rule(piecewise._prelu)(lambda g, x, slope: g.where(x < 0, x * slope, x))
rule(piecewise._hardtanh)(lambda g, x, low, high: g.node("Clip", x, low, high))
rule(piecewise._hardshrink)(lambda g, x, lambd: g.where(abs(x) <= lambd, 0, x))
rule(piecewise._softshrink)(lambda g, x, lambd: x - g.node("Clip", x, -lambd, lambd))
rule(piecewise._threshold)(lambda g, x, threshold, value: g.where(x <= threshold, value, x))
rule(_nan._replace_nan)(lambda g, x, value: g.where(x.equals(x), x, value))


@rule(relu_softmax._relu, takes="float16")
def _relu(g: Builder, x: Symbol) -> Symbol:
    return g.node("Relu", x) if x.dtype.kind == "f" else g.node("Max", g.cast(x, wide(x.dtype)), 0)


@rule(_special._ndtr)
def _ndtr(g: Builder, x: Symbol) -> Symbol:
    return (g.node("Erf", x / math.sqrt(2)) + 1) * 0.5


@rule(smooth._gelu)
def _gelu(g: Builder, x: Symbol) -> Symbol:
    return g.node("Gelu", x) if g.opset >= 20 else x * _ndtr(g, x)


@rule(smooth._gelu_tanh)
def _gelu_tanh(g: Builder, x: Symbol) -> Symbol:
    if g.opset >= 20:
        return g.node("Gelu", x, approximate="tanh")
    return x * 0.5 * (1 + g.node("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@rule(smooth._softplus)
def _softplus(g: Builder, x: Symbol, *, beta: float, threshold: float) -> Symbol:
    scaled = x * beta
    return g.where(scaled > threshold, x, g.node("Softplus", scaled) / beta)


@rule(smooth._elu, smooth._celu, smooth._selu)
def _exponential_unit(g: Builder, x: Symbol, *, slope: float, depth: float, width: float) -> Symbol:
    if width != 1:
        return g.where(x > 0, x * slope, depth * _expm1(g, x / width))
    return (
        g.node("Elu", x, alpha=depth) if slope == 1 else g.node("Selu", x, alpha=depth / slope, gamma=slope)
    )


@rule(smooth._glu)
def _glu(g: Builder, x: Symbol, *, axis: int) -> Symbol:
    middle = g.shape[axis]
    return g.part(x, axis, 0, middle) * g.node("Sigmoid", g.part(x, axis, middle))


@rule(_rounding._round)
def _round(g: Builder, x: Symbol, *, decimals: int) -> Symbol:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    x, unit = x if x.dtype.kind == "f" else g.cast(x, float), 10.0 ** abs(decimals)
    return g.node("Round", x * unit) / unit if decimals >= 0 else g.node("Round", x / unit) * unit


@rule(_indexing._where)
def _where(g: Builder, condition: Symbol, x: Any, y: Any) -> Symbol:
    return g.where(g.cast(condition, BOOL), g.cast(x, wide(g.dtype)), g.cast(y, wide(g.dtype)))
