"""Losses that compare each element of a prediction with the same element of a target."""

from __future__ import annotations

import math

from minigrad import _ops
from minigrad._base.arguments import as_real, check_choice
from minigrad._base.dtypes import DType
from minigrad._base.warn_once import warn
from minigrad._core.autocast import amp_class
from minigrad._core.plans import forgo_plan, per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import widened
from minigrad.nn._loss.base import (
    REDUCTIONS,
    Loss,
    WeightedLoss,
    check_paired,
    check_values,
    common_shape,
    reduce,
    weigh,
)
from minigrad.nn._loss.elementwise_ops import penalize, penalty

_KL_REDUCTIONS = ("batchmean", *REDUCTIONS)


def _operands(
    caller: str, input: ArrayLike, target: ArrayLike, weight: ArrayLike
) -> tuple[Tensor, Tensor, Tensor | None, DType]:
    """The input, the target, the weights if there are any, and the loss's dtype."""
    (x, t, *weights), dtype = widened(caller, input, target, *(() if weight is None else (weight,)))
    check_paired(caller, x, t)
    if t.ndim and t.shape != x.shape:
        forgo_plan()
        warn(f"{caller}: input {x.shape} and target {t.shape} differ, so broadcast")
    if weights and weights[0].shape != (shape := common_shape(caller, x, t)):
        raise ValueError(f"{caller}: expected weight of shape {shape}, got {weights[0].shape}")
    return x, t, weights[0] if weights else None, dtype


@per_signature
@amp_class("full")
def mse_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Tensor:
    """The squared error. With `weight`, "mean" divides by the total weight."""
    x, t, w, dtype = _operands("mse_loss", input, target, weight)
    size = max(x.size, t.size)
    # A square can overflow where the mean does not, so it is scaled first. A power of two does not round.
    scale = 0.5 ** size.bit_length() if reduction == "mean" else 1.0
    if w is None:
        return penalize("mse_loss", "squared", scale, x, t, reduction, dtype, count=scale * size)
    errors = x - t
    return reduce("mse_loss", scale * (w * errors) * errors, reduction, dtype, scale * w.sum())


@per_signature
@amp_class("full")
def l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Tensor:
    """The absolute error. With `weight`, "mean" divides by the total weight."""
    x, t, w, dtype = _operands("l1_loss", input, target, weight)
    if w is None:
        return penalize("l1_loss", "smooth_l1", 0, x, t, reduction, dtype)
    return reduce("l1_loss", w * penalty.apply(x, t, kind="smooth_l1", k=0.0), reduction, dtype, w.sum())


@per_signature
@amp_class("full")
def smooth_l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error less `beta / 2`, rounded off to a parabola for errors below `beta`."""
    if not as_real("smooth_l1_loss", "beta", beta) >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta must be at least 0, got {beta}")
    x, t, _, dtype = _operands("smooth_l1_loss", input, target, None)
    return penalize("smooth_l1_loss", "smooth_l1", beta, x, t, reduction, dtype)


@per_signature
@amp_class("full")
def huber_loss(
    input: ArrayLike, target: ArrayLike, reduction: str = "mean", delta: float = 1.0, weight: ArrayLike = None
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond. "mean" divides by the number of elements."""
    if not 0 < as_real("huber_loss", "delta", delta) < math.inf:
        raise RuntimeError(f"huber_loss: delta must be positive and finite, got {delta}")
    x, t, w, dtype = _operands("huber_loss", input, target, weight)
    return penalize("huber_loss", "huber", delta, x, t, reduction, dtype, w)


def _binary_operands(
    caller: str, input: ArrayLike, target: ArrayLike, **weights: ArrayLike
) -> tuple[Tensor, Tensor, dict[str, Tensor], DType]:
    """The input, the target, those of `weights` that are given, and the loss's dtype."""
    given = {name: weight for name, weight in weights.items() if weight is not None}
    (x, t, *factors), dtype = widened(caller, input, target, *given.values())
    if t.shape != x.shape:
        raise ValueError(f"{caller}: expected a target of the input's shape {x.shape}, got {t.shape}")
    for name, factor in zip(given, factors, strict=True):
        if common_shape(f"{caller}: {name}", x, factor) != x.shape:
            raise RuntimeError(f"{caller}: expected {name} that broadcasts to {x.shape}, got {factor.shape}")
    return x, t, dict(zip(given, factors, strict=True)), dtype


def _check_probabilities(name: str, p: Tensor, advice: str = "") -> Tensor:
    message = f"binary_cross_entropy: {name} must be between 0 and 1, got {{}}{advice}"
    return check_values(p, p, (p < 0) | (p > 1), error=RuntimeError, message=message)


@amp_class("full")
def binary_cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Tensor:
    """Cross entropy of yes-or-no probabilities. Where you have the logits, prefer the function for those.

    An outcome of probability 0 costs 100, which keeps the loss finite, and gets no gradient.
    """
    p, t, factors, dtype = _binary_operands("binary_cross_entropy", input, target, weight=weight)
    p = _check_probabilities("input", p, "; use binary_cross_entropy_with_logits on logits")
    t = _check_probabilities("target", t)
    return penalize("binary_cross_entropy", "binary", 0, p, t, reduction, dtype, factors.get("weight"))


@per_signature
@amp_class("full")
def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for any logit. `pos_weight` scales the yes term."""
    caller = "binary_cross_entropy_with_logits"
    x, t, factors, dtype = _binary_operands(caller, input, target, weight=weight, pos_weight=pos_weight)
    if pos_weight is None:
        return penalize(caller, "logits", 0, x, t, reduction, dtype, factors.get("weight"))
    outcomes = (_ops.full((), outcome, x.dtype, device=x.device) for outcome in (1, 0))
    yes, no = (penalty.apply(x, outcome, kind="logits", k=0.0) for outcome in outcomes)
    losses = weigh(t * factors["pos_weight"], yes) + weigh(1 - t, no)
    return reduce(caller, losses if weight is None else losses * factors["weight"], reduction, dtype)


@per_signature
@amp_class("full")
def kl_div(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)` for log-probabilities `input`, and 0 where `target` is.

    "batchmean" gives each sample's divergence on average, where "mean" also divides by the classes.
    """
    check_choice("kl_div", "reduction", reduction, _KL_REDUCTIONS)
    (x, t), dtype = widened("kl_div", input, target)
    check_paired("kl_div", x, t)
    kind, count = "log_divergence" if log_target else "divergence", None
    if reduction == "batchmean":
        reduction, count = "mean", math.prod(common_shape("kl_div", x, t)[:1])
    return penalize("kl_div", kind, 0, x, t, reduction, dtype, count=count)


class MSELoss(Loss):
    """`mse_loss` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(Loss):
    """`l1_loss` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(Loss):
    """`smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.beta = beta

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(Loss):
    """`huber_loss` as a module."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return huber_loss(input, target, self.reduction, self.delta)


class BCELoss(WeightedLoss):
    """`binary_cross_entropy` as a module."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(WeightedLoss):
    """`binary_cross_entropy_with_logits` as a module."""

    pos_weight: Tensor | None

    def __init__(
        self, weight: ArrayLike = None, *, reduction: str = "mean", pos_weight: ArrayLike = None
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Loss):
    """`kl_div` as a module."""

    _reductions = _KL_REDUCTIONS

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.log_target = log_target

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)
