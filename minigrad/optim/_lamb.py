"""LAMB."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dispatch import multi_tensor
from minigrad._core.tensor import wrap_result
from minigrad.linalg import vector_norm
from minigrad.optim._batches import Batch
from minigrad.optim._moments import Arrays, blend, blend_squares, each_parameter, real_parts, squarable
from minigrad.optim._optimizer import Group, Optimizer, Parameters


class LAMB(Optimizer):
    """Adam's direction plus weight decay, scaled for each parameter to `lr` times that parameter's norm.

    The norm is first held between `lower_bound` and `upper_bound`. Gradients are multiplied by
    `rescale_grad`, and then each element is held within `clip_gradient` of 0. None turns a limit off.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        bias_correction: bool = True,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        rescale_grad: float = 1,
        clip_gradient: float | None = None,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "bias_correction": bias_correction,
            "lower_bound": lower_bound,
            "upper_bound": upper_bound,
            "rescale_grad": rescale_grad,
            "clip_gradient": clip_gradient,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        limits = [name for name in ("lower_bound", "upper_bound", "clip_gradient") if group[name] is not None]
        self._require_nonnegative(group, "lr", "eps", "weight_decay", *limits)
        self._require_betas(group)
        lower, upper = group["lower_bound"], group["upper_bound"]
        if None not in (lower, upper) and lower > upper:
            raise ValueError(f"LAMB: lower_bound must not exceed upper_bound, got {lower} and {upper}")

    def _update(self, batch: Batch, group: Group) -> None:
        def limit(name: str, otherwise: float) -> float:
            return otherwise if group[name] is None else float(group[name])

        beta1, beta2 = map(float, group["betas"])
        first, second = 1.0, 1.0
        if group["bias_correction"]:
            first, second = 1 - beta1**batch.step, math.sqrt(1 - beta2**batch.step)
        _lamb_step(
            *batch.operands(),
            batch.state("exp_avg"),
            batch.state("exp_avg_sq"),
            rescale=float(group["rescale_grad"]) * (-1 if group["maximize"] else 1),
            clip=limit("clip_gradient", math.inf),
            beta1=beta1,
            beta2=beta2,
            eps=float(group["eps"]) * second,
            correction=second / first,
            decay=float(group["weight_decay"]),
            lr=float(group["lr"]),
            lower=limit("lower_bound", 0.0),
            upper=limit("upper_bound", math.inf),
        )


@multi_tensor
def _lamb_step(
    params: Arrays,
    grads: Arrays,
    masters: Arrays | None,
    means: Arrays,
    squares: Arrays,
    *,
    rescale: float,
    clip: float,
    beta1: float,
    beta2: float,
    eps: float,
    correction: float,
    decay: float,
    lr: float,
    lower: float,
    upper: float,
) -> None:
    for weights, *others in each_parameter(params, grads, masters, means, squares):
        direction = np.empty_like(weights)
        for out, grad, mean, square in real_parts(direction, *others):
            grad = grad if rescale == 1 else rescale * grad
            grad = squarable(grad if clip == math.inf else np.clip(grad, -clip, clip))
            blend(mean, grad, beta1)
            blend_squares(square, grad, beta2)
            out[...] = mean / (np.sqrt(square) + eps) * correction
        if decay:
            direction += decay * weights
        size, length = (vector_norm(wrap_result(x))._array for x in (weights, direction))
        size = np.minimum(np.maximum(size, lower), upper)
        unscaled = (size == 0) | (length == 0)
        # Dividing first keeps a huge norm over a tiny one in range.
        direction /= np.where(unscaled, 1, length)
        weights -= direction * (lr * np.where(unscaled, 1, size))
