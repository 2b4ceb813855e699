"""The part of `Module` that saves and loads. As in PyTorch, a state dict shares the module's memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minigrad._core.modes import GradMode
from minigrad.torch._hooks import RemovableHandle, add_hook
from minigrad.torch._tensor import Parameter, Tensor
from minigrad.torch.nn.parameter import is_lazy

STATE_HOOKS = (
    "_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
_EXTRA = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WithModule(NamedTuple):
    """A loading hook that takes its module first."""

    hook: Callable[..., Any]


class State:
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: OrderedDict[int, Any]
    _state_dict_hooks: OrderedDict[int, Any]
    _load_state_dict_pre_hooks: OrderedDict[int, Any]
    _load_state_dict_post_hooks: OrderedDict[int, Any]
    _version = 1

    def get_extra_state(self) -> Any:
        raise RuntimeError(f"{type(self).__name__} has no extra state; override get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} has no extra state; override set_extra_state")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(self, hook: Any, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WithModule(hook) if with_module else hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _saved_tensors(self) -> dict[str, Tensor]:
        kept = {name: x for name, x in self._buffers.items() if name not in self._non_persistent_buffers_set}
        return {name: x for name, x in (self._parameters | kept).items() if x is not None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, x in self._saved_tensors().items():
            destination[prefix + name] = x if keep_vars or is_lazy(x) else x.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            replaced = hook(self, destination, prefix, metadata)
            destination = destination if replaced is None else replaced
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.values():
            hook.hook(self, *given) if isinstance(hook, _WithModule) else hook(*given)
        own: dict[str, Any] = self._saved_tensors()
        if type(self).set_extra_state is not State.set_extra_state:
            own[_EXTRA] = None
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, target in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * strict
            elif target is None:
                self.set_extra_state(state_dict[key])
            elif problem := _load(self, name, target, state_dict[key], assign):
                error_msgs.append(problem.format(key))
        for key in state_dict if strict else ():
            head, dot, _ = key[len(prefix) :].partition(".")
            if key.startswith(prefix) and head not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        keys, errors, metadata = _IncompatibleKeys([], []), list[str](), getattr(state_dict, "_metadata", {})

        def load(module: State, entries: dict[str, Any], prefix: str) -> None:
            notes = metadata.get(prefix[:-1], {}) | ({"assign_to_params_buffers": True} if assign else {})
            module._load_from_state_dict(entries, prefix, notes, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {key: x for key, x in entries.items() if key.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, OrderedDict(state_dict), "")
        # Programs search these messages, so the words are PyTorch's.
        for label, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                listed = ", ".join(f'"{name}"' for name in names)
                errors.insert(0, f"{label} key(s) in state_dict: {listed}. ")
        if errors:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors])
            )
        return keys


def _load(module: State, name: str, target: Tensor, value: Any, assign: bool) -> str | None:
    """Give `target` its value, or say what is wrong, with a place for the key."""
    if not isinstance(value, Tensor):
        return f"{{}} must be a Tensor, got {type(value).__name__}"
    if is_lazy(target):
        if is_lazy(value):
            return None
        target.materialize(value.shape)
    if not target.ndim and value.shape == (1,):  # as PyTorch 0.3 saved numbers
        value = value[0]
    if value.shape != target.shape:
        return f"size mismatch for {{}}: the checkpoint has {value.shape}, and the model {target.shape}."
    if not assign:
        with GradMode(False):
            target.copy_(value)
    elif isinstance(target, Parameter):
        value = value if isinstance(value, Parameter) else Parameter(value, False)
        setattr(module, name, value.requires_grad_(target.requires_grad))
    else:
        setattr(module, name, value)
    return None
