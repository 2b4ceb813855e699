"""Our optimizers are derived from the native ones, which borrow the groups and the state for each step."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._core import tensor as core
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Tensor, wrap
from minigrad.torch._wrapping import quietly, unwrap_tree, wrap_tree
from minigrad.torch.optim.optimizer import Optimizer, ParamsT

# PyTorch keeps these numbers of the state as tensors.
_NUMBERS = {"step": np.float32, "mu_product": np.float64}


def _native_group(group: dict[str, Any]) -> dict[str, Any]:
    # `capturable` changes no result: `compile` captures a step without it.
    return group | {"params": [p.native for p in group["params"]], "capturable": False}


def _native_state(state: dict[str, Any]) -> dict[str, Any]:
    return {
        key: float(x) if key in _NUMBERS else x.native if type(x) is Tensor else unwrap_tree(x)
        for key, x in state.items()
    }


def _take_back(state: dict[str, Any], native: dict[str, Any]) -> None:
    for key in state.keys() - native.keys():
        del state[key]
    for key, x in native.items():
        if key in _NUMBERS:
            state[key] = wrap(core.wrap(np.array(x, _NUMBERS[key] if x < 2**24 else np.float64)))
        elif type(old := state.get(key)) is not Tensor or old.native is not x:
            state[key] = wrap_tree(x)


class BuiltIn(Optimizer):
    _native_class: Any
    _casts_state = False  # 16-bit parameters have float32 state, and the native step converts any other

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("differentiable"):
            raise unsupported(type(self).__name__, "differentiable=True", "write the update with tensor ops")
        hint = {"capturable": kwargs.pop("capturable")} if "capturable" in kwargs else {}
        super().__init__(params, self._native_class([{"params": []}], *args, **kwargs).defaults | hint)

    @functools.cached_property
    def _engine(self) -> Any:
        return object.__new__(self._native_class)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            if self._native_class is mg.optim.LBFGS and len(self.param_groups) > 1:
                raise ValueError(
                    "LBFGS: takes only one parameter group, since it moves all parameters as one"
                )
            if len(set(param_group["params"])) < len(param_group["params"]):
                raise unsupported(type(self).__name__, "a parameter that is listed twice", "list it once")
            self._engine._checked(_native_group(param_group))
        except Exception:
            self.param_groups.pop()
            raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        engine, state = self._engine, self.state
        parameters = [p for group in self.param_groups for p in group["params"]]
        engine.param_groups = [_native_group(group) for group in self.param_groups]
        engine.state = defaultdict(
            dict, {p.native: _native_state(state[p]) for p in parameters if p in state}
        )
        try:
            return quietly(engine.step, closure)
        finally:
            for parameter in parameters:
                if native := engine.state.get(parameter.native):
                    _take_back(state[parameter], native)
            engine.state = None


def derive(native: type, base: type = BuiltIn) -> type:
    """Our class for a native optimizer."""

    @functools.wraps(native.__init__)  # type: ignore[misc]  # programs look for "fused" in the signature
    def __init__(self: BuiltIn, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        BuiltIn.__init__(self, params, *args, **kwargs)

    members = {"__init__": __init__, "_native_class": native, "__doc__": native.__doc__}
    return type(native.__name__, (base,), members | {"__module__": "minigrad.torch.optim"})
