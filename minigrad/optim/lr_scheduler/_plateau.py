"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from minigrad._base.interrupts import atomic
from minigrad._core.tensor import Tensor
from minigrad.optim._optimizer import Optimizer
from minigrad.optim.lr_scheduler._base import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve more than `patience` times."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), "mode", "'min' or 'max'", mode)
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode", "'rel' or 'abs'", threshold_mode)
        self._require(0 <= self._real("factor", factor) < 1, "factor", "from 0 up to, and without, 1", factor)
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate fell too recently for bad steps to count."""
        return self.cooldown_counter > 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        if self.threshold_mode == "abs" or math.isinf(self.best):
            bar = self.best + margin
        else:  # relative to the size of the best, which may be negative
            bar = self.best * (1 + margin if self.best > 0 else 1 - margin)
        return value < bar if self.mode == "min" else value > bar

    @atomic
    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of the metric's newest value, and lower the rate if it has stalled."""
        value, rates = float(metrics.item() if isinstance(metrics, Tensor) else metrics), self._rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(rates):  # groups were added
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._per_group("min_lr", floors)
            lowered = (
                max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)
            )
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)
