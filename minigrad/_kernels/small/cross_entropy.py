"""Cross entropy for plain class labels, which needs no matrix of targets."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._base.summation import filled

_row_starts = functools.lru_cache(np.arange)


def _at_labels(starts: Array, labels: Array, ignore_index: int) -> tuple[Array, Array | None]:
    """Where each row's label is in the flat logits, and the rows to ignore, if there are any."""
    if ignore_index not in labels.tolist():
        return starts + labels, None
    return starts + np.where(ignored := labels == ignore_index, 0, labels), ignored


@np.errstate(over="ignore", invalid="ignore")
def softmax_cross_entropy(
    logits: Array, target: Array, weight: None, *, ignore_index: int, **_: Any
) -> tuple[Array, Array, Array]:
    starts = _row_starts(0, logits.size, logits.shape[1])
    chosen, ignored = _at_labels(starts, target, ignore_index)
    top = logits.take(logits.argmax(1) + starts)  # quicker than a reduction along short rows
    z = logits - top[:, None]
    log_sum = np.log(np.exp(z).dot(filled(z.shape[1], 1, z.dtype)))
    losses, counts = log_sum - z.take(chosen), filled(len(z), 1, z.dtype).copy()
    if ignored is not None:
        losses[ignored] = counts[ignored] = 0
    return losses, np.array((top, log_sum)).T.copy(), counts


def softmax_cross_entropy_backward(
    g: Array, logits: Array, target: Array, weight: None, norms: Array, *, ignore_index: int, **_: Any
) -> Array:
    chosen, ignored = _at_labels(_row_starts(0, logits.size, logits.shape[1]), target, ignore_index)
    slopes = np.exp(logits - norms[:, :1] - norms[:, 1:], order="C")
    slopes.ravel()[chosen] -= 1
    slopes *= g[:, None]
    if ignored is not None:
        slopes[ignored] = 0
    return slopes
