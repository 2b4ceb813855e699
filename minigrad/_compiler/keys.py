"""What a trace depends on in a call's arguments."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from minigrad._base.devices import device_of, is_array
from minigrad._base.trees import containers, leaves
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor
from minigrad._graph.graph import frozen
from minigrad._graph.reasons import PLAIN, has_attributes


class Unkeyable(Exception):
    """An argument whose changes could not be noticed."""


def form(x: Tensor) -> Hashable:
    """All about a tensor but its values."""
    array = x._array
    if type(array) is np.ndarray:
        place: Any = array.strides
    else:
        place = device_of(array).index, getattr(array, "strides", x.stype)
    return array.shape, array.dtype, place, x._current_node() is None, x._storage.scalar


def sharing(tensors: Sequence[Tensor]) -> Hashable:
    """Which of `tensors` share memory, and which are views, since a recorded write reaches those."""
    first: dict[int, int] = {}
    return [
        first.setdefault(id(x), len(first)) for tensor in tensors for x in (tensor._storage, tensor._root())
    ]  # type: ignore[return-value]


def arrays_as_tensors(x: Any) -> Any:
    """An array of numbers as a tensor over the same memory, so that work on it is traced."""
    plain = type(x) is np.ndarray or (is_array(x) and not isinstance(x, np.ndarray))
    return as_tensor(x) if plain and (x.dtype.kind in "biufc" or x.dtype.name == "bfloat16") else x


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def differs(container: Any, items: list[Any]) -> bool:
    """Whether `container` has changed since `items_of` gave `items`."""
    return list(map(id, items_of(container))) != list(map(id, items))


def snapshot(tree: Any) -> list[tuple[Any, list[Any]]]:
    """Each container in `tree`, with its items as they are now."""
    sets = [x for x in leaves(tree) if isinstance(x, set)]
    return [(container, items_of(container)) for container in (*containers(tree), *sets)]


class Arguments:
    """A call's key, its distinct tensors in order, and the other objects in it."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.positions: dict[Tensor, int] = {}
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.key = tuple(map(self._key, args)), self._key(kwargs) if kwargs else None

    def _key(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            if (position := self.positions.get(x)) is not None:
                return position
            self.positions[x] = len(self.tensors)
            self.tensors.append(x)
            return form(x)
        if isinstance(x, PLAIN):
            return frozen(x)
        if has_attributes(x):
            raise Unkeyable(f"it was given a {type(x).__name__}, which has attributes beside its items")
        if isinstance(x, list | tuple):
            return type(x), *map(self._key, x)
        if isinstance(x, dict):
            return type(x), *((frozen(name), self._key(item)) for name, item in x.items())
        if isinstance(x, set | frozenset) and all(isinstance(item, PLAIN) for item in x):
            return type(x), *map(frozen, x)
        if is_array(x) or hasattr(x, "__next__") or not (hasattr(x, "__dict__") or _is_function(x)):
            raise Unkeyable(f"it was given a {type(x).__name__}, whose contents may change unseen")
        self.objects.append(x)
        return (MethodType, id(x.__func__), id(x.__self__)) if isinstance(x, MethodType) else (object, id(x))


def _is_function(x: Any) -> bool:
    return isinstance(x, BuiltinFunctionType | np.ufunc)
