"""Connectionist temporal classification: the likelihood of a label sequence, over all of its alignments.

A target of L labels has 2L + 1 states: its labels, with a blank before, between and after them. With each
frame an alignment stays in its state, moves to the next, or skips a blank between two different labels.
"""

from __future__ import annotations

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._base.casting import cast
from minigrad._base.devices import CPU, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT64, Array, Shape, accumulator
from minigrad._core.accumulate import Key, scatter_add
from minigrad._core.autocast import amp_class
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, tensors_in
from minigrad._core.rules import constant
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata, raw
from minigrad._core.watching import is_traced
from minigrad._ops._arithmetic import ratio
from minigrad.nn._arguments import as_float
from minigrad.nn._loss.base import Loss, check_values, reduce


def _places(states: Array) -> Key:
    """Where in (T, N, C) each state finds its class."""
    return Key((slice(None), namespace(metadata(states)).arange(len(states))[:, None], states), repeats=True)


def _only(state: Array, count: int) -> Array:
    """Log-probabilities that put each sample in its one `state`, of `count`."""
    return np.where(namespace(metadata(state)).arange(count) == state[:, None], 0.0, -np.inf)


def _peak(x: Array) -> Array:
    peak = constant(x).max(axis=-1, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


def _emissions(log_probs: Array, states: Array, frames: Array, last: Array) -> tuple[Array, Array]:
    """Each state's log-probability in each frame, (T + 1, N, S), less an offset; and each sample's offset.

    Past its own frames a sample can only be in its last state, at no cost. So with one frame to spare, all
    alignments end in the same place whatever the lengths. Float64 keeps long sums of logarithms accurate.
    """
    xp, ended = namespace(metadata(states)), _only(last, states.shape[1])
    live = (xp.arange(len(log_probs))[:, None] < frames)[..., None]
    emitted = np.where(live, cast(log_probs[_places(states).items], FLOAT64), ended)
    offsets = _peak(emitted)
    return np.concatenate([emitted - offsets, ended[None]]), offsets.sum(axis=(0, 2))


def _arrivals(emissions: Array, states: Array, first: Array) -> Array:
    """The log-probability of reaching each state in each frame from `first`, before that frame emits."""
    wall = namespace(metadata(states)).full((len(states), 2), -np.inf)
    barred = np.concatenate([states[:, :2], states], axis=1)[:, : states.shape[1]] == states
    level, arrivals = _only(first, states.shape[1]), []
    for emission in emissions:
        behind = np.concatenate([wall, level], axis=1)
        moves = np.logaddexp(behind[:, 1:-1], np.where(barred, -np.inf, behind[:, :-2]))
        arrivals.append(np.logaddexp(level, moves))
        level = arrivals[-1] + emission
    return np.stack(arrivals)


@op(amp="full", name="ctc_loss", residuals=("arrivals",))
@overridable
def _ctc(log_probs: Array, states: Array, frames: Array, last: Array) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore"):
        emissions, offset = _emissions(log_probs, states, frames, last)
        arrivals = _arrivals(emissions, states, np.zeros_like(last))
    likelihood = arrivals[-1, namespace(metadata(last)).arange(len(last)), last] + offset
    return cast(0 - likelihood, accumulator(log_probs.dtype)), arrivals


@_ctc.gradient("log_probs")
@overridable
def _ctc_backward(
    g: Array, log_probs: Array, states: Array, frames: Array, last: Array, arrivals: Array
) -> Array:
    """Minus the share of all alignments that emit each class in each frame."""
    emissions, _ = _emissions(log_probs, states, frames, last)
    if isinstance(log_probs, Tensor):  # a residual cannot be differentiated
        arrivals = _arrivals(emissions, states, np.zeros_like(last))
    departures = _arrivals(emissions[::-1, :, ::-1], states[:, ::-1], states.shape[1] - 1 - last)
    through = (arrivals + emissions + departures[::-1, :, ::-1])[:-1]
    # Each frame's shares are scaled to sum to 1, which owes nothing to the rounded loss.
    shares = np.exp(through - _peak(through))
    slopes = ratio(shares, shares.sum(axis=-1, keepdims=True)) * -g[:, None]
    live = (namespace(metadata(frames)).arange(len(log_probs))[:, None] < frames)[..., None]
    slopes = cast(np.where(live, slopes, 0), accumulator(log_probs.dtype))
    return scatter_add(slopes, keys=(_places(states),), shape=log_probs.shape)


def _integers(name: str, value: ArrayLike) -> Tensor:
    x = as_tensor(value, "ctc_loss")
    if x.dtype.kind not in "iu" and x.size:
        raise TypeError(f"ctc_loss: {name} must hold integers, got {describe(x)}")
    return x.astype(np.int64, copy=False)


@Check
def _check_ctc_lengths(lengths: Array, *, name: str, most: int) -> None:
    if (bad := (lengths < 0) | (lengths > most)).any():
        raise RuntimeError(f"ctc_loss: {name} must be between 0 and {most}, got {lengths[bad][0]}")


def _lengths(name: str, value: ArrayLike, batch: int, most: int) -> Tensor:
    """Lengths on the host, where they decide shapes."""
    lengths = _ops.asarray(_integers(name, value), device=CPU)
    if lengths.size != batch:
        raise RuntimeError(f"ctc_loss: expected {batch} {name}, one for each sample, got {lengths.size}")
    return _check_ctc_lengths(lengths if lengths.ndim == 1 else lengths.ravel(), name=name, most=most)


@op(amp="unchanged", name="ctc_label_places", checks=True)
def _label_places(lengths: Array, *, shape: Shape, width: int) -> tuple[Array, Array]:
    """Where each sample's first `width` labels are among the flattened targets, and which of them it has."""
    if len(shape) == 2 and shape[0] == len(lengths):
        starts = np.arange(len(lengths)) * shape[1]
    elif shape == (lengths.sum(),):
        starts = lengths.cumsum() - lengths
    else:
        raise RuntimeError(
            f"ctc_loss: expected targets of shape ({len(lengths)}, S), padded, or ({lengths.sum()},), "
            f"joined end to end; got {shape}"
        )
    used = np.arange(width) < lengths[:, None]
    return (starts[:, None] + np.arange(width)) * used, used


def _states(targets: Tensor, lengths: Tensor, width: int, classes: int, blank: int) -> Tensor:
    """The class of each sample's states, padded with blanks."""
    places, used = _label_places.apply_many(lengths, shape=targets.shape, width=width)
    labels, wanted = targets.ravel()[places], used.to(targets.device)
    valid = (labels >= 0) & (labels < classes) & (labels != blank)
    message = f"ctc_loss: a label must be a class from 0 to {classes - 1} other than blank={blank}, got {{}}"
    labels = check_values(labels, labels, wanted & ~valid, error=IndexError, message=message)
    states = _ops.full((len(lengths), 2 * width + 1), blank, np.int64, device=targets.device)
    states[:, 1::2] = _ops.where(wanted & valid, labels, blank)
    return states


@amp_class("full")
def ctc_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-likelihood of each target, given log-probabilities of shape (T, N, C) or (T, C).

    `targets` are padded to (N, S) or joined end to end. "mean" first divides each loss by its target's
    length. A target that no alignment reaches costs inf, or 0 with `zero_infinity`, and has gradient 0.
    The lengths are read on the host, so keep them there to spare a GPU the wait.
    """
    x, labels = as_float("ctc_loss", log_probs), _integers("targets", targets)
    if x.ndim not in (2, 3) or labels.ndim not in (1, 2):
        raise RuntimeError(
            "ctc_loss: expected log_probs of shape (T, N, C) or (T, C) and targets with 1 or 2 axes, "
            f"got {x.shape} and {labels.shape}"
        )
    batched = x.ndim == 3
    if not batched:
        x, labels = x[:, None], _ops.atleast_2d(labels)
    time, batch, classes = x.shape
    if not 0 <= as_count("ctc_loss", "blank", blank, -classes) < classes:
        raise RuntimeError(f"ctc_loss: blank must be a class from 0 to {classes - 1}, got {blank}")
    frames = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, labels.shape[-1])
    # A trace must hold for any lengths.
    unknown = is_traced() and next(tensors_in(target_lengths), None) is not None
    width = labels.shape[-1] if unknown else int(raw(lengths).max(initial=0))
    operands = (_states(labels, lengths, width, classes, blank), frames, 2 * lengths)
    losses = _ctc.apply(x, *(_ops.asarray(operand, device=x.device) for operand in operands))
    if zero_infinity:
        losses = _ops.where(losses == np.inf, 0, losses)
    if reduction == "mean":
        losses = losses / _ops.asarray(_ops.maximum(lengths, 1), losses.dtype, device=x.device)
    return reduce("ctc_loss", losses if batched else losses[0], reduction, x.dtype)


class CTCLoss(Loss):
    """`ctc_loss` as a module."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self, log_probs: ArrayLike, targets: ArrayLike, input_lengths: ArrayLike, target_lengths: ArrayLike
    ) -> Tensor:
        return ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )
