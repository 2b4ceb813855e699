"""Kernels for recurrent cells and attention."""

from __future__ import annotations

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, Array

# Below this a program is too small to repay loading LLVM.
SMALLEST_OPERAND = 4096


def _empty(*arrays: Array, **options: object) -> str | None:
    # A tenth array is the history of `c`, which has no columns except in an LSTM.
    return "an operand is empty" if any(x is not None and not x.size for x in arrays[:9]) else None


for _module, _name in (
    ("recurrence", "recurrence"),
    ("recurrence", "recurrence_backward"),
    ("attention", "attention"),
    ("attention", "attention_weights"),
    ("attention", "attention_backward"),
):
    _cpu, _cuda = (f"minigrad._kernels.{package}.{_module}:{_name}" for package in ("cpu.sequences", "cuda"))
    dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, min_size=SMALLEST_OPERAND, refuses=_empty)
    if _name not in ("attention", "attention_backward"):  # a GPU has an op of its own in their place
        dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS)


def _no_pairs(*arrays: Array, **options: object) -> str | None:
    return _empty(*arrays[-6:])


for _name in ("blocked_attention", "blocked_attention_backward"):
    _cuda = f"minigrad._kernels.cuda.attention:{_name}"
    dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS, refuses=_no_pairs)
