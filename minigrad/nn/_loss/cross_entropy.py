"""Classification losses, from logits, log-probabilities or probabilities."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_integer, as_real
from minigrad._base.casting import cast, widen
from minigrad._base.devices import BAD_LABEL, CPU, activate, flag_fault, is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT32, FLOATS, Array, DType, Shape, accumulator
from minigrad._base.summation import spread
from minigrad._core.accumulate import Key, Scattered, Selected, select
from minigrad._core.autocast import amp_class, will_cast
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.operands import as_tensors, is_tracked
from minigrad._core.plans import per_signature
from minigrad._core.rules import constant, known_all, likely_all
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata, raw
from minigrad._core.watching import is_traced
from minigrad._ops._matmul import as_rows
from minigrad.nn._activation.relu_softmax import log_softmax_op, shifted, softmax_op
from minigrad.nn._arguments import as_float
from minigrad.nn._loss.base import WeightedLoss, reduce


@op(amp="unchanged", name="counted_labels")
def _counted(labels: Array, *, classes: int, ignore_index: int) -> Array:
    """Which labels count. On a GPU a bad one does not, and raises at the next read."""
    wanted, in_range = labels != ignore_index, (labels >= 0) & (labels < classes)
    if is_gpu_array(labels):
        flag_fault(wanted & ~in_range, BAD_LABEL)
    return wanted & in_range


def _masses(
    target: Array, weight: Array, classes: int, dtype: DType, ignore_index: int, smoothing: float
) -> tuple[Array, Array, Array]:
    """What multiplies each -log(p), what each row adds to a mean's denominator, and which rows count."""
    xp, weight = namespace(metadata(target)), dtype.type(1) if weight is None else constant(weight)
    if target.ndim == 2:
        masses = (widen(target) * (1 - smoothing) + smoothing / classes) * weight
        return masses, xp.ones(len(target), dtype), xp.ones((len(target), 1), bool)
    counted = _counted(target, classes=classes, ignore_index=ignore_index)[:, None]
    chosen = (counted & (target[:, None] == xp.arange(classes))).astype(dtype)
    masses = (chosen * (1 - smoothing) + counted.astype(dtype) * (smoothing / classes)) * weight
    return masses, (chosen * weight).sum(axis=1), counted


@op(amp="full", name="cross_entropy", pattern="rows", residuals=("norms", "counts"))
@overridable
def _softmax_cross_entropy(
    logits: Array, target: Array, weight: Array, *, ignore_index: int, smoothing: float
) -> tuple[Array, Array, Array]:
    """Each row's loss; its maximum and log-sum, kept apart so that huge logits stay exact; and its count.

    With labels, the rows of `logits` may lie along two axes, so that an image need not be transposed.
    """
    logits = as_rows(logits)
    z = shifted(logits, 1)
    masses, counts, _ = _masses(target, weight, z.shape[1], z.dtype, ignore_index, smoothing)
    log_sum = np.log(np.exp(z).sum(axis=1, keepdims=True))
    losses = (masses * np.where(masses == 0, 0, log_sum - z)).sum(axis=1)
    return losses, np.concatenate([widen(logits).max(axis=1, keepdims=True), log_sum], axis=1), counts


@overridable
def _softmax_cross_entropy_backward(
    g: Array,
    logits: Array,
    target: Array,
    weight: Array,
    norms: Array,
    *,
    ignore_index: int,
    smoothing: float,
) -> Array:
    # `norms` is for the kernels. The softmax is taken afresh here, so that it can be differentiated.
    masses, _, counted = _masses(target, weight, logits.shape[-1], g.dtype, ignore_index, smoothing)
    p = softmax_op(np.where(counted, widen(as_rows(logits)), 0), axis=1)
    slopes = g[:, None] * (p * masses.sum(axis=1, keepdims=True) - masses)
    return cast(np.where(counted, slopes, 0), logits.dtype).reshape(logits.shape)


