"""The one kernel behind plain array ops. It runs the table that `program.Program` writes.

The table is a header, a counter for each axis from the innermost, and then the calls. A counter is a number
of tiles, and how far each cursor moves from one to the next.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import intrinsic
from minigrad._kernels.cpu.llvm.code import INDEX, Register
from minigrad._kernels.cpu.runtime.jit import inline, kernel
from minigrad._kernels.cpu.runtime.simd import Pointer, address, advance, pointer_to, scratch

MOST_ARRAYS, MOST_ARGUMENTS = 29, 8  # of a program, and of a loop
FAILED = 1 << 8  # beside NumPy's flags, if a loop gave up
# A tile's cursors are the rows and the columns that are left, and its addresses in the workspace and arrays.
FIRST_ARRAY = 3
# How a loop is given a tile: as one long row, as several, or a row in each call.
WHOLE_TILE, ALL_ROWS, EACH_ROW = range(3)
_HEADER, _CALL_HEADER = 9, 5
_ITEMS, _DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8  # in a tuple, and in an array


@intrinsic
def _invoke(code: Blocks, function: Register, *arguments: Any) -> Register:
    """Call the C function at an address. It takes pointers, or words for them, and returns an int."""
    listed = ", ".join([str(getattr(x, "register", x)) for x in arguments])
    target = code.read(f"inttoptr {function} to ptr", None)
    return code.read(f"call i32 {target.name}({listed})", np.dtype(np.int32))


@intrinsic
def _note(code: Blocks, status: Pointer, flags: Register) -> None:
    code.write(f"atomicrmw or {status.register}, {flags} monotonic")


@intrinsic
def _word(code: Blocks, pointer: Pointer) -> Register:
    return code.read(f"ptrtoint {pointer.register} to i64", INDEX)


@inline
def _call(call: Pointer, cursors: Pointer, rows: int, columns: int) -> int:
    function, context, data, mode, count = tuple(call[i] for i in range(_CALL_HEADER))
    arrays, offsets, steps, row_steps = tuple(
        advance(call, _CALL_HEADER + i * MOST_ARGUMENTS) for i in range(4)
    )
    pointers, sizes, outcome = scratch(0, MOST_ARGUMENTS), scratch(0, 2), 0
    sizes[0], sizes[1] = columns * rows if mode == WHOLE_TILE else columns, rows if mode == ALL_ROWS else 1
    for row in range(rows if mode == EACH_ROW else 1):
        for i in range(count):
            pointers[i] = cursors[arrays[i]] + offsets[i] + row * row_steps[i]
        outcome |= _invoke(function, context, pointers, sizes, steps, data)
    return outcome


@kernel(outputs=1, workspace=True)
def interpret(start: int, stop: int, status: Array, program: Array, arrays: int, workspace: Pointer) -> None:
    """`arrays` is the address of a tuple of them."""
    table, cursors, failed = address(program, (0,)), scratch(0, FIRST_ARRAY + MOST_ARRAYS), 0
    take_errors, tiles, axes, width, calls, height, length, most_rows, most_columns = tuple(
        table[i] for i in range(_HEADER)
    )
    _invoke(take_errors)
    for tile in range(start * tiles, stop * tiles):
        cursors[0], cursors[1], cursors[2] = height, length, _word(workspace)
        for i in range(FIRST_ARRAY, width):
            cursors[i] = pointer_to(table, pointer_to(table, arrays)[_ITEMS + i - FIRST_ARRAY])[_DATA]
        at, rest = advance(table, _HEADER), tile
        for _ in range(axes):
            rest, place = divmod(rest, at[0])
            for i in range(width):
                cursors[i] += place * at[1 + i]
            at = advance(at, 1 + width)
        for _ in range(calls):
            failed |= _call(at, cursors, min(cursors[0], most_rows), min(cursors[1], most_columns))
            at = advance(at, _CALL_HEADER + 4 * MOST_ARGUMENTS)
    flags = _invoke(take_errors) | (FAILED if failed else 0)
    if flags:
        _note(address(status, (0,)), flags)
