"""Rows for the norms and for embedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

# Large enough that finite differences cope with a group of nearly equal values.
_EPS = 0.1


def _maybe(d: Draw, shape: Shape) -> Array:
    return d.choice(d.array(shape, "f"), None)


def _images(d: Draw, channels: int) -> Array:
    return d.array((d.size(0, 2, large=32), channels, d.size(2, 3, large=32), *d.choice((2,), ())), "f")


def _scores(x: Array, axes: Any, eps: float) -> Array:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def _affine(y: Array, x: Array, weight: Array, bias: Array) -> Array:
    dtype = np.result_type(*(a for a in (x, weight, bias) if a is not None))
    return (y * (1 if weight is None else weight) + (0 if bias is None else bias)).astype(dtype)


def _by_channel(y: Array, x: Array, weight: Array, bias: Array) -> Array:
    return _affine(y.swapaxes(1, -1), x, weight, bias).swapaxes(1, -1)


def _last_axes(d: Draw, parameters: int) -> Call:
    x = d.array(d.shape(1), "f")
    shape = x.shape[-d.integer(1, x.ndim) :]
    return Call(x, shape, *(_maybe(d, shape) for _ in range(parameters)), _EPS)


def _layer_norm(x: Array, shape: Shape, weight: Array, bias: Array, eps: float) -> Array:
    return _affine(_scores(x.astype(float), tuple(range(-len(shape), 0)), eps), x, weight, bias)


def _rms_norm(x: Array, shape: Shape, weight: Array, eps: float) -> Array:
    mean_square = np.mean(x.astype(float) ** 2, tuple(range(-len(shape), 0)), keepdims=True)
    return _affine(x / np.sqrt(mean_square + eps), x, weight, None)


def _groups(d: Draw) -> Call:
    groups = d.size(1, 3, large=32)
    x = _images(d, groups * d.size(1, 2, large=16))
    return Call(x, groups, _maybe(d, x.shape[1:2]), _maybe(d, x.shape[1:2]), _EPS)


def _group_norm(x: Array, groups: int, weight: Array, bias: Array, eps: float) -> Array:
    parts = [_scores(part, tuple(range(1, x.ndim)), eps) for part in np.split(x.astype(float), groups, 1)]
    return _by_channel(np.concatenate(parts, 1), x, weight, bias)


def _channels(d: Draw) -> Call:
    x = _images(d, d.size(1, 3, large=512))
    shape, measure = x.shape[1:2], not d.flag()
    running = (None, None) if measure else (d.array(shape, "f"), d.array(shape, "f", 0.5, 2))
    return Call(x, *running, _maybe(d, shape), _maybe(d, shape), measure, eps=_EPS)


def _channel_row(name: str, batch: Shape) -> Row:
    def reference(x: Array, mean: Array, var: Array, w: Array, b: Array, measure: bool, eps: float) -> Array:
        if measure:
            return _by_channel(_scores(x.astype(float), (*batch, *range(2, x.ndim)), eps), x, w, b)
        return _by_channel(((x.swapaxes(1, -1) - mean) / np.sqrt(var + eps)).swapaxes(1, -1), x, w, b)

    bad = [
        Bad(Call(_CUBE, np.ones(2), np.ones(2)), RuntimeError, r"running_mean of shape \(3,\)"),
        Bad(Call(_CUBE, np.ones(3), None), ValueError, "both running_mean and running_var"),
        Bad(Call(_CUBE, None, None, np.ones(4)), RuntimeError, r"weight of shape \(3,\), got \(4,\)"),
        Bad(Call(_CUBE, None, None, None, None, False), RuntimeError, "evaluation needs"),
        Bad(Call(_CUBE[:1, :, :1], None, None, None, None, True), ValueError, "more than 1 value"),
        Bad(Call(np.ones(3), None, None), RuntimeError, r"\(N, C, ...\)"),
    ]
    return Row(f"nn.functional.{name}", _channels, reference, bad=bad)


def _local_response_norm(x: Array, size: int, alpha: float, beta: float, k: float) -> Array:
    y = np.empty_like(x)
    for c in range(x.shape[1]):
        near = x[:, max(c - size // 2, 0) : c + (size + 1) // 2]
        y[:, c] = x[:, c] / (k + alpha * (near**2).sum(1) / size) ** beta
    return y


def _vectors(d: Draw) -> Call:
    x = d.array(d.shape(1), "fc")
    return Call(x, d.choice(2, 1, 3.5), d.axis(x.ndim), d.choice(1e-12, 1.7))


def _normalize(x: Array, p: float, dim: int, eps: float) -> Array:
    return x / np.maximum((abs(x) ** p).sum(dim, keepdims=True) ** (1 / p), eps)


def _lookup(d: Draw) -> Call:
    rows = d.size(1, 5, large=10_000)
    ids = d.array(d.choice((d.size(large=4096),), (), (2, d.size(large=1))), "i", 0, rows - 1)
    return Call(ids, d.array((rows, d.size(large=256)), "fc"))


def _classes(d: Draw) -> Call:
    classes = d.size(1, 5)
    return Call(d.array(d.choice((d.size(),), (), (2, d.size(large=1))), "i", 0, classes - 1), classes)


_CUBE, _TABLE = np.ones((2, 3, 4)), np.ones((3, 2))

ROWS = [
    _channel_row("batch_norm", (0,)),
    _channel_row("instance_norm", ()),
    Row(
        "nn.functional.layer_norm",
        lambda d: _last_axes(d, 2),
        _layer_norm,
        bad=[
            Bad(Call(_CUBE, 3), RuntimeError, r"sizes \(3,\), got \(2, 3, 4\)"),
            Bad(Call(_CUBE, 4, None, np.ones(3)), RuntimeError, r"bias of shape \(4,\), got \(3,\)"),
            Bad(Call(_CUBE, 4, eps=-1), ValueError, "eps must not be negative"),
            Bad(Call(np.arange(4), 4), TypeError, "floats"),
        ],
    ),
    Row("nn.functional.rms_norm", lambda d: _last_axes(d, 1), _rms_norm),
    Row(
        "nn.functional.group_norm",
        _groups,
        _group_norm,
        bad=[Bad(Call(_CUBE, 2), RuntimeError, "2 groups must divide")],
    ),
    Row(
        "nn.functional.local_response_norm",
        lambda d: Call(_images(d, d.size(1, 4, large=512)), d.choice(5, 1, 2), d.choice(0.5, 9), 0.75, 2.0),
        _local_response_norm,
        bad=[Bad(Call(_TABLE, 3), ValueError, "3 or more axes")],
    ),
    Row("nn.functional.normalize", _vectors, _normalize, bad=[Bad(Call(np.ones(3)), IndexError, "axis 1")]),
    Row(
        "nn.functional.embedding",
        _lookup,
        lambda ids, weight: weight[ids],
        bad=[
            Bad(Call(np.array([0, 3]), _TABLE), IndexError, "below 3, got 3|out of bounds"),
            Bad(Call(np.array([-1]), _TABLE), IndexError, "got -1|out of bounds"),
            Bad(Call(np.zeros(2), _TABLE), TypeError, "integer ids"),
            Bad(Call(np.array([0]), _CUBE), RuntimeError, r"got \(2, 3, 4\)"),
            Bad(Call(np.array([0]), _TABLE, 3), ValueError, "padding_idx"),
        ],
    ),
    Row(
        "nn.functional.one_hot",
        _classes,
        lambda ids, classes: np.eye(classes, dtype=np.int64)[ids],
        bad=[Bad(Call(np.array([1, -1])), RuntimeError, "at least 0, got -1")],
    ),
]
