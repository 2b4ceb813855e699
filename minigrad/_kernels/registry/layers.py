"""Kernels for padding, sampling, unit vectors and local response norm."""

from __future__ import annotations

import math
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32, Array, Shape
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty, one_dtype

_SMALLEST, _LARGE = 16384, 131072
_MOST_SLICES = 256  # of a border, each of which is a call to NumPy


def _wide_border(x: Array, *, widths: tuple[Shape, ...], **_: Any) -> str | None:
    return "the border is wide" if math.prod(1 + sum(pair) for pair in widths) > _MOST_SLICES else empty(x)


def _extreme_response(*arrays: Array, alpha: float, beta: float, k: float, **_: Any) -> str | None:
    ordinary = 0 <= alpha < 2**20 and 0 <= beta <= 2 and k > 2**-20
    return one_dtype(*arrays) if ordinary else "alpha, beta or k could take a value out of range"


# Float64 is left to the references, which spares it the wait for a compiler.
for _module, _name, _min_size, _refuses in (
    ("borders", "frame", _LARGE, empty),
    ("borders", "frame_backward", _LARGE, empty),
    ("borders", "extend", _LARGE, empty),
    ("borders", "extend_backward", _LARGE, _wide_border),
    ("bilinear", "bilinear", _SMALLEST, one_dtype),
    ("bilinear", "bilinear_backward", _SMALLEST, one_dtype),
    ("unit_vectors", "unit_vectors", _SMALLEST, one_dtype),
    ("unit_vectors", "unit_vectors_backward", _SMALLEST, one_dtype),
):
    _target = f"minigrad._kernels.cpu.layers.{_module}:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=[FLOAT32], min_size=_min_size, refuses=_refuses)

_RESAMPLING = "minigrad._kernels.cpu.layers.resampling:gather_taps"
dispatch.register("gather_taps", "cpu", _RESAMPLING, dtypes=WIDE, min_size=4096, refuses=empty)

for _name in ("local_response", "local_response_backward"):
    _target = f"minigrad._kernels.cpu.layers.local_response:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=WIDE, min_size=_SMALLEST, refuses=_extreme_response)
