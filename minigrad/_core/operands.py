"""Turning what users pass into tensors on one device."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.devices import CPU, Device, device_of, gpu, is_array, is_gpu_array, move
from minigrad._base.dtypes import require_numeric
from minigrad._core.modes import recording
from minigrad._core.sparse_fallback import densify, is_sparse
from minigrad._core.storage import exposed_storage
from minigrad._core.tensor import ArrayLike, Tensor, raw, wrap

# These reach NumPy unwrapped, which keeps Python's numbers weak in promotion.
SCALARS = (int, float, complex, np.generic)
PLAIN_OPERANDS = (type(None), *SCALARS)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Tensor):
                yield item
            elif isinstance(item, list | tuple | dict):
                yield from tensors_in(item)


def is_tracked(value: Any) -> bool:
    """Whether an op on `value`, or on a tensor nested in it, would be recorded."""
    return recording.get() and any(tensor.requires_grad for tensor in tensors_in(value))


def is_masked(value: Any) -> bool:
    """Whether `value` is a masked array, without importing `numpy.ma` to find out."""
    return isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def needs_stacking(value: Any) -> bool:
    """Whether `value` is a list whose items NumPy would cut from the tape, or refuse as GPU arrays."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return is_gpu_array(value[0]) or next(tensors_in(value), None) is not None


def as_tensor(value: ArrayLike, caller: str = "asarray", device: Device = CPU) -> Tensor:
    """`value` as a dense tensor. Arrays are shared where they are; numbers and lists are put on `device`."""
    if isinstance(value, Tensor) and (type(array := value._array) is ndarray or is_gpu_array(array)):
        return value
    if is_sparse(value):
        return densify(caller, [value])[0]  # type: ignore[no-any-return]
    if needs_stacking(value):
        try:
            return Tensor._stack(value)
        except ValueError as error:  # often the (output, state) of a recurrent or attention layer
            raise ValueError(
                f"{caller}: expected one tensor, got a {type(value).__name__} of {len(value)} items that do "
                f"not stack into one; pass the item you mean. {error}"
            ) from None
    if hasattr(type(value), "_as_tensor"):  # it stands for one, as a quantized layer's weight does
        return value._as_tensor()  # type: ignore[no-any-return]
    if is_masked(value):
        raise TypeError(f"{caller}: a tensor has no mask; pass x.filled(value) or x.compressed()")
    array = value if is_gpu_array(value) else np.asarray(value)
    require_numeric(array.dtype, caller)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if isinstance(value, (*SCALARS, list, tuple, range)):
        return wrap(move(array, device))
    # A view, so that reshaping the original in place does not reach the tensor.
    return wrap(array.view(), None, exposed_storage())


def common_device(caller: str, values: Iterable[Any]) -> Device:
    """The one device that the tensors and arrays among `values` live on."""
    found = None
    for value in values:
        if isinstance(value, list | tuple):
            value = next(tensors_in(value), None)
        if isinstance(value, Tensor) or is_array(value):
            device = device_of(raw(value))
            if found is not None and device is not found and device != found:
                raise RuntimeError(
                    f"{caller}: operands must be on one device, got {found} and {device}; "
                    "move one with x.to(device) or mg.asarray(x, device=device)"
                )
            found = device
    return found or CPU


def device_if_ready(values: Iterable[Any], others: tuple[type, ...]) -> Device | None:
    """The device of `values`, if they are dense tensors on one device or of the `others` types."""
    found = None
    for value in values:
        if isinstance(value, Tensor):
            if type(array := value._array) is not ndarray and not is_gpu_array(array):
                return None
            device = CPU if type(array) is ndarray else gpu(array.data.device_id)
            if found is not None and device is not found:
                return None
            found = device
        elif not isinstance(value, others):
            return None
    return found


def _all_dense(caller: str, values: Sequence[Any]) -> Sequence[Any]:
    return densify(caller, values) if any(map(is_sparse, values)) else values


def as_tensors(caller: str, *values: ArrayLike) -> list[Tensor]:
    """Each of `values` as a tensor, all on one device."""
    if device_if_ready(values, ()):
        return list(values)
    device = common_device(caller, values)
    return [as_tensor(value, caller, device) for value in _all_dense(caller, values)]


def as_operands(caller: str, *values: ArrayLike) -> list[Any]:
    """Like `as_tensors`, but scalars and None stay as they are."""
    if device_if_ready(values, PLAIN_OPERANDS):
        return list(values)
    device = common_device(caller, values)
    return [
        v if v is None or isinstance(v, SCALARS) else as_tensor(v, caller, device)
        for v in _all_dense(caller, values)
    ]
