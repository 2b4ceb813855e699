"""Rows for the operators that come from MXNet.

An output layer's gradient is that of a hidden loss and not of its value, so its data is `Fixed` here.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw


def _classified(d: Draw) -> Call:
    rows, classes = d.size(), d.size(1)
    return Call(Fixed(d.array((rows, classes), "f")), d.array((rows,), "i", 0, classes - 1))


def _regressed(d: Draw) -> Call:
    shape = d.shape(min_dims=1)
    return Call(Fixed(d.array(shape, "f")), Fixed(d.array(shape, "f")))


def _l2_by_loops(x: Array, eps: float, mode: str) -> Array:
    y, every = np.zeros_like(x), slice(None)
    for n, c, *rest in np.ndindex(x.shape):
        group: dict[str, Any] = {"instance": n, "channel": (n, every, *rest), "spatial": (n, c)}
        y[n, c, *rest] = x[n, c, *rest] / np.sqrt((x[group[mode]] ** 2).sum() + eps)
    return y


def _correlation(d: Draw) -> Call:
    kernel, reach, pad = d.choice(1, 3), d.choice(0, 1, 2), d.integer(0, 2)
    sides = (max(kernel + 2 * (reach - pad), 1) + d.size(most=1, large=64) for _ in range(2))
    shape = (d.size(most=2, large=8), d.size(1, 2, large=32), *sides)
    strides = d.integer(1, 2), 2 if reach == 2 else d.integer(1, 2)
    return Call(d.array(shape, "f"), d.array(shape, "f"), kernel, reach, *strides, pad, not d.flag())


def _correlation_by_loops(
    a: Array, b: Array, k: int, reach: int, stride1: int, stride2: int, pad: int, multiply: bool
) -> Array:
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    shifts = list(itertools.product(range(-(reach // stride2), reach // stride2 + 1), repeat=2))
    size = [math.ceil((n - 2 * reach - (k - 1)) / stride1) for n in a.shape[2:]]
    y = np.zeros((len(a), len(shifts), *size), np.result_type(a, b))
    for n, shift, i, j in np.ndindex(y.shape):
        top, left, (u, v) = i * stride1 + reach, j * stride1 + reach, shifts[shift]
        p, q = a[n, :, top:, left:][:, :k, :k], b[n, :, top + u * stride2 :, left + v * stride2 :][:, :k, :k]
        y[n, shift, i, j] = (p * q if multiply else abs(p - q)).mean()
    return y


_SCORES, _IMAGE = np.ones((2, 3)), np.ones((1, 2, 4, 4))
_BAD_CLASSES = (
    Bad(Call(_SCORES, np.array([0, 3])), IndexError, "label"),
    Bad(Call(_SCORES, np.array([0, -1])), IndexError, "label"),
    Bad(Call(_SCORES, np.array([0, 0.5])), IndexError, "label"),
    Bad(Call(_SCORES, np.zeros(3)), ValueError, r"labels of shape \(2,\).*got \(3,\)"),
)
_BAD_VALUES = (Bad(Call(_SCORES, np.zeros(2)), ValueError, r"a label for each element, got shape \(2,\)"),)

ROWS = [
    Row(
        "nn.functional.softmax_output",
        _classified,
        lambda x, _: np.exp(x) / np.exp(x).sum(1, keepdims=True),
        bad=[
            *_BAD_CLASSES,
            Bad(Call(_SCORES, _SCORES, normalization="mean"), ValueError, "normalization"),
            Bad(Call(_SCORES, _SCORES, multi_output=True, preserve_shape=True), ValueError, "choose one"),
        ],
    ),
    Row("nn.functional.svm_output", _classified, lambda x, _: x, bad=_BAD_CLASSES),
    Row("nn.functional.linear_regression_output", _regressed, lambda x, _: x, bad=_BAD_VALUES),
    Row("nn.functional.mae_regression_output", _regressed, lambda x, _: x, bad=_BAD_VALUES),
    Row(
        "nn.functional.logistic_regression_output",
        _regressed,
        lambda x, _: 1 / (1 + np.exp(-x)),
        bad=_BAD_VALUES,
    ),
    Row(
        "nn.functional.l2_normalization",
        lambda d: Call(d.array(d.shape(3, 4), "f"), 0.1, d.choice("instance", "channel", "spatial")),
        _l2_by_loops,
        bad=[
            Bad(Call(_SCORES, mode="channel"), RuntimeError, r"3 or more axes, got shape \(2, 3\)"),
            Bad(Call(_SCORES, mode="batch"), ValueError, "mode must be"),
        ],
    ),
    Row(
        "nn.functional.correlation",
        _correlation,
        _correlation_by_loops,
        bad=[
            Bad(Call(_IMAGE, _IMAGE, 2), ValueError, "must be odd"),
            Bad(Call(_IMAGE, _IMAGE, 3), RuntimeError, r"does not fit images of size \(4, 4\)"),
            Bad(Call(_IMAGE, _IMAGE[:, :1]), RuntimeError, r"one shape.*\(1, 1, 4, 4\)"),
        ],
    ),
]
