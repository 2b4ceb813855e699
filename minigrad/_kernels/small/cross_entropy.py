"""Cross entropy for plain class labels, which needs no matrix of targets."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array

_row_starts = functools.lru_cache(np.arange)


def _at_labels(logits: Array, labels: Array, ignore_index: int) -> tuple[Array, Array]:
    """Where each row's label is in the flat logits, and the rows to ignore."""
    starts, (ignored,) = _row_starts(0, logits.size, logits.shape[1]), (labels == ignore_index).nonzero()
    return starts + (np.where(labels == ignore_index, 0, labels) if len(ignored) else labels), ignored


@np.errstate(over="ignore", invalid="ignore")
def softmax_cross_entropy(
    logits: Array, target: Array, weight: None, *, ignore_index: int, **_: Any
) -> tuple[Array, Array, Array]:
    chosen, ignored = _at_labels(logits, target, ignore_index)
    top = np.maximum.reduce(logits, 1, keepdims=True)
    z = logits - top
    log_sum = np.log(np.add.reduce(np.exp(z), 1))
    losses, counts = log_sum - z.take(chosen), np.empty(len(z), z.dtype)
    counts.fill(1)
    if len(ignored):
        losses[ignored] = counts[ignored] = 0
    return losses, np.concatenate((top, log_sum[:, None]), 1), counts


def softmax_cross_entropy_backward(
    g: Array, logits: Array, target: Array, weight: None, norms: Array, *, ignore_index: int, **_: Any
) -> Array:
    chosen, ignored = _at_labels(logits, target, ignore_index)
    slopes = np.exp(logits - norms[:, :1] - norms[:, 1:], order="C")
    slopes.ravel()[chosen] -= 1
    slopes *= g[:, None]
    if len(ignored):
        slopes[ignored] = 0
    return slopes
