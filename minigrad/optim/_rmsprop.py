"""RMSprop."""

from __future__ import annotations

import numpy as np

from minigrad._base.arguments import as_real
from minigrad._base.dispatch import multi_tensor
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend, blend_squares, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square, or if `centered` its standard deviation."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "momentum", "weight_decay")
        if not 0 <= as_real("RMSprop", "alpha", group["alpha"]) <= 1:
            raise ValueError(f"RMSprop: alpha must be from 0 to 1, got {group['alpha']}")

    def _update(self, batch: Batch, group: Group) -> None:
        _rmsprop_step(
            *batch.operands(),
            batch.state("square_avg"),
            batch.state("momentum_buffer") if group["momentum"] else None,
            batch.state("grad_avg") if group["centered"] else None,
            maximize=bool(group["maximize"]),
            decay=float(group["weight_decay"]),
            lr=float(group["lr"]),
            alpha=float(group["alpha"]),
            momentum=float(group["momentum"]),
            eps=float(group["eps"]),
        )


@multi_tensor
def _rmsprop_step(
    params: Arrays,
    grads: Arrays,
    masters: Arrays | None,
    squares: Arrays,
    velocities: Arrays | None,
    means: Arrays | None,
    *,
    maximize: bool,
    decay: float,
    lr: float,
    alpha: float,
    momentum: float,
    eps: float,
) -> None:
    lists = params, grads, masters, squares, velocities, means
    for weights, grad, square, velocity, mean in each_real_part(*lists, maximize=maximize):
        grad = squarable(grad + decay * weights if decay else grad)
        blend_squares(square, grad, alpha)
        variance = square
        if mean is not None:
            blend(mean, grad, alpha)
            variance = np.maximum(square - mean * mean, 0)  # rounding can take it below 0
        change = grad / (np.sqrt(variance) + eps)
        if velocity is not None:
            velocity *= momentum
            velocity += change
            change = velocity
        weights -= lr * change
