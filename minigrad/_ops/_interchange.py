"""Sharing memory with other libraries, through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import DeviceLike, activate, cupy, is_gpu_array
from minigrad._base.dtypes import is_bfloat16
from minigrad._core.storage import read_only
from minigrad._core.tensor import Tensor
from minigrad._ops._conversion import asarray, from_torch

__all__ = ["from_dlpack"]

_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and managed memory


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of any array that speaks DLPack, such as PyTorch's or JAX's."""
    if not isinstance(x, Tensor):
        if not hasattr(x, "__dlpack_device__"):
            raise AttributeError(
                f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use mg.asarray"
            )
        if (plain := from_torch(x)) is not x and isinstance(plain, np.ndarray):
            x = plain
        else:
            x = (cupy() if x.__dlpack_device__()[0] in _DLPACK_GPUS else np).from_dlpack(plain)
    return asarray(x, device=device, copy=copy)


def to_dlpack(x: Tensor, copy: bool | None, options: dict[str, Any]) -> Any:
    """Consumers may ignore the read-only flag, so memory that a gradient depends on goes out as a copy."""
    if x.stype != "dense":
        raise BufferError(f"__dlpack__: has no form for a {x.stype} tensor; use x.tostype('dense')")
    array = x._array
    if is_bfloat16(array.dtype) and not is_gpu_array(array):
        raise BufferError("__dlpack__: NumPy cannot export bfloat16; use x.astype(mg.float32)")
    with activate(x.device):
        if copy or (copy is None and (x._is_guarded() or min(array.strides, default=0) < 0)):
            array = array.copy()  # PyTorch also aborts on negative strides
        elif not x._is_guarded():
            x._storage.exposed = True
        elif is_gpu_array(array):
            raise BufferError(
                "__dlpack__: a gradient depends on this memory, so copy=False cannot be honoured"
            )
        else:
            array = read_only(array)
        given = {name: value for name, value in options.items() if value is not None}
        return array.__dlpack__(**given, **({"copy": False} if copy is False else {}))
