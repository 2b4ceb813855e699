"""What all optimizers share: parameter groups, state, and the loop over parameters."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

from minigrad._base.arguments import as_real
from minigrad._base.devices import activate
from minigrad._base.interrupts import atomic, uninterrupted
from minigrad._core.deferral import stateful
from minigrad._core.modes import GradMode, call_in_mode
from minigrad._core.tensor import Tensor
from minigrad._core.watching import reported
from minigrad.optim import _states
from minigrad.optim._batches import Batch, Buffers, admit, batches
from minigrad.optim._resumption import Resumption

Parameters: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]
Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]

# Options that state dicts from older releases lack.
_OPTIONAL = {"capturable", "decoupled_weight_decay", "differentiable", "foreach", "fused", "maximize"}
_UNSUPPORTED = {
    "capturable": "leave it out; mg.compile captures a step in a CUDA graph without it",
    "differentiable": "steps are not recorded; write the update with tensor ops to differentiate through it",
}


class Optimizer:
    """The base class. `params` holds tensors, (name, tensor) pairs, or dicts of "params" and options.

    A 16-bit parameter has float32 state, which includes a master copy of its weights. `foreach` and `fused`
    are hints about speed, and change no result.
    """

    # Whether a row-sparse gradient updates only its own rows. Otherwise it is made dense.
    _takes_rows: ClassVar[bool] = False
    _resumption: Resumption | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(step := vars(cls).get("step")):
            cls.step = stateful(atomic(step, insist=True))  # type: ignore[method-assign]

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor | dict) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: params must be a list of tensors or of dicts, such as model.parameters(), "
                f"got {type(params).__name__}"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        listed: list[Any] = self._ordered(params)
        if not listed:
            raise ValueError(
                f"{name}: got no parameters; an iterator such as model.parameters() works only once"
            )
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def _ordered(self, params: Iterable[Any]) -> list[Any]:
        if isinstance(params, set | frozenset):
            raise TypeError(
                f"{type(self).__name__}: a set has no order for the state dict to follow; use a list"
            )
        return list(params)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @functools.cached_property
    def _added(self) -> set[int]:
        """The ids of the parameters, and of any that the user has taken out of `param_groups` again."""
        return set(map(id, self._parameters()))

    @functools.cached_property
    def _buffers(self) -> Buffers:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_added", "_buffers")}

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, with the defaults for options that the group leaves out."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a parameter group must be a dict, got {type(param_group).__name__}")
        if "params" not in param_group:
            raise KeyError(f'{name}: a parameter group needs "params", got only {list(param_group)}')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._ordered(given)
        if params and all(isinstance(pair, tuple) and len(pair) == 2 for pair in params):
            names, params = map(list, zip(*params, strict=True))
            param_group = {**param_group, "param_names": names}
        other = (
            next((group for group in reversed(self.param_groups) if group["params"]), None)
            if params
            else None
        )
        mixed = other is not None and ("param_names" in other) != ("param_names" in param_group)
        if mixed or any(isinstance(parameter, tuple) for parameter in params):
            raise ValueError(f"{name}: give every parameter as a (name, tensor) pair, or none")
        seen = set() if self._added.isdisjoint(map(id, params)) else set(self._parameters())
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError(
                    f"{name}: can only optimize leaves; use x.detach().requires_grad_() on a result"
                )
            if parameter in seen:
                raise ValueError(f"{name}: a parameter of shape {parameter.shape} is listed twice")
            seen.add(parameter)
        group = {**self.defaults, **param_group, "params": params}
        self._checked(group)
        self._added.update(map(id, params))
        self.param_groups.append(group)

    def _checked(self, group: Group) -> Group:
        for option, reason in _UNSUPPORTED.items():
            if group.get(option):
                raise ValueError(f"{type(self).__name__}: {option}=True is not supported: {reason}")
        self._check(group)
        return group

    def _check(self, group: Group) -> None:
        """Raise if a group's options make no sense."""

    def _require_nonnegative(self, group: Group, *names: str) -> None:
        for name in names:
            if not as_real(type(self).__name__, name, group[name]) >= 0:
                raise ValueError(f"{type(self).__name__}: {name} must be at least 0, got {group[name]}")

    def _require_betas(self, group: Group) -> None:
        name, betas = type(self).__name__, group["betas"]
        paired = hasattr(betas, "__len__") and len(betas) == 2
        if not paired or not all(0 <= as_real(name, "a beta", beta) < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers from 0 up to, and without, 1; got {betas}")

    @stateful
    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            parameter._clear_grad(set_to_none)

    @stateful
    @reported(".step")
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure` runs first, and its result is returned."""
        loss = None
        if closure is not None:
            with GradMode(True):
                loss = closure()
        with uninterrupted():
            call_in_mode(False, self._update_all)
        return loss

    def _update_all(self) -> None:
        name = type(self).__name__
        # Whatever may be refused comes first, so that no step is left half done.
        admitted = [admit(name, group["params"], self._takes_rows) for group in self.param_groups]
        for group, members in zip(self.param_groups, admitted, strict=True):
            for batch in batches(name, members, self.state, self._buffers, self._count_step):
                with activate(batch.device):
                    self._update(batch, group)
                    batch.finish()

    def _update(self, batch: Batch, group: Group) -> None:
        """Change the weights and the state of `batch` in place, leaving its gradients as they are."""
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def _count_step(self, parameter: Tensor) -> int:
        """The number of the step that `parameter` is about to take, from 1."""
        state = self.state[parameter]
        state["step"] = step = int(state.get("step", 0)) + 1
        return step

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the options and state, with read-only tensors. Parameters are numbered in order."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        groups = [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups]
        state: dict[Any, Any] = {numbers[p]: self.state[p] for p in numbers if self.state.get(p)}
        shared = {key: value for key, value in self.state.items() if not isinstance(key, Tensor)}
        if clashes := [key for key in shared if isinstance(key, int)]:
            raise ValueError(
                f"{type(self).__name__}: state has the key {clashes[0]}, but a state dict numbers its "
                "parameters; key the state by the parameter itself, or by a string"
            )
        return _states.snapshot({"state": state | shared, "param_groups": groups})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a `state_dict`. If it does not fit these parameters, nothing changes.

        Parameters are matched by name if both sides have names, and otherwise in order.
        """
        name = type(self).__name__
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"{name}: expected a state dict, got {type(state_dict).__name__}")
        if not {"state", "param_groups"} <= state_dict.keys():
            raise KeyError(f'{name}: a state dict has "state" and "param_groups", got {list(state_dict)[:8]}')
        saved_groups = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in groups] for groups in (self.param_groups, saved_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"{name}: has groups of {sizes[0]} parameters, but the state dict has {sizes[1]}"
            )
        reader = _states.Reader(name, built_in=type(self).step is Optimizer.step)
        groups, state = [], reader.shared(state_dict["state"], self._parameters())
        for own, saved in zip(self.param_groups, saved_groups, strict=True):
            if missing := sorted(self.defaults.keys() - saved.keys() - _OPTIONAL):
                raise ValueError(f"{name}: the state dict has no {missing}; is it another optimizer's?")
            options = {key: value for key, value in saved.items() if key not in ("params", "param_names")}
            # A schedule may have added options since the state was saved.
            groups.append(self._checked(own | copy.deepcopy(options)))
            for parameter, number in zip(own["params"], reader.numbers(own, saved), strict=True):
                if number in state_dict["state"]:
                    state[parameter] = reader.state(parameter, state_dict["state"][number])
        with uninterrupted():  # in place, because users and wrappers hold on to the groups and the state
            for own, group in zip(self.param_groups, groups, strict=True):
                own.update(group)
            self.state.clear()
            self.state.update(state)
            self._resumption = Resumption(loaded=True, rates=[group.get("lr") for group in self.param_groups])

    def __repr__(self) -> str:
        groups = ({**group, "params": len(group["params"])} for group in self.param_groups)
        return f"{type(self).__name__}({', '.join(map(str, groups))})"
