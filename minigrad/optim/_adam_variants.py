"""Adamax, NAdam and RAdam."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from minigrad._base.dispatch import multi_tensor
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend, blend_squares, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class _Variant(Optimizer):
    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "weight_decay")
        self._require_betas(group)

    def _apply(self, batch: Batch, group: Group, peak: bool = False, **factors: float) -> None:
        decay, decoupled = float(group["weight_decay"]), group.get("decoupled_weight_decay")
        lr, beta1, beta2, eps = _numbers(group)
        _adam_variant_step(
            *batch.operands(),
            batch.state("exp_avg"),
            batch.state("exp_inf" if peak else "exp_avg_sq"),
            peak=peak,
            maximize=bool(group["maximize"]),
            decay=0.0 if decoupled else decay,
            shrink=1 - lr * decay if decoupled else 1.0,
            **{"beta1": beta1, "beta2": beta2, "eps": eps, "ahead": 0.0, "correction": 1.0} | factors,
        )


def _numbers(group: Group) -> Iterator[float]:
    return map(float, (group["lr"], *group["betas"], group["eps"]))


@multi_tensor
def _adam_variant_step(
    *lists: Arrays | None, peak: bool, maximize: bool, decay: float, shrink: float, lr: float, ahead: float,
    beta1: float, beta2: float, correction: float, eps: float,
) -> None:  # fmt: skip
    """The step is `lr` of the mean gradient and `ahead` of the newest, over the gradients' typical size."""
    for weights, grad, mean, spread in each_real_part(*lists, maximize=maximize):
        blend(mean, grad := squarable(grad + decay * weights if decay else grad), beta1)
        if peak:
            spread[...] = np.maximum(spread * beta2, np.abs(grad) + eps)
        else:
            blend_squares(spread, grad, beta2)
        size = spread if peak else np.sqrt(spread) * correction + eps
        weights[...] = weights * shrink - (mean * lr + grad * ahead) / size


class Adamax(_Variant):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, defaults | hints)

    def _update(self, batch: Batch, group: Group) -> None:
        lr, beta1, _, _ = _numbers(group)
        self._apply(batch, group, peak=True, lr=lr / (1 - beta1**batch.step))


class NAdam(_Variant):
    """Adam with Nesterov's momentum, which grows towards `betas[0]` at the rate `momentum_decay`."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        decays = {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, defaults | decays | hints)

    def _check(self, group: Group) -> None:
        super()._check(group)
        self._require_nonnegative(group, "momentum_decay")

    def _update(self, batch: Batch, group: Group) -> None:
        lr, beta1, beta2, _ = _numbers(group)
        now, following = (
            beta1 * (1 - 0.5 * 0.96 ** (step * float(group["momentum_decay"])))
            for step in (batch.step, batch.step + 1)
        )
        for parameter in batch.parameters:
            self.state[parameter]["mu_product"] = self.state[parameter].get("mu_product", 1.0) * now
        for product, part in batch.split_by("mu_product"):
            rates = {
                "lr": lr * following / (1 - product * following),
                "ahead": lr * (1 - now) / (1 - product),
            }
            self._apply(part, group, False, correction=(1 - beta2**batch.step) ** -0.5, **rates)


class RAdam(_Variant):
    """Adam that takes plain momentum steps until its estimate of the variance can be trusted."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, defaults | {"decoupled_weight_decay": decoupled_weight_decay} | hints)

    def _update(self, batch: Batch, group: Group) -> None:
        (lr, beta1, beta2, _), step = _numbers(group), batch.step
        lr, filled = lr / (1 - beta1**step), 1 - beta2**step
        # How many gradients the running average is worth, in the end and now.
        most = 2 / (1 - beta2) - 1
        now = most - 2 * step * beta2**step / filled
        if now > 5:
            trust = math.sqrt(filled * (now - 4) * (now - 2) * most / ((most - 4) * (most - 2) * now))
            self._apply(batch, group, lr=lr * trust)
        else:
            self._apply(batch, group, lr=lr, correction=0.0, eps=1.0)
