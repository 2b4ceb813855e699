"""Compiles kernels with Numba: once per combination of dtypes, and cached on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from minigrad._base import dispatch
from minigrad._kernels.cpu.runtime import cache, target, threads, work_stealing

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without Numba's runtime and its atomic reference counts.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_VERSION = hashlib.sha256(b"".join(_SOURCES) + repr((target.CPU, target.REGISTERS)).encode()).hexdigest()


def inline(function: Function) -> Function:
    """A helper that dissolves into the kernel that calls it. To Python it is still a plain function."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """A helper too large to repeat, which kernels call. It is compiled once for each dtype."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


@inline
def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """The size that cuts `total` into the fewest blocks of up to `most`, as evenly as `multiple` allows."""
    return ceil_div(total, ceil_div(total, most) * multiple) * multiple


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Numba starts to compile only what it has not found on disk. The first time, say why there is a wait."""

    done = False

    def on_start(self, _: Any) -> None:
        if not self.done and sys.stderr is not None:
            self.done = True
            with contextlib.suppress(OSError, ValueError):  # stderr is closed
                print("minigrad: compiling CPU kernels, which later runs load from a cache", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


_notice = _CompileNotice()


def _compile(source: Callable[..., Any], signature: tuple[Any, ...], **options: bool) -> Any:
    # Numba names cache files after the function. It misses edits to other modules, and processes that
    # add different signatures under one name can cross them, so the name has to say all of that.
    function = FunctionType(source.__code__, source.__globals__)
    function.__qualname__ += "_" + hashlib.sha256(f"{_VERSION}{signature}".encode()).hexdigest()[:16]
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    cache.enable(dispatcher)
    with event.install_listener("numba:compile", _notice):
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


_SHARED, _WORKSPACE = numba.int64[::1], numba.uint8[::1]


@functools.cache
def _launcher(arguments: tuple[Any, ...]) -> Callable[..., int]:
    """Kernels with the same types of argument share the code that takes them from Python."""
    signature = (_SHARED, _WORKSPACE, *[numba.int64] * 4, numba.types.Tuple(arguments))
    return cast(Callable[..., int], _compile(work_stealing.launch, signature).get_overload(signature))


@functools.cache
def _poller() -> threads.Poll:
    return cast(threads.Poll, _compile(work_stealing.poll, (_SHARED, _WORKSPACE, numba.int64, numba.int64)))


class _Compiled(NamedTuple):
    dispatcher: Any  # owns the code
    address: int
    launch: Callable[..., int]
    poll: threads.Poll


class Kernel:
    """`function(start, stop, *arguments)`, which does items `start` to `stop` of a job without the GIL."""

    def __init__(self, function: Callable[..., None], outputs: int, workspace: bool = False) -> None:
        self.function = function
        self.outputs = outputs
        self.extra = (None,) if workspace else ()  # see `work_stealing.kernel_signature`
        self.compiled: dict[tuple[Any, ...], _Compiled] = {}

    def run(self, *arguments: Any, count: int, cost: int) -> None:
        """Share `count` items among the threads. `cost` is roughly the cycles that they take in all."""
        arguments += self.extra
        kinds = tuple([(x.dtype, x.ndim) if isinstance(x, np.ndarray) else type(x) for x in arguments])
        if (compiled := self.compiled.get(kinds)) is None:
            with dispatch.loading:
                specialize = functools.partial(self._specialize, kinds)
                compiled = self.compiled[kinds] = threads.on_large_stack(specialize)
        for output in arguments[: self.outputs]:
            if not output.flags.writeable:
                raise ValueError(f"{self.function.__name__}: an output is read-only")
        table, workers, each = threads.wake_workers(compiled.poll, count, cost)
        if compiled.launch(table, threads.own.workspace, compiled.address, count, workers, each, arguments):
            raise RuntimeError(f"the kernel {self.function.__name__} failed; MINIGRAD_KERNELS=0 avoids it")

    def _specialize(self, kinds: tuple[Any, ...]) -> _Compiled:
        # Declaring any strides, and inputs as read-only, lets one compilation serve every array.
        arguments = tuple(
            numba.types.Array(numba.from_dtype(kind[0]), kind[1], "A", readonly=position >= self.outputs)
            if isinstance(kind, tuple)
            else numba.none
            if kind is type(None)
            else numba.from_dtype(np.dtype(kind))
            for position, kind in enumerate(kinds)
        )
        dispatcher = _compile(
            self.function, work_stealing.kernel_signature(arguments), no_cpython_wrapper=True
        )
        (result,) = dispatcher.overloads.values()
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        return _Compiled(dispatcher, address, _launcher(arguments), _poller())


def kernel(*, outputs: int, workspace: bool = False) -> Callable[[Callable[..., None]], Kernel]:
    """Make a `Kernel` that writes to its first `outputs` arrays.

    With `workspace`, its last parameter is `threads.WORKSPACE_BYTES` of its thread's own, for `simd.carve`.
    """
    return functools.partial(Kernel, outputs=outputs, workspace=workspace)
