"""Samplers for the activations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _prelu(d: Draw) -> Call:
    x = d.array(kinds="f")
    return Call(x, d.array((d.choice(x.shape[1] if x.ndim > 1 else 1, 1),), "f"))


def _glu(d: Draw) -> Call:
    shape = list(d.shape(1))
    dim = d.axis(len(shape))
    shape[dim] *= 2
    return Call(d.array(tuple(shape), "f"), dim)


def _softmin(d: Draw) -> Call:
    x = d.array(d.shape(1), "f")
    return Call(x, d.axis(x.ndim))


def _elementwise(*options: Sequence[Any]) -> Case:
    """`options` has some values to try for each further argument."""
    return lambda d: Call(d.array(kinds="f", low=-7, high=7), *(d.choice(*values) for values in options))


SAMPLES: dict[str, Case] = {
    "F.sigmoid": _elementwise(),
    "F.tanh": _elementwise(),
    "F.gelu": _elementwise(("none", "tanh")),
    "F.silu": _elementwise(),
    "F.mish": _elementwise(),
    "F.elu": _elementwise((1.0, 0.3)),
    "F.celu": _elementwise((1.0, 2.5)),
    "F.selu": _elementwise(),
    "F.logsigmoid": _elementwise(),
    "F.softplus": _elementwise((1.0, 2.0, -0.5)),
    "F.softsign": _elementwise(),
    "F.tanhshrink": _elementwise(),
    "F.leaky_relu": _elementwise((0.01, 0.0, 2.0, -1.0)),
    "F.rrelu": _elementwise((0.3,), (0.3,), (True, False)),
    "F.relu6": _elementwise(),
    "F.hardtanh": _elementwise((-1, -4), (1, 3)),
    "F.hardsigmoid": _elementwise(),
    "F.hardswish": _elementwise(),
    "F.hardshrink": _elementwise((0.5, 3)),
    "F.softshrink": _elementwise((0.5, 3)),
    "F.threshold": _elementwise((1, -2), (0, 5)),
    "F.prelu": _prelu,
    "F.glu": _glu,
    "F.softmin": _softmin,
    "F.relu": lambda d: Call(d.array(kinds="fi")),
}
