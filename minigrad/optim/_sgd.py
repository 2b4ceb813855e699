"""Stochastic gradient descent."""

from __future__ import annotations

from minigrad._base.dispatch import multi_tensor
from minigrad._core.tensor import Tensor
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, each_parameter
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class SGD(Optimizer):
    """Gradient descent, with optional momentum (plain or Nesterov's) and L2 weight decay."""

    _takes_rows = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError("SGD: nesterov needs a momentum above 0 and no dampening")

    def _count_step(self, parameter: Tensor) -> int:
        """SGD keeps no count. All that matters is whether the momentum has started."""
        return 1 if self.state.get(parameter, {}).get("momentum_buffer") is None else 2

    def _update(self, batch: Batch, group: Group) -> None:
        _sgd_step(
            *batch.operands(),
            batch.state("momentum_buffer") if group["momentum"] else None,
            maximize=bool(group["maximize"]),
            decay=float(group["weight_decay"]),
            lr=float(group["lr"]),
            momentum=float(group["momentum"]),
            dampening=float(group["dampening"]) if batch.step > 1 else 0.0,
            nesterov=bool(group["nesterov"]),
        )


@multi_tensor
def _sgd_step(
    params: Arrays,
    grads: Arrays,
    masters: Arrays | None,
    velocities: Arrays | None,
    *,
    maximize: bool,
    decay: float,
    lr: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
) -> None:
    for weights, grad, velocity in each_parameter(params, grads, masters, velocities, maximize=maximize):
        if decay:
            grad = grad + decay * weights
        if velocity is not None:
            velocity *= momentum
            velocity += (1 - dampening) * grad if dampening else grad
            grad = grad + momentum * velocity if nesterov else velocity
        weights -= lr * grad
