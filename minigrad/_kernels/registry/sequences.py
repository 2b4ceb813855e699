"""Kernels for recurrent cells and attention."""

from __future__ import annotations

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, HALVES, Array

# Below this a program is too small to repay loading LLVM.
SMALLEST_OPERAND = 4096


def _empty(*arrays: Array, **options: object) -> str | None:
    # A tenth array is the history of `c`, which has no columns except in an LSTM.
    return "an operand is empty" if any(x is not None and not x.size for x in arrays[:9]) else None


def _not_stacks(x1: Array, x2: Array) -> str | None:
    if x1.dtype != x2.dtype:
        return "the operands' dtypes differ"
    if min(x1.ndim, x2.ndim) < 2 or max(x1.ndim, x2.ndim) < 3:
        return "not a stack of matrices"
    if x1.shape[-1] != x2.shape[-2]:
        return "the inner sizes differ"
    return None if x1.size and x2.size else "an operand is empty"


dispatch.register(
    "product", "cuda", "minigrad._kernels.cuda.batched:product", dtypes=HALVES, refuses=_not_stacks
)
for _module, _name in (
    ("recurrence", "recurrence"),
    ("recurrence", "recurrence_backward"),
    ("attention", "attention"),
    ("attention", "attention_weights"),
    ("attention", "attention_backward"),
):
    _cpu, _cuda = (f"minigrad._kernels.{package}.{_module}:{_name}" for package in ("cpu.sequences", "cuda"))
    dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, min_size=SMALLEST_OPERAND, refuses=_empty)
    dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS)
