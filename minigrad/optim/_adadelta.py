"""Adadelta."""

from __future__ import annotations

import numpy as np

from minigrad._base.dispatch import multi_tensor
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend_squares, each_real_part, squarable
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
        _adadelta_step(
            *batch.operands(),
            batch.state("square_avg"),
            batch.state("acc_delta"),
            maximize=bool(group["maximize"]),
            decay=float(group["weight_decay"]),
            **{name: float(group[name]) for name in ("lr", "rho", "eps")},
        )


@multi_tensor
def _adadelta_step(
    *lists: Arrays | None, maximize: bool, decay: float, lr: float, rho: float, eps: float
) -> None:
    for weights, grad, squares, steps in each_real_part(*lists, maximize=maximize):
        grad = squarable(grad + decay * weights if decay else grad)
        blend_squares(squares, grad, rho)
        step = np.sqrt(steps + eps) / np.sqrt(squares + eps) * grad
        blend_squares(steps, step, rho)
        weights -= lr * step
