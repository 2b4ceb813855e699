"""The arguments of kernels that include windows.cuh."""

from __future__ import annotations

import functools
from typing import NamedTuple

from minigrad._base.dtypes import Shape


class Axis(NamedTuple):
    """The struct of this name in windows.cuh. The defaults are an axis that the windows leave alone."""

    cells: int = 1
    windows: int = 1
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


@functools.lru_cache(1024)
def spatial_axes(*fields: Shape) -> list[Axis]:
    """Depth, height and width, from a tuple for each of `Axis`'s fields."""
    axes = [Axis(*values) for values in zip(*fields, strict=True)]
    return [Axis()] * (3 - len(axes)) + axes
