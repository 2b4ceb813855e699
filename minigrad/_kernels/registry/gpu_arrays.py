"""GPU kernels for sums and copies."""

from __future__ import annotations

from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, Array


def _unsummable(x: Array, **_: Any) -> str | None:
    if any(n > 1 and not stride for n, stride in zip(x.shape, x.strides, strict=True)):
        return "a copy of a broadcast array might not fit"
    return None if x.size else "the input is empty"


def _not_floats(targets: list[Array], sources: list[Array]) -> str | None:
    return None if sources[0].dtype in FLOATS else f"no kernel for {sources[0].dtype}"


dispatch.register(
    "sum_axes", "cuda", "minigrad._kernels.cuda.sums:sum_axes", dtypes=FLOATS, refuses=_unsummable
)
dispatch.register(
    "copy_all", "cuda", "minigrad._kernels.cuda.copies:copy_all", dtypes=FLOATS, refuses=_not_floats
)