@_softmax_cross_entropy.gradient("logits")
def _(g: Array, logits: Array, target: Array, weight: Array, norms: Array, options: dict[str, Any]) -> Array:
    grad = _softmax_cross_entropy_backward(g, logits, target, weight, norms, **options)
    if target.ndim == 2 or is_gpu_array(metadata(target)):
        return grad
    # A mask as large as the logits is worth sending back only for an ignored row that is not finite.
    counted = (target != options["ignore_index"]).reshape(logits.shape[:-1])
    if known_all(counted) or (not is_traced() and np.isfinite(raw(logits)[~raw(counted)]).all()):
        return grad
    if is_traced() and not metadata(counted).all():
        counted = counted | np.isfinite(logits).all()
    return Selected(grad, likely_all(counted)[..., None])


@_softmax_cross_entropy.gradient("target")
def _(g: Array, logits: Array, weight: Array, smoothing: float) -> Array:
    slopes = g[:, None] * (smoothing - 1) * log_softmax_op(widen(logits), axis=1)
    return slopes if weight is None else slopes * weight


@op(amp="unchanged")
def _label_weights(labels: Array, weight: Array, *, classes: int, ignore_index: int, dtype: DType) -> Any:
    """The labels, with 0 for those that do not count, and how much each counts."""
    counted = _counted(labels, classes=classes, ignore_index=ignore_index)
    labels, counts = labels * counted, counted.astype(dtype)
    return labels, counts if weight is None else counts * weight[labels]


_counted.flags = _softmax_cross_entropy.flags = _label_weights.flags = True


def _at_labels(labels: Array) -> Key:
    return Key((namespace(metadata(labels)).arange(len(labels)), labels), repeats=False)


@op(amp="unchanged", name="label_scores", pattern="moves")
def _pick(scores: Array, labels: Array) -> Array:
    return scores[_at_labels(labels).items]


_pick.gradient("scores")(lambda g, labels: Scattered(g, _at_labels(labels)))


@op(amp="full", name="nll_losses", pattern="elementwise")
def _charge(picked: Array, counts: Array) -> Array:
    """A label that does not count is free, whatever its log-probability."""
    return counts * np.where(counts == 0, 0, -widen(picked))


@_charge.gradient("picked")
def _(g: Array, counts: Array) -> Selected:
    return select(counts != 0, g * -counts)


@op(amp="full", name="nll_loss")
def _charge_all(scores: Array, labels: Array, *, ignore_index: int, mean: bool) -> Array:
    """`_pick`, `_charge` and the reduction in one step. A GPU would have to wait for the count."""
    (rows,) = (labels != ignore_index).nonzero()
    return (0 - np.add.reduce(widen(scores[rows, labels[rows]]))) / (max(len(rows), 1) if mean else 1)


@_charge_all.gradient("scores")
def _(g: Array, labels: Array, ignore_index: int, mean: bool) -> Scattered:
    counted = labels != ignore_index
    if known_all(counted):
        share = g / -(max(len(labels), 1) if mean else 1)
        return Scattered(spread(share, labels.shape), _at_labels(labels))
    share = g / -np.maximum(counted.sum(), 1).astype(g.dtype) if mean else -g
    return Scattered(select(counted, share), _at_labels(labels * counted))


class _Problem(NamedTuple):
    """A loss's arguments, checked and as rows: scores (N, C), and labels (N,) or soft targets (N, C)."""

    scores: Tensor
    target: Tensor
    weight: Tensor | None
    caller: str
    reduction: str
    shape: Shape  # of the losses before they are reduced

    def reduce(self, losses: Tensor, counts: ArrayLike, dtype: DType | None = None) -> Tensor:
        losses = losses.reshape(self.shape) if self.reduction == "none" else losses
        return reduce(
            self.caller, losses, self.reduction, self.scores.dtype if dtype is None else dtype, counts
        )


def _check_smoothing(caller: str, smoothing: float) -> None:
    if not 0 <= as_real(caller, "label_smoothing", smoothing) <= 1:
        raise ValueError(f"{caller}: label_smoothing must be between 0 and 1, got {smoothing}")


