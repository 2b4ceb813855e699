"""Kernels for arrays below the sizes at which LLVM's start."""

from __future__ import annotations

import math
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT16, FLOAT32, Array, Shape, and_bfloat16
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty, empty_window

_LARGEST_TABLE = 16384  # cells, in all the windows together


def _pooled(x: Array, *others: Array, kernel: Shape, **options: Any) -> str | None:
    cells = math.prod((*x.shape[:2], *options.get("out_size", x.shape[2:]), *kernel))
    return "the windows are large" if cells > _LARGEST_TABLE else empty_window(x, **options)


def _unfolded(x: Array, *, out_size: Shape, window: tuple[Shape, ...]) -> str | None:
    return _pooled(x, kernel=window[0], out_size=out_size)


def _folded(columns: Array, *, size: Shape, **_: Any) -> str | None:
    return empty_window(columns, input_size=size)


def _norm(*arrays: Any, eps: float, **_: Any) -> str | None:
    if any(x is not None and x.dtype not in (FLOAT32, arrays[0].dtype) for x in arrays):
        return "the dtypes differ"
    return empty(*arrays) if eps > 0 else "eps is 0"


def _labels(logits: Array, target: Array, weight: Array | None, *, smoothing: float, **_: Any) -> str | None:
    plain = logits.ndim == 2 and target.ndim == 1 and weight is None and not smoothing
    return empty(logits) if plain else "only for plain class labels"


def _labels_backward(g: Array, logits: Array, target: Array, weight: Array, _: Array, **options: Any) -> Any:
    return _labels(logits, target, weight, **options) if g.dtype == logits.dtype else "the dtypes differ"


def register() -> None:
    for module, name, dtypes, max_size, refuses in (
        ("windows", "unfold", WIDE, _LARGEST_TABLE, _unfolded),
        ("windows", "fold", WIDE, _LARGEST_TABLE, _folded),
        ("windows", "max_pool", WIDE, 4095, _pooled),
        ("windows", "max_pool_backward", WIDE, 4095, _pooled),
        ("windows", "avg_pool", [FLOAT32], 4095, _pooled),
        ("windows", "avg_pool_backward", [FLOAT32], 4095, _pooled),
        ("norms", "standardize", and_bfloat16(FLOAT16, FLOAT32), 4095, _norm),
        ("norms", "standardize_backward", [FLOAT32], 4095, _norm),
        ("cross_entropy", "softmax_cross_entropy", WIDE, 511, _labels),
        ("cross_entropy", "softmax_cross_entropy_backward", WIDE, 511, _labels_backward),
    ):
        target = f"minigrad._kernels.small.{module}:{name}"
        dispatch.register(name, "cpu", target, dtypes=dtypes, max_size=max_size, refuses=refuses)
