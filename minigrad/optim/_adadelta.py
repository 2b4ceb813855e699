"""Adadelta."""

from __future__ import annotations

import numpy as np

from minigrad.optim._batches import Batch
from minigrad.optim._moments import blend_squares, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class Adadelta(Optimizer):
    """Scales the gradient by the typical size of recent steps, over that of recent gradients."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, defaults | hints)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "rho", "eps", "weight_decay")
        if group["rho"] > 1:
            raise ValueError(f"Adadelta: rho must be at most 1, got {group['rho']}")

    def _update(self, batch: Batch, group: Group) -> None:
        lr, rho, eps, decay = (float(group[name]) for name in ("lr", "rho", "eps", "weight_decay"))
        lists = *batch.operands(), batch.state("square_avg"), batch.state("acc_delta")
        for weights, grad, squares, steps in each_real_part(*lists, maximize=group["maximize"]):
            grad = squarable(grad + decay * weights if decay else grad)
            blend_squares(squares, grad, rho)
            step = np.sqrt(steps + eps) / np.sqrt(squares + eps) * grad
            blend_squares(steps, step, rho)
            weights -= lr * step
