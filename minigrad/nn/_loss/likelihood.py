"""Regression losses that are the negative log-likelihood of a distribution."""

from __future__ import annotations

import math

from minigrad import _ops
from minigrad._base.arguments import as_real
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import widened
from minigrad.nn._loss.base import Loss, check_paired, check_values, reduce, weigh


@amp_class("full")
def gaussian_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The cost of `target` under normals of mean `input` and variance `var`. `full` adds the constant term.

    `var` may lack the last axis. One below `eps` counts as `eps` and still gets a gradient.
    """
    caller = "gaussian_nll_loss"
    (mean, t, v), dtype = widened(caller, input, target, var)
    check_paired(caller, mean, t)
    if v.ndim and v.shape == mean.shape[:-1]:
        v = v[..., None]
    if v.ndim and (
        v.ndim != mean.ndim or any(n not in (1, m) for n, m in zip(v.shape, mean.shape, strict=True))
    ):
        raise ValueError(
            f"{caller}: var needs the input's shape {mean.shape}, up to axes of length 1 or without the "
            f"last, got {v.shape}"
        )
    v = check_values(v, v, v < 0, error=ValueError, message=f"{caller}: var must be at least 0, got {{}}")
    eps = as_real(caller, "eps", eps)
    v = _ops.where(v < eps, v - v.detach() + eps, v)
    losses = (_ops.log(v) + _ops.square(mean - t) / v) / 2
    return reduce(caller, losses + math.log(2 * math.pi) / 2 if full else losses, reduction, dtype)


@amp_class("full")
def poisson_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The cost of the counts `target` at the rate `input`, or its exponential if `log_input`.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    caller = "poisson_nll_loss"
    (x, t), dtype = widened(caller, input, target)
    check_paired(caller, x, t)
    eps = as_real(caller, "eps", eps)
    rate, log_rate = (_ops.exp(x), x) if log_input else (x, _ops.log(x + eps))
    losses = rate - weigh(t, log_rate)
    if full:
        n = _ops.where(t > 1, t, 1)
        losses = losses + _ops.where(t > 1, n * _ops.log(n) - n + _ops.log(2 * math.pi * n) / 2, 0)
    return reduce(caller, losses, reduction, dtype)


class GaussianNLLLoss(Loss):
    """`gaussian_nll_loss` as a module."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full, self.eps = full, eps

    def forward(self, input: ArrayLike, target: ArrayLike, var: ArrayLike) -> Tensor:
        return gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class PoissonNLLLoss(Loss):
    """`poisson_nll_loss` as a module."""

    def __init__(
        self, log_input: bool = True, full: bool = False, *, eps: float = 1e-8, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction=reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: ArrayLike, target: ArrayLike) -> Tensor:
        return poisson_nll_loss(
            log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction
        )
