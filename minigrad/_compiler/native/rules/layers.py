"""The layers whose forward passes write to arrays or look at values. The others are taken apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get, updated
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.rules.moves import every_lane, unless_any
from minigrad._graph.graph import Value
from minigrad.nn._linear import embedding
from minigrad.nn._loss import base, cross_entropy

lowers(base.check_values)(unless_any)


@lowers(cross_entropy._check_labels)
def _check_labels(out: Value, labels: Staged, *, caller: str, classes: int, ignore_index: int) -> Staged:
    ((labels == ignore_index) | (labels >= 0) & (labels < classes)).require()
    return labels


@lowers(cross_entropy._check_probabilities)
def _check_probabilities(out: Value, p: Staged, *, caller: str) -> Staged:
    ((p >= 0) & (p <= 1)).require()
    return p


@lowers(cross_entropy._charge_all)
def _nll_loss(out: Value, scores: Staged, labels: Staged, *, ignore_index: int, mean: bool) -> Any:
    counted = labels != ignore_index
    picked = get(scores, *every_lane(scores, 1, get(counted.where(labels, 0), ..., None))).reshape(
        labels.shape
    )
    return (0 - counted.where(picked, 0).sum()) / (
        np.maximum(counted.astype(out.dtype).sum(), 1) if mean else 1
    )


@lowers(embedding._embedding_backward)
def _embedding_backward(out: Value, values: Staged, ids: Staged, *, rows: int, padding: int | None) -> Staged:
    total = updated(values.full(out.shape, 0), [([ids], values)], add=True)
    return total if padding is None else updated(total, [([padding], 0)])
