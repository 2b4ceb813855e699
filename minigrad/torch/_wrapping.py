"""Between the two kinds of tensor: `lift` makes a function of native tensors into one of ours."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._base.trees import map_tree
from minigrad._core.modes import recording
from minigrad._ops._assignment import assign
from minigrad.torch import _devices, _dtypes
from minigrad.torch._missing import ArgumentError, LinAlgError
from minigrad.torch._promotion import cast, category, together
from minigrad.torch._tensor import Size, Tensor, wrap


def _ignoring_errors() -> tuple[contextvars.ContextVar[Any], Any]:
    with np.errstate(all="ignore"):
        (pair,) = contextvars.copy_context().items()
    return pair


# PyTorch is silent about overflows and NaNs. Setting NumPy's variable is far quicker than `np.errstate`.
ERRSTATE, _QUIET = contextvars.Context().run(_ignoring_errors)

_PLAIN = frozenset({int, float, bool, str, complex, slice, type(None), Size})
# PyTorch's functions take NumPy's keywords too.
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def unwrap(value: Any) -> Any:
    """An argument as native code takes it. Lists and tuples are converted item by item."""
    if isinstance(value, Tensor):
        return value.native
    if (kind := type(value)) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        items = [item if type(item) is int else unwrap(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if kind is _dtypes.dtype:
        return value._native
    if kind is _devices.device:
        return _devices.native_device(value)
    if isinstance(value, np.generic):
        return value.item()
    if kind is type and value in (bool, int, float, complex):
        return np.dtype(value)
    return value


def rewrap(value: Any) -> Any:
    """A native result as PyTorch gives it."""
    if isinstance(value, mg.Tensor):
        return wrap(value)
    if isinstance(value, tuple | list) and type(value) is not Size:
        return getattr(type(value), "_make", type(value))(map(rewrap, value))
    return _dtypes.BY_NATIVE[value] if isinstance(value, np.dtype) else value


def unwrap_tree(tree: Any) -> Any:
    """`tree`, of lists, tuples and dicts, with only its tensors converted."""
    return map_tree(lambda x: x.native if isinstance(x, Tensor) else x, tree)


def wrap_tree(tree: Any) -> Any:
    return map_tree(lambda x: wrap(x) if isinstance(x, mg.Tensor) else x, tree)


def quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call native code with PyTorch's exception types, and without NumPy's floating-point warnings."""
    token = ERRSTATE.set(_QUIET)
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        if type(error) not in (ValueError, np.linalg.LinAlgError):
            raise
        kind = ArgumentError if type(error) is ValueError else LinAlgError
        raise kind(*error.args).with_traceback(error.__traceback__) from None
    finally:
        ERRSTATE.reset(token)


def writable(target: mg.Tensor) -> mg.Tensor:
    """`target`, about to be written to. Under `no_grad`, that leaves a result's history as it is."""
    if not recording.get():
        target._storage.keeps_history = True
    return target


def write(caller: str, target: mg.Tensor, values: Any) -> None:
    """Put `values` into `target`, which may lose precision but not go from floats to integers."""
    if values is target:
        return
    if category(values.dtype) > category(target.dtype):
        raise RuntimeError(
            f"{caller}: a result of {values.dtype} cannot be cast to the output's {target.dtype}; "
            "convert the tensor first, or use the form that makes a new one"
        )
    if values.shape != target.shape and np.broadcast_shapes(values.shape, target.shape) != target.shape:
        raise ValueError(f"{caller}: a result of shape {values.shape} does not fit into {target.shape}")
    assign(writable(target), ..., cast(together(target, values)[1], target.dtype))


def _deliver(caller: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple | list):
        parts = [_deliver(caller, part, each) for part, each in zip(result, out, strict=True)]
        return getattr(type(result), "_make", tuple)(parts)
    if not isinstance(out, Tensor):
        raise TypeError(f"{caller}: out must be a Tensor, got {type(out).__name__}")
    if result.requires_grad and out.native.dtype in DIFFERENTIABLE:
        raise RuntimeError(f"{caller}: out= has no gradient, but an argument requires one; leave it out")
    if out.native.shape != result.shape:
        out.data = wrap(mg.empty(result.shape, out.native.dtype, device=out.native.device))
    write(caller, out.native, result)
    return out


def lift(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """`function` of native tensors, dtypes and devices, as a function of ours. It gains `out=`.

    If it returns its first argument, as in-place functions do, the caller gets the same Tensor back.
    """
    caller = name or function.__name__

    @functools.wraps(function, updated=())
    def lifted(*args: Any, **kwargs: Any) -> Any:
        natives = [x.native if type(x) is Tensor else x if type(x) in _PLAIN else unwrap(x) for x in args]
        if kwargs:
            out = kwargs.pop("out", None)
            options = {_KEYWORDS.get(key, key): unwrap(value) for key, value in kwargs.items()}
            result = quietly(function, *natives, **options)
            if out is not None:
                return quietly(_deliver, caller, result, out)
        else:
            result = quietly(function, *natives)
        if natives and result is natives[0] and isinstance(args[0], Tensor):
            return args[0]
        return wrap(result) if type(result) is mg.Tensor else rewrap(result)

    lifted.__name__ = lifted.__qualname__ = caller
    return lifted
