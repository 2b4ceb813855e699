"""`exp`, `log` and the rest as LLVM functions, from the kernels' own formulas."""

from __future__ import annotations

import functools

import numpy as np

from minigrad._kernels.cpu.language.translator import Module
from minigrad._kernels.cpu.llvm.code import Register
from minigrad._kernels.cpu.runtime import vocabulary


@functools.cache
def definition(name: str) -> str:
    """The function that `scalars.compute` calls by this name."""
    _, kind, element, width = name.split(".")
    code, x = Module(), Register("%x", np.dtype(element), int(width))
    vector = code.splat(x, 16 // x.dtype.itemsize) if x.lanes == 1 else x
    result = code.shuffle(code.call(getattr(vocabulary, kind), vector), range(x.lanes))
    # Beside the formula a call costs nothing, and it is compiled only once.
    return code.text(f"internal {x.type} @{name}({x}) noinline nounwind", result)
