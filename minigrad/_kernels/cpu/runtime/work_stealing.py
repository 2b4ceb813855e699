"""Hands the pieces of a kernel to the pool's threads in machine code, so that none of them needs the GIL.

The caller writes its job in a shared array of integers, where every thread has a count of pieces left. A
thread does its own first, which finds the last kernel's results in its cache, and then takes from the others.
It reads the job only after claiming a piece, and the caller stays until all are done, so that is still live.
"""

from __future__ import annotations

import platform
import sys
from typing import Any

from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.language.values import cast
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX, Register
from minigrad._kernels.cpu.runtime.simd import Pointer, advance
from minigrad._kernels.cpu.runtime.threads import COUNTERS, LINE, TASK_COUNT

# The shared array's other fields. Those that change during a job have cache lines to themselves.
_CALL, _JOB, _COUNT, _THREADS, _EACH = range(LINE, LINE + 5)
_TAKEN, _UNFINISHED = 0, 2 * LINE
# How often an idle thread looks for work before it sleeps. That takes about a millisecond.
IDLE_POLLS = 4000


@intrinsic
def _read(code: Blocks, place: Pointer) -> Any:
    return code.read(f"load atomic i64, {place.register} seq_cst, align 8", INDEX)


@intrinsic
def _add(code: Blocks, place: Pointer, amount: Any) -> Any:
    return code.read(f"atomicrmw add {place.register}, {cast(code, amount, INDEX)} seq_cst", INDEX)


@intrinsic
def _replace(code: Blocks, place: Pointer, old: Any, new: Any) -> Any:
    old, new = cast(code, old, INDEX), cast(code, new, INDEX)
    pair = code.read(f"cmpxchg {place.register}, {old}, {new} seq_cst seq_cst", INDEX)
    return code.read(f"extractvalue {{ i64, i1 }} {pair.name}, 1", BOOL)


@intrinsic
def _pause(code: Blocks) -> None:
    if platform.machine().lower() in ("x86_64", "amd64"):
        code.write(*["call void @llvm.x86.sse2.pause()"] * 8)


@intrinsic
def _yield(code: Blocks) -> None:
    """Let any other thread have the core."""
    code.write(f"call i32 @{'SwitchToThread' if sys.platform == 'win32' else 'sched_yield'}()")


@intrinsic
def call(code: Blocks, piece: Register, job: Register, start: Any, stop: Any, workspace: Pointer) -> None:
    """Call the function `piece(job, start, stop, workspace)`. The first two are addresses."""
    piece, job = (code.read(f"inttoptr {x} to ptr", None) for x in (piece, job))
    start, stop = cast(code, start, INDEX), cast(code, stop, INDEX)
    code.write(f"call void {piece.name}({job}, {start}, {stop}, {workspace.register})")


@inline
def _work(shared: Pointer, workspace: Pointer, me: int) -> None:
    """Do pieces until none is left to claim."""
    threads = _read(advance(shared, _THREADS))
    for turn in range(threads):
        index = (me + turn) % threads
        place = advance(shared, COUNTERS + index * LINE)
        left = _read(place)
        while left > 0:
            if _replace(place, left, left - 1):
                piece, pieces = (index + 1) * shared[_EACH] - left, shared[_THREADS] * shared[_EACH]
                start, stop = shared[_COUNT] * piece // pieces, shared[_COUNT] * (piece + 1) // pieces
                if start < stop:
                    call(shared[_CALL], shared[_JOB], start, stop, workspace)
                _add(advance(shared, _UNFINISHED), -1)
            left = _read(place)


@inline
def share(
    shared: Pointer, workspace: Pointer, piece: int, job: int, count: int, threads: int, each: int
) -> None:
    """Run the function at `piece` on `count` items, in `each` pieces a thread."""
    if threads == 1 or not _replace(advance(shared, _TAKEN), 0, 1):  # another caller has the pool
        call(piece, job, 0, count, workspace)
        return
    shared[_CALL], shared[_JOB], shared[_COUNT], shared[_THREADS] = piece, job, count, threads
    shared[_EACH], shared[_UNFINISHED] = each, threads * each
    for index in range(threads):
        _add(advance(shared, COUNTERS + index * LINE), each)
    _work(shared, workspace, 0)
    waited = 0
    while _read(advance(shared, _UNFINISHED)):
        waited += 1
        _pause()
        if waited % 16 == 0:  # the thread that is waited for may need this core
            _yield()
    _add(advance(shared, _TAKEN), -1)


@inline
def poll(shared: Pointer, workspace: Pointer, me: int, task_count: int) -> None:
    """Help with jobs until there has been none for a while, or a Python task changes `task_count`."""
    idle = 0
    while idle < IDLE_POLLS and _read(advance(shared, TASK_COUNT)) == task_count:
        if _read(advance(shared, COUNTERS + me * LINE)) > 0:
            _work(shared, workspace, me)
            idle = 0
        idle += 1
        _pause()
        if idle % 4 == 0:
            _yield()
