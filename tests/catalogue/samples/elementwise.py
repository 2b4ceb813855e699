"""Samplers for ufuncs and other elementwise ops."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _ufuncs(names: str, kinds: str = "fcib", low: float = -2, high: float = 2) -> dict[str, Case]:
    def operands(count: int) -> Case:
        return lambda d: Call(*d.operands(count, kinds, low, high))

    return {name: operands(getattr(np, name).nin) for name in names.split()}


def _where(d: Draw) -> Call:
    mask, x, y = d.broadcastable(3)
    return Call(d.array(mask, "bi"), d.array(x), d.choice(d.array(y), 0, 1.5))


SAMPLES: dict[str, Case] = {
    **_ufuncs("add subtract multiply negative positive square conjugate absolute sign"),
    **_ufuncs("divide reciprocal sqrt log log2 log10 log1p", "fci", 0.3, 3),
    **_ufuncs("power float_power", "fci", 0.3, 3),
    **_ufuncs("exp exp2 expm1 sin cos sinh cosh"),
    **_ufuncs("tan tanh arctan arcsinh arcsin arccos arctanh", "fci", -0.8, 0.8),
    **_ufuncs("arccosh", "fci", 1.2, 4),
    **_ufuncs("cbrt fabs deg2rad rad2deg ceil floor trunc rint signbit", "fib"),
    **_ufuncs("hypot arctan2 logaddexp logaddexp2 copysign heaviside maximum minimum fmax fmin", "fib"),
    **_ufuncs("floor_divide remainder fmod", "fi", 0.4, 5),
    "divmod": lambda d: Call(*d.operands(2, "fi", 0.4, 5)),
    **_ufuncs("nextafter", "f"),
    **_ufuncs("equal not_equal logical_and logical_or logical_xor logical_not isfinite isinf isnan"),
    **_ufuncs("less less_equal greater greater_equal", "fib"),
    **_ufuncs("bitwise_and bitwise_or bitwise_xor invert", "ib", -9, 9),
    **_ufuncs("left_shift right_shift gcd lcm", "i", 0, 6),
    "real": lambda d: Call(d.array()),
    "imag": lambda d: Call(d.array()),
    "angle": lambda d: Call(d.array(kinds="fc"), deg=d.flag()),
    "round": lambda d: Call(d.array(kinds="fci"), d.choice(0, 1, -1)),
    "where": _where,
}
