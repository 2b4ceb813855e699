"""Copying an optimizer's state into a state dict, and back to its parameters."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import CPU, Device
from minigrad._base.dtypes import DTypeLike, accumulator
from minigrad._base.trees import leaves, map_tree
from minigrad._core.tensor import Tensor
from minigrad.optim._batches import MASTER

# The state of the built-in optimizers, which has its parameter's shape and at least its precision.
_MOMENTS = {
    MASTER,
    "acc_delta",
    "exp_avg",
    "exp_avg_sq",
    "exp_inf",
    "max_exp_avg_sq",
    "grad_avg",
    "momentum_buffer",
    "square_avg",
    "sum",
}
_LOCKED = (
    "this tensor is part of an optimizer's state_dict(), a snapshot, so the write would be lost. Write to "
    "optimizer.state[parameter], or put a new tensor in the dict and load that."
)


def snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """A copy whose containers can be edited, and whose tensors and arrays cannot."""
    state = copy.deepcopy(state)
    for value in leaves(state):
        if isinstance(value, Tensor):
            value._storage.locked = _LOCKED
        elif isinstance(value, np.ndarray):
            value.flags.writeable = False
    return state


class Reader:
    """Copies from one state dict. What a user's own step keeps comes back as it was, on the right device.

    `built_in` says that the step is ours, so that the state must suit our updates.
    """

    def __init__(self, caller: str, *, built_in: bool) -> None:
        self.caller, self.built_in = caller, built_in
        self.copies: dict[tuple[int, Device], Any] = {}  # so that what was shared stays shared

    def numbers(self, own: Mapping[str, Any], saved: Mapping[str, Any]) -> list[Any]:
        """The number in the `saved` group of each parameter of our `own`."""
        ours, theirs = (list(group.get("param_names", ())) for group in (own, saved))
        if not ours or not theirs or ours == theirs:
            return list(saved["params"])
        numbers = dict(zip(theirs, saved["params"], strict=False))
        if unknown := [name for name in ours if name not in numbers]:
            problem = f"its group in the state dict has no parameter {unknown[0]!r}, but {theirs[:4]}"
        elif len(set(ours)) < len(ours):
            problem = "the parameters are in another order than in the state dict, and their names repeat"
        else:
            return [numbers[name] for name in ours]
        raise ValueError(
            f"{self.caller}: {problem}. Make the groups as they were, or to match parameters in order, "
            'delete "param_names" from the state dict\'s groups.'
        )

    def shared(self, states: Mapping[Any, Any], parameters: list[Tensor]) -> dict[Any, Any]:
        """The state that belongs to no parameter."""
        shared = {key: value for key, value in states.items() if not isinstance(key, int | np.integer)}
        if numerals := [key for key in shared if isinstance(key, str) and key.isdecimal()]:
            raise ValueError(
                f"{self.caller}: the state is keyed by {numerals[0]!r}, as after JSON; make its keys integers"
            )
        device = parameters[0].device if parameters else CPU
        return {key: self._copied(value, device) for key, value in shared.items()}

    def state(self, parameter: Tensor, saved: Any) -> Any:
        if not isinstance(saved, dict):
            return self._copied(saved, parameter.device)
        state = copy.copy(saved)
        state.update({key: self._entry(parameter, key, value) for key, value in saved.items()})
        return state

    def _entry(self, parameter: Tensor, key: str, value: Any) -> Any:
        if key == "step":
            return int(value) if self.built_in else self._copied(value, CPU)
        if key == "mu_product" and self.built_in:
            return float(value)
        moment = self.built_in and key in _MOMENTS and value is not None
        checked = moment or (self.built_in and _is_tensor(value))
        if checked and (shape := tuple(np.shape(value))) != parameter.shape:
            raise ValueError(f"{self.caller}: {key} has shape {shape}, its parameter {parameter.shape}")
        if moment:
            return _tensor(value, parameter.device, parameter, accumulator(parameter.dtype))
        return self._copied(value, parameter.device, parameter)

    def _copied(self, tree: Any, device: Device, parameter: Tensor | None = None) -> Any:
        def copied(value: Any) -> Any:
            if (key := (id(value), device)) not in self.copies:
                made = _tensor(value, device, parameter) if _is_tensor(value) else copy.deepcopy(value)
                self.copies[key] = made
            return self.copies[key]

        return map_tree(copied, tree)


def _is_tensor(value: Any) -> bool:
    """Ours, or PyTorch's."""
    return hasattr(value, "requires_grad")


def _tensor(value: Any, device: Device, parameter: Tensor | None, dtype: DTypeLike = None) -> Tensor:
    tracked = getattr(value, "requires_grad", False) and dtype is None
    value = value.detach() if _is_tensor(value) else value
    tensor = _ops.tensor(value, dtype, device=device)
    if (
        parameter is not None
        and tensor.shape == parameter.shape
        and tensor.stype == parameter.stype == "dense"
    ):
        # In the layout of fresh state, so that a resumed run adds in the same order.
        values, tensor = tensor, _ops.empty_like(parameter.detach(), tensor.dtype)
        tensor[...] = values
    return tensor.requires_grad_(tracked)
