"""Reading the files of `torch.save`. An object is made blank and given attributes: no code of its runs."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import pickle
import sys
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from minigrad._core import tensor as core
from minigrad._serialization import _pickles, _torch_files
from minigrad.torch import _devices, _dtypes, cuda
from minigrad.torch._tensor import Parameter, Size, wrap
from minigrad.torch.nn import functional
from minigrad.torch.nn._module import Module

_FUNCTIONS = [getattr(functional, name) for name in functional.__all__]


class RefusedFileError(pickle.UnpicklingError, RuntimeError, ValueError):
    """A file is damaged, or holds what is not read. PyTorch raises either of the first two."""


def _dtype(name: str, *flags: Any) -> np.dtype[Any]:
    if (dtype := np.dtype(str.strip(name), copy=True)).kind not in "biufcSU":
        raise ValueError(f"it holds a NumPy array of {dtype}, which is not plain data")
    return dtype


_NUMPY = {
    "dtype": _dtype,
    "ndarray": lambda: None,
    "_reconstruct": lambda *_: np.empty(0),
    "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
}


def _imported(name: str) -> Any:
    """What a dotted name means among the modules that are already imported, without asking them."""
    module, _, last = name.rpartition(".")
    module = "minigrad.torch.nn.functional" if module == "torch._C._nn" else module
    found = sys.modules.get(f"minigrad.{module}" if module.partition(".")[0] == "torch" else module)
    return getattr(found, "__dict__", {}).get(last)


def _is_record(x: Any) -> bool:
    """Whether instances are only their attributes, and do nothing when they are freed."""
    if not isinstance(x, type) or hasattr(x, "__del__"):
        return False
    return issubclass(x, Module | argparse.Namespace | SimpleNamespace) or dataclasses.is_dataclass(x)


def _blank(kind: Any, *args: Any) -> Any:
    if (
        args
        or not isinstance(kind, type)
        or getattr(kind, "__setstate__", None) not in (None, Module.__setstate__)
    ):
        raise ValueError(f"making its {kind.__qualname__} would run code. Save a state_dict() instead")
    return SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)


class _Names(dict[str, Any]):
    """What a file may name. The classes and functions among that are found when it asks for them."""

    safe: list[Any]
    records: bool

    def __contains__(self, name: Any) -> bool:
        if not super().__contains__(name) and (x := _imported(name)) is not None:
            allowed = self.safe + _FUNCTIONS * self.records
            if any(x is each for each in allowed) or (self.records and _is_record(x)):
                self[name] = functools.partial(_blank, x)
        return super().__contains__(name)


class Reader(_torch_files.Reader):
    def __init__(self, file: IO[bytes], map_location: Any, safe: list[Any], records: bool) -> None:
        super().__init__(file)
        self.map_location = map_location
        self.names = names = _Names(self.names)
        names.safe, names.records = safe, records
        names.update({f"torch.{name}": _dtypes.BY_NAME.get(name, name) for name in _torch_files.DTYPES})
        names["torch.Size"] = lambda sizes: Size(map(int.__index__, sizes))
        names["torch.device"] = lambda kind, index=None: _devices.device(str.strip(kind), index)
        for home in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray"):
            names.update({f"{home}.{name}": build for name, build in _NUMPY.items()})

    def load(self) -> Any:
        try:
            return self.read()
        except ValueError as error:
            hint = "" if self.names.records else ", or pass weights_only=False for modules and records"  # type: ignore[attr-defined]
            raise RefusedFileError(f"load: {error}{hint * ('beside it' in str(error))}") from None

    def _view(self, storage: Any, *args: Any, **kwargs: Any) -> Any:
        self.location = storage.location
        return super()._view(storage, *args, **kwargs)

    def tensor(self, values: Any, requires_grad: bool) -> Any:
        x, where = wrap(core.wrap(values)), self.map_location
        if callable(where):  # it is meant for a storage, whose `cpu` and `cuda` a tensor has too
            x, where = (x, None) if (moved := where(x, self.location)) is None else (moved, moved.device)
        where = where.get(self.location) if isinstance(where, dict) else where
        if (
            device := _devices.device(self.location if where is None else where)
        ).type != "cpu" and not cuda.is_available():
            raise ValueError(
                f"its tensors would go on {device}, which is not available; pass map_location='cpu'"
            )
        return x.to(device).requires_grad_(requires_grad)

    def parameter(self, tensor: Any, requires_grad: bool) -> Any:
        return Parameter(tensor, bool(requires_grad))

    def set_state(self, obj: Any, state: Any) -> None:
        if isinstance(obj, np.dtype):
            if state[1] == ">":
                raise ValueError("it holds big-endian NumPy data")
        elif type(obj) is np.ndarray:
            _, shape, dtype, fortran, data = state
            values = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
            obj.__setstate__((1, values.shape, values.dtype, False, values.tobytes()))  # type: ignore[arg-type]
        elif isinstance(
            self.names.get(f"{type(obj).__module__}.{type(obj).__name__}"), functools.partial
        ) or isinstance(obj, Module):
            attributes = {str.strip(key): _resolved(value, {}) for key, value in dict.items(state)}
            Module.__setstate__(obj, attributes) if isinstance(obj, Module) else vars(obj).update(attributes)
        else:
            raise ValueError(f"it sets the state of a {type(obj).__name__}, which plain data does not need")


def _resolved(value: Any, done: dict[int, Any]) -> Any:
    """An attribute, with the classes and functions that the file was allowed to name in their places."""
    if type(value) is _pickles.Global:
        if not isinstance(value.build, functools.partial):
            raise ValueError(f"it holds a bare {value.name}, which is not plain data")
        return value.build.args[0]
    if type(value) in (list, tuple, dict) and id(value) not in done:
        done[id(value)] = value
        if type(value) is tuple:
            done[id(value)] = tuple(_resolved(item, done) for item in value)
        else:  # in place, since other objects may share it
            for key in list(value) if type(value) is dict else range(len(value)):
                value[key] = _resolved(value[key], done)
    return done.get(id(value), value)
