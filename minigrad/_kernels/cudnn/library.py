"""Finding cuDNN, and calling it the same way through either binding."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import importlib.metadata
import sys
import threading
import warnings
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base import dispatch
from minigrad._base.devices import cupy
from minigrad._kernels.capturing import keep
from minigrad._kernels.cudnn.binding import Binding
from minigrad._kernels.tables import host_addresses

_FILE = "cudnn64_9.dll" if sys.platform == "win32" else "libcudnn.so.9"
CUPY_BINDING, OUR_BINDING = "cupy.cuda.cudnn", "ctypes"


class Failure(RuntimeError):
    """cuDNN is missing, or did not do what was asked of it."""


class Owned:
    """A descriptor or a handle, which is destroyed along with this object."""

    def __init__(self, library: Library, kind: str) -> None:
        self.address: int = library.call(f"create{kind}")
        # At exit the driver may be gone already.
        weakref.finalize(self, _destroy, library, kind, self.address).atexit = False


def _destroy(library: Library, kind: str, address: int) -> None:
    with contextlib.suppress(Failure):
        library.call(f"destroy{kind}", address)


class _Handles(threading.local):
    """A handle belongs to one device, and only one thread may use it at a time."""

    def __init__(self) -> None:
        self.of_device: dict[int, Owned] = {}
        self.streams: dict[int, int] = {}


class Library:
    """A binding, and what this process has learnt about the cuDNN behind it."""

    def __init__(self, binding: Any, binding_name: str) -> None:
        self.binding, self.binding_name = binding, binding_name
        self.version: int = self.call("getVersion")
        # For each kind of call that was tried: None if it can be trusted, and otherwise why not.
        self.tested: dict[Hashable, str | None] = {}
        # Why a call of a trusted kind failed, by its shapes.
        self.failures: dict[Hashable, str] = {}
        self._handles = _Handles()

    def call(self, name: str, *arguments: Any) -> Any:
        """Arrays on either device, and descriptors, are passed as their addresses."""
        if (function := getattr(self.binding, name, None)) is None:
            raise Failure(f"{self.binding_name} has no {name}")
        try:
            return function(*_addresses(arguments))
        except RuntimeError as error:
            raise Failure(f"{name} failed with {error}") from None

    def run(self, name: str, *arguments: Any) -> Any:
        """`call`, for the functions that take a handle first."""
        return self.call(name, self.handle(), *arguments)

    def handle(self) -> Owned:
        """This thread's handle for the current device, set to CuPy's current stream."""
        device, handles = cupy().cuda.runtime.getDevice(), self._handles
        if device not in handles.of_device:
            handles.of_device[device] = Owned(self, "")
        if handles.streams.get(device) != (stream := cupy().cuda.get_current_stream().ptr):
            self.call("setStream", handles.of_device[device], stream)
            handles.streams[device] = stream
        return keep(handles.of_device[device])  # it owns GPU memory, and a graph may outlive this thread


def _addresses(arguments: tuple[Any, ...]) -> list[Any]:
    values, on_gpu = [], getattr(sys.modules.get("cupy"), "ndarray", None)
    for x in arguments:
        if (kind := type(x)) is Owned:
            x = x.address
        elif kind is on_gpu:
            x = x.data.ptr
        elif x is None:
            x = 0
        elif kind is np.ndarray:
            x = host_addresses([x])[0]
        values.append(x)
    return values


def _cupy_binding() -> Any:
    # Where CuPy has the binding but not the cuDNN 8 that it needs, it warns. Ours may still work.
    with contextlib.suppress(ImportError), warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(CUPY_BINDING)
        return module if module.available else None
    return None


def _wheel_files(distribution: str) -> list[importlib.metadata.PackagePath]:
    try:
        return importlib.metadata.files(distribution) or []
    except importlib.metadata.PackageNotFoundError:
        return []


def open_shared_library() -> Any:
    """cuDNN 9 from the wheel for CuPy's CUDA version, which the loader does not see, or else the system's."""
    wheel = "nvidia-cudnn-cu12" if _wheel_files("cupy-cuda12x") else "nvidia-cudnn-cu13"
    # On Windows a wheel's library would not find its own parts, so there cuDNN has to be on PATH.
    files = [] if sys.platform == "win32" else _wheel_files(wheel)
    try:
        return ctypes.CDLL(next((str(f.locate()) for f in files if f.name == _FILE), _FILE), winmode=0)
    except OSError as error:
        raise Failure(f'cuDNN 9 did not load ({error}). Install it: pip install "{wheel}<10"') from None


@functools.cache
def _search() -> Library | str:
    try:
        if (binding := _cupy_binding()) is not None:
            return Library(binding, CUPY_BINDING)
        return Library(Binding(open_shared_library()), OUR_BINDING)
    except (Failure, AttributeError) as error:  # the second, if the library lacks a function
        return str(error)


def find() -> Library | str:
    """The library, or why there is none."""
    with dispatch.loading:
        return _search()


def found() -> Library:
    """The library that `find` has given before. Nothing is loaded, so this takes no lock."""
    library = _search()
    assert isinstance(library, Library)
    return library


class Status(NamedTuple):
    binding: str | None
    version: int | None
    missing: str | None  # why there is no binding
    trusted: int  # kinds of call that have matched their reference so far
    declined: tuple[str, ...]  # what went wrong with the others


def status() -> Status:
    """What to tell someone who asks about cuDNN. This needs no GPU, and neither warns nor raises."""
    if isinstance(library := find(), str):
        return Status(None, None, library, 0, ())
    reasons = [*library.tested.values(), *library.failures.values()]
    declined = tuple(dict.fromkeys(filter(None, reasons)))
    return Status(library.binding_name, library.version, None, reasons.count(None), declined)
