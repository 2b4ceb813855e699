"""What all schedules share."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad._base.arguments import as_real
from minigrad._base.interrupts import atomic
from minigrad._core.deferral import stateful
from minigrad._core.watching import announce
from minigrad.optim._optimizer import Optimizer
from minigrad.optim._resumption import Resumption


class LRScheduler:
    """The base class. Write `get_lr`, and call `step` after the optimizer's.

    `last_epoch` counts the steps. Passing `k` continues an optimizer that has been on a schedule before,
    from where `k + 1` steps lead.
    """

    # Whether `get_lr` is giving the first rates, for which no step has gone by.
    _is_initial = False
    # Schedules written for PyTorch warn unless this is set.
    _get_lr_called_within_step = True
    # The attributes that are not plain data.
    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(step := vars(cls).get("step")):
            cls.step = stateful(step)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} continues a schedule, but group "
                    f"{number} has no initial_lr; load the optimizer's state first"
                )
            group.setdefault("initial_lr", float(group["lr"]))
        self.base_lrs: list[float] = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self._begin(last_epoch)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()
        optimizer._resumption = optimizer._resumption or Resumption(loaded=False)
        optimizer._resumption.note(optimizer.param_groups)

    def _begin(self, last_epoch: int) -> None:
        """Set the first rates, in a way that loading a state dict can undo."""
        whole = self._real("last_epoch", last_epoch) >= -1 and last_epoch % 1 == 0
        self._require(whole, "last_epoch", "a whole number from -1", last_epoch)
        resumption = self.optimizer._resumption or Resumption(loaded=False)
        if last_epoch == -1:
            self._start()
        else:
            self._continue(int(last_epoch), resumption)
        resumption.note(self.optimizer.param_groups)
        self.optimizer._resumption = resumption

    def _continue(self, last_epoch: int, resumption: Resumption) -> None:
        """Replay the schedule, since `get_lr` may scale a present rate that has had this step already."""
        if type(self).step is not LRScheduler.step:  # it keeps its own count, which a replay would overrun
            self._start(last_epoch)
            return
        self._set_rates(self.base_lrs)
        self._start()
        for _ in range(last_epoch + 1):
            self.step()

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch, self._step_count, self._is_initial = last_epoch, 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        rates, groups = [float(rate) for rate in rates], self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__}: has {len(rates)} rates for {len(groups)} parameter groups; "
                "add groups before making the schedule"
            )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr, self.optimizer._resumption = rates, None

    def _set_momenta(self, values: Iterable[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            adam = "betas" in self.optimizer.defaults
            group.update({"betas": (value, group["betas"][1])} if adam else {"momentum": value})

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value] * count
        self._require(len(values) == count, name, f"one value, or {count}: one for each group", value)
        return values

    def _real(self, name: str, value: Any) -> float:
        return as_real(type(self).__name__, name, value)

    def _require(self, holds: object, name: str, expected: str, value: Any) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {expected}, got {value!r}")

    def _count(self, name: str, value: Any) -> int:
        self._require(isinstance(value, int | np.integer) and value > 0, name, "a positive integer", value)
        return int(value)

    def get_lr(self) -> list[float]:
        """Each group's rate at `last_epoch`, which may build on its present one. For `step` to call."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, from `base_lrs` alone."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule last gave each group."""
        announce("untraceable", "it reads the learning rate, which changes from step to step")
        return list(self._last_lr)

    @stateful
    @atomic
    def step(self, epoch: Any = None) -> None:
        """Go one step on, or straight to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the schedule."""
        return copy.deepcopy({key: value for key, value in vars(self).items() if key not in self._unsaved})

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        name, own = type(self).__name__, self.state_dict()
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"{name}: expected a state dict, got {type(state_dict).__name__}")
        if missing := [key for key in own if key not in state_dict and not key.startswith("_")]:
            raise ValueError(f"{name}: the state dict has no {missing}; is it another schedule's?")
        groups, saved = len(self.optimizer.param_groups), state_dict.get("_last_lr")
        if saved is not None and len(saved) != groups:
            raise ValueError(f"{name}: has {groups} parameter groups, but the state dict has {len(saved)}")

    @atomic
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, before or after the optimizer's. If it does not fit, nothing changes."""
        self._check_state(state_dict)
        rates = vars(self).get("_last_lr")
        vars(self).update(copy.deepcopy({k: v for k, v in state_dict.items() if k not in self._unsaved}))
        resumption = self.optimizer._resumption
        if resumption is not None and resumption.loaded:  # its rates are the later ones, if the two differ
            resumption.undo(self.optimizer.param_groups)
        elif vars(self).get("_last_lr") != rates:
            self._apply()

    def _apply(self) -> None:
        """Give the optimizer the options of the last step."""
        self._set_rates(self._last_lr)


class ChainableLR(LRScheduler):
    """Each step builds on the present rate, so that other schedules and changes by hand carry through."""

    def _continue(self, last_epoch: int, resumption: Resumption) -> None:
        self.last_epoch, self._step_count = last_epoch, 1
        previous = self._get_closed_form_lr()
        self.last_epoch += 1
        self._set_rates(
            resumption.continued(self._rates(), self.base_lrs, previous, self._get_closed_form_lr())
        )
