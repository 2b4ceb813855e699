"""Reasons to decline a call that several families share. These run before LLVM is imported."""

from __future__ import annotations

from typing import Any

from minigrad._base.dtypes import FLOAT32, FLOAT64, Array

WIDE = frozenset({FLOAT32, FLOAT64})


def empty(*arrays: Array | None, **_: Any) -> str | None:
    return "an input is empty" if any(x is not None and x.size == 0 for x in arrays) else None


def empty_window(*arrays: Array | None, **options: Any) -> str | None:
    if 0 in options.get("input_size", ()) + options.get("out_size", ()):
        return "the result is empty"
    return empty(*arrays)


def one_dtype(*arrays: Array, **_: Any) -> str | None:
    return empty(*arrays) if len({x.dtype for x in arrays}) == 1 else "the arrays differ in dtype"
