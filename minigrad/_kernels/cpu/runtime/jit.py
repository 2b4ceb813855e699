"""Kernels: Python functions that are compiled once for each combination of dtypes, and run on the pool."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad._kernels.cpu.language import values
from minigrad._kernels.cpu.language.source import inline as inline
from minigrad._kernels.cpu.language.source import subroutine as subroutine
from minigrad._kernels.cpu.language.translator import Module
from minigrad._kernels.cpu.llvm.code import BYTE, INDEX, Register
from minigrad._kernels.cpu.runtime import arguments, loader, threads


@inline
def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """The size that cuts `total` into the fewest blocks of up to `most`, as evenly as `multiple` allows."""
    return ceil_div(total, ceil_div(total, most) * multiple) * multiple


@functools.cache
def _entry(function: Callable[..., None], prototype: Any) -> Any:
    """`function`, whose parameters are whole words, as a function that Python can call."""
    code = Module()
    words = [Register(f"%word.{i}", INDEX) for i in range(function.__code__.co_argcount)]
    threads.on_large_stack(lambda: code.call(function, *words))
    library = loader.load(code.text(f"void @run({', '.join(map(str, words))}) nounwind"))
    entry = prototype(library.address("run"))
    entry.library = library
    return entry


_LAUNCH = ctypes.PYFUNCTYPE(None, ctypes.py_object)
_POLL = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)


class _Compiled(NamedTuple):
    library: loader.Library  # owns the code
    address: int
    launch: Callable[[tuple[Any, ...]], None]
    poll: threads.Poll


class Kernel:
    """`function(start, stop, *arguments)`, which does items `start` to `stop` of a job without the GIL.

    The arguments are arrays and numbers. Each is read afresh in every call, so one compilation serves all
    sizes and strides.
    """

    def __init__(self, function: Callable[..., None], outputs: int, workspace: bool = False) -> None:
        self.function, self.outputs, self.workspace = inline(function), outputs, workspace
        self.compiled: dict[tuple[Any, ...], _Compiled] = {}

    def run(self, *given: Any, count: int, cost: int) -> None:
        """Share `count` items among the threads. `cost` is roughly the cycles that they take in all."""
        compiled = self._compiled_for(given)
        for output in given[: self.outputs]:
            if not output.flags.writeable:
                raise ValueError(f"{self.function.__name__}: an output is read-only")
        table, workers, each = threads.wake_workers(compiled.poll, count, cost)
        compiled.launch(
            (table, threads.own.workspace, compiled.address, int(count), workers, int(each), *given)
        )

    def launcher(self, *like: Any, count: int, cost: int) -> Callable[..., None]:
        """`run` for a caller that will often pass arguments of these kinds, and vouches for its outputs."""
        compiled = self._compiled_for(like)
        _, _, launch, poll = compiled
        own, wake_workers = threads.own, threads.wake_workers

        def run(*given: Any) -> None:
            table, workers, each = wake_workers(poll, count, cost)
            launch((table, own.workspace, compiled.address, count, workers, each, *given))

        return run

    def _compiled_for(self, given: tuple[Any, ...]) -> _Compiled:
        kinds = tuple([(x.dtype, x.ndim) if isinstance(x, np.ndarray) else type(x) for x in given])
        if (compiled := self.compiled.get(kinds)) is None:
            compiled = self.compiled[kinds] = self._compile(kinds)
        return compiled

    def source(self, kinds: tuple[Any, ...]) -> str:
        """LLVM's text. `kinds` has a number's type, and an array's dtype and number of axes."""
        if len(kinds) > arguments.MOST:
            raise TypeError(f"{self.function.__name__}: a kernel takes at most {arguments.MOST} arguments")
        code, start, stop = Module(), Register("%start", INDEX), Register("%stop", INDEX)
        job, workspace = values.Pointer(Register("%job"), INDEX), values.Pointer(Register("%workspace"), BYTE)
        given = [code.call(arguments.read, job.advance(code, i).load(code), x) for i, x in enumerate(kinds)]
        code.call(self.function, start, stop, *given, *[workspace] * self.workspace)
        return code.text(f"void @run({job.register}, {start}, {stop}, {workspace.register}) nounwind")

    def _compile(self, kinds: tuple[Any, ...]) -> _Compiled:
        library = loader.load(threads.on_large_stack(lambda: self.source(kinds)), optimize=True)
        entries = _entry(arguments.launch, _LAUNCH), _entry(arguments.poll, _POLL)
        return _Compiled(library, library.address("run"), *entries)


def kernel(*, outputs: int, workspace: bool = False) -> Callable[[Callable[..., None]], Kernel]:
    """Make a `Kernel` that writes to its first `outputs` arrays.

    With `workspace`, its last parameter is `threads.WORKSPACE_BYTES` of its thread's own, for `simd.carve`.
    """
    return functools.partial(Kernel, outputs=outputs, workspace=workspace)
