"""SciPy's C functions, which it exports for Cython, under names that compiled code can call."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re

from minigrad._base import dispatch
from minigrad._compiler.llvm import jit
from minigrad._compiler.native.nodes import Unsupported

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _provide(module: str, function: str, signature: str) -> str:
    """Of a function with variants for several types, the one whose C `signature` matches."""
    with dispatch.loading:
        exported = importlib.import_module(module).__pyx_capi__
    for name, capsule in exported.items():
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{function}", name) and re.match(signature, _name(capsule).decode()):
            jit.provide(f"minigrad.{function}", _pointer(capsule, _name(capsule)))
            return f"minigrad.{function}"
    raise Unsupported


@functools.cache
def special_function(name: str) -> str:
    """`double f(double)`. Cython's further argument matters only to methods."""
    return _provide("scipy.special.cython_special", name, r"double \(double, int __pyx_skip_dispatch\)")


@functools.cache
def lapack(name: str) -> str:
    """A routine that takes 32-bit integers."""
    return _provide("scipy.linalg.cython_lapack", name, r"void \((char \*, )?int \*")
