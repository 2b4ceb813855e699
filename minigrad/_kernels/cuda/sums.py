"""Sums over any axes, bias gradients among them. The kernel is in sums.cu.

CuPy never shares one result's terms between blocks, so a sum with few results leaves most of a GPU idle.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape, accumulator
from minigrad._kernels.cuda.launch import BLOCK, WARP, Grid, Kernel, contiguous
from minigrad._kernels.cuda.packs import WIDE, widest_pack
from minigrad._kernels.strides import memory_order

_sum_rows = Kernel("sums.cu", "sum_rows")

# Enough blocks for any GPU. It is a constant, so that the order of the additions is the same on all of them.
_BLOCKS = 1024
# How many terms a thread adds. Fewer would not repay a further pass, and more would let a total drift.
_FEWEST, _MOST = 8, 128
# So few elements that a launch takes longer than one pass, however few blocks that has.
_SMALL = 1 << 16


class _Pass(NamedTuple):
    grid: Grid
    shape: Shape  # the struct Bands
    width: int
    results: int


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _plan_pass(batch: int, rows: int, columns: int, aligned: bool) -> _Pass:
    results, fold = batch * columns, aligned and columns == 1 and rows % WIDE == 0
    if fold:
        rows, columns = rows // WIDE, WIDE
    width = WIDE if aligned and columns % WIDE == 0 else 1
    packs = columns // width
    down = min(_power_of_two(-(-rows // _FEWEST)), BLOCK // min(_power_of_two(packs), WARP))
    wide = min(_power_of_two(packs), BLOCK // down)
    deep = min(BLOCK // (down * wide), 64)  # CUDA's limit on a block's third axis
    across = -(-packs // wide)
    wanted = 1 if batch * rows * columns <= _SMALL else max(_BLOCKS * deep // (batch * across), 1)
    band = down * min(max(-(-rows // (wanted * down)), _FEWEST), _MOST)
    bands = -(-rows // band)
    grid = Grid(-(-batch * bands // deep) * across, (wide, down, deep))
    return _Pass(grid, (batch, rows, columns, band, bands, int(fold)), width, results * bands)


@functools.lru_cache(1024)
def _plan(shape: Shape, summed: tuple[bool, ...], aligned: bool) -> list[_Pass]:
    """The passes over a dense array. Each shortens the longest run of neighbouring summed axes."""
    passes: list[_Pass] = []
    axes = list(zip(shape, summed, strict=True))
    while any(n > 1 and sums for n, sums in axes):
        runs = itertools.groupby((axis for axis in axes if axis[0] > 1), lambda axis: axis[1])
        axes = [(math.prod(n for n, _ in run), sums) for sums, run in runs]
        sizes = [n for n, _ in axes]
        at = max(range(len(axes)), key=lambda i: sizes[i] * axes[i][1])
        before, after = math.prod(sizes[:at]), math.prod(sizes[at + 1 :])
        passes.append(_plan_pass(before, sizes[at], after, aligned or bool(passes)))
        axes[at] = passes[-1].results // (before * after), True
    return passes


def sum_axes(x: Array, *, axes: Shape, dtype: DType) -> Array:
    order = list(range(x.ndim)) if x.flags.c_contiguous else memory_order(x)
    data: Array = contiguous(x.transpose(order))
    summed = tuple([axis in axes for axis in order])
    shape = [1 if sums else n for n, sums in zip(data.shape, summed, strict=True)]
    passes = _plan(data.shape, summed, widest_pack(WIDE, data) == WIDE)
    for step in passes:
        partial = max(accumulator(dtype), accumulator(x.dtype), key=lambda kind: kind.itemsize)
        totals = cupy().empty(step.results, dtype if step is passes[-1] else partial)
        _sum_rows(step.grid, data, totals, step.shape, step.width)
        data = totals
    kept = (data if passes else data.astype(dtype)).reshape(shape)
    return kept.transpose([order.index(axis) for axis in range(x.ndim)])
