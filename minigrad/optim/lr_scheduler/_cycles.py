"""Schedules that sweep the rate between a high and a low value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from minigrad._base.interrupts import atomic
from minigrad.optim._optimizer import Optimizer
from minigrad.optim.lr_scheduler._base import ChainableLR, LRScheduler


def _cosine(done: float) -> float:
    """Half a wave, from 1 down to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


def _shrunk(rates: list[float], floor: float, share: float) -> list[float]:
    return [floor + (rate - floor) * share for rate in rates]


class CosineAnnealingLR(ChainableLR):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(self._real("T_max", T_max) > 0, "T_max", "above 0", T_max)
        self.T_max, self.eta_min = T_max, self._real("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        now, before = (_cosine(epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1))
        if (self.last_epoch - 1) % (2 * self.T_max) != self.T_max:
            return _shrunk(self._rates(), self.eta_min, now / before)
        # At the bottom of the wave there is nothing left to scale.
        pairs = zip(self._rates(), self.base_lrs, strict=True)
        return [rate + (base - self.eta_min) * now for rate, base in pairs]

    def _get_closed_form_lr(self) -> list[float]:
        return _shrunk(self.base_lrs, self.eta_min, _cosine(self.last_epoch / self.T_max))


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine descents from the initial rate: one of `T_0` steps, then each `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_0, self.T_mult = self._count("T_0", T_0), self._count("T_mult", T_mult)
        self.eta_min = self._real("eta_min", eta_min)
        self.T_i = self.T_0
        self.T_cur: float = 0
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return _shrunk(self.base_lrs, self.eta_min, _cosine(self.T_cur / self.T_i))

    @atomic
    def step(self, epoch: float | None = None) -> None:
        """Go one step on, or straight to `epoch`, which may be a fraction."""
        if epoch is None and not self._is_initial:
            epoch, position, length = self.last_epoch + 1, self.T_cur + 1, self.T_i
        else:
            epoch = self.last_epoch + 1 if epoch is None else epoch
            self._require(0 <= self._real("epoch", epoch) < math.inf, "epoch", "at least 0", epoch)
            position, length = epoch, self.T_0
        if self.T_mult == 1:
            position %= length
        while position >= length:
            position, length = position - length, length * self.T_mult
        self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), position, length
        self._set_rates(self.get_lr())


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr`, then lowers it far below where it began. Momentum moves the other way.

    Step it after every batch. It lasts `total_steps`, or `epochs * steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: needs total_steps, or both epochs and steps_per_epoch")
            total_steps = self._count("epochs", epochs) * self._count("steps_per_epoch", steps_per_epoch)
        self.total_steps = self._count("total_steps", total_steps)
        self._require(0 <= self._real("pct_start", pct_start) <= 1, "pct_start", "from 0 to 1", pct_start)
        self._require(
            anneal_strategy in ("cos", "linear"), "anneal_strategy", "'cos' or 'linear'", anneal_strategy
        )
        self._require(self._real("div_factor", div_factor) > 0, "div_factor", "above 0", div_factor)
        self._require(
            self._real("final_div_factor", final_div_factor) > 0,
            "final_div_factor",
            "above 0",
            final_div_factor,
        )
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        self._schedule_phases = _phases(self.total_steps, pct_start, three_phase)
        options = {"max_lr": [self._real("max_lr", rate) for rate in self._per_group("max_lr", max_lr)]}
        options["initial_lr"] = [rate / div_factor for rate in options["max_lr"]]
        options["min_lr"] = [rate / final_div_factor for rate in options["initial_lr"]]
        if cycle_momentum:
            if not optimizer.defaults.keys() & {"momentum", "betas"}:
                raise ValueError(
                    f"OneCycleLR: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
                )
            self.use_beta1 = "betas" in optimizer.defaults
            options["base_momentum"] = self._per_group("base_momentum", base_momentum)
            options["max_momentum"] = self._per_group("max_momentum", max_momentum)
        for number, group in enumerate(optimizer.param_groups):
            group.update({name: float(values[number]) for name, values in options.items()})
        super().__init__(optimizer, last_epoch)

    def _values(self, kind: str) -> list[float]:
        """Each group's "lr" or "momentum" at `last_epoch`."""
        start = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        # One step past the end is allowed, since a loop steps after its last batch too.
        done = (self.last_epoch - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1.0
        left = _cosine(done) if self._anneal_func_type == "cos" else 1 - done
        first, last = phase[f"start_{kind}"], phase[f"end_{kind}"]
        return [group[last] + (group[first] - group[last]) * left for group in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}"
            )
        return [max(rate, 0.0) for rate in self._values("lr")]

    @atomic
    def step(self, epoch: int | None = None) -> None:
        super().step(epoch)
        self._set_momentum()

    def _apply(self) -> None:
        super()._apply()
        self._set_momentum()

    def _set_momentum(self) -> None:
        if self.cycle_momentum:
            self._set_momenta(self._values("momentum"))


def _phases(total: int, rising: float, three: bool) -> list[dict[str, Any]]:
    """The last step of each phase, and the names of the group options that it runs between."""
    corners = [(0.0, "initial_lr", "max_momentum"), (rising * total - 1, "max_lr", "base_momentum")]
    if three:
        corners.append((2 * rising * total - 2, "initial_lr", "max_momentum"))
    corners.append((total - 1, "min_lr", "max_momentum"))
    return [
        {"end_step": end, "start_lr": lr0, "end_lr": lr1, "start_momentum": m0, "end_momentum": m1}
        for (_, lr0, m0), (end, lr1, m1) in pairwise(corners)
    ]
