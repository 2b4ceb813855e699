"""New tensors. Every function here also takes `device=` and `requires_grad=`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import DeviceLike, activate, as_device, cupy, move, require_gpu_dtype
from minigrad._base.dtypes import Array, DTypeLike, as_dtype, require_numeric
from minigrad._base.large_arrays import put
from minigrad._core.op import explain
from minigrad._core.operands import SCALARS, as_tensor
from minigrad._core.plans import creates
from minigrad._core.tensor import ArrayLike, Tensor, wrap
from minigrad._ops._conversion import asarray

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "identity", "ones", "ones_like", "zeros",
    "zeros_like",
]  # fmt: skip

ShapeLike = int | Sequence[int]


def create(name: str, make: Callable[[Any], Array], device: DeviceLike, requires_grad: bool) -> Tensor:
    """A new leaf from `make`, which is given `numpy` or `cupy`."""
    where = as_device(device)
    try:
        with activate(where):
            array = move(make(np if where.type == "cpu" else cupy()), where)
    except (TypeError, ValueError) as error:
        raise explain(error, name, ()) from None
    except KeyError as error:  # CuPy's, for a dtype that it lacks
        require_gpu_dtype(np.dtype(error.args[0]) if isinstance(error.args[0], type) else error.args[0])
        raise
    require_numeric(array.dtype, name)
    if where.type == "cuda":
        require_gpu_dtype(array.dtype)
    return wrap(array).requires_grad_(requires_grad)


def _new(xp: Any, name: str, *args: Any, **options: Any) -> Array:
    """`getattr(xp, name)(...)`. Our threads fill an array where NumPy's one thread would."""
    if xp is not np or name not in ("ones", "ones_like", "zeros_like"):
        return getattr(xp, name)(*args, **options)
    array = (np.empty if name == "ones" else np.empty_like)(*args, **options)
    put(array, (...,), int(name != "zeros_like"))
    return array


def _shaped(name: str, doc: str) -> Callable[..., Tensor]:
    def function(
        shape: ShapeLike,
        dtype: DTypeLike = None,
        order: str = "C",
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        if isinstance(dtype, int):
            raise TypeError(f"{name}: the shape is one argument, as in NumPy: mg.{name}(({shape}, {dtype}))")
        return create(name, lambda xp: _new(xp, name, shape, as_dtype(dtype), order), device, requires_grad)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return creates(function)


def _like(name: str, doc: str) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        dtype: DTypeLike = None,
        order: str = "K",
        subok: bool = True,
        shape: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        model, dtype = asarray(a), None if dtype is None else as_dtype(dtype)

        def make(xp: Any) -> Array:
            if model.stype == "dense" and (device is None or as_device(device) == model.device):
                return _new(xp, name, model._array, dtype, order, shape=shape)
            plain = getattr(xp, name.removesuffix("_like"))
            size = model.shape if shape is None else shape
            return plain(size, model.dtype if dtype is None else dtype, "F" if order == "F" else "C")

        return create(name, make, device or model.device, requires_grad)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


empty = _shaped("empty", "A tensor whose values are not set.")
zeros = _shaped("zeros", "A tensor of zeros.")
ones = _shaped("ones", "A tensor of ones.")
empty_like = _like(
    "empty_like", "A tensor with the shape, dtype and device of `a`, whose values are not set."
)
zeros_like = _like("zeros_like", "Zeros with the shape, dtype and device of `a`.")
ones_like = _like("ones_like", "Ones with the shape, dtype and device of `a`.")


def _filled(result: Tensor, fill_value: ArrayLike, requires_grad: bool) -> Tensor:
    result[...] = fill_value if isinstance(fill_value, SCALARS) else as_tensor(fill_value).to(result.device)
    return result.detach().requires_grad_() if requires_grad else result


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor filled with `fill_value`, to which gradients flow."""
    fill = as_tensor(fill_value, "full")
    result = empty(shape, fill.dtype if dtype is None else dtype, order, device=device or fill.device)
    return _filled(result, fill_value, requires_grad)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`fill_value` in the shape, dtype and device of `a`."""
    return _filled(empty_like(a, dtype, order, subok, shape, device=device), fill_value, requires_grad)


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Evenly spaced values from `start` up to, and without, `stop`. `arange(n)` starts at 0."""
    if start is None or stop is None:
        start, stop = 0, stop if start is None else start
    bounds = (start, stop, 1 if step is None else step)
    if any(isinstance(bound, Tensor) and bound.requires_grad for bound in bounds):
        raise TypeError("arange: the bounds get no gradient; write start + step * mg.arange(n)")
    numbers = [bound.item() if isinstance(bound, Tensor) else bound for bound in bounds]
    # NumPy makes the values on every device: CuPy rounds float steps differently.
    return create("arange", lambda _: np.arange(*numbers, dtype=dtype), device, requires_grad)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """An N by M matrix with ones on diagonal `k`."""
    return create("eye", lambda xp: xp.eye(N, M, k, as_dtype(dtype), order), device, requires_grad)


def identity(
    n: int, dtype: DTypeLike = None, *, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """The n by n identity matrix."""
    return eye(n, dtype=dtype, device=device, requires_grad=requires_grad)
