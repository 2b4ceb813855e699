"""How a kernel's arguments get from Python to machine code.

A job has a word for each: an int's value, or else the object's address. Arrays and floats are read where they
lie, through the fields that NumPy's and Python's C interfaces fix, so that needs no GIL.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._kernels.cpu.language import values
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.llvm.code import INDEX, Register
from minigrad._kernels.cpu.runtime import work_stealing
from minigrad._kernels.cpu.runtime.simd import Pointer, advance, pointer_to, scratch

MOST = 64
_WORD, _BYTE = np.int64(0), np.uint8(0)
_HEADER = object.__basicsize__ // 8  # in words. A float's value comes next, or an array's data.
_DATA, _SHAPE, _STRIDES = _HEADER, _HEADER + 2, _HEADER + 3
_LONG_SUBCLASS = 1 << 24  # among a type's flags


@intrinsic
def _python(code: Blocks, name: str, *words: Any) -> Register:
    """Call a function of Python's C interface that takes and returns whole words."""
    return code.read(f"call i64 @{name}({', '.join(str(values.cast(code, x, INDEX)) for x in words)})", INDEX)


@intrinsic
def _word(code: Blocks, pointer: Pointer) -> Register:
    return code.read(f"ptrtoint {pointer.register} to i64", INDEX)


def _example(dtype: Any) -> Any:
    return np.zeros((), dtype)


@inline
def read(word: int, kind: Any) -> Any:
    """An argument of this `kind`: a number's type, or an array's dtype and number of axes."""
    fields = pointer_to(_WORD, word)
    if isinstance(kind, tuple):
        shape, strides = pointer_to(_WORD, fields[_SHAPE]), pointer_to(_WORD, fields[_STRIDES])
        return values.Strided(
            pointer_to(_example(kind[0]), fields[_DATA]),
            tuple(shape[axis] for axis in range(kind[1])),
            tuple(strides[axis] for axis in range(kind[1])),
        )
    if issubclass(kind, int):
        return word != 0 if kind is bool else word
    return pointer_to(_example(kind), word + 8 * _HEADER)[0]


@inline
def launch(items: int) -> None:
    """Run a kernel, for a tuple of what `work_stealing.share` takes, and then the kernel's arguments."""
    words = scratch(0, 6 + MOST)
    for i in range(_python("PyTuple_Size", items)):
        item = _python("PyTuple_GetItem", items, i)
        flags = _python("PyType_GetFlags", pointer_to(_WORD, item)[_HEADER - 1])
        words[i] = _python("PyLong_AsLongLong", item) if flags & _LONG_SUBCLASS else item
    if _python("PyErr_Occurred"):  # an int was too large
        return
    shared, workspace = _buffers(words[0], words[1])
    state = _python("PyEval_SaveThread")
    work_stealing.share(shared, workspace, words[2], _word(advance(words, 6)), words[3], words[4], words[5])
    _python("PyEval_RestoreThread", state)


@inline
def poll(table: int, room: int, me: int, task_count: int) -> None:
    work_stealing.poll(*_buffers(table, room), me, task_count)


@inline
def _buffers(table: int, room: int) -> tuple[Pointer, Pointer]:
    return pointer_to(_WORD, pointer_to(_WORD, table)[_DATA]), pointer_to(
        _BYTE, pointer_to(_WORD, room)[_DATA]
    )