@Check
def _check_labels(values: Array, *, caller: str, classes: int, ignore_index: int) -> None:
    """Labels on a GPU are checked by whatever reads them, which avoids waiting here."""
    # Read as unsigned, a negative label is a huge one.
    if is_gpu_array(values) or not values.size or 0 <= values.item(values.view(np.uint64).argmax()) < classes:
        return
    if (bad := (values != ignore_index) & ((values < 0) | (values >= classes))).any():
        raise IndexError(
            f"{caller}: a label must be a class from 0 to {classes - 1}, or ignore_index={ignore_index}; "
            f"got {values[bad][0]} at position {int(bad.argmax())}"
        )


def _problem(
    caller: str,
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0.0,
) -> _Problem:
    _check_smoothing(caller, smoothing)
    ignore_index = as_integer(caller, "ignore_index", ignore_index)
    x, t, *weights = as_tensors(caller, input, target, *(() if weight is None else (weight,)))
    x, axis = as_float(caller, x), min(x.ndim - 1, 1)
    if x.ndim == 0 or x.shape[axis] == 0:
        raise ValueError(
            f"{caller}: expected input of shape (C,), (N, C) or (N, C, ...), C > 0, got {x.shape}"
        )
    classes, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]

    def rows(scores: Tensor) -> Tensor:
        return scores if scores.ndim == 2 else as_rows(_ops.moveaxis(scores, axis, -1))

    if t.shape == shape and (t.dtype.kind in "iu" or t.size == 0):
        t = (t if t.ndim == 1 else t.ravel()).astype(np.int64, copy=False)
        t = _check_labels(t, caller=caller, classes=classes, ignore_index=ignore_index)
    elif t.shape == x.shape and t.dtype in FLOATS and caller != "nll_loss":
        if ignore_index >= 0:
            raise ValueError(f"{caller}: ignore_index={ignore_index} needs class labels, not soft targets")
        dtype = np.add.resolve_dtypes((x.dtype, t.dtype, None))[-1]
        x, t = x.astype(dtype, copy=False), rows(t.astype(dtype, copy=False))
    else:
        soft = "" if caller == "nll_loss" else f" or float probabilities of shape {x.shape}"
        error = TypeError if t.shape in (shape, x.shape) else ValueError
        raise error(
            f"{caller}: input {x.shape} needs integer labels of shape {shape}{soft}, got {describe(t)}"
        )
    for w in weights:
        if w.shape != (classes,):
            raise RuntimeError(
                f"{caller}: expected weight of shape ({classes},), one per class, got {w.shape}"
            )
        if is_tracked(w):
            raise RuntimeError(f"{caller}: class weights get no gradient; pass weight.detach()")
    class_weights = weights[0].astype(accumulator(x.dtype), copy=False) if weights else None
    if x.ndim > 2 and t.ndim == 1 and caller == "cross_entropy":
        x = x.reshape(len(x), classes, math.prod(x.shape[2:])).swapaxes(1, 2)
        return _Problem(x, t, class_weights, caller, reduction, shape)
    return _Problem(rows(x), t, class_weights, caller, reduction, shape)


