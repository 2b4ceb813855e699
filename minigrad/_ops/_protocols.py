"""NumPy's dispatch protocols: `np.name(tensor)` runs `mg.name`.

What minigrad lacks runs in NumPy or CuPy on the raw values, unless that would cut the graph.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.callers import scipy_entry, wants_plain_arrays
from minigrad._base.devices import CPU, activate, is_array, is_gpu_array
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._base.interrupts import import_module
from minigrad._base.trees import map_tree
from minigrad._core.operands import as_tensor, is_masked, is_tracked, tensors_in
from minigrad._core.storage import owner, read_only
from minigrad._core.tensor import Tensor, raw
from minigrad._ops._pandas import has_labels, is_pandas, with_labels
from minigrad._ops._special import from_scipy

_HOMES = {
    "numpy": "minigrad._ops",
    "numpy.linalg": "minigrad.linalg",
    "numpy.fft": "minigrad.fft",
    "numpy.lib.stride_tricks": "minigrad._ops",
}


def _ours(module: str, name: str) -> Callable[..., Any] | None:
    """minigrad's function for a name in `numpy` or one of its submodules."""
    if (home := _HOMES.get(module)) is None:
        return None
    return getattr(sys.modules.get(home) or import_module(home), name, None)


def _is_foreign(cls: type) -> bool:
    """Whether `cls` is another library's array, which should get its turn."""
    gpu = getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)
    return not issubclass(cls, Tensor | np.ndarray) and not issubclass(cls, gpu)


def _defers_to(x: Any, inputs: tuple[Any, ...]) -> bool:
    """Whether the operand `x` should run a ufunc. pandas does, unless that would cut the graph."""
    if not hasattr(x, "__array_ufunc__") or not _is_foreign(type(x)):
        return False
    return not (is_pandas(x) and is_tracked(inputs))


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(_defers_to(x, inputs) for x in inputs):
        return NotImplemented
    if type(first := inputs[0]) is np.ndarray and first.ndim == 0 and method == "__call__":
        # The scalar of `np.float32(1) < x` arrives as an array, which no GPU tensor would take.
        inputs = (first[()], *inputs[1:])
    name = ufunc.__name__
    ours = _ours("numpy", name) if getattr(np, name, None) is ufunc else from_scipy(ufunc)
    if ours is not None and (function := ours if method == "__call__" else getattr(ours, method, None)):
        if method == "__call__" and not kwargs and not ufunc.signature and any(map(has_labels, inputs)):
            return with_labels(function, *inputs)
        return function(*inputs, **kwargs)
    return _run_raw(
        name if method == "__call__" else f"{name}.{method}", getattr(ufunc, method), inputs, kwargs
    )


def call_function(tensor: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(map(_is_foreign, types)):
        return NotImplemented
    if function in (np.atleast_1d, np.atleast_2d) and scipy_entry(sys._getframe(2), "optimize"):
        return function(*map(np.array, args))
    if wants_plain_arrays(sys._getframe(2)) and any(x is tensor for x in tensors_in((args, kwargs))):
        args, kwargs = map_tree(lambda x: x.to_numpy() if isinstance(x, Tensor) else x, (args, kwargs))
        return function(*args, **kwargs)
    ours = _ours(function.__module__, function.__name__)
    if ours is None:
        return _run_raw(f"{function.__module__}.{function.__name__}", function, args, kwargs)
    # NumPy takes `like=tensor` out of the call, which is then the only sign of it.
    if (
        not any(x is tensor for x in tensors_in((args, kwargs)))
        and "device" in inspect.signature(ours).parameters
    ):
        kwargs = {"device": tensor.device, **kwargs}
    return ours(*args, **kwargs)


def _cut(name: str) -> TypeError:
    return TypeError(
        f"{name} has no minigrad version, so it would cut the graph. Pass x.detach() if no gradient should "
        "flow through it, or give it one with mg.Function."
    )


def _run_raw(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    tensors, tracked = list(tensors_in((args, kwargs))), is_tracked((args, kwargs))
    written = args[0] if name.endswith(".at") else kwargs.get("out")
    if written is not None and (tracked or next(tensors_in(written), None) is not None):
        raise TypeError(
            f"{name} has no minigrad version, so it cannot write in place here; assign its result"
        )

    def unwrap(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        value = as_tensor(value, name)
        return raw(value).copy() if is_gpu_array(raw(value)) else read_only(raw(value))

    def rewrap(value: Any) -> Any:
        if tracked and (
            isinstance(value, float | complex) or getattr(value, "dtype", None) in DIFFERENTIABLE
        ):
            raise _cut(name)
        if not is_array(value) or value.dtype.kind not in "biufc" or is_masked(value):
            return value
        # A view that the tape does not know of would miss its base's history.
        return as_tensor(value.copy() if any(owner(value) is owner(x._array) for x in tensors) else value)

    with activate(tensors[0].device if tensors else CPU):
        result = function(*map_tree(unwrap, args), **map_tree(unwrap, kwargs))
    if result is None and not name.startswith("numpy.save"):
        raise _cut(name)  # it has written the values somewhere
    return map_tree(rewrap, result)
