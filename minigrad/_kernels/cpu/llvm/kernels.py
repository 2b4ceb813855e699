"""Kernels and subroutines in the terms of language.py. Each is compiled once for each dtype, not shape."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.llvm import jit
from minigrad._kernels.cpu.llvm.code import BYTE, INDEX
from minigrad._kernels.cpu.llvm.language import Pointer, Value, constant, write, write_function
from minigrad._kernels.cpu.runtime import work_stealing
from minigrad._kernels.cpu.runtime.jit import kernel as numba_kernel


@numba_kernel(outputs=0, workspace=True)
def run_pieces(start: int, stop: int, function: int, job: int, workspace: Any) -> None:
    """Share the machine code at the address `function` among the pool's threads."""
    work_stealing.call(function, job, start, stop, workspace)


class Plan:
    """All that a kernel knows beside its arrays' addresses: named integers, tuples of them, and tables.

    `cost` is roughly the cycles that all the `items` take.
    """

    def __init__(self, items: int, cost: int, **fields: int | Shape | Array) -> None:
        self.items, self.cost = int(items), int(cost)
        # A field's length is None for an integer, and -1 for a table, whose place is stored.
        lengths = [len(x) if isinstance(x, tuple) else -1 if np.ndim(x) else None for x in fields.values()]
        self.form = tuple(zip(fields, lengths, strict=True))
        head: list[Any] = []
        tables, end = [], sum([1 if n is None else abs(n) for n in lengths])
        for x, length in zip(fields.values(), lengths, strict=True):
            if length == -1:
                tables.append(np.ravel(x))
                x, end = end, end + np.size(x)
            head += x if isinstance(x, tuple) else [x]
        self.numbers = np.concatenate([head, *tables], dtype=INDEX)

    def read(self, numbers: Pointer) -> SimpleNamespace:
        fields: dict[str, Any] = {}
        at = 0
        for name, length in self.form:
            values = [numbers[at + i] for i in range(1 if length is None else abs(length))]
            fields[name] = values[0] if length is None else numbers + values[0] if length < 0 else values
            at += len(values)
        return SimpleNamespace(**fields)


class Kernel:
    """Made from `function(start, stop, workspace, plan, *pointers)`, which does items `start` to `stop`.

    The pointers are to the first elements of aligned arrays. The workspace is its thread's own, as the
    first array's dtype.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.compiled: dict[tuple[Any, ...], tuple[int, jit.Library]] = {}

    def __call__(self, plan: Plan, *arrays: Array) -> None:
        key, job = (plan.form, *[x.dtype for x in arrays]), (plan.numbers, *arrays)
        if (compiled := self.compiled.get(key)) is None:
            with dispatch.loading:
                header = "@run(ptr %job, i64 %start, i64 %stop, ptr %workspace)"
                library = jit.load(write_function(header, lambda: self._write(plan, job)))
                compiled = self.compiled.setdefault(key, (library.address("run"), library))
        run_pieces.run(compiled[0], id(job), count=plan.items, cost=plan.cost)

    def _write(self, plan: Plan, job: tuple[Array, ...]) -> None:
        # The job is a tuple, and an array's data pointer is the first field after its object's header.
        items = (
            Pointer("%job", BYTE) + tuple.__basicsize__ + i * tuple.__itemsize__ for i in range(len(job))
        )
        numbers, *pointers = [
            (item.follow(BYTE) + object.__basicsize__).follow(x.dtype)
            for item, x in zip(items, job, strict=True)
        ]
        workspace = Pointer("%workspace", job[1].dtype)
        self.function(Value("%start"), Value("%stop"), workspace, plan.read(numbers), *pointers)


def subroutine(function: Callable[..., None]) -> Callable[..., None]:
    """A function of pointers and scalars with machine code of its own, which every caller shares."""
    libraries: dict[str, jit.Library] = {}

    @functools.wraps(function)
    def call(*arguments: Pointer | Value | int) -> None:
        given = [constant(x) if isinstance(x, int) else x for x in arguments]
        name = ".".join([function.__module__, function.__name__, *[x.dtype.char for x in given]])
        if name not in libraries:
            parameters = [type(x)(f"%p{i}", x.dtype) for i, x in enumerate(given)]
            header = f"@{name}({', '.join(map(str, parameters))})"
            library = jit.load(write_function(header, lambda: function(*parameters)))
            jit.provide(name, library.address(name))
            libraries[name] = library
        write(f"call i64 @{name}({', '.join(map(str, given))})")

    return call
