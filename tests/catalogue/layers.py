"""Rows for `nn.functional`, with references written as plain loops."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Case, Draw


def _linear(d: Draw) -> Call:
    inputs, outputs = d.size(), d.size()
    x = d.array((*d.choice((d.size(),), (), (2, d.size(large=1))), inputs), "fc")
    return Call(x, d.array((outputs, inputs), "fc"), d.choice(d.array((outputs,), "fc"), None))


def _softmax(d: Draw) -> Call:
    x = d.array(kinds="f")
    return Call(x, d.axis(max(x.ndim, 1)))


def _log_softmax(x: Array, dim: int) -> Array:
    return x - np.log(np.exp(x).sum(dim, keepdims=True))


def _loss(soft: bool, low: float = -2, high: float = 2) -> Case:
    def sample(d: Draw) -> Call:
        classes, rest = d.size(1, 5), d.choice((d.size(),), (), (2, d.size(large=1)))
        x = d.array((*rest[:1], classes, *rest[1:]), "f", low, high)
        weight = d.choice(None, Fixed(d.array((classes,), "f", 0.5, 2)))
        options = {"reduction": d.choice("mean", "sum", "none")}
        if soft:
            options["label_smoothing"] = d.choice(0.0, 0.2)
        if soft and d.flag():
            return Call(x, d.array(x.shape, "f", 0, 1), weight, **options)
        return Call(x, d.array(rest, "i", 0, classes - 1), weight, ignore_index=d.choice(-100, 0), **options)

    return sample


def _loss_by_loops(to_log: Callable[[Array], Array]) -> Callable[..., Array]:
    def loss(
        x: Array,
        target: Array,
        weight: Array,
        reduction: str,
        ignore_index: int = -100,
        label_smoothing: float = 0,
    ) -> Array:
        soft, axis = target.dtype.kind == "f", min(x.ndim - 1, 1)
        rows, classes = np.moveaxis(x, axis, -1).astype(float), x.shape[axis]
        weight = np.ones(classes) if weight is None else weight
        losses, total = np.zeros(rows.shape[:-1]), 0.0
        for at in np.ndindex(losses.shape):
            if soft or target[at] != ignore_index:
                q = np.moveaxis(target, axis, -1)[at] if soft else np.eye(classes)[target[at]]
                q = q * (1 - label_smoothing) + label_smoothing / classes
                losses[at] = -(weight * q * to_log(rows[at])).sum()
                total += 1 if soft else weight[target[at]]
        result = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / (total or 1)}[reduction]
        return np.asarray(result, np.result_type(x, target) if soft else x.dtype)

    return loss


_SCORES = np.full((2, 3), 0.5)
_BAD_LOSSES = (
    Bad(Call(_SCORES, np.array([0, 3])), IndexError, "label"),
    Bad(Call(_SCORES, np.array([-1, 0])), IndexError, "label"),
    Bad(Call(_SCORES, np.array([0, 1, 2])), ValueError, r"labels of shape \(2,\)"),
    Bad(Call(_SCORES, Fixed(np.zeros(2))), TypeError, "integer labels"),
    Bad(Call(_SCORES, np.array([0, 1]), Fixed(np.ones(2))), RuntimeError, r"weight of shape \(3,\)"),
    Bad(Call(_SCORES, np.array([0, 1]), reduction="avg"), ValueError, "reduction"),
)

ROWS = [
    Row("nn.functional.relu", reference=lambda x: np.maximum(x, 0)),
    Row("nn.functional.softmax", _softmax, lambda x, dim: np.exp(_log_softmax(x, dim))),
    Row(
        "nn.functional.log_softmax", _softmax, _log_softmax, bad=[Bad(Call(_SCORES, 2), IndexError, "axis 2")]
    ),
    Row(
        "nn.functional.linear",
        _linear,
        lambda x, weight, bias: x @ weight.T + (0 if bias is None else bias),
        bad=[Bad(Call(_SCORES, np.ones((4, 5))), RuntimeError, r"5 features.*\(2, 3\)")],
    ),
    Row(
        "nn.functional.cross_entropy",
        _loss(True),
        _loss_by_loops(lambda x: _log_softmax(x, 0)),
        bad=_BAD_LOSSES,
    ),
    Row("nn.functional.nll_loss", _loss(False), _loss_by_loops(lambda x: x), bad=_BAD_LOSSES),
    Row(
        "nn.functional.probability_cross_entropy",
        _loss(True, 0.1, 0.9),
        _loss_by_loops(np.log),
        bad=_BAD_LOSSES,
    ),
]
