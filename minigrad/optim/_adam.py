"""Adam, AdamW and SparseAdam."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad._base.dispatch import multi_tensor
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend, blend_squares, each_real_part, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class Adam(Optimizer):
    """Steps along the running mean of the gradient, divided by its running root mean square."""

    _takes_rows = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "weight_decay")
        self._require_betas(group)

    def _update(self, batch: Batch, group: Group) -> None:
        lr, eps, decay = float(group["lr"]), float(group["eps"]), float(group["weight_decay"])
        beta1, beta2 = map(float, group["betas"])
        decoupled = group["decoupled_weight_decay"]
        # Both bias corrections are folded into the scalars, which saves two passes over the arrays.
        correction = math.sqrt(1 - beta2**batch.step)
        _adam_step(
            *batch.operands(),
            batch.state("exp_avg"),
            batch.state("exp_avg_sq"),
            batch.state("max_exp_avg_sq") if group["amsgrad"] else None,
            maximize=bool(group["maximize"]),
            decay=0.0 if decoupled else decay,
            shrink=1 - lr * decay if decoupled else 1.0,
            lr=lr * correction / (1 - beta1**batch.step),
            beta1=beta1,
            beta2=beta2,
            eps=eps * correction,
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, without passing through the running means."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a `state_dict`. The decay stays decoupled, even if the state is Adam's."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class SparseAdam(Optimizer):
    """PyTorch's Adam for row-sparse gradients. Unlike Adam, it adds `eps` before correcting the bias.

    A dense gradient counts as having every row.
    """

    _takes_rows = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps")
        self._require_betas(group)

    def _update(self, batch: Batch, group: Group) -> None:
        beta1, beta2 = map(float, group["betas"])
        _adam_step(
            *batch.operands(),
            batch.state("exp_avg"),
            batch.state("exp_avg_sq"),
            None,
            maximize=bool(group["maximize"]),
            decay=0.0,
            shrink=1.0,
            lr=float(group["lr"]) * math.sqrt(1 - beta2**batch.step) / (1 - beta1**batch.step),
            beta1=beta1,
            beta2=beta2,
            eps=float(group["eps"]),
        )


@multi_tensor
def _adam_step(
    params: Arrays,
    grads: Arrays,
    masters: Arrays | None,
    means: Arrays,
    squares: Arrays,
    peaks: Arrays | None,
    *,
    maximize: bool,
    decay: float,
    shrink: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    lists = params, grads, masters, means, squares, peaks
    for weights, grad, mean, square, peak in each_real_part(*lists, maximize=maximize):
        grad = squarable(grad + decay * weights if decay else grad)
        if shrink != 1:
            weights *= shrink
        blend(mean, grad, beta1)
        blend_squares(square, grad, beta2)
        if peak is not None:
            square = np.maximum(peak, square, out=peak)
        weights -= mean / (np.sqrt(square) + eps) * lr
