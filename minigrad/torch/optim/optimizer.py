"""PyTorch's base class of optimizers, whose groups and state are plain containers of our tensors."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from minigrad import optim as _native
from minigrad._base.trees import map_tree
from minigrad._core.modes import GradMode
from minigrad.optim._resumption import Resumption
from minigrad.torch._hooks import RemovableHandle, add_hook
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor
from minigrad.torch.nn._module import clear_grads

__all__ = ["Optimizer", "ParamsT", "StateDict", "required"]
__getattr__ = module_getattr(__name__)

ParamsT = Iterable[Any]
StateDict = dict[str, Any]
# The default of an option that every group must be given.
required = object()


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    """For optimizers that began as copies of PyTorch's."""

    @functools.wraps(step)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with GradMode(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return call


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not (hooks := vars(self).get("_step_hooks")) or self._stepping:
            return step(self, *args, **kwargs)
        self._stepping = True  # a subclass's step may call its base's
        try:
            given = (self, *args), kwargs
            for hook in list(hooks["pre"].values()):
                given = hook(self, *given) or given
            result = step(*given[0], **given[1])
            for hook in list(hooks["post"].values()):
                hook(self, *given)
            return result
        finally:
            self._stepping = False

    return hooked


class Optimizer(_native.Optimizer):
    """It is a native optimizer only so that the native schedules take it."""

    state: Any
    _stepping = False
    # Whether loaded state takes its parameter's dtype.
    _casts_state = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "step" in vars(cls):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                f"{type(self).__name__}: params must be a list of tensors or of dicts, got one Tensor"
            )
        self.defaults, self.state, self.param_groups = defaults, defaultdict(dict), []
        if not (listed := list(params)):
            raise ValueError("optimizer got an empty parameter list")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        name, given = type(self).__name__, param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._ordered(given)
        if params and all(isinstance(pair, tuple) for pair in params):
            param_group["param_names"], params = map(list, zip(*params, strict=True))
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError(f"{name}: can't optimize a non-leaf Tensor; use x.detach().requires_grad_()")
        param_group["params"] = params
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"{name}: a parameter group needs a value for {option}")
        if len(ids := set(map(id, params))) < len(params):
            warnings.warn(f"{name}: a group lists a parameter twice, so it is updated twice", stacklevel=2)
        if not ids.isdisjoint(map(id, _parameters(self.param_groups))):
            raise ValueError("some parameters appear in more than one parameter group")
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(_parameters(self.param_groups), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def _cuda_graph_capture_health_check(self) -> None:
        """Optimizers written for PyTorch call this. There is nothing to check."""

    _accelerator_graph_capture_health_check = _cuda_graph_capture_health_check

    def _hooks(self, when: str) -> Any:
        return vars(self).setdefault("_step_hooks", defaultdict(OrderedDict))[when]

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._hooks("pre"), hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._hooks("post"), hook)

    def state_dict(self) -> StateDict:
        """The state itself, not a copy. Parameters are numbered in order."""
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(_parameters(self.param_groups)):
            numbers.setdefault(id(parameter), number)
        return {
            "state": {numbers[id(k)] if isinstance(k, Tensor) else k: x for k, x in self.state.items()},
            "param_groups": [
                g | {"params": [numbers[id(p)] for p in g["params"]]} for g in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Any) -> None:
        groups = copy.deepcopy(state_dict["param_groups"])
        sizes = [[len(group["params"]) for group in each] for each in (self.param_groups, groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"{type(self).__name__}: has groups of {sizes[0]} parameters, but the state dict {sizes[1]}"
            )
        owners = dict(zip(_parameters(groups), _parameters(self.param_groups), strict=True))
        state: Any = defaultdict(dict)
        for key, saved in state_dict["state"].items():
            state[owners.get(key, key)] = self._placed(saved, owners[key]) if key in owners else saved
        for own, group in zip(self.param_groups, groups, strict=True):
            group |= {key: x for key, x in own.items() if key == "params" or key not in group}
        self.__setstate__({"state": state, "param_groups": groups})
        self._resumption = Resumption(loaded=True, rates=[group.get("lr") for group in groups])

    def _placed(self, saved: Any, parameter: Tensor) -> Any:
        dtype = parameter.dtype if self._casts_state and parameter.dtype.is_floating_point else None
        placed = map_tree(lambda x: x.to(parameter.device, dtype) if isinstance(x, Tensor) else x, saved)
        return placed | {"step": saved["step"]} if isinstance(saved, dict) and "step" in saved else placed


def _parameters(groups: list[dict[str, Any]]) -> list[Any]:
    return [parameter for group in groups for parameter in group["params"]]
