"""Adamax, NAdam and RAdam."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend, blend_squares, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class _Variant(Optimizer):
    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "weight_decay")
        self._require_betas(group)

    def _averaged(self, batch: Batch, group: Group, second: str = "exp_avg_sq") -> Iterator[Arrays]:
        """Weights, gradients and both moments, after weight decay and the first moment's update."""
        decay = float(group["weight_decay"])
        lists = *batch.operands(), batch.state("exp_avg"), batch.state(second)
        for weights, grad, mean, spread in each_real_part(*lists, maximize=group["maximize"]):
            if decay and group.get("decoupled_weight_decay"):
                weights *= 1 - float(group["lr"]) * decay
            elif decay:
                grad = grad + decay * weights
            blend(mean, grad := squarable(grad), float(group["betas"][0]))
            yield [weights, grad, mean, spread]


def _numbers(group: Group) -> Iterator[float]:
    return map(float, (group["lr"], *group["betas"], group["eps"]))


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
        lr, beta1, beta2, eps = _numbers(group)
        for weights, grad, mean, peak in self._averaged(batch, group, "exp_inf"):
            peak[...] = np.maximum(peak * beta2, np.abs(grad) + eps)
            weights -= mean / peak * (lr / (1 - beta1**batch.step))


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
        lr, beta1, beta2, eps = _numbers(group)
        now, following = (
            beta1 * (1 - 0.5 * 0.96 ** (step * float(group["momentum_decay"])))
            for step in (batch.step, batch.step + 1)
        )
        for parameter in batch.parameters:
            self.state[parameter]["mu_product"] = self.state[parameter].get("mu_product", 1.0) * now
        for product, part in batch.split_by("mu_product"):
            for weights, grad, mean, squares in self._averaged(part, group):
                blend_squares(squares, grad, beta2)
                ahead = grad * ((1 - now) / (1 - product)) + mean * (following / (1 - product * following))
                weights -= ahead / (np.sqrt(squares / (1 - beta2**batch.step)) + eps) * lr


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
        (lr, beta1, beta2, eps), step = _numbers(group), batch.step
        lr, filled = lr / (1 - beta1**step), 1 - beta2**step
        # How many gradients the running average is worth, in the end and now.
        most = 2 / (1 - beta2) - 1
        now = most - 2 * step * beta2**step / filled
        if trusted := now > 5:
            lr *= math.sqrt(filled * (now - 4) * (now - 2) * most / ((most - 4) * (most - 2) * now))
        for weights, grad, mean, squares in self._averaged(batch, group):
            blend_squares(squares, grad, beta2)
            weights -= (mean / (np.sqrt(squares) + eps) if trusted else mean) * lr
