"""Calling a module with other parameters, which makes it a function for `grad` and `vmap`."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from minigrad._base.devices import is_array
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor, describe
from minigrad.nn._module.module import Module, _join, standing_in
from minigrad.nn._module.wrappers import module_behind

_ABSENT: Any = object()
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()  # of the modules that are in a call
_finding_lock = threading.Lock()


def functional_call(
    module: Module,
    params: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with `params` in place of the parameters and buffers of those names.

    `params` is a dict, or a list of dicts that share no key. `args` is a tuple, or one argument. With
    `tie_weights`, a value replaces its tensor under every name that it has. `strict` wants a value for every
    parameter and buffer, and no others. The module is left as it was, even by an error.
    """
    if (root := module_behind(module)) is None:
        raise TypeError(f"functional_call: takes a module first, got {describe(module)}")
    with _lock_of(root):
        return _call(module, root, params, args, kwargs, tie_weights, strict)


def _lock_of(module: Module) -> Any:
    """Threads take turns, or each would see the other's values, and put those back as the module's own."""
    with _finding_lock:
        return _locks.setdefault(id(module), threading.RLock())


def _call(
    module: Module, root: Module, params: Any, args: Any, kwargs: Any, tie_weights: bool, strict: bool
) -> Any:
    groups: Any = [params] if isinstance(params, Mapping) else params
    values = _merged(groups)
    modules = dict(root.named_modules(remove_duplicate=False))
    # For each name, its module, its name there, its tensor and whether that is a parameter.
    places = {
        _join(path, name): (owner, name, tensor, is_parameter)
        for path, owner in modules.items()
        for is_parameter, members in ((True, owner._own_parameters()), (False, owner._own_buffers()))
        for name, tensor in members
    }
    if tie_weights:
        values = _tied(values, {name: place[2] for name, place in places.items()})
    if strict and places.keys() != values.keys():
        missing, unexpected = [x for x in places if x not in values], [x for x in values if x not in places]
        raise RuntimeError(
            f"functional_call: strict=True needs just the parameters and buffers of {type(root).__name__}. "
            f"Missing key(s): {missing}. Unexpected key(s): {unexpected}."
        )
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    before: list[tuple[dict[str, Any], str, Any]] = []
    standing = {id(values[name]) for name in values if name in places and places[name][3]}
    token = standing_in.set(standing_in.get() | standing)
    try:
        for key, value in values.items():
            owner, name = places[key][:2] if key in places else _new_place(modules, key)
            _put(vars(owner), name, value, before)
        result = module(*args, **kwargs or {})
        for group in groups:  # as in PyTorch, a buffer that the module assigns goes back into its dict
            for key in group if isinstance(group, MutableMapping) else ():
                if (
                    key in places
                    and (now := vars(places[key][0]).get(places[key][1], values[key])) is not values[key]
                ):
                    group[key] = now
        return result
    finally:
        standing_in.reset(token)
        for attributes, name, old in reversed(before):
            if old is _ABSENT:
                attributes.pop(name, None)
            else:
                attributes[name] = old


def _merged(groups: Any) -> dict[str, Any]:
    if not isinstance(groups, list | tuple) or not all(isinstance(group, Mapping) for group in groups):
        raise ValueError(
            f"functional_call: params must be a dict or a list of dicts, got {describe(groups)}; "
            "use dict(module.named_parameters())"
        )
    values: dict[str, Any] = {}
    for group in groups:
        for key, value in group.items():
            if key in values:
                raise ValueError(f"functional_call: {key!r} is in more than one of the dicts")
            if not (value is None or isinstance(value, Tensor) or is_array(value)):
                raise TypeError(f"functional_call: {key!r} must be a tensor, got {describe(value)}")
            values[key] = as_tensor(value, "functional_call") if is_array(value) else value
    return values


def _tied(values: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """`values`, under every name of the tensors that they replace."""
    givers: dict[int, str] = {}
    for name in filter(tensors.__contains__, values):
        first = givers.setdefault(id(tensors[name]), name)
        if values[first] is not values[name]:
            raise ValueError(
                f"functional_call: {first!r} and {name!r} are tied, and got different values; "
                "give only one of them, or pass tie_weights=False"
            )
    return values | {name: values[givers[id(x)]] for name, x in tensors.items() if id(x) in givers}


def _new_place(modules: dict[str, Module], key: str) -> tuple[Module, str]:
    path, _, name = key.rpartition(".")
    if path not in modules:
        raise AttributeError(f"functional_call: got {key!r}, but the module has no submodule {path!r}")
    if isinstance(getattr(modules[path], name, None), Module):
        raise TypeError(f"functional_call: {key!r} is a module, and only tensors can be replaced")
    return modules[path], name


def _put(attributes: dict[str, Any], name: str, value: Any, before: list[Any]) -> None:
    key = name if name in attributes else next((x for x in attributes if name.startswith(f"{x}.")), name)
    old = attributes.get(key, _ABSENT)
    before.append((attributes, key, old))
    attributes[key] = _replaced(old, key, name, value)


def _replaced(item: Any, path: str, name: str, value: Any) -> Any:
    """`item`, whose name is `path`, with `value` at `name`. The containers on the way are copies."""
    if path == name:
        return value
    if not name.startswith(f"{path}.") or not isinstance(item, list | tuple | dict):
        return item
    if isinstance(item, dict):
        copied = copy.copy(item)
        copied.update({key: _replaced(x, f"{path}.{key}", name, value) for key, x in item.items()})
        return copied
    parts = [_replaced(x, f"{path}.{i}", name, value) for i, x in enumerate(item)]
    return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
