"""Rows for the losses and distances of `nn.functional`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Case, Draw


def _reduction(d: Draw) -> str:
    return str(d.choice("mean", "sum", "none"))


def _reduced(losses: Callable[..., Array]) -> Callable[..., Array]:
    def reference(*args: Any, reduction: str, **options: Any) -> Array:
        each = np.asarray(losses(*args, **options))
        return {"none": each, "sum": each.sum(), "mean": each.sum() / max(each.size, 1)}[reduction]

    return reference


def _pairs(x: tuple[float, float] = (-2, 2), t: tuple[float, float] = (-2, 2), **options: Any) -> Case:
    def sample(d: Draw) -> Call:
        shape = d.shape()
        return Call(d.array(shape, "f", *x), d.array(shape, "f", *t), reduction=_reduction(d), **options)

    return sample


def _huber(x: Array, t: Array, delta: float) -> Array:
    inner = np.minimum(abs(x - t), delta)
    return inner * (abs(x - t) - inner / 2)


def _binary(p: Array, t: Array) -> Array:
    return -t * np.log(p) - (1 - t) * np.log(1 - p)


def _vectors(d: Draw, count: int) -> list[Array]:
    shape = (*d.choice((d.size(),), ()), d.size(2))
    return [d.array(shape, "f") for _ in range(count)]


def _signs(d: Draw, like: Array) -> Array:
    return np.where(d.array(like.shape, "b"), 1, -1).astype(np.int8)


def _ranking(d: Draw) -> Call:
    a = d.array(kinds="f")
    return Call(a, d.array(a.shape, "f"), _signs(d, a), 0.3137, reduction=_reduction(d))


def _embedding(d: Draw) -> Call:
    a, b = _vectors(d, 2)
    return Call(a, b, _signs(d, a[..., 0]), -0.3137, reduction=_reduction(d))


def _cosine(a: Array, b: Array, dim: int = -1) -> Array:
    return (a * b).sum(dim) / np.sqrt((a * a).sum(dim) * (b * b).sum(dim))


def _distance(a: Array, b: Array, p: float) -> Array:
    return (abs(a - b + 1e-6) ** p).sum(-1) ** (1 / p)


def _ctc(d: Draw) -> Call:
    time, batch, classes = d.size(0, 3, large=100), d.size(0, 2, large=32), d.size(2, 3, large=300)
    targets = d.array((batch, d.size(0, 2, large=20)), "i", 1, classes - 1)
    frames, lengths = (d.rng.integers(n // 2, n + 1, batch).tolist() for n in (time, targets.shape[1]))
    x = d.array((time, batch, classes), "f", -2, 0)
    return Call(x, targets, frames, lengths, reduction=d.choice("sum", "none"), zero_infinity=True)


def _ctc_by_paths(x: Array, targets: Array, frames: list[int], lengths: list[int], **_: Any) -> Array:
    totals = np.zeros(len(targets), x.dtype)
    for n, target in enumerate(targets):
        for path in itertools.product(range(x.shape[2]), repeat=frames[n]):
            if [c for c, _ in itertools.groupby(path) if c] == list(target[: lengths[n]]):
                totals[n] += np.exp(sum(x[t, n, c] for t, c in enumerate(path)))
    return -np.log(np.where(totals == 0, 1, totals))


def _signed(d: Draw) -> Call:
    x = d.array(kinds="f")
    return Call(x, _signs(d, x), reduction=_reduction(d))


def _gaussian(d: Draw) -> Call:
    shape = d.shape()
    return Call(d.array(shape, "f"), d.array(shape, "f"), d.array(shape, "f", 0.5), reduction=_reduction(d))


def _multilabel(d: Draw) -> Call:
    x = _vectors(d, 1)[0]
    return Call(x, d.array(x.shape, "f", 0, 1), reduction=_reduction(d))


def _classes(several: bool) -> Case:
    def sample(d: Draw) -> Call:
        x = d.array((d.size(), d.size(2, large=30)), "f", -0.937, 0.911)
        labels = d.rng.integers(-several, x.shape[1], x.shape[: 1 + several])
        return Call(x, labels, reduction=_reduction(d))

    return sample


def _margins(x: Array, labels: Array) -> Array:
    totals = np.zeros(len(x), x.dtype)
    for n, row in enumerate(labels):
        right = list(itertools.takewhile(lambda label: label >= 0, np.atleast_1d(row)))
        totals[n] = sum(
            max(1 - x[n, j] + x[n, i], 0) for j in right for i in range(x.shape[1]) if i not in right
        )
    return totals / x.shape[1]


def _point_sets(d: Draw) -> Call:
    lead, width = d.choice((), (2,)), d.size(2, large=32)
    return Call(d.array((*lead, d.size(), width), "f"), d.array((d.size(), width), "f"), d.choice(2, 3))


def _all_distances(a: Array, b: Array, p: float) -> Array:
    return (abs(a[..., None, :] - b) ** p).sum(-1) ** (1 / p)


_COLUMN, _FLAT, _ROWS = np.full((3, 1), 0.5), np.full(3, 0.5), np.ones((3, 2))
_FRAMES, _LABELS = np.zeros((4, 1, 3)), np.array([[1, 2]])
_BAD_PAIRS = (
    Bad(Call(_COLUMN, _FLAT), RuntimeError, r"\(3, 1\) and \(3,\).*every pair"),
    Bad(Call(_FLAT, np.ones(2)), RuntimeError, r"\(3,\) and \(2,\)"),
    Bad(Call(_LABELS, _LABELS), TypeError, "must hold floats"),
    Bad(Call(_FLAT, _FLAT, reduction="avg"), ValueError, "reduction.*'avg'"),
)
_BAD_WEIGHT = Bad(Call(_FLAT, _FLAT, weight=_COLUMN), ValueError, r"weight of shape \(3,\)")
_BAD_BINARY = (
    Bad(Call(_COLUMN, _FLAT), ValueError, r"shape \(3, 1\), got \(3,\)"),
    Bad(Call(_FLAT, _FLAT, _COLUMN), RuntimeError, r"weight that broadcasts to \(3,\)"),
)

ROWS = [
    Row(
        "nn.functional.hinge_embedding_loss",
        _signed,
        _reduced(lambda x, t: np.where(t == 1, x, np.maximum(1 - x, 0))),
        bad=_BAD_PAIRS,
    ),
    Row(
        "nn.functional.soft_margin_loss",
        _signed,
        _reduced(lambda x, t: np.log1p(np.exp(-t * x))),
        bad=_BAD_PAIRS,
    ),
    Row(
        "nn.functional.multilabel_soft_margin_loss",
        _multilabel,
        _reduced(lambda x, t: _binary(1 / (1 + np.exp(-x)), t).mean(-1)),
        bad=_BAD_PAIRS,
    ),
    Row(
        "nn.functional.poisson_nll_loss",
        _pairs(t=(0.1, 3)),
        _reduced(lambda x, t: np.exp(x) - t * x),
        bad=_BAD_PAIRS,
    ),
    Row(
        "nn.functional.gaussian_nll_loss",
        _gaussian,
        _reduced(lambda x, t, v: (np.log(v) + (x - t) ** 2 / v) / 2),
        bad=[Bad(Call(_ROWS, _ROWS, np.ones(2)), ValueError, r"var needs.*got \(2,\)")],
    ),
    Row(
        "nn.functional.multi_margin_loss",
        _classes(False),
        _reduced(_margins),
        bad=[
            Bad(Call(_ROWS, np.array([0, 1, 2])), IndexError, "ids|index"),
            Bad(Call(_ROWS, _LABELS[0]), RuntimeError, r"\(3,\), got \(2,\)"),
        ],
    ),
    Row(
        "nn.functional.multilabel_margin_loss",
        _classes(True),
        _reduced(_margins),
        bad=[
            Bad(Call(_ROWS[:1], _LABELS), IndexError, "label"),
            Bad(Call(_ROWS, _ROWS), TypeError, "integers"),
        ],
    ),
    Row(
        "nn.functional.triplet_margin_with_distance_loss",
        lambda d: Call(*_vectors(d, 3), margin=0.7137, reduction=_reduction(d)),
        _reduced(lambda a, b, c, margin: np.maximum(margin + _distance(a, b, 2) - _distance(a, c, 2), 0)),
        bad=[Bad(Call(_ROWS, _ROWS, _ROWS, margin=0), ValueError, "margin must be greater than 0")],
    ),
    Row(
        "nn.functional.cdist",
        _point_sets,
        _all_distances,
        bad=[
            Bad(Call(_ROWS, _COLUMN), RuntimeError, r"\(3, 2\) and \(3, 1\)"),
            Bad(Call(_ROWS, _ROWS, -1), RuntimeError, "p must be"),
        ],
    ),
    Row(
        "nn.functional.pdist",
        lambda d: Call(d.array((d.size(), d.size(2, large=32)), "f"), d.choice(2, 3)),
        lambda x, p: _all_distances(x, x, p)[np.triu_indices(len(x), 1)],
        bad=[Bad(Call(_FLAT), RuntimeError, r"\(N, D\)")],
    ),
    Row(
        "nn.functional.mse_loss",
        _pairs(),
        _reduced(lambda x, t: (x - t) ** 2),
        bad=[*_BAD_PAIRS, _BAD_WEIGHT],
    ),
    Row("nn.functional.l1_loss", _pairs(), _reduced(lambda x, t: abs(x - t)), bad=[*_BAD_PAIRS, _BAD_WEIGHT]),
    Row(
        "nn.functional.smooth_l1_loss",
        _pairs(beta=0.7137),
        _reduced(lambda x, t, beta: _huber(x, t, beta) / beta),
        bad=[*_BAD_PAIRS, Bad(Call(_FLAT, _FLAT, beta=-1), RuntimeError, "beta")],
    ),
    Row(
        "nn.functional.huber_loss",
        _pairs(delta=0.7137),
        _reduced(_huber),
        bad=[*_BAD_PAIRS, _BAD_WEIGHT, Bad(Call(_FLAT, _FLAT, delta=0), RuntimeError, "delta")],
    ),
    Row(
        "nn.functional.binary_cross_entropy",
        _pairs((0.1, 0.9), (0.1, 0.9)),
        _reduced(_binary),
        bad=_BAD_BINARY,
    ),
    Row(
        "nn.functional.binary_cross_entropy_with_logits",
        _pairs(t=(0, 1)),
        _reduced(lambda x, t: _binary(1 / (1 + np.exp(-x)), t)),
        bad=_BAD_BINARY,
    ),
    Row(
        "nn.functional.kl_div", _pairs(t=(0.1, 1)), _reduced(lambda x, t: t * (np.log(t) - x)), bad=_BAD_PAIRS
    ),
    Row(
        "nn.functional.ctc_loss",
        _ctc,
        _reduced(_ctc_by_paths),
        bad=[
            Bad(Call(_FRAMES, _LABELS + 1, [4], [2]), IndexError, "label"),
            Bad(Call(_FRAMES, _LABELS - 1, [4], [2]), IndexError, "label"),
            Bad(Call(_FRAMES, _LABELS, [5], [2]), RuntimeError, "input_lengths.*0 and 4, got 5"),
            Bad(Call(_FRAMES, _LABELS, [4], [3]), RuntimeError, "target_lengths.*0 and 2, got 3"),
            Bad(Call(_FRAMES, _LABELS, [4, 4], [2]), RuntimeError, "expected 1 input_lengths"),
            Bad(Call(_FRAMES, _LABELS[0], [4], [1]), RuntimeError, r"\(1,\), joined.*got \(2,\)"),
            Bad(Call(_FRAMES, _LABELS, [4.0], [2]), TypeError, "input_lengths must hold integers"),
            Bad(Call(_FRAMES, _LABELS, [4], [2], blank=3), RuntimeError, "blank.*got 3"),
        ],
    ),
    Row(
        "nn.functional.margin_ranking_loss",
        _ranking,
        _reduced(lambda a, b, sign, margin: np.maximum(margin - sign * (a - b), 0)),
        bad=[Bad(Call(_COLUMN, _COLUMN, _FLAT), RuntimeError, "every pair")],
    ),
    Row(
        "nn.functional.triplet_margin_loss",
        lambda d: Call(*_vectors(d, 3), 0.7137, d.choice(2, 3), reduction=_reduction(d)),
        _reduced(lambda a, b, c, margin, p: np.maximum(margin + _distance(a, b, p) - _distance(a, c, p), 0)),
        bad=[
            Bad(Call(_ROWS, _ROWS, _ROWS, 0), ValueError, "margin must be greater than 0"),
            Bad(Call(_ROWS, _ROWS, _ROWS[0]), RuntimeError, "equally many axes"),
        ],
    ),
    Row(
        "nn.functional.cosine_embedding_loss",
        _embedding,
        _reduced(lambda a, b, t, m: np.where(t == 1, 1 - _cosine(a, b), np.maximum(_cosine(a, b) - m, 0))),
        bad=[Bad(Call(_ROWS, _ROWS, _COLUMN), RuntimeError, r"target \(N,\).*with \(3, 1\)")],
    ),
    Row(
        "nn.functional.cosine_similarity",
        lambda d: Call(*_vectors(d, 2), -1),
        _cosine,
        bad=[
            Bad(Call(_FLAT, _FLAT), IndexError, "axis 1"),
            Bad(Call(_ROWS, _FLAT), RuntimeError, r"\(3, 2\) and \(3,\)"),
            Bad(Call(_ROWS, _ROWS, eps=-1), RuntimeError, "eps"),
        ],
    ),
    Row(
        "nn.functional.pairwise_distance",
        lambda d: Call(*_vectors(d, 2), d.choice(2, 3)),
        _distance,
        bad=[Bad(Call(_ROWS, _FLAT), RuntimeError, r"\(3, 2\) and \(3,\)")],
    ),
]
