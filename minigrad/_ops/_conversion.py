"""Making tensors of existing data, and changing their dtype, device or layout."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from minigrad._base import large_arrays
from minigrad._base.casting import convert
from minigrad._base.channels_last import elementwise
from minigrad._base.devices import Device, DeviceLike, as_device, device_of, is_gpu_array, move
from minigrad._base.dtypes import (
    COMPLEXES,
    DIFFERENTIABLE,
    FLOAT16,
    FLOAT32,
    HALVES,
    Array,
    DType,
    DTypeLike,
    as_dtype,
    bfloat16,
    is_bfloat16,
    require_numeric,
)
from minigrad._base.sparse_formats import SparseArray
from minigrad._base.warn_once import warn
from minigrad._core.modes import GradMode
from minigrad._core.op import op
from minigrad._core.operands import SCALARS, as_tensor, is_tracked, needs_stacking
from minigrad._core.sparse_fallback import is_sparse
from minigrad._core.tensor import ArrayLike, Tensor, metadata, wrap
from minigrad._ops._stypes import from_matrix

__all__ = ["array", "asarray", "astype", "copy", "tensor"]


@op(amp="unchanged", pattern="moves", sparse=True)
def _astype(x: Array, *, dtype: DType) -> Array:
    if x.dtype in COMPLEXES and dtype not in COMPLEXES and dtype.kind != "b":
        message = "Casting complex values to real discards the imaginary part"
        warn(message, np.exceptions.ComplexWarning)
        x = x.with_values(x.values.real) if isinstance(x, SparseArray) else x.real
    return convert(x, dtype)


@op(amp="unchanged", pattern="moves", sparse=True)
def _copy(x: Array, *, order: str) -> Array:
    if order == "K" and type(x) is not np.ndarray and is_gpu_array(x):
        return elementwise(lambda images: images.copy("K"), x)
    return large_arrays.copy(x, order)


@_astype.gradient("x")
@_copy.gradient("x")
def _(g: Array) -> Array:
    return g


@op(amp="unchanged", pattern="moves", sparse=True)
def _transfer(x: Array, *, source: Device, destination: Device) -> Array:
    return move(x, destination)


@_transfer.gradient("x")
def _(g: Array, source: Device, destination: Device) -> Array:
    return _transfer(g, source=destination, destination=source)


def check_cast(caller: str, source: DType, destination: DTypeLike, casting: Any) -> None:
    """Raise unless NumPy's `casting` rule allows the conversion."""
    destination = as_dtype(destination)
    if casting == "same_kind":  # ml_dtypes does not count bfloat16 as the same kind as other floats
        old, new = (FLOAT16 if is_bfloat16(dtype) else dtype for dtype in (source, destination))
        allowed = np.can_cast(old, new, casting)
    else:
        allowed = np.can_cast(source, destination, casting)
    if not allowed:
        raise TypeError(
            f"{caller}: cannot cast {source} to {destination} with casting={casting!r}; "
            "convert with astype(), or use a form that makes a new tensor, such as x = x + y"
        )


def device_and_dtype(target: Any, device: DeviceLike, dtype: DTypeLike) -> tuple[DeviceLike, DTypeLike]:
    """Sort out the first argument of `to`, which may be a device, a dtype or a tensor to match."""
    found: tuple[Any, Any]
    if isinstance(target, Tensor):
        found = (target.device, target.dtype)
    elif isinstance(target, Device) or (isinstance(target, str) and not re.match(_DTYPE_NAME, target)):
        found = (target, None)
    else:
        found = (None, target)
    if any(a is not None and b is not None for a, b in zip(found, (device, dtype), strict=True)):
        raise TypeError(f"to: got {target!r} and also the same argument by keyword")
    return (found[0] if device is None else device), (found[1] if dtype is None else dtype)


_DTYPE_NAME = r"b?float|u?int|complex|bool|double|single|half|[<>=]?[biufc]\d+$"


