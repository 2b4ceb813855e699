"""Uniform and normal draws. The kernels are in random.cu."""

from __future__ import annotations

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.launch import Kernel, per_item, seed_arguments

_uniform, _normal = Kernel("random.cu", "draw_uniform"), Kernel("random.cu", "draw_normal")


def _draw(kernel: Kernel, like: Array, seed: Array, shape: Shape) -> Array:
    drawn = cupy().empty(shape, like.dtype)
    kernel(per_item(drawn.size), drawn, drawn.size, *seed_arguments(seed))
    return drawn


def draw_uniform(like: Array, *, shape: Shape, seed: Array) -> Array:
    return _draw(_uniform, like, seed, shape)


def draw_normal(like: Array, *, shape: Shape, seed: Array) -> Array:
    return _draw(_normal, like, seed, shape)
