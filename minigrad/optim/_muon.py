"""Muon."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.arguments import as_count
from minigrad._base.dtypes import Array
from minigrad._core.tensor import wrap
from minigrad.optim._batches import Batch
from minigrad.optim._moments import blend, each_parameter
from minigrad.optim._optimizer import Group, Optimizer, Parameters

_RATE_RULES = (None, "original", "match_rms_adamw")


class Muon(Optimizer):
    """Momentum whose step is made nearly orthogonal. It is for matrices: give the rest to another optimizer.

    The Newton-Schulz iteration runs in the precision of the state, where PyTorch's rounds to bfloat16.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        iteration = {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps}
        super().__init__(params, defaults | iteration | {"adjust_lr_fn": adjust_lr_fn})

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "weight_decay", "momentum", "eps")
        as_count("Muon", "ns_steps", group["ns_steps"])
        if np.shape(group["ns_coefficients"]) != (3,):
            raise ValueError(f"Muon: ns_coefficients must be three numbers, got {group['ns_coefficients']}")
        if (rule := group["adjust_lr_fn"]) not in _RATE_RULES:
            raise ValueError(f"Muon: adjust_lr_fn must be one of {_RATE_RULES}, got {rule!r}")
        for p in group["params"]:
            if p.ndim != 2 or p.dtype.kind == "c" or not p.size:
                raise ValueError(
                    f"Muon: takes only real matrices, got {p.dtype} of shape {p.shape}; give it to AdamW"
                )

    def _update(self, batch: Batch, group: Group) -> None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        for weights, grad, mean in each_parameter(*batch.operands(), batch.state("momentum_buffer")):
            blend(mean, grad, momentum)
            direction = grad + momentum * (mean - grad) if group["nesterov"] else mean
            weights *= 1 - lr * float(group["weight_decay"])
            (rows, columns), like_adamw = grad.shape, group["adjust_lr_fn"] == "match_rms_adamw"
            factor = 0.2 * math.sqrt(max(rows, columns)) if like_adamw else math.sqrt(max(1, rows / columns))
            weights -= _orthogonalized(direction, group) * (lr * factor)


def _orthogonalized(matrix: Array, group: Group) -> Array:
    """Pushes every singular value towards 1."""
    if len(matrix) > matrix.shape[1]:  # the smaller Gram matrix is the cheaper
        return _orthogonalized(matrix.T, group).T
    a, b, c = map(float, group["ns_coefficients"])
    size = np.sqrt(np.square(matrix, dtype=np.float64).sum())
    x = wrap((matrix / np.maximum(size, float(group["eps"]))).astype(matrix.dtype))
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x._array
