"""Dropout. The kernels are in dropout.cu."""

from __future__ import annotations

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.elementwise import map_elements
from minigrad._kernels.cuda.launch import Kernel, per_pack, seed_arguments

_draw_kept = Kernel("dropout.cu", "draw_kept")
_masked_scale = Kernel("dropout.cu", "masked_scale")


def draw_kept(like: Array, *, shape: Shape, seed: Array, limit: int) -> Array:
    kept = cupy().empty(shape, bool)
    _draw_kept(per_pack(kept), kept, kept.size, *seed_arguments(seed), limit)
    return kept


def masked_scale(x: Array, kept: Array, *, scale: float) -> Array:
    return map_elements(_masked_scale, x, (x, kept), scale)
