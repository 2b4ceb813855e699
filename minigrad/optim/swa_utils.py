"""Weight averaging: a running mean or an exponential average of a model as it trains."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigrad import _ops, nn
from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import HALVES, accumulator
from minigrad._core.deferral import stateful
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor
from minigrad.nn._normalization.batch_norm import _BatchNorm
from minigrad.optim._optimizer import Optimizer
from minigrad.optim.lr_scheduler import LRScheduler

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# They take the average, the newest values and how many have been averaged. The second works in place.
Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _mean(average: Tensor, newest: Tensor, count: Any) -> Tensor:
    return average + (newest - average) / (int(count) + 1)


def _exponential(decay: float, average: Tensor, newest: Tensor, count: Any) -> Tensor:
    return average + (newest - average) * (1 - decay)


def _in_place(function: Average, averages: Sequence[Tensor], newest: Sequence[Tensor], count: Any) -> None:
    with GradMode(False):
        for average, x in zip(averages, newest, strict=True):
            average[...] = function(average, x, count)


def get_swa_avg_fn() -> Average:
    """The plain mean of all the values so far."""
    return _mean


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An exponential average, which keeps `decay` of itself at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be from 0 to 1, got {decay}")
    return functools.partial(_exponential, decay)


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn`, for lists of tensors and in place."""
    return functools.partial(_in_place, _mean)


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn`, for lists of tensors and in place."""
    return functools.partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(nn.Module):
    """A copy of `model`, in `module`, whose parameters `update_parameters` averages: by default, evenly.

    Buffers are copied, or with `use_buffers` averaged if they are floats. 16-bit weights are averaged in
    float32, since their own rounding would swallow each update.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: nn.Module,
        device: DeviceLike = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", _ops.tensor(0))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers
        for number, x in enumerate(self._split(self.module)[0]):
            if x.dtype in HALVES:
                self.register_buffer(f"master_{number}", x.detach().astype(accumulator(x.dtype)))

    def _split(self, model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors to average, and those to copy."""
        averaged, copied = list[Tensor](), list[Tensor]()
        for x, wanted in [
            *((p, True) for p in model.parameters()),
            *((b, self.use_buffers) for b in model.buffers()),
        ]:
            (averaged if wanted and x.dtype.kind not in "biu" else copied).append(x)
        return averaged, copied

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @stateful
    def update_parameters(self, model: nn.Module) -> None:
        """Take the present weights of `model` into the average."""
        (averages, copies), (newest, sources) = self._split(self.module), self._split(model)
        if [x.shape for x in averages + copies] != [x.shape for x in newest + sources]:
            raise ValueError("AveragedModel: this model's parameters and buffers are not those of its copy")
        with GradMode(False):
            wide = [getattr(self, f"master_{number}", x) for number, x in enumerate(averages)]
            newest = [x.to(device=to.device, dtype=to.dtype) for x, to in zip(newest, wide, strict=True)]
            if count := self.n_averaged.item():
                (self.multi_avg_fn or functools.partial(_in_place, self.avg_fn or _mean))(wide, newest, count)
            else:
                copies, sources = copies + wide, sources + newest
            for target, x in zip(copies + averages, sources + wide, strict=True):
                if target is not x:
                    target[...] = x.to(target.device)
            self.n_averaged += 1


def update_bn(loader: Iterable[Any], model: nn.Module, device: DeviceLike = None) -> None:
    """Measure the running statistics of batch norms afresh, on the batches or their first fields."""
    norms = {m: m.momentum for m in model.modules() if isinstance(m, _BatchNorm)}
    modes = {module: module.training for module in model.modules()}
    if not norms:
        return
    try:
        model.train()
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        with GradMode(False):
            for batch in loader:
                x = batch[0] if isinstance(batch, list | tuple) else batch
                model(x if device is None else x.to(device))
    finally:
        for norm, momentum in norms.items():
            norm.momentum = momentum
        for module, training in modes.items():
            module.training = training


class SWALR(LRScheduler):
    """Takes each group's rate to `swa_lr` over `anneal_epochs` steps, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(
            anneal_strategy in ("cos", "linear"), "anneal_strategy", "'cos' or 'linear'", anneal_strategy
        )
        self.anneal_epochs, self._anneal_strategy = (
            as_count("SWALR", "anneal_epochs", anneal_epochs),
            anneal_strategy,
        )
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True):
            group["swa_lr"] = self._real("swa_lr", rate)
        super().__init__(optimizer, last_epoch)

    def _left(self, epoch: int) -> float:
        """How much of the way is still to go."""
        done = min(max(epoch / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        now = self._left(self.last_epoch)
        share = now and now / self._left(self.last_epoch - 1)
        return [g["swa_lr"] + (g["lr"] - g["swa_lr"]) * share for g in self.optimizer.param_groups]
