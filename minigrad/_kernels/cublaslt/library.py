"""Finding cuBLASLt, and owning its descriptors."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from typing import Any

from minigrad._base import dispatch
from minigrad._base.devices import cupy
from minigrad._kernels import nvidia
from minigrad._kernels.cublaslt import api


class Library(nvidia.Binding):
    def __init__(self, shared_library: Any) -> None:
        super().__init__(shared_library, api)
        self._handles: dict[int, int] = {}

    def handle(self: Any, device: int) -> int:
        """The handle of the current GPU, which is number `device`. Threads may share it."""
        if device not in self._handles:
            self._handles[device] = self.create()
        return int(self._handles[device])

    def _describe(self: Any, status: int) -> bytes:
        return bytes(self.getStatusName(status))


class Descriptor:
    """A "matrixLayout", "matmulDesc" or "matmulPreference", which is destroyed along with this object."""

    def __init__(self, library: Library, kind: str, *arguments: int, **attributes: int) -> None:
        self.address: int = getattr(library, f"{kind}Create")(*arguments)
        weakref.finalize(self, getattr(library, f"{kind}Destroy"), self.address).atexit = False
        self._attributes, self._set = api.ATTRIBUTES[kind], getattr(library, f"{kind}SetAttribute")
        for name, value in attributes.items():
            self.set(name, value)

    def set(self, name: str, value: int) -> None:
        number, kind = self._attributes[name]
        self._set(self.address, number, ctypes.byref(kind(value)), ctypes.sizeof(kind))


@functools.cache
def find() -> Library | str:
    """The copy that CuPy's cuBLAS is linked to, or why there is none."""
    try:
        with dispatch.loading:
            cupy().cuda.cublas  # noqa: B018  (this loads it, from a wheel or from a CUDA Toolkit)
            major = cupy().cuda.runtime.runtimeGetVersion() // 1000
            file = f"cublasLt64_{major}.dll" if sys.platform == "win32" else f"libcublasLt.so.{major}"
            return Library(ctypes.CDLL(file, winmode=0))
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        return f"it did not load ({error})"
