"""Writing the zip archive of `torch.save`: a pickle, and beside it the bytes of each tensor."""

from __future__ import annotations

import io
import pickle
import sys
from collections import OrderedDict
from dataclasses import dataclass
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from minigrad._serialization._torch_files import _STORAGES
from minigrad.torch import _devices, _dtypes
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Parameter, Size, Tensor
from minigrad.torch.nn.parameter import is_lazy

_STORAGE_NAMES = {dtype: f"{name}Storage" for name, dtype in _STORAGES.items()}


@dataclass
class _Name:
    """Something of PyTorch's, which the pickle names although it cannot be imported here."""

    module: str
    name: str

    def __call__(self) -> None:
        """`pickle` takes only what is callable as a builder."""


@dataclass
class _Storage:
    key: str
    tensor: Tensor


class Writer(pickle._Pickler):
    """The pickler that is written in Python, since the other checks every name by importing it."""

    write: Any

    def __init__(self, obj: Any) -> None:
        self.pickled = io.BytesIO()
        self.storages: dict[Any, _Storage] = {}
        super().__init__(self.pickled, 2)
        self.dump(obj)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, _dtypes.dtype):
            obj = _Name(*str(obj).split("."))
        if type(obj) is _Name:
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not _Storage:
            return None
        x = obj.tensor
        kind = _Name("torch", _STORAGE_NAMES[x.native.dtype.name])
        return "storage", kind, obj.key, str(x.device), x.numel()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is Size:
            return _Name("torch", "Size"), (tuple(obj),)
        if type(obj) is _devices.device:
            return _Name("torch", "device"), (obj.type,) if obj.index is None else (obj.type, obj.index)
        if not isinstance(obj, Tensor):
            return NotImplemented
        if is_lazy(obj) or obj.is_sparse or obj.native.dtype.name not in _STORAGE_NAMES:
            raise unsupported("save", "lazy or sparse tensors, or unsigned ones wider than a byte")
        if isinstance(obj, Parameter):
            return _Name("torch._utils", "_rebuild_parameter"), (
                obj.detach(),
                obj.requires_grad,
                OrderedDict(),
            )
        # Equal views are stored once, so that tied weights stay tied.
        form = obj.data_ptr(), obj.shape, obj.stride(), obj.dtype, obj.device
        storage = self.storages.setdefault(form, _Storage(str(len(self.storages)), obj))
        steps = tuple(Size(obj.shape[axis + 1 :]).numel() for axis in range(obj.ndim))
        view = storage, 0, tuple(obj.shape), steps, obj.requires_grad, OrderedDict()
        return _Name("torch._utils", "_rebuild_tensor_v2"), view

    def write_archive(self, file: IO[bytes]) -> None:
        with ZipFile(file, "w") as archive:
            archive.writestr("archive/data.pkl", self.pickled.getvalue())
            archive.writestr("archive/byteorder", sys.byteorder)
            for storage in self.storages.values():
                values = np.ascontiguousarray(storage.tensor.native.detach().numpy()).reshape(-1)
                archive.writestr(f"archive/data/{storage.key}", values.view(np.uint8).data)
            archive.writestr("archive/version", "3\n")
