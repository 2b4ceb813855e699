"""Batch and instance norm, which can keep running statistics for use after `eval()`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_count, as_real
from minigrad._base.casting import cast, widen
from minigrad._base.devices import DeviceLike, activate, is_gpu_array
from minigrad._base.dispatch import multi_tensor, overridable, prepares, resolve
from minigrad._base.dtypes import FLOATS, HALVES, Array, DTypeLike, Shape, accumulator, as_dtype
from minigrad._base.summation import add_up
from minigrad._base.warn_once import warn
from minigrad._core.modes import recording
from minigrad._core.mutation import begin_update, end_write
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.plans import forgo_plan, per_signature
from minigrad._core.rules import opaque
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._core.watching import trace_as_one_step
from minigrad.nn import init
from minigrad.nn._normalization.per_sample import AffineNorm, norm_operands, with_channels
from minigrad.nn._normalization.standardize import (
    group_size,
    reshaped,
    standardize,
    standardize_backward,
    sum_to,
)


def _gain(var: Array, weight: Array, eps: float) -> Array:
    return (1 if weight is None else widen(weight)) / np.sqrt(var + eps)


@overridable
def _standardize_by(x: Array, mean: Array, var: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    y = widen(x) - mean
    y *= _gain(var, weight, eps)
    if bias is not None:
        y += widen(bias)
    return cast(y, x.dtype)


def _per_channel(x: Array) -> Shape:
    return (x.shape[1], *(1,) * (x.ndim - 2))


@op(amp="unchanged", name="standardize_by")
def _frozen_norm(x: Array, mean: Array, var: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    return _standardize_by(x, *reshaped(_per_channel(x), mean, var, weight, bias), eps=eps)


@prepares(_frozen_norm.forward)
def _(x: Array, *terms: Array, eps: float) -> Callable[..., Array]:
    shape = _per_channel(x)
    run = resolve(_standardize_by, x, *reshaped(shape, *terms), eps=eps)
    return lambda x, *terms: run(x, *reshaped(shape, *terms))


@opaque
def _channel_sums(g: Array, x: Array, mean: Array, var: Array, eps: float) -> list[Array]:
    """Each channel's sums of `g * score` and of `g`."""
    shape = _per_channel(x)
    if isinstance(x, Tensor):
        scores = _frozen_norm(widen(x), mean, var, None, None, eps=eps)
        sums = sum_to(widen(g) * scores, shape), sum_to(widen(g), shape)
    else:  # training needs the same sums, and has kernels for them
        axes = (0, *range(2, x.ndim))
        moments = np.stack([mean, np.zeros_like(mean), np.sqrt(var + eps)]).reshape(3, 1, *shape)
        sums = standardize_backward(g, x, None, moments, affine=shape, axes=axes, eps=0.0, center=True)[1:]
    return reshaped(shape[:1], *sums)


@_frozen_norm.joint_gradient("x", "mean", "var", "weight", "bias")
def _(
    g: Array, x: Array, mean: Array, var: Array, weight: Array, eps: float, tracked: frozenset[str]
) -> tuple[Array, ...]:
    dx = _frozen_norm(g, np.zeros_like(mean), var, weight, None, eps=eps)
    if tracked == {"x"}:
        return (dx,)
    (along, total), gain = _channel_sums(g, x, mean, var, eps), _gain(var, weight, eps)
    return dx, -gain * total, gain * along / (-2 * np.sqrt(var + eps)), along, total


@_frozen_norm.tangent("x")
def _(t: Array, mean: Array, var: Array, weight: Array, eps: float) -> Array:
    return _frozen_norm(t, np.zeros_like(mean), var, weight, None, eps=eps)


_frozen_norm.linear("weight")
_frozen_norm.tangent("bias")(lambda t, x, lead: t.reshape((*lead, 1, *_per_channel(x))))


@multi_tensor
@np.errstate(over="ignore", invalid="ignore")
def _blend_statistics(
    means: list[Array], variances: list[Array], moments: Array, share: Array, *, momentum: float, count: int
) -> None:
    """Move one layer's running mean and variance towards the batch's by `momentum`, or by `share` if given.

    A channel that would become infinite or NaN stays as it is, and one that already is starts afresh.
    """
    (mean,), (var,), step = means, variances, momentum if share is None else share
    seen, squares = moments[0], moments[2] * moments[2]
    if len(seen) > 1:  # each sample has its own
        seen, squares = add_up(seen, 0) / len(seen), add_up(squares, 0) / len(seen)
    seen, squares = seen.ravel(), squares.ravel() * (count / (count - 1))
    new_mean = cast(widen(mean) * (1 - step) + seen * step, mean.dtype)
    new_var = cast(widen(var) * (1 - step) + squares * step, var.dtype)
    moves = np.isfinite(new_mean) & np.isfinite(new_var)
    if is_gpu_array(moves) or np.count_nonzero(moves) != moves.size:
        sound = np.isfinite(mean) & np.isfinite(var)
        new_mean = np.where(moves, new_mean, np.where(sound, mean, cast(seen, mean.dtype)))
        new_var = np.where(moves, new_var, np.where(sound, var, cast(squares, var.dtype)))
    mean[...], var[...] = new_mean, new_var


def _increment(caller: str, buffer: Tensor, by: Array) -> None:
    begin_update(caller, buffer)
    np.add(buffer._array, by, out=buffer._array)
    end_write(buffer)


@trace_as_one_step
def _update(
    caller: str,
    running: list[Tensor],
    moments: Tensor,
    momentum: float | Tensor,
    count: int,
    batches: Tensor | None,
) -> None:
    """Move the statistics by `momentum`, or given the number of `batches` so far, to the average of all."""
    share = None
    if isinstance(momentum, Tensor):
        share, momentum = as_tensors(caller, moments, momentum)[1]._array, 0.0
    with activate(moments.device):
        if batches is not None:  # in arrays, so that nothing waits for a GPU
            with np.errstate(over="ignore"):
                counts = np.isfinite(moments._array[2] * moments._array[2]).all()
            share = counts / (batches._array + 1)
            _increment(caller, batches, counts)
        (mean, var), momentum = running, as_real(caller, "momentum", momentum)
        begin_update(caller, mean)
        begin_update(caller, var)
        _blend_statistics([mean._array], [var._array], moments._array, share, momentum=momentum, count=count)
        end_write(mean)
        end_write(var)


@trace_as_one_step
def _count_batch(batches: Tensor) -> None:
    with activate(batches.device):
        _increment("batch_norm", batches, 1)


def _widen_in_place(caller: str, buffer: ArrayLike) -> None:
    """A running average in 16 bits stalls short of its target, and a float16 variance overflows."""
    if not isinstance(buffer, Tensor) or buffer._view is not None:
        raise TypeError(
            f"{caller}: 16 bits are too few to keep running statistics, got {describe(buffer)}; "
            "make running_mean and running_var float32, which serves 16-bit input too"
        )
    forgo_plan()
    with activate(buffer.device):
        buffer._replace(widen(buffer._array))


def _running(caller: str, x: Tensor, mean: ArrayLike, var: ArrayLike) -> list[Tensor]:
    """The running mean and variance, or neither."""
    if mean is None and var is None:
        return []
    if mean is None or var is None:
        raise ValueError(f"{caller}: give both running_mean and running_var, or neither")
    pair = as_tensors(caller, x, mean, var)[1:]
    for name, buffer in zip(("running_mean", "running_var"), pair, strict=True):
        if buffer.shape != x.shape[1:2] or buffer.dtype not in FLOATS:
            raise RuntimeError(
                f"{caller}: input of shape {x.shape} needs a float {name} of shape {x.shape[1:2]}, "
                f"got {describe(buffer)}"
            )
    return pair


@per_signature
def _channel_norm(
    caller: str,
    x: Tensor,
    axes: Shape,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike,
    measure: bool,
    momentum: float | Tensor,
    eps: float,
    batches: Tensor | None = None,
) -> Tensor:
    """Standardize each channel: over `axes` if `measure`, and otherwise by the running statistics."""
    x, w, b = norm_operands(caller, x, weight, bias, x.shape[1:2], eps)
    running, eps = _running(caller, x, running_mean, running_var), float(eps)
    if not measure:
        if not running:
            raise RuntimeError(f"{caller}: evaluation needs running_mean and running_var, got None")
        # Copies, because training may move the originals on before this call's backward.
        frozen = [buffer.astype(accumulator(x.dtype), copy=recording.get()) for buffer in running]
        return _frozen_norm.apply(x, *frozen, w, b, eps=eps)
    if (count := group_size(x, axes)) == 1:
        raise ValueError(f"{caller}: training needs more than 1 value per channel, got input {x.shape}")
    if running and momentum is None:
        raise TypeError(f"{caller}: momentum must be a number, got None")
    y, moments = standardize.apply_many(x, w, b, axes=axes, eps=eps, center=True, affine=_per_channel(x))
    if running and x.size:
        for given, buffer in zip((running_mean, running_var), running, strict=True):
            if buffer.dtype in HALVES:
                _widen_in_place(caller, given)
        _update(caller, running, moments, momentum, count, batches)
    return y


def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel by the running statistics, or in training by the batch's, updating those."""
    x = with_channels("batch_norm", input)
    axes = (0, *range(2, x.ndim))
    return _channel_norm(
        "batch_norm", x, axes, running_mean, running_var, weight, bias, training, momentum, eps
    )


def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike = None,
    running_var: ArrayLike = None,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` in which each sample has statistics of its own."""
    x = with_channels("instance_norm", input)
    axes = tuple(range(2, x.ndim))
    return _channel_norm(
        "instance_norm", x, axes, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    )


class _RunningNorm(AffineNorm):
    _shown = ("num_features", "eps", "momentum", "affine", "bias", "track_running_stats")
    # Many published weights are older than this counter, and PyTorch loads them too.
    _optional_state = ("num_batches_tracked",)
    _wide_buffers = ("running_mean", "running_var")
    # The axes of each shape that the layer takes.
    _layouts: tuple[str, ...]

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features = as_count(type(self).__name__, "num_features", num_features)
        self.eps, self.momentum, self.affine = eps, momentum, affine
        self.track_running_stats = track_running_stats
        floats = (num_features,), np.float32 if dtype is None else accumulator(as_dtype(dtype))
        buffers = {"running_mean": floats, "running_var": floats, "num_batches_tracked": ((), np.int64)}
        for name, form in buffers.items():
            self.register_buffer(name, _ops.zeros(*form, device=device) if track_running_stats else None)
        self._add_affine((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _checked(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input, type(self).__name__)
        if x.ndim not in map(len, self._layouts):
            shapes = " or ".join(f"({', '.join(layout)})" for layout in self._layouts)
            raise ValueError(f"{type(self).__name__}: expected input of shape {shapes}, got {x.shape}")
        return x


class _BatchNorm(_RunningNorm):
    def forward(self, input: ArrayLike) -> Tensor:
        x, batches = self._checked(input), self.num_batches_tracked
        tracking = self.training and self.track_running_stats
        running = (self.running_mean, self.running_var) if tracking or not self.training else (None, None)
        measure, averaging = self.training or self.running_mean is None, tracking and self.momentum is None
        axes, momentum, seen = (0, *range(2, x.ndim)), self.momentum or 0.0, batches if averaging else None
        y = _channel_norm(
            "batch_norm", x, axes, *running, self.weight, self.bias, measure, momentum, self.eps, seen
        )
        if tracking and batches is not None and not averaging:
            _count_batch(batches)
        return y


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: ArrayLike) -> Tensor:
        x = self._checked(input)
        batch = x if x.ndim == len(self._layouts[0]) else x[None]
        if batch.shape[1] != self.num_features:
            problem = f"{type(self).__name__}: expected {self.num_features} channels, got input {x.shape}"
            if self.affine:
                raise ValueError(problem)
            warn(problem)
        state = self.running_mean, self.running_var, self.weight, self.bias
        measure = self.training or not self.track_running_stats
        y = instance_norm(batch, *state, measure, self.momentum or 0.0, self.eps)
        return y if batch is x else y[0]


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of (N, C) or (N, C, L). With `momentum=None`, every batch counts the same."""

    _layouts = ("NC", "NCL")


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of (N, C, H, W). With `momentum=None`, every batch counts the same."""

    _layouts = ("NCHW",)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of (N, C, D, H, W). With `momentum=None`, every batch counts the same."""

    _layouts = ("NCDHW",)


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of (N, C, L) or (C, L)."""

    _layouts = ("NCL", "CL")


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` of (N, C, H, W) or (C, H, W)."""

    _layouts = ("NCHW", "CHW")


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` of (N, C, D, H, W) or (C, D, H, W)."""

    _layouts = ("NCDHW", "CDHW")
