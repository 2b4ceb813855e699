"""Schedules made of other schedules."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from minigrad._base.interrupts import atomic
from minigrad.optim._optimizer import Optimizer
from minigrad.optim.lr_scheduler._base import LRScheduler
from minigrad.optim.lr_scheduler._plateau import ReduceLROnPlateau


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers", "base_lrs")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name, self._schedulers = type(self).__name__, list(schedulers)
        self._require(self._schedulers, "schedulers", "at least one schedule", schedulers)
        for part in self._schedulers:
            if not isinstance(part, LRScheduler):
                raise TypeError(f"{name}: expected schedules, got {type(part).__name__}")
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError(f"{name}: has no metric to give ReduceLROnPlateau; step that one yourself")
        self._attach(self._schedulers[0].optimizer if optimizer is None else optimizer)
        if any(part.optimizer is not self.optimizer for part in self._schedulers):
            raise ValueError(f"{name}: every schedule must belong to the same optimizer")
        self.base_lrs = [group["initial_lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [part.state_dict() for part in self._schedulers]}

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        super()._check_state(state_dict)
        saved = state_dict.get("_schedulers", ())
        if len(saved) != len(self._schedulers):
            raise ValueError(
                f"{type(self).__name__}: has {len(self._schedulers)} schedules, the state dict {len(saved)}"
            )
        for part, state in zip(self._schedulers, saved, strict=True):
            part._check_state(state)

    @atomic
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_state(state_dict)
        present = self._rates()
        for part, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            part.load_state_dict(state)
        self.base_lrs = list(self._schedulers[0].base_lrs)
        if self.optimizer._resumption is None and self._rates() != present:  # each part has set its own
            self._set_rates(present)
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """Runs one schedule at a time. At each of the `milestones` the next begins, from the initial rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones, count = list(milestones), len(self._schedulers) - 1
        fits = len(self._milestones) == count and self._milestones == sorted(self._milestones)
        self._require(
            fits, "milestones", f"{count} steps in order, one between each two schedules", milestones
        )
        for group in self.optimizer.param_groups:  # making the parts has scaled the rate
            group["lr"] = group["initial_lr"]
        self._begin(last_epoch)

    def _current(self) -> LRScheduler:
        return self._schedulers[bisect_right(self._milestones, self.last_epoch)]

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch = 0
        self._current()._start()
        self._last_lr = self._rates()
        for _ in range(last_epoch + 1):
            self.step()

    @atomic
    def step(self) -> None:  # type: ignore[override]
        """Go one step on."""
        before = bisect_right(self._milestones, self.last_epoch)
        self.last_epoch += 1
        if bisect_right(self._milestones, self.last_epoch) == before:
            self._current().step()
        else:
            self._set_rates(self._current().base_lrs)
            self._current()._start()
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps all its schedules at every step, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def _start(self, last_epoch: int = -1) -> None:
        for part in self._schedulers:
            part._start(last_epoch)
        self._last_lr = self._rates()

    @atomic
    def step(self) -> None:  # type: ignore[override]
        """Go one step on."""
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()
