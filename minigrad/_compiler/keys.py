"""What a pure function's trace depends on in its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from types import MethodType
from typing import Any

from numpy import ndarray

from minigrad._base.devices import device_of, is_array
from minigrad._base.trees import flatten
from minigrad._core.operands import as_tensor
from minigrad._core.storage import exposed_storage
from minigrad._core.tensor import Tensor, wrap
from minigrad._graph.graph import frozen
from minigrad._graph.reasons import PLAIN

_SIMPLE = frozenset({type(None), bool, int, str})


def form(x: Tensor) -> Hashable:
    """All about a tensor but its values. A traced backward pass counts on leaves that have no hooks."""
    array = x._array
    node = x._node if x._view is None else x._current_node()
    place = (
        array.strides if type(array) is ndarray else (device_of(array), getattr(array, "strides", x.stype))
    )
    return array.shape, array.dtype, place, x._storage.scalar, node and (not node.edges, not node.hooks)


def sharing(tensors: Sequence[Tensor]) -> Hashable:
    """Which of `tensors` share memory, and which are views, since a recorded write reaches those."""
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(x), len(first)) for t in tensors for x in (t._storage, t._root())])


def is_numeric_array(x: Any) -> bool:
    plain = type(x) is ndarray or (is_array(x) and not isinstance(x, ndarray))
    return plain and (x.dtype.kind in "biufc" or x.dtype.name == "bfloat16")


class Identity:
    """Equal only for the same object, which it keeps alive so that its id is not used again."""

    __slots__ = ("object",)

    def __init__(self, x: Any) -> None:
        self.object = x

    def __hash__(self) -> int:
        return id(self.object)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.object is self.object


def describe(values: Iterable[Any], key: list[Any], tensors: list[Tensor]) -> None:
    """Add `values` to a key, and their tensors and arrays to `tensors`, in the order of `flatten`."""
    for x in values:
        if isinstance(x, Tensor):
            if type(array := x._array) is ndarray and x._node is None is x._view:  # `form`, at less cost
                key.append((array.shape, array.dtype, array.strides, x._storage.scalar, None))
            else:
                key.append(form(x))
            tensors.append(x)
        elif (kind := type(x)) in _SIMPLE:
            key += kind, x
        elif isinstance(x, tuple | list):
            key += kind, len(x)
            describe(x, key, tensors)
        elif isinstance(x, dict):
            key += kind, tuple(x)
            describe(x.values(), key, tensors)
        elif kind is ndarray and x.dtype.kind in "fi" and x.dtype.isnative:
            key.append((x.shape, x.dtype, x.strides, False, None))
            tensors.append(wrap(x.view(), None, exposed_storage()))
        elif is_numeric_array(x):
            describe([as_tensor(x)], key, tensors)
        elif isinstance(x, PLAIN):
            key.append(frozen(x))
        elif hasattr(kind, "__dataclass_fields__"):
            leaves, structure = flatten(x)
            key.append(structure)
            describe(leaves, key, tensors)
        elif isinstance(x, set | frozenset):
            key += kind, frozenset(x)
        elif kind is MethodType:
            key += Identity(x.__func__), Identity(x.__self__)
        else:
            key.append(Identity(x))
