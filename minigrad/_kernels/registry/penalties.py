"""Kernels for the elementwise losses, the distances between vectors, and CTC."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, Array
from minigrad._kernels.cpu.runtime.refusals import empty


def _penalty(x: Array, t: Array, **_: Any) -> str | None:
    if x.shape != t.shape and x.shape != np.broadcast_shapes(x.shape, t.shape):
        return "the input is broadcast"
    return empty(x)


def _penalty_backward(g: Array, x: Array, t: Array, **_: Any) -> str | None:
    return _penalty(x, t)


def _pair(a: Array, b: Array, *, axis: int = -1, **_: Any) -> str | None:
    if a.shape != b.shape:
        return "an input is broadcast"
    return empty(a) if axis in (-1, a.ndim - 1) else "only along the last axis"


def _pair_backward(g: Array, a: Array, b: Array, *others: Array, **options: Any) -> str | None:
    return _pair(a, b, **options)


for _module, _name, _refuses in (
    ("penalties", "penalty", _penalty),
    ("penalties", "penalty_backward", _penalty_backward),
    ("penalties", "total_penalty", _penalty),
    ("distances", "cosine", _pair),
    ("distances", "cosine_backward", _pair_backward),
    ("distances", "euclidean", _pair),
    ("distances", "euclidean_backward", _pair_backward),
):
    _target = f"minigrad._kernels.cpu.losses.{_module}:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=(FLOAT32, FLOAT64), min_size=8192, refuses=_refuses)

for _name in ("ctc", "ctc_backward"):
    _target = f"minigrad._kernels.cpu.losses.ctc:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=FLOATS, min_size=1024, refuses=empty)
