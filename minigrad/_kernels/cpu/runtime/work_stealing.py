"""Hands the pieces of a kernel to the pool's threads in machine code, so that none of them needs the GIL.

The caller writes its job in a shared array of integers, where every thread has a count of pieces left. A
thread does its own first, which finds the last kernel's results in its cache, and then takes from the others.
It reads the job only after claiming a piece, and the caller stays until all are done, so that is still live.
"""

from __future__ import annotations

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime.simd import Pointer, address, advance
from minigrad._kernels.cpu.runtime.threads import COUNTERS, LINE, TASK_COUNT

# The shared array's other fields. Those that change during a job have cache lines to themselves.
_CALL, _JOB, _COUNT, _THREADS, _EACH, _FAILED = range(LINE, LINE + 6)
_TAKEN, _UNFINISHED = 0, 2 * LINE
# How often an idle thread looks for work before it sleeps. That takes about a millisecond.
IDLE_POLLS = 4000

_I32, _I64 = ir.IntType(32), ir.IntType(64)
# (job, start, stop, workspace) -> whether it raised
_PIECE = ir.FunctionType(_I64, [_I64, _I64, _I64, cgutils.voidptr_t])
WORKSPACE = types.CPointer(types.uint8)
_helper = register_jitable(forceinline=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


@intrinsic  # type: ignore[untyped-decorator]
def _read(_: Any, place: Any) -> Any:
    return types.int64(place), lambda _, builder, __, values: builder.load_atomic(values[0], "seq_cst", 8)


@intrinsic  # type: ignore[untyped-decorator]
def _add(_: Any, place: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "seq_cst")

    return types.int64(place, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _replace(_: Any, place: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*values, "seq_cst"), 1)

    return types.boolean(place, types.int64, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _pause(_: Any, long: Any) -> Any:
    """Wait a moment, and if `long`, let any other thread have the core."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def invoke(name: str, result: Any) -> None:
            builder.call(
                cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, []), name), []
            )

        for _ in range(8 if platform.machine().lower() in ("x86_64", "amd64") else 0):
            invoke("llvm.x86.sse2.pause", ir.VoidType())
        with builder.if_then(values[0]):
            invoke("SwitchToThread" if sys.platform == "win32" else "sched_yield", _I32)

    return types.void(types.boolean), emit


def kernel_signature(arguments: Any) -> tuple[Any, ...]:
    """The types that a kernel takes. In place of None it gets the workspace of the thread that runs it."""
    return (types.intp, types.intp, *(WORKSPACE if kind == types.none else kind for kind in arguments))


@intrinsic  # type: ignore[untyped-decorator]
def _package(_: Any, function: Any, arguments: Any) -> Any:
    """The addresses of a `_PIECE`, and of the job on this stack that makes it call a compiled kernel."""
    kinds, job_type = kernel_signature(arguments), types.Tuple((types.int64, arguments))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        job = cgutils.alloca_once_value(builder, context.make_tuple(builder, job_type, values))
        piece = ir.Function(builder.module, _PIECE, builder.module.get_unique_name("piece"))
        piece.linkage, body = "internal", ir.IRBuilder(piece.append_basic_block())
        target, rest = cgutils.unpack_tuple(body, body.load(body.inttoptr(piece.args[0], job.type)))
        callee = body.inttoptr(target, context.call_conv.get_function_type(types.none, kinds).as_pointer())
        given = zip(kinds, [*piece.args[1:3], *cgutils.unpack_tuple(body, rest)], strict=True)
        operands = [piece.args[3] if kind == WORKSPACE else value for kind, value in given]
        status, _ = context.call_conv.call_function(body, callee, types.none, kinds, operands)
        body.ret(body.zext(status.is_error, _I64))
        addresses = [builder.ptrtoint(piece, _I64), builder.ptrtoint(job, _I64)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(types.int64, arguments), emit


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, piece: Any, job: Any, start: Any, stop: Any, workspace: Any) -> Any:
    """Call the `_PIECE` at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [*values[1:4], builder.bitcast(values[4], cgutils.voidptr_t)]
        return builder.call(builder.inttoptr(values[0], _PIECE.as_pointer()), arguments)

    return types.int64(*[types.int64] * 4, workspace), emit


@_helper  # type: ignore[untyped-decorator]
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
                if start < stop and call(shared[_CALL], shared[_JOB], start, stop, workspace):
                    _add(advance(shared, _FAILED), 1)
                _add(advance(shared, _UNFINISHED), -1)
            left = _read(place)


@_helper  # type: ignore[untyped-decorator]
def _share(
    shared: Pointer, workspace: Pointer, piece: int, job: int, count: int, threads: int, each: int
) -> int:
    if threads == 1 or not _replace(advance(shared, _TAKEN), 0, 1):  # another caller has the pool
        return call(piece, job, 0, count, workspace)  # type: ignore[no-any-return]
    shared[_CALL], shared[_JOB], shared[_COUNT], shared[_THREADS] = piece, job, count, threads
    shared[_EACH], shared[_FAILED], shared[_UNFINISHED] = each, 0, threads * each
    for index in range(threads):
        _add(advance(shared, COUNTERS + index * LINE), each)
    _work(shared, workspace, 0)
    waited = 0
    while _read(advance(shared, _UNFINISHED)):
        waited += 1
        _pause(waited % 16 == 0)  # the thread that is waited for may need this core
    failed: int = shared[_FAILED]
    _add(advance(shared, _TAKEN), -1)
    return failed


def launch(
    table: Array, workspace: Array, function: int, count: int, threads: int, each: int, arguments: Any
) -> int:
    """Run the kernel at address `function` in `each` pieces a thread. Return how many of them raised."""
    piece, job = _package(function, arguments)
    shared, room = address(table, (0,)), address(workspace, (0,))
    return _share(shared, room, piece, job, count, threads, each)  # type: ignore[no-any-return]


def poll(table: Array, workspace: Array, me: int, task_count: int) -> None:
    """Help with jobs until there has been none for a while, or a Python task changes `task_count`."""
    shared, idle = address(table, (0,)), 0
    while idle < IDLE_POLLS and _read(advance(shared, TASK_COUNT)) == task_count:
        if _read(advance(shared, COUNTERS + me * LINE)) > 0:
            _work(shared, address(workspace, (0,)), me)
            idle = 0
        idle += 1
        _pause(idle % 4 == 0)
