"""NVIDIA's C libraries through ctypes: addresses are integers, and failures raise.

A library's `api` module lists its `PROTOTYPES`, and gives each call's C `symbol` and its `parameters`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
from types import ModuleType
from typing import Any

# A parameter is `name:type`, or just `name` for an address. The "out" types are what the call returns.
TYPES: dict[str, Any] = {
    "": ctypes.c_void_p,
    "int": ctypes.c_int,
    "uint": ctypes.c_uint,
    "size": ctypes.c_size_t,
    "int64": ctypes.c_longlong,
    "uint64": ctypes.c_ulonglong,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "out": ctypes.POINTER(ctypes.c_void_p),
    "out_int": ctypes.POINTER(ctypes.c_int),
    "out_size": ctypes.POINTER(ctypes.c_size_t),
}


def preload(name: str) -> None:
    """Load a CUDA library from its wheel, where the loader does not look, so that it then opens by name."""
    with contextlib.suppress(ImportError, RuntimeError):  # CuPy 13 has no pathfinder, and needs a Toolkit
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)


def parse(prototype: str, **own_types: Any) -> dict[str, Any]:
    """The ctypes type of each parameter, in order."""
    pairs = (text.partition(":") for text in prototype.split())
    return {parameter: (TYPES | own_types)[kind] for parameter, _, kind in pairs}


def is_output(kind: Any) -> bool:
    return hasattr(kind, "contents")


class Binding:
    """Has a method for each of `api.PROTOTYPES`, which returns what C writes to its output parameters."""

    def __init__(self, shared_library: Any, api: ModuleType) -> None:
        for name, (result, _) in api.PROTOTYPES.items():
            function = getattr(shared_library, api.symbol(name))
            function.restype, function.argtypes = result, list(api.parameters(name).values())
            setattr(self, name, function if name in api.OTHER_RESULTS else self._method(name, function))

    def _method(self, name: str, function: Any) -> Any:
        outputs = {i: kind._type_ for i, kind in enumerate(function.argtypes) if is_output(kind)}
        return functools.partial(self._call, function, outputs, len(function.argtypes) - len(outputs))

    def _call(self, function: Any, outputs: dict[int, Any], count: int, *inputs: Any) -> Any:
        if len(inputs) != count:  # ctypes lets extra ones through
            raise TypeError(f"expected {count} arguments, got {len(inputs)}")
        if not outputs:
            return self._check(function(*inputs))
        arguments = list(inputs)
        for position, kind in outputs.items():
            arguments.insert(position, kind())
        self._check(function(*arguments))
        written = [arguments[position] for position in outputs]
        results = tuple(x if isinstance(x, ctypes.Structure) else x.value or 0 for x in written)
        return results[0] if len(results) == 1 else results

    def _check(self, status: int) -> None:
        if status:
            raise RuntimeError(self._describe(status).decode(errors="replace").strip())

    def _describe(self, status: int) -> bytes:
        raise NotImplementedError
