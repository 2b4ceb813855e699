"""The schedule that goes up and down in straight lines."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from minigrad._base.interrupts import atomic
from minigrad.optim._optimizer import Optimizer
from minigrad.optim.lr_scheduler._base import LRScheduler

_MODES = ("triangular", "triangular2", "exp_range")


class CyclicLR(LRScheduler):
    """Takes the rate from `base_lr` up to `max_lr` and back, again and again, and momentum the other way.

    "triangular2" halves the height in each cycle, and "exp_range" scales it by `gamma` at each step.
    `scale_fn` gives the height's factor instead, from the "cycle" or the "iterations".
    """

    _unsaved = ("optimizer", "_scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        up = self._real("step_size_up", step_size_up)
        down = up if step_size_down is None else self._real("step_size_down", step_size_down)
        self._require(up > 0, "step_size_up", "above 0", up)
        self._require(down >= 0, "step_size_down", "at least 0", down)
        self._require(scale_fn or mode in _MODES, "mode", f"one of {_MODES}", mode)
        self._require(
            scale_mode in ("cycle", "iterations"), "scale_mode", "'cycle' or 'iterations'", scale_mode
        )
        if cycle_momentum and not optimizer.defaults.keys() & {"momentum", "betas"}:
            raise ValueError(
                f"CyclicLR: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
            )
        self.total_size, self.step_ratio, self.mode, self.gamma = up + down, up / (up + down), mode, gamma
        self._scale_fn, self.cycle_momentum = scale_fn, cycle_momentum
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self.max_lrs = [self._real("max_lr", rate) for rate in self._per_group("max_lr", max_lr)]
        if cycle_momentum:
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            self.max_momentums = self._per_group("max_momentum", max_momentum)
        rates = [self._real("base_lr", rate) for rate in self._per_group("base_lr", base_lr)]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _between(self, bottoms: list[float], tops: list[float]) -> list[float]:
        cycle = math.floor(1 + self.last_epoch / self.total_size)
        phase, peak = 1 + self.last_epoch / self.total_size - cycle, self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        x = cycle if self.scale_mode == "cycle" else self.last_epoch
        if self._scale_fn:
            height *= self._scale_fn(x)
        elif self.mode != "triangular":
            height *= self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1)
        return [bottom + (top - bottom) * height for bottom, top in zip(bottoms, tops, strict=True)]

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    @atomic
    def step(self, epoch: int | None = None) -> None:
        super().step(epoch)
        self._apply()

    def _apply(self) -> None:
        super()._apply()
        if self.cycle_momentum:
            self._set_momenta(self._between(self.max_momentums, self.base_momentums))
