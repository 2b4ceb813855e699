"""SciPy's special functions, which it exports for Cython, under names that compiled code can call."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re

from minigrad._base import dispatch
from minigrad._compiler.native.nodes import Unsupported
from minigrad._kernels.cpu.runtime import loader

_SIGNATURE = b"double (double, int __pyx_skip_dispatch)"
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def special_function(name: str) -> str:
    """The variant `double f(double)`. Cython's further argument matters only to methods."""
    with dispatch.loading:
        exported = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    for variant, capsule in exported.items():
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", variant) and _name(capsule) == _SIGNATURE:
            loader.provide(f"minigrad.{name}", _pointer(capsule, _SIGNATURE))
            return f"minigrad.{name}"
    raise Unsupported
