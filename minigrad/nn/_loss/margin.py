"""Losses that want the right answers to score higher than the wrong ones, by a margin."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_real
from minigrad._core.autocast import amp_class
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._activation.relu_softmax import relu
from minigrad.nn._activation.smooth import logsigmoid
from minigrad.nn._arguments import widened
from minigrad.nn._linear.embedding import _checked_ids
from minigrad.nn._loss.base import Loss, WeightedLoss, check_paired, check_values, reduce, weigh
from minigrad.nn._loss.distance import _check_margin, _hinge, pairwise_distance

Distance = Callable[[Tensor, Tensor], Tensor]


@amp_class("full")
def hinge_embedding_loss(
    input: ArrayLike, target: ArrayLike, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The distance `input` where `target` is 1, and `max(0, margin - input)` where it is -1."""
    caller = "hinge_embedding_loss"
    (x, sign), dtype = widened(caller, input, target)
    check_paired(caller, x, sign)
    apart = _hinge(as_real(caller, "margin", margin) - x)
    return reduce(caller, _ops.where(sign != -1, x, 0) + _ops.where(sign != 1, apart, 0), reduction, dtype)


@amp_class("full")
def soft_margin_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`, for a `target` of 1 or -1."""
    (x, sign), dtype = widened("soft_margin_loss", input, target)
    check_paired("soft_margin_loss", x, sign)
    return reduce("soft_margin_loss", -logsigmoid(x * sign), reduction, dtype)


@amp_class("full")
def multilabel_soft_margin_loss(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes on the last axis."""
    caller = "multilabel_soft_margin_loss"
    (x, t, *weights), dtype = widened(caller, input, target, *(() if weight is None else (weight,)))
    check_paired(caller, x, t, *weights)
    if not x.ndim:
        raise RuntimeError(f"{caller}: expected input of shape (..., C), got ()")
    losses = weigh(t, -logsigmoid(x)) + weigh(1 - t, -logsigmoid(-x))
    losses = losses * weights[0] if weights else losses
    return reduce(caller, losses.sum(-1) / max(x.shape[-1], 1), reduction, dtype)


def _scores(caller: str, x: Tensor) -> Tensor:
    if x.ndim > 2 or x.shape[-1:] == (0,):
        raise RuntimeError(
            f"{caller}: expected input of shape (N, C) or (C,), with C at least 1, got {x.shape}"
        )
    return x if x.ndim == 2 else x.reshape(1, x.size)


@amp_class("full")
def multi_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    p: int = 1,
    margin: float = 1.0,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - input[target] + input[i]) ** p`, summed over the wrong classes and divided by C."""
    caller = "multi_margin_loss"
    if p not in (1, 2):
        raise ValueError(f"{caller}: p must be 1 or 2, got {p}")
    (x, *weights), dtype = widened(caller, input, *(() if weight is None else (weight,)))
    x, given = _scores(caller, x), as_tensors(caller, target, x)[0]
    count, classes = x.shape
    if given.ndim > 1 or given.size != count:
        raise RuntimeError(f"{caller}: expected a target of shape ({count},), got {given.shape}")
    if weights and weights[0].shape != (classes,):
        raise RuntimeError(f"{caller}: expected a weight of shape ({classes},), got {weights[0].shape}")
    labels = _checked_ids(caller, given, classes, IndexError).reshape(count, 1)
    gaps = relu(x - _ops.take_along_axis(x, labels, 1) + as_real(caller, "margin", margin))
    gaps = _ops.where(labels == _ops.arange(classes, device=x.device), 0, gaps)
    losses = (gaps if p == 1 else gaps * gaps).sum(1) / classes
    losses = losses * weights[0][labels[:, 0]] if weights else losses
    return reduce(caller, losses.reshape(given.shape), reduction, dtype)


@amp_class("full")
def multilabel_margin_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Tensor:
    """`max(0, 1 - input[j] + input[i])`, summed over right classes `j` and wrong ones `i`, and divided by C.

    Each row of `target` lists the right classes, up to its first -1.
    """
    caller = "multilabel_margin_loss"
    (given,), dtype = widened(caller, input)
    x, labels = _scores(caller, given), as_tensors(caller, target, given)[0]
    if labels.dtype.kind not in "iu":
        raise TypeError(
            f"{caller}: target must hold integers, got {describe(labels)}; use x.astype(mg.int64)"
        )
    if labels.shape != given.shape:
        raise RuntimeError(
            f"{caller}: expected a target of the input's shape {given.shape}, got {labels.shape}"
        )
    labels, classes = labels.astype(np.int64).reshape(x.shape), x.shape[1]
    message = f"{caller}: a label must be from -1 to {classes - 1}, got {{}}"
    labels = check_values(
        labels, labels, (labels < -1) | (labels >= classes), error=IndexError, message=message
    )
    listed = ((labels < 0).cumsum(1) == 0)[..., None]
    wrong = ~(listed & (labels[..., None] == _ops.arange(classes, device=x.device))).any(1, keepdims=True)
    right = _ops.take_along_axis(x, _ops.clip(labels, 0, classes - 1), 1)
    gaps = _ops.where(listed & wrong, relu(x[:, None] - right[..., None] + 1), 0)
    return reduce(caller, (gaps.sum((1, 2)) / classes).reshape(given.shape[:-1]), reduction, dtype)


@amp_class("full")
def triplet_margin_with_distance_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any `distance_function`, by default `pairwise_distance`."""
    caller = "triplet_margin_with_distance_loss"
    _check_margin(caller, margin)
    a, near, far = as_tensors(caller, anchor, positive, negative)
    if not a.ndim == near.ndim == far.ndim:
        raise RuntimeError(
            f"{caller}: expected inputs with equally many axes, got {a.shape}, {near.shape} and {far.shape}"
        )
    distance = pairwise_distance if distance_function is None else distance_function
    together, apart = distance(a, near), distance(a, far)
    if swap:
        apart = _ops.minimum(apart, distance(near, far))
    (together, apart), dtype = widened(caller, together, apart)
    return reduce(caller, _hinge(together - apart + float(margin)), reduction, dtype)


class HingeEmbeddingLoss(Loss):
    """`hinge_embedding_loss` as a module."""

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class SoftMarginLoss(Loss):
    """`soft_margin_loss` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(WeightedLoss):
    """`multilabel_soft_margin_loss` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return multilabel_soft_margin_loss(input, target, self.weight, reduction=self.reduction)


class MultiMarginLoss(WeightedLoss):
    """`multi_margin_loss` as a module."""

    def __init__(
        self, p: int = 1, margin: float = 1.0, weight: ArrayLike = None, *, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.p, self.margin = p, margin

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return multi_margin_loss(input, target, self.p, self.margin, self.weight, reduction=self.reduction)


class MultiLabelMarginLoss(Loss):
    """`multilabel_margin_loss` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return multilabel_margin_loss(input, target, reduction=self.reduction)


class TripletMarginWithDistanceLoss(Loss):
    """`triplet_margin_with_distance_loss` as a module."""

    def __init__(
        self,
        *,
        distance_function: Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        _check_margin(type(self).__name__, margin)
        super().__init__(reduction=reduction)
        self.distance_function, self.margin, self.swap = distance_function, margin, swap

    def forward(self, anchor: ArrayLike, positive: ArrayLike, negative: ArrayLike) -> Tensor:
        return triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )
