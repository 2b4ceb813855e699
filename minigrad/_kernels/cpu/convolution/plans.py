"""Kernels that take a plan of their work, and subroutines whose machine code several kernels share."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.language.translator import Module
from minigrad._kernels.cpu.language.values import Pointer, cast, type_for
from minigrad._kernels.cpu.llvm.code import INDEX
from minigrad._kernels.cpu.runtime import loader
from minigrad._kernels.cpu.runtime.jit import Kernel
from minigrad._kernels.cpu.runtime.simd import reinterpret


class Plan:
    """All that a kernel knows beside its arrays' addresses: named integers, tuples of them, and tables.

    `cost` is roughly the cycles that all the `items` take. A plan serves one kernel, on one set of dtypes.
    """

    def __init__(self, items: int, cost: int, **fields: int | Shape | Array) -> None:
        self.items, self.cost = int(items), int(cost)
        self.launch: Callable[..., None] | None = None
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

    def read(self, code: Module, numbers: Pointer) -> SimpleNamespace:
        """The fields as a kernel sees them, in any plan of this form. A table is a pointer."""
        fields: dict[str, Any] = {}
        at = 0
        for name, length in self.form:
            found = tuple([numbers.advance(code, at + i).load(code) for i in range(abs(length or 1))])
            fields[name] = (
                found[0] if length is None else numbers.advance(code, found[0]) if length < 0 else found
            )
            at += len(found)
        return SimpleNamespace(**fields)


class _PlannedKernel(Kernel):
    def __init__(self, function: Callable[..., None], plan: Plan) -> None:
        super().__init__(function, outputs=0, workspace=True)

        def call(code: Module, start: Any, stop: Any, numbers: Any, *others: Any) -> None:
            *arrays, workspace = others
            fields, room = plan.read(code, numbers.data), reinterpret(workspace, arrays[0].dtype)
            code.call(function, start, stop, room, fields, *[x.data for x in arrays])

        self.function = intrinsic(call)

    def source(self, kinds: tuple[Any, ...]) -> str:
        return super().source(tuple([(dtype, 0) for dtype, _ in kinds]))  # the same code for any axes


def planned(function: Callable[..., None]) -> Callable[..., None]:
    """Make `run(plan, *arrays)` of the kernel `function(start, stop, workspace, fields, *pointers)`.

    The pointers are to the first elements of aligned arrays, and the workspace has the first one's dtype.
    """
    kernel, function = None, inline(function)

    def run(plan: Plan, *arrays: Array) -> None:
        nonlocal kernel
        if plan.launch is None:
            kernel = kernel or _PlannedKernel(function, plan)  # all its plans have one form
            plan.launch = kernel.launcher(plan.numbers, *arrays, count=plan.items, cost=plan.cost)
        plan.launch(plan.numbers, *arrays)

    return run


def shared(function: Callable[..., None]) -> Callable[..., None]:
    """A subroutine of pointers and scalars that is compiled once, and not again in each kernel.

    It is compiled as it is written, so it should keep invariants out of its loops.
    """

    libraries: dict[str, loader.Library] = {}

    def call(caller: Module, *arguments: Any) -> None:
        kinds = type_for(arguments)
        name = ".".join([function.__module__, function.__name__, *[x.dtype.char for x in kinds]])
        if name not in libraries:
            parameters = (code := Module()).named(kinds)
            code.call(function, *parameters)
            text = code.text(f"void @{name}({_listed(code, parameters)}) nounwind")
            library = loader.load(text)
            loader.provide(name, library.address(name))
            libraries[name] = library
        caller.write(f"call void @{name}({_listed(caller, arguments)})")

    function = inline(function)
    return intrinsic(call)


def _listed(code: Module, arguments: tuple[Any, ...]) -> str:
    values = [x.register if isinstance(x, Pointer) else cast(code, x, type_for(x).dtype) for x in arguments]
    return ", ".join(map(str, values))
