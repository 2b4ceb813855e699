"""Adagrad."""

from __future__ import annotations

import numpy as np

from minigrad._base.dispatch import multi_tensor
from minigrad._base.dtypes import COMPLEXES
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _takes_rows = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "lr_decay", "eps", "weight_decay", "initial_accumulator_value")

    def _update(self, batch: Batch, group: Group) -> None:
        start = float(group["initial_accumulator_value"])
        _adagrad_step(
            *batch.operands(),
            batch.state("sum", complex(start, start) if batch.dtype in COMPLEXES else start),
            maximize=bool(group["maximize"]),
            decay=float(group["weight_decay"]),
            lr=float(group["lr"]) / (1 + (batch.step - 1) * float(group["lr_decay"])),
            eps=float(group["eps"]),
        )


@multi_tensor
def _adagrad_step(
    params: Arrays,
    grads: Arrays,
    masters: Arrays | None,
    sums: Arrays,
    *,
    maximize: bool,
    decay: float,
    lr: float,
    eps: float,
) -> None:
    for weights, grad, total in each_real_part(params, grads, masters, sums, maximize=maximize):
        grad = squarable(grad + decay * weights if decay else grad)
        # The sum only grows, so it must also leave room for one more square.
        np.minimum(total, np.finfo(total.dtype).max / 2, out=total)
        total += grad * grad
        weights -= grad / (np.sqrt(total) + eps) * lr
