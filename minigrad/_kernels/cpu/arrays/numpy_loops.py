"""NumPy's inner loops, which it offers to compilers, and its handling of floating-point errors."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import DType

_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Places in the table of NumPy's C API, which are part of its ABI.
_API = (ctypes.c_int64 * 47).from_address(_capsule(np._core._multiarray_umath._UFUNC_API, None))  # type: ignore[attr-defined]
# `int PyUFunc_getfperr(void)` reads and clears the thread's flags.
TAKE_ERRORS = _API[28]
# `PyUFunc_GiveFloatingpointErrors(name, flags)` warns or raises, as `np.errstate` says.
report_errors = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int)(_API[46])


class Loop(NamedTuple):
    """`int function(context, pointers, sizes, steps, data)`, with the inputs ahead of the output."""

    function: int
    context: int
    data: int
    owner: object  # keeps those alive
    takes_rows: bool = False  # ours do `sizes[1]` rows in one call


class _CallInfo(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int64) for name in Loop._fields[:3]), ("needs_gil", ctypes.c_bool))


@functools.cache
def find(ufunc: Any, dtypes: tuple[DType, ...]) -> Loop | None:
    """The loop for exactly these dtypes, if it can run without Python."""
    if vars(np).get(ufunc.__name__, np) is not ufunc or ufunc.signature or ufunc.nout != 1:
        return None
    if ufunc is np.power and dtypes[0].kind != "f":  # raises at a negative exponent
        return None
    try:
        _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
        ufunc._get_strided_loop(capsule)
        info = _CallInfo.from_address(_capsule(capsule, b"numpy_1.24_ufunc_call_info"))
    except (AttributeError, TypeError, ValueError):  # the capsule's name changes with its layout
        return None
    return None if info.needs_gil else Loop(info.function, info.context, info.data, capsule)
