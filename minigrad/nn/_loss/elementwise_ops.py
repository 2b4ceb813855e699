"""The formulas of the elementwise losses, as one op, so that each costs one pass forward and one back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT64, Array, DType
from minigrad._base.summation import add_up, spread
from minigrad._core.op import op
from minigrad._core.tensor import Tensor
from minigrad._ops._range import in_range
from minigrad.nn._loss.base import reduce

LOG_FLOOR = -100.0


class _Formula(NamedTuple):
    """A loss of a prediction `x`, a target `t` and a constant `k`, and its slopes by `x` and by `t`."""

    value: Callable[[Array, Array, float], Array]
    by_x: Callable[[Array, Array, float], Array]
    by_t: Callable[[Array, Array, float], Array]


def _of_error(value: Callable[[Array, float], Array], slope: Callable[[Array, float], Array]) -> _Formula:
    return _Formula(
        lambda x, t, k: value(x - t, k), lambda x, t, k: slope(x - t, k), lambda x, t, k: -slope(x - t, k)
    )


def _smooth_abs(error: Array, knee: float) -> Array:
    """A parabola within `knee` of 0, continued by lines of slope 1."""
    size = abs(error)
    return np.where(size < knee, error * (error / (2 * knee)), size - knee / 2) if knee else size


def _smooth_sign(error: Array, knee: float) -> Array:
    return np.where(abs(error) < knee, error / knee, np.sign(error)) if knee else np.sign(error)


def _counted(mass: Array, cost: Array) -> Array:
    """An outcome without mass is free even if its cost is infinite."""
    return np.where((mass == 0) & ~np.isfinite(cost), 0, cost)


def _impossible(p: Array) -> Array:
    # Below the smallest normal float, the slope 1 / p would overflow.
    return p < max(math.exp(LOG_FLOOR), float(np.finfo(p.dtype).tiny))


def _logs(p: Array) -> tuple[Array, Array]:
    """The floored log-probabilities of yes and of no."""
    return np.where(_impossible(p), LOG_FLOOR, np.log(p)), np.where(p == 1, LOG_FLOOR, np.log1p(-p))


def _binary(p: Array, t: Array, _: float) -> Array:
    yes, no = _logs(p)
    return (t - 1) * no - t * yes


def _binary_slope(p: Array, t: Array, _: float) -> Array:
    return np.where(p == 1, 0, (1 - t) / (1 - p)) - np.where(_impossible(p), 0, t / p)


def _costs(x: Array, t: Array) -> tuple[Array, Array]:
    """What a yes and a no cost, given their logit."""
    return _counted(t, np.logaddexp(0, -x)), _counted(1 - t, np.logaddexp(0, x))


def _logits(x: Array, t: Array, _: float) -> Array:
    yes, no = _costs(x, t)
    return t * yes + (1 - t) * no


def _logits_slope(x: Array, t: Array, _: float) -> Array:
    """`sigmoid(x) - t`, in two terms that stay accurate in both tails."""
    return (1 - t) * np.exp(-np.logaddexp(0, -x)) - t * np.exp(-np.logaddexp(0, x))


def _hinged(x: Array, t: Array, margin: float, values: Array) -> Array:
    """The slope at the hinge is the active side's, so that tied scores are pushed apart."""
    return np.where(margin - t * x < 0, 0, values)


_FORMULAS = {
    # `k` is applied between the factors, because a square can overflow where a mean of squares does not.
    "squared": _of_error(lambda error, k: k * error * error, lambda error, k: 2 * k * error),
    "smooth_l1": _of_error(_smooth_abs, _smooth_sign),
    "huber": _of_error(
        lambda error, k: k * _smooth_abs(error, k), lambda error, k: k * _smooth_sign(error, k)
    ),
    "binary": _Formula(_binary, _binary_slope, lambda p, t, _: -np.subtract(*_logs(p))),
    "logits": _Formula(_logits, _logits_slope, lambda x, t, _: np.subtract(*_costs(x, t))),
    "divergence": _Formula(
        lambda x, t, _: t * _counted(t, np.log(t) - x),
        lambda x, t, _: -t,
        lambda x, t, _: np.where(t == 0, 0, np.log(t) - x + 1),
    ),
    "log_divergence": _Formula(
        lambda x, t, _: np.exp(t) * _counted(np.exp(t), t - x),
        lambda x, t, _: -np.exp(t),
        lambda x, t, _: np.exp(t) * (_counted(np.exp(t), t - x) + 1),
    ),
    "hinge": _Formula(
        lambda x, t, k: _hinged(x, t, k, k - t * x),
        lambda x, t, k: _hinged(x, t, k, -t),
        lambda x, t, k: _hinged(x, t, k, -x),
    ),
}


@op(amp="full", pattern="elementwise")
@overridable
def penalty(x: Array, t: Array, *, kind: str, k: float) -> Array:
    """Each element's loss. `x` and `t` are both float32 or both float64."""
    with np.errstate(all="ignore"):  # in the branches that are not taken
        return cast(_FORMULAS[kind].value(x, t, k), x.dtype)


@overridable
def _penalty_backward(g: Array, x: Array, t: Array, *, kind: str, k: float) -> Array:
    return g * _FORMULAS[kind].by_x(x, t, k)


@penalty.gradient("x")
def _(g: Array, x: Array, t: Array, kind: str, k: float) -> Array:
    return _penalty_backward(g, x, t, kind=kind, k=k)


@penalty.gradient("t")
def _(g: Array, x: Array, t: Array, kind: str, k: float) -> Array:
    return g * _FORMULAS[kind].by_t(x, t, k)


@op(amp="full")
@overridable
def _total_penalty(x: Array, t: Array, *, kind: str, k: float, count: float) -> Array:
    """The sum of `penalty`, divided by `count`."""
    losses = penalty(x, t, kind=kind, k=k)
    if x.dtype != FLOAT64:
        return cast(add_up(losses, None, dtype=FLOAT64) / count, x.dtype)
    return in_range(losses, lambda losses: losses.sum() / count, lambda losses: add_up(losses / count, None))


@_total_penalty.gradient("x")
def _(g: Array, x: Array, t: Array, kind: str, k: float, count: float) -> Array:
    shape = x.shape if x.shape == t.shape else np.broadcast_shapes(x.shape, t.shape)
    return _penalty_backward(spread(g / count, shape), x, t, kind=kind, k=k)


@_total_penalty.gradient("t")
def _(g: Array, x: Array, t: Array, kind: str, k: float, count: float) -> Array:
    slopes = g / count * _FORMULAS[kind].by_t(x, t, k)
    return np.broadcast_to(slopes, np.broadcast_shapes(x.shape, t.shape))


def penalize(
    caller: str, kind: str, k: float, x: Tensor, t: Tensor, reduction: str, dtype: DType,
    weight: Tensor | None = None, count: float | None = None,
) -> Tensor:  # fmt: skip
    """`reduce` of `weight * penalty`, for operands of which one has the shape that both broadcast to."""
    if weight is None and reduction in ("sum", "mean"):
        count = 1 if reduction == "sum" else count or max(x.size, t.size)
        return _total_penalty.apply(x, t, kind=kind, k=float(k), count=count or 1).astype(dtype, copy=False)
    losses = penalty.apply(x, t, kind=kind, k=float(k))
    return reduce(caller, losses if weight is None else weight * losses, reduction, dtype, count)
