"""Rows for the activations and for dropout, with each formula as a textbook has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad import random
from minigrad._base.dtypes import Array
from minigrad.nn import functional
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

_ROW = np.ones((2, 3))


def _row(name: str, formula: Callable[..., Array], bad: Sequence[Bad] = ()) -> Row:
    return Row(
        f"nn.functional.{name}",
        reference=lambda x, *rest: np.asarray(formula(x.astype(float), *rest), x.dtype),
        bad=bad,
    )


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2)))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def _leaky(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, slope * x)


def _prelu_by_channel(x: Array, weight: Array) -> Array:
    return _leaky(x, weight[0]) if x.ndim < 2 else _leaky(x.swapaxes(1, -1), weight).swapaxes(1, -1)


def _dropout_row(name: str, rank: int, formula: Callable[[Array, Array, float], Array]) -> Row:
    """Devices draw different masks, so the mask is read off further calls from the same random state."""

    def repeatably(x: Array, p: float, training: bool) -> Any:
        with random._replaying(random.default_rng(0).bit_generator.state):
            return getattr(functional, name)(x, p, training)

    def checked(x: Array, p: float, training: bool) -> Any:
        """`x`, plus whatever the result differs from the formula by."""
        y = repeatably(x, p, training)
        kept = repeatably(np.ones_like(x), p, training) > repeatably(np.zeros_like(x), p, training)
        return y - formula(x, kept, p).astype(x.dtype) + x if training else y

    def sample(d: Draw) -> Call:
        x = d.array(d.shape(rank + 2, rank + 2) if rank else None, "f")
        return Call(x, d.choice(0.5, 0.2, 0.0), not d.flag())

    bad = [Bad(Call(np.ones((2,) * (rank + 2)), 1.5, True), ValueError, "between 0 and 1, got 1.5")]
    return Row(f"nn.functional.{name}", sample, lambda x, p, training: x, checked, bad, draws=True)


def _rescaled(x: Array, kept: Array, p: float) -> Array:
    return x * kept / (1 - p)


def _alpha_rescaled(x: Array, kept: Array, p: float) -> Array:
    floor, q = -1.7580993408473766, 1 - p
    return (np.where(kept, x, floor) - p * floor) / math.sqrt(q + floor**2 * p * q)


ROWS = [
    _row("sigmoid", _sigmoid),
    _row("tanh", np.tanh),
    _row("gelu", _gelu, bad=[Bad(Call(_ROW, "fast"), RuntimeError, "got 'fast'")]),
    _row("silu", lambda x: x * _sigmoid(x), bad=[Bad(Call(np.arange(2)), TypeError, "silu.*floats")]),
    _row("mish", lambda x: x * np.tanh(np.log(1 + np.exp(x)))),
    _row("elu", _elu),
    _row("celu", lambda x, a: a * _elu(x / a, 1), bad=[Bad(Call(_ROW, 0), RuntimeError, "not be 0")]),
    _row("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772)),
    _row("logsigmoid", lambda x: np.log(_sigmoid(x))),
    _row("softplus", lambda x, beta: np.log(1 + np.exp(beta * x)) / beta),
    _row("softsign", lambda x: x / (1 + abs(x))),
    _row("tanhshrink", lambda x: x - np.tanh(x)),
    _row("leaky_relu", _leaky),
    _row(
        "rrelu",
        lambda x, lower, upper, training: _leaky(x, (lower + upper) / 2),
        bad=[Bad(Call(_ROW, 0.5, 0.1), RuntimeError, "lower must not exceed upper")],
    ),
    _row("relu6", lambda x: np.clip(x, 0, 6)),
    _row("hardtanh", np.clip, bad=[Bad(Call(_ROW, 2, 1), ValueError, "got 2 and 1")]),
    _row("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    _row("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    _row("hardshrink", lambda x, lambd: x * (abs(x) > lambd)),
    _row(
        "softshrink",
        lambda x, lambd: np.sign(x) * np.maximum(abs(x) - lambd, 0),
        bad=[Bad(Call(_ROW, -1), RuntimeError, "not be negative")],
    ),
    _row("threshold", lambda x, limit, value: np.where(x > limit, x, value)),
    Row(
        "nn.functional.prelu",
        reference=_prelu_by_channel,
        bad=[Bad(Call(_ROW, np.ones(2)), RuntimeError, r"\(3,\), got \(2,\)")],
    ),
    Row(
        "nn.functional.glu",
        reference=lambda x, dim: np.split(x, 2, dim)[0] * _sigmoid(np.split(x, 2, dim)[1]),
        bad=[Bad(Call(_ROW), RuntimeError, r"even size.*\(2, 3\)")],
    ),
    Row("nn.functional.softmin", reference=lambda x, dim: np.exp(-x) / np.exp(-x).sum(dim, keepdims=True)),
    _dropout_row("dropout", 0, _rescaled),
    _dropout_row("dropout1d", 1, _rescaled),
    _dropout_row("dropout2d", 2, _rescaled),
    _dropout_row("dropout3d", 3, _rescaled),
    _dropout_row("alpha_dropout", 0, _alpha_rescaled),
    _dropout_row("feature_alpha_dropout", 1, _alpha_rescaled),
]
