"""What the losses share: their operands, their checks, their reductions and their base class."""

from __future__ import annotations

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import check_choice
from minigrad._base.devices import BAD_LABEL, flag_fault, is_gpu_array
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._base.summation import add_up, spread
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._module.module import Module

REDUCTIONS = ("mean", "sum", "none")


@Check
def check_values(_: Array, values: Array, bad: Array, *, error: type[Exception], message: str) -> None:
    """Raise with the first bad value in `message`. A GPU is not waited for: it raises at the next read."""
    if is_gpu_array(bad):
        flag_fault(bad, BAD_LABEL)
    elif bad.any():
        raise error(message.format(values[bad][0].item()))


def common_shape(caller: str, *tensors: Tensor) -> Shape:
    """The shape that `tensors` broadcast to."""
    try:
        return np.broadcast_shapes(*(x.shape for x in tensors))
    except ValueError:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise RuntimeError(f"{caller}: expected shapes that match or broadcast, got {shapes}") from None


def check_paired(caller: str, *tensors: Tensor) -> None:
    """Refuse to broadcast beyond every operand, as (N, 1) against (N,) would."""
    shapes, whole = [x.shape for x in tensors], common_shape(caller, *tensors)
    if whole not in shapes:
        raise RuntimeError(
            f"{caller}: expected shapes that match, got {' and '.join(map(str, shapes))}, which would "
            f"compare every pair in {whole}; reshape one of them"
        )


def _weighted_mean(losses: Array, counts: Array) -> Array:
    return add_up(losses, None) / _total(counts)


def _weighted_mean_backward(g: Array, counts: Array, *, shape: Shape) -> Array:
    return spread(g / _total(counts), shape)


# Only a GPU has kernels for these, and the way through the table would slow a small CPU step.
_mean_on_gpu, _mean_backward_on_gpu = overridable(_weighted_mean), overridable(_weighted_mean_backward)


@op(amp="full", name="weighted_mean")
def _average(losses: Array, counts: Array) -> Array:
    return (_mean_on_gpu if is_gpu_array(losses) else _weighted_mean)(losses, counts)


def _total(counts: Array) -> Array:
    total = add_up(counts, None)
    return total if type(total) is np.float32 and total else total + (total == 0)


@_average.gradient("losses")
def _(g: Array, counts: Array, losses_shape: Shape) -> Array:
    return (_mean_backward_on_gpu if is_gpu_array(g) else _weighted_mean_backward)(
        g, counts, shape=losses_shape
    )


@_average.gradient("counts")
def _(g: Array, counts: Array, out: Array) -> Array:
    return np.broadcast_to(-g * out / _total(counts), counts.shape)


def reduce(caller: str, losses: Tensor, reduction: str, dtype: DType, counts: ArrayLike = None) -> Tensor:
    """`losses`, their sum, or their mean over the sum of `counts` or else their number. That of none is 0."""
    check_choice(caller, "reduction", reduction, REDUCTIONS)
    if reduction == "mean" and counts is not None:
        losses = _average.apply(losses, counts)
    elif reduction == "mean" and losses.size:
        losses = losses.mean()
    elif reduction != "none":
        losses = losses.sum()
    return losses.astype(dtype, copy=False)


def weigh(mass: Tensor, cost: Tensor) -> Tensor:
    """`mass * cost`, where an outcome without mass is free even if its cost is infinite."""
    counted: Tensor = _ops.where((mass == 0) & ~_ops.isfinite(cost), 0, cost)
    return mass * counted


class Loss(Module):
    """A loss as a module."""

    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, *, reduction: str = "mean") -> None:
        check_choice(type(self).__name__, "reduction", reduction, self._reductions)
        self.reduction = reduction


class WeightedLoss(Loss):
    """A loss whose weights are a buffer, so that they move and are saved with it."""

    weight: Tensor | None

    def __init__(self, weight: ArrayLike = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)
