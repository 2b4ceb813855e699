"""The tensors inside what a module takes and returns: tuples, lists, dicts and dataclasses, at any depth."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from minigrad._core.tensor import Tensor

_SUBSCRIPTED = (dict, UserDict, list, deque)


def parts_of(value: Any) -> dict[Any, Any] | None:
    """A container's items by key, position or field, or None for anything else."""
    if isinstance(value, dict | UserDict):
        return dict(value.items())
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not callable(value):  # neither the class itself nor a module
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(vars(value)) if isinstance(value, SimpleNamespace) else None


def map_tensors(
    convert: Callable[[Tensor], Tensor], value: Any, in_place: bool = False, inside: tuple[int, ...] = ()
) -> Any:
    """`value` with its tensors converted. A container is copied if it changes, unless that is `in_place`."""
    if isinstance(value, Tensor):
        return convert(value)
    if id(value) in inside or (old := parts_of(value)) is None:
        return value
    new = {key: map_tensors(convert, part, in_place, (*inside, id(value))) for key, part in old.items()}
    if not (changed := {key: part for key, part in new.items() if part is not old[key]}):
        return value
    if isinstance(value, tuple):
        return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
    value = value if in_place else copy.copy(value)
    for key, part in changed.items():
        if isinstance(value, _SUBSCRIPTED):
            value[key] = part
        else:
            object.__setattr__(value, key, part)  # a dataclass may be frozen
    return value
