"""Kernels for 16-bit floats on the CPU, which computes in float32 and rounds."""

from __future__ import annotations

import functools
from typing import Any

from minigrad._base import dispatch
from minigrad._base.casting import LARGE_CAST
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOATS, HALVES, Array, DType

# Their callers have widened already, or they are not an op's own arithmetic.
_NEVER_WIDENED = {
    "cosine", "cosine_backward", "euclidean", "euclidean_backward", "penalty", "penalty_backward",
    "total_penalty", "prelu_slope_terms", "reduced", "accumulated",
    "added_at", "bilinear", "bilinear_backward",
    "unit_vectors", "unit_vectors_backward", "gather_taps", "activated_norm",
}  # fmt: skip


def _other_cast(x: Array, *, dtype: DType) -> str | None:
    if (x.dtype == FLOAT32 and dtype in HALVES) or (x.dtype in HALVES and dtype == FLOAT32):
        return None
    return "only between float32 and 16-bit floats"


def _unsuited(name: str, *arrays: Any, **_: Any) -> str | None:
    # An op never writes to its arguments. Whatever does would be writing to a widened copy.
    of_an_op = dispatch.references[name].__module__.startswith(("minigrad._ops.", "minigrad.nn."))
    if not of_an_op or isinstance(arrays[0], list):
        return "only an op's own arithmetic is widened"
    return None


def register_float32_kernels() -> None:
    """Let every CPU kernel in the table that has only float32 serve 16-bit floats too."""
    for name, overrides in dispatch.table.items():
        on_cpu = [override for override in overrides if override.device == "cpu"]
        sizes = [o.min_size for o in on_cpu if FLOAT32 in o.dtypes and FLOAT16 not in o.dtypes]
        if sizes and name not in _NEVER_WIDENED:
            target, refuses = (
                f"minigrad._kernels.cpu.runtime.widened:{name}",
                functools.partial(_unsuited, name),
            )
            dispatch.register(name, "cpu", target, dtypes=HALVES, min_size=min(sizes), refuses=refuses)


_TARGET = "minigrad._kernels.cpu.runtime.convert:astype"
dispatch.register("astype", "cpu", _TARGET, dtypes=FLOATS, min_size=LARGE_CAST, refuses=_other_cast)