def from_torch(a: Any) -> Any:
    """`a`, with PyTorch's tensors as arrays. NumPy refuses those that hold bfloat16 or require gradients."""
    if (torch := sys.modules.get("torch")) is None:
        return a
    if isinstance(a, list | tuple) and a and isinstance(a[0], torch.Tensor):
        return list(map(from_torch, a))
    if not isinstance(a, torch.Tensor):
        return a
    a = a.detach()
    if not a.is_cpu:
        return a
    return a.view(torch.int16).numpy().view(bfloat16()) if a.dtype == torch.bfloat16 else a.numpy()


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """The values in another dtype. Gradients flow between float and complex dtypes."""
    return asarray(asarray(x), as_dtype(dtype), device=device, copy=copy or None)


def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Tensor:
    """The values in new memory, still on the tape."""
    return _copy.apply(asarray(a), order=order)


def asarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`a` as a tensor, sharing its memory unless the dtype, order or device has to change.

    `copy=True` always copies and `copy=False` raises instead. Tensors keep their history, also inside lists.
    """
    if order not in (None, "C", "F", "A", "K"):
        raise ValueError(f"asarray: order must be 'C', 'F', 'A' or 'K', got {order!r}")
    if dtype is not None:
        dtype = as_dtype(dtype)
        require_numeric(dtype, "asarray")
    a = a if isinstance(a, Tensor) else from_torch(a)
    fresh = isinstance(a, (*SCALARS, list, tuple, range))
    # Python's numbers go straight to the dtype, without rounding on the way.
    direct = fresh and dtype is not None and not needs_stacking(a)
    if is_sparse(a):
        source, fresh = (a, False) if isinstance(a, Tensor) else (from_matrix(a), True)
    else:
        source = wrap(np.array(a, dtype)) if direct else as_tensor(a)
    result = source
    if dtype is not None and dtype != result.dtype:
        result = _astype.apply(_via_float32(result, dtype), dtype=dtype)
    if device is not None and (destination := as_device(device)) != result.device:
        result = _transfer.apply(result, source=result.device, destination=destination)
    fresh = fresh or result is not source
    if (copy and not fresh) or (order in ("C", "F") and not _is_in_order(result, order)):
        result, fresh = _copy.apply(result, order=order or "K"), True
    if copy is False and fresh:
        raise ValueError("asarray: copy=False, but this input, dtype, order or device needs a copy")
    if requires_grad and not result.requires_grad:
        result = (result.detach() if result is a else result).requires_grad_()
    return result


def _is_in_order(x: Tensor, order: str) -> bool:
    flags = (metadata(x).values if is_sparse(x) else metadata(x)).flags
    return bool(flags.c_contiguous if order == "C" else flags.f_contiguous)


def _via_float32(x: Tensor, dtype: DType) -> Tensor:
    """There is no direct cast between the two 16-bit floats."""
    return _astype.apply(x, dtype=FLOAT32) if x.dtype in HALVES and dtype in HALVES else x


def tensor(
    data: ArrayLike, dtype: DTypeLike = None, *, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with a copy of `data`, in the dtype that NumPy would choose.

    Tensors in `data` keep their history, unless `requires_grad=True` asks for a new leaf.
    """
    if not requires_grad:
        return asarray(data, dtype, device=device, copy=True)
    with GradMode(False):
        return asarray(data, dtype, device=device, copy=True).requires_grad_()


def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`mg.tensor`, with the arguments of `np.array`."""
    result = asarray(object, dtype, order, device=device, copy=copy)
    if result.ndim < ndmin:
        result = result[(None,) * (ndmin - result.ndim)]
    return result.detach().requires_grad_() if requires_grad else result


def reinterpret(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x.view(dtype)`. The bits are shared, but only a view in the same dtype has a gradient."""
    x = as_tensor(x, "view")
    if dtype is None or as_dtype(dtype) == x.dtype:
        return x[...]
    if is_tracked(x) and as_dtype(dtype) in DIFFERENTIABLE:
        raise TypeError(
            f"view: reading {x.dtype} as {as_dtype(dtype)} would cut the graph; use astype or detach"
        )
    require_numeric(as_dtype(dtype), "view")
    alias = x.detach()
    if (level := x._storage.level) is None:
        alias._array = x._array.view(dtype)
    else:
        level.reinterpret(alias, dtype)
    return alias


def beside(values: Array, x: Array) -> Array:
    """The host array `values` on the device of `x`, for constants inside ops and rules."""
    return move(values, device_of(metadata(x)))