@per_signature
def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax and cross entropy in one pass, for logits of shape (C,), (N, C) or (N, C, ...).

    `target` holds class labels, or probabilities in the shape of `input`. "mean" divides by the total weight
    of the labels that are not `ignore_index`, and is 0 if there are none.
    """
    arguments = input, target, weight, ignore_index, reduction, label_smoothing
    labelled = isinstance(input, Tensor) and isinstance(target, Tensor) and target.dtype.kind in "iu"
    if labelled and will_cast(input) and input.device is not CPU:
        # The kernel widens each logit as it reads it, which spares a float32 copy of them all.
        return _cross_entropy_uncast(*arguments, FLOAT32)
    return _cross_entropy_in_full(*arguments)


def _cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike, ignore_index: int, reduction: str,
    smoothing: float, result: DType | None = None,
) -> Tensor:  # fmt: skip
    problem = _problem("cross_entropy", input, target, weight, ignore_index, reduction, smoothing)
    options = {"ignore_index": int(ignore_index), "smoothing": float(smoothing)}
    losses, _, counts = _softmax_cross_entropy.apply_many(*problem[:3], **options)
    return problem.reduce(losses, counts, result)


_cross_entropy_in_full = amp_class("full")(_cross_entropy)
_cross_entropy_uncast = amp_class("unchanged")(_cross_entropy)


def _labelled(problem: _Problem, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each row's score for its label, and how much that counts."""
    scores = problem.scores
    options = {"classes": scores.shape[1], "ignore_index": ignore_index, "dtype": accumulator(scores.dtype)}
    labels, counts = _label_weights.apply_many(problem.target, problem.weight, **options)
    return _pick.apply(scores, labels), counts


@per_signature
@amp_class("full")
def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` for input that holds log-probabilities, with class labels."""
    problem = _problem("nll_loss", input, target, weight, ignore_index, reduction)
    scores = problem.scores
    if weight is None and reduction in ("mean", "sum") and scores.device is CPU:
        loss = _charge_all.apply(scores, problem.target, ignore_index=ignore_index, mean=reduction == "mean")
        return loss if loss.dtype == scores.dtype else loss.astype(scores.dtype)
    picked, counts = _labelled(problem, ignore_index)
    return problem.reduce(_charge.apply(picked, counts), counts)


@Check
def _check_probabilities(p: Array, *, caller: str) -> None:
    most = 1.01  # rounding may pass 1
    if is_gpu_array(p):
        flag_fault((p < 0) | (p > most), BAD_LABEL)
    elif not (p.min(initial=0) >= 0 and p.max(initial=0) <= most) and (bad := (p < 0) | (p > most)).any():
        raise ValueError(
            f"{caller}: input must be between 0 and 1, got {p[bad][0]}; use cross_entropy on logits"
        )


@amp_class("full")
def probability_cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` for input that already holds probabilities. Where you have the logits, prefer that.

    A probability of 0 counts as the smallest normal float, which keeps the loss finite, and gets no gradient.
    """
    caller = "probability_cross_entropy"
    problem = _problem(caller, input, target, weight, ignore_index, reduction, label_smoothing)
    p = _check_probabilities(widen(problem.scores), caller=caller)
    tiny = float(np.finfo(p.dtype).tiny)
    if problem.target.ndim == 1 and label_smoothing == 0:
        picked, weights = _labelled(problem._replace(scores=p), ignore_index)
        return problem.reduce(_charge.apply(_ops.log(_ops.maximum(picked, tiny)), weights), weights)
    with activate(p.device):
        masses, counts, counted = _masses(
            problem.target, problem.weight, p.shape[1], p.dtype, ignore_index, label_smoothing
        )
    floored = _ops.maximum(_ops.where(counted, p, 1), tiny)
    return problem.reduce((masses * -_ops.log(floored)).sum(axis=1), counts)


class NLLLoss(WeightedLoss):
    """`nll_loss` as a module."""

    def __init__(
        self, weight: ArrayLike = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class _SmoothedLoss(WeightedLoss):
    _loss: Callable[..., Tensor]

    def __init__(
        self,
        weight: ArrayLike = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        _check_smoothing(type(self).__name__, label_smoothing)
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return self._loss(
            input, target, self.weight,
            ignore_index=self.ignore_index, reduction=self.reduction, label_smoothing=self.label_smoothing,
        )  # fmt: skip


class CrossEntropyLoss(_SmoothedLoss):
    """`cross_entropy` as a module."""

    _loss = staticmethod(cross_entropy)


class ProbabilityCrossEntropyLoss(_SmoothedLoss):
    """`probability_cross_entropy` as a module."""

    _loss = staticmethod(probability_cross_entropy)
