"""A sparse operand gets a sparse kernel from the dispatch table, or else we densify, compute and warn.

Ops take their operands through `as_tensor`, which ends up in `densify`. So none has fallback code of its own,
and no dense kernel sees a sparse buffer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from minigrad._base import comparing, dispatch
from minigrad._base.devices import activate, device_of
from minigrad._base.dtypes import Array
from minigrad._base.sparse_formats import SparseArray
from minigrad._base.trees import map_tree
from minigrad._base.warn_once import warn_once
from minigrad._core.modes import GradMode, recording
from minigrad._core.sparse_views import linked_view
from minigrad._core.tape import Node, Operation, unchanged
from minigrad._core.tensor import Tensor, raw, wrap
from minigrad._core.watching import Watcher, watchers, watching

Function = TypeVar("Function", bound=Callable[..., Any])

_DENSIFY = Operation("densify")
_DENSIFY.pattern = "moves"


class DenseFallbackWarning(UserWarning):
    """An op had no kernel for its sparse operands, and made them dense."""


def is_sparse_matrix(x: object) -> bool:
    """Whether `x` is one of SciPy's or CuPy's."""
    return hasattr(x, "tocsr") and type(x).__module__.startswith(("scipy.", "cupyx."))


def is_sparse(x: object) -> bool:
    return isinstance(x._array, SparseArray) if isinstance(x, Tensor) else is_sparse_matrix(x)


def report(caller: str, operands: Sequence[Any]) -> None:
    """Warn, once for each op and combination of storage types. As an error it is raised every time."""
    stypes = ", ".join(getattr(raw(x), "stype", "dense") for x in operands if hasattr(x, "shape"))
    dispatch.note(dispatch.Call(caller, None, (f"no kernel for {stypes}",)))
    message = f"{caller} has no sparse kernel for storage ({stypes}), so it made its operands dense"
    warn_once(
        f"{message}. Call x.tostype('dense') yourself to accept that.", DenseFallbackWarning, enforce=True
    )


def dense_array(caller: str, array: SparseArray) -> Array:
    with activate(device_of(array)):
        return array.to_dense(caller)


def densify(caller: str, operands: Sequence[Any]) -> list[Any]:
    """`operands`, with dense stand-ins on the tape for the sparse ones."""
    operands = [Tensor(x) if is_sparse_matrix(x) else x for x in operands]
    dense = [_stand_in(caller, x) if is_sparse(x) else x for x in operands]
    report(caller, operands)
    return dense


def _stand_in(caller: str, x: Tensor) -> Tensor:
    """A dense view of `x`, since the op may write to it or return a view of it."""

    def take(source: Tensor) -> Tensor:
        node = None
        if source._node is not None and recording.get():
            node = Node(_DENSIFY, ((source._node, unchanged, "x"),), {}, {}, source.shape, source.dtype)
        return wrap(dense_array(caller, source._array), node)

    return linked_view(x, take, lambda _, view: view)


def try_kernel(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of the sparse kernel for `function`, or None if there is none or it declines."""
    if (found := dispatch.sparse_kernel(name)) is None:
        return None
    call, kernel, check = found
    args = [Tensor(x) if is_sparse_matrix(x) else x for x in args]
    if (result := kernel(*args, **kwargs)) is not None:
        dispatch.note(call)
        if check:
            under_watch = bool(watchers.get())  # autocast would round a dense product, but not a sparse one
            with GradMode(False), watching(without=Watcher), np.errstate(all="ignore"):
                ours = kernel(*args, **kwargs) if under_watch else result
                dense = map_tree(lambda x: x.tostype("dense") if is_sparse(x) else x, args)
                comparing.compare(call, ours._array, function(*dense, **kwargs)._array)
    return result


def sparse_aware(function: Function) -> Function:
    """Look up calls with a sparse first or second argument in the table, under the function's name."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for x in args[:2]:
            if is_sparse(x):
                result = try_kernel(function.__name__, function, args, kwargs)
                return function(*args, **kwargs) if result is None else result
        return function(*args, **kwargs)

    return cast(Function, call)
