"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from minigrad.optim._optimizer import Optimizer
from minigrad.optim._resumption import Resumption
from minigrad.optim.lr_scheduler._base import ChainableLR, LRScheduler


class _Scaling(ChainableLR):
    def _factor(self, epoch: int) -> float:
        """The rate at `epoch`, over the initial one."""
        raise NotImplementedError

    def _change(self) -> float:
        """The rate at `last_epoch`, over the one before."""
        now, before = self._factor(self.last_epoch), self._factor(self.last_epoch - 1)
        return now if self.last_epoch == 0 else 1.0 if now == before else now / before

    def get_lr(self) -> list[float]:
        rates, change, resumption = self._rates(), self._change(), self.optimizer._resumption
        if self._is_initial and change != 1 and resumption is not None and rates == resumption.rates:
            rates = self.base_lrs  # loaded rates have had this warm-up's factor, or another schedule's
        return [rate * change for rate in rates]

    def _get_closed_form_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(self._real("step_size", step_size) > 0, "step_size", "above 0", step_size)
        self._require(self._real("gamma", gamma) >= 0, "gamma", "at least 0", gamma)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1.0


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        steps = list(milestones)
        # No step would ever equal a fraction, so its decay would be lost.
        self._require(all(step == int(step) for step in steps), "milestones", "whole numbers", steps)
        self._require(self._real("gamma", gamma) >= 0, "gamma", "at least 0", gamma)
        self.milestones, self.gamma = Counter(map(int, steps)), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for step, count in self.milestones.items() if step <= epoch)

    def _change(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self._require(self._real("gamma", gamma) >= 0, "gamma", "at least 0", gamma)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self) -> float:
        return 1.0 if self._is_initial else self.gamma


class ConstantLR(_Scaling):
    """Holds the rate at `factor` times its value for the first `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self._require(0 <= self._real("factor", factor) <= 1, "factor", "from 0 to 1", factor)
        self._require(self._real("total_iters", total_iters) >= 0, "total_iters", "at least 0", total_iters)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def get_lr(self) -> list[float]:
        if self._factor(self.last_epoch - 1) == 0 != self._factor(self.last_epoch):
            return self._get_closed_form_lr()  # nothing scales 0 back up
        return super().get_lr()


class LinearLR(_Scaling):
    """Takes the rate's factor from `start_factor` to `end_factor` in a line, over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(
            0 < self._real("start_factor", start_factor) <= 1,
            "start_factor",
            "above 0 and at most 1",
            start_factor,
        )
        self._require(0 <= self._real("end_factor", end_factor) <= 1, "end_factor", "from 0 to 1", end_factor)
        self._require(self._real("total_iters", total_iters) >= 0, "total_iters", "at least 0", total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = 1 if max(epoch, 0) >= self.total_iters else epoch / self.total_iters
        return (1 - done) * self.start_factor + done * self.end_factor


class PolynomialLR(_Scaling):
    """Lowers the rate to 0 over `total_iters` steps, as the share of them that is left, to a `power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._require(self._real("total_iters", total_iters) > 0, "total_iters", "above 0", total_iters)
        self._require(self._real("power", power) >= 0, "power", "at least 0", power)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float(max(1 - epoch / self.total_iters, 0) ** self.power)


class LambdaLR(LRScheduler):
    """Sets the rate to its initial value times `lr_lambda(step)`, with one function or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _continue(self, last_epoch: int, resumption: Resumption) -> None:
        self._start(last_epoch)

    def get_lr(self) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(self.base_lrs, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """A snapshot, with the attributes of callable objects but no code."""
        attributes = [None if inspect.isroutine(f) else getattr(f, "__dict__", None) for f in self.lr_lambdas]
        return {**super().state_dict(), "lr_lambdas": copy.deepcopy(attributes)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for f, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(f).update(copy.deepcopy(attributes))


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(step)` at every step, with one function or one for each group."""

    _continue = LRScheduler._continue

    def get_lr(self) -> list[float]:
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [rate if self._is_initial else rate * f(self.last_epoch) for rate, f in pairs]
