"""Metrics for classifiers. Each gives a 0-d tensor on the scores' device, so nothing waits for a GPU."""

from __future__ import annotations

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._base.dtypes import FLOAT64
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._core.watching import watching
from minigrad.nn._loss.base import reduce
from minigrad.training._means import Denominators


def accuracy(input: ArrayLike, target: ArrayLike, *, ignore_index: int = -100) -> Tensor:
    """The fraction of labels whose class scores highest. Shapes are those of `cross_entropy`."""
    return _among_best("accuracy", input, target, 1, ignore_index)


def top_k_accuracy(input: ArrayLike, target: ArrayLike, k: int = 5, *, ignore_index: int = -100) -> Tensor:
    """The fraction of labels whose class is among the `k` that score highest."""
    return _among_best("top_k_accuracy", input, target, as_count("top_k_accuracy", "k", k, 1), ignore_index)


def _among_best(caller: str, input: ArrayLike, target: ArrayLike, k: int, ignore_index: int) -> Tensor:
    with watching(without=Denominators):  # which needs only the mean, and would slow the rest
        hits, counted = _hits(caller, input, target, k, ignore_index)
    return reduce(caller, hits, "mean", FLOAT64, counted)


def _hits(
    caller: str, input: ArrayLike, target: ArrayLike, k: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    scores, labels = _scores_and_labels(caller, input, target)
    classes, counted = scores.shape[-1], labels != ignore_index
    labels = _ops.where(counted, labels, 0)
    if labels.device.type == "cpu" and (bad := (labels < 0) | (labels >= classes)).any():
        raise IndexError(
            f"{caller}: labels must be from 0 to {classes - 1}, got {labels[bad][0].item()}; "
            "to skip that label, pass it as ignore_index"
        )
    # On a GPU the lookup reports a bad label, once a negative one cannot count from the end.
    labels = _ops.where(labels < 0, classes, labels)[..., None]
    own = _ops.take_along_axis(scores, labels, -1)
    # Ties go to the lower class, as in argmax, so that a constant model does not score 100%.
    ahead = _ops.where(_ops.arange(classes, device=scores.device) < labels, scores >= own, scores > own)
    return (ahead.sum(-1) < k) & counted & ~_ops.isnan(scores).any(-1), counted


def _scores_and_labels(caller: str, input: ArrayLike, target: ArrayLike) -> tuple[Tensor, Tensor]:
    """Scores with the classes last, and int64 labels."""
    scores = _ops.asarray(input).detach()
    labels = target.detach() if isinstance(target, Tensor) else _ops.asarray(target, device=scores.device)
    axis, shape = int(scores.ndim > 1), scores.shape
    if scores.ndim == 0 or shape[axis] < 2 or (scores.ndim == 1 and labels.ndim):
        raise ValueError(
            f"{caller}: needs a score for each of two or more classes, as (N, C, ...), got {shape}; "
            "for one logit a sample, use ((input > 0) == target).mean()"
        )
    if labels.shape == shape:  # probabilities, or one-hot
        labels = labels.argmax(axis)
    scores = _ops.moveaxis(scores, axis, -1)
    if labels.shape != scores.shape[:-1]:
        raise ValueError(
            f"{caller}: scores of shape {shape} need labels of shape {scores.shape[:-1]}, got {labels.shape}"
        )
    if labels.dtype.kind not in "biu":
        raise TypeError(f"{caller}: labels must be integers, got {labels.dtype}; use target.astype(int)")
    return scores, labels.astype("int64")
