"""The threaded matrix product: which kernel takes it, and how its work is cut up.

Nothing is kept between calls. A layer's weights are read where they lie, so they cannot be stale.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import prepares
from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, DType, accumulator
from minigrad._kernels.cpu.llvm import target
from minigrad._kernels.cpu.products import instructions
from minigrad._kernels.cpu.products.blocked import (
    BAND_ROWS,
    DEPTH,
    DEPTH_BYTES,
    PANEL_BYTES,
    RESULT_BYTES,
    TILE_ROWS,
    blocked,
)
from minigrad._kernels.cpu.products.dots import GROUP, TALLEST, dots, integer_dots
from minigrad._kernels.cpu.products.instructions import Instruction
from minigrad._kernels.cpu.products.mixes import mixes
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, even_block, kernel
from minigrad._kernels.cpu.runtime.layout import aligned, dense
from minigrad._kernels.cpu.runtime.simd import VECTOR_BYTES, scratch
from minigrad._kernels.cpu.runtime.work_stealing import call

FEW_ROWS = 12
# `dots` and `mixes` keep running totals, which would drift over more terms than this.
DEEPEST_IN_PLACE = 1 << 14
BLOCK_ROWS = 32 * BAND_ROWS  # the most rows of `a` that one item covers
# A deep product with a small result is cut into slabs of depth, to give every thread an item. The cut
# follows from the shapes alone, so the rounding does not depend on the number of threads.
ENOUGH_TILES, MOST_SLABS, SHALLOWEST_SLAB = 1024, 32, 1024
# Intel's processors with AMX take longer over `vdpbf16ps` than over the two multiply-adds that it replaces.
PAIRS_PAY = not target.has("amx-bf16")

# The address of `function(job, first row, end row, [first column, columns])`, and its job. It is called on
# each finished block of the result, while that is still in the cache.
Epilogue: TypeAlias = tuple[int, int]
_ABSENT = {dtype: np.empty(0, dtype) for dtype in (FLOAT32, FLOAT64)}


def _is_dense(x: Array, axis: int) -> bool:
    return bool(x.strides[axis] == x.itemsize or x.shape[axis] == 1)


def _dense_rows(x: Array) -> Array:
    return x if _is_dense(x, -1) else dense(x)


def suits_dots(rows: int, b: Array) -> bool:
    return rows <= FEW_ROWS and b.strides[-2] == b.itemsize and 16 <= b.shape[-2] <= DEEPEST_IN_PLACE


def plan_dots(x: Array, weight: Array, using: Instruction | None) -> tuple[Kernel, DType, dict[str, int]]:
    """The kernel for `x @ weight.mT`, the dtype in which it takes `x`, and its count and cost."""
    rows, depth = x.shape[-2:]
    groups = math.prod(weight.shape[:-2]) * ceil_div(weight.shape[-2], GROUP)
    # The cost is understated, for few and long pieces: each starts its runs through memory afresh.
    work = {"count": groups, "cost": groups * (depth + 32) * (rows + weight.itemsize) // 5}
    if using is not None and using.operands == "int8":
        return integer_dots(using), FLOAT32, work
    return dots(even_block(rows, TALLEST), using), x.dtype if using else accumulator(x.dtype), work


def _by_dots(
    out: Array, x: Array, weight: Array, scale: Array, bias: Array, using: Instruction | None
) -> None:
    loop, dtype, work = plan_dots(x, weight, using)
    loop.run(out, _dense_rows(cast(x, dtype)), weight, scale, bias, **work)


def _by_deep_dots(out: Array, a: Array, b: Array) -> None:
    """A stretch of the depth at a time, as for a flattened image."""
    depth, absent = a.shape[-1], _ABSENT[out.dtype]
    stretch = even_block(depth, DEEPEST_IN_PLACE, 16)
    parts = np.empty((ceil_div(depth, stretch), *out.shape), out.dtype)
    for part, start in zip(parts, range(0, depth, stretch), strict=True):
        terms = slice(start, start + stretch)
        _by_dots(part, a[..., terms], b.mT[..., terms], absent, absent, None)
    with np.errstate(all="ignore"):
        np.add.reduce(parts, out=out)


def _trial(x: Array, weight: Array, using: Instruction | None) -> Array:
    out = np.empty((len(x), len(weight)), FLOAT32)
    _by_dots(out, x, weight, _ABSENT[FLOAT32], _ABSENT[FLOAT32], using)
    return out


def instruction_for(x: Array, weight: Array) -> Instruction | None:
    fits = x.ndim == 2 if weight.itemsize == 1 else weight.itemsize == 2 and x.dtype == weight.dtype
    return instructions.choose(weight.dtype, _trial) if fits else None


def _by_mixes(out: Array, a: Array, b: Array) -> None:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    matrices, unit = out.size // (rows * columns), 2 * VECTOR_BYTES // out.itemsize
    # Each thread gets long runs of each row, and a few rows at a time, as prefetching needs.
    width = ceil_div(columns, ceil_div(threads.recent_num_threads(), matrices) * unit) * unit
    width = even_block(min(width, columns), max(target.CACHES.first // (2 * rows * out.itemsize), unit), unit)
    block_depth = DEPTH if columns <= unit or depth * columns * b.itemsize <= target.CACHES.first else 8
    height = 1 if rows == 1 else TILE_ROWS // 2 if rows <= TILE_ROWS // 2 else TILE_ROWS
    cost = matrices * (100 + depth * (columns + 8) * (rows + 3) // 16)
    mixes(height).run(
        out, widen(a), b, width, block_depth, count=matrices * ceil_div(columns, width), cost=cost
    )


class _Plan(NamedTuple):
    table: Array
    transposed: bool
    slabs: int
    items: int
    cost: int


@functools.lru_cache(maxsize=1024)
def _plan(
    matrices: int, rows: int, depth: int, columns: int, size: int, transposed: bool, workers: int
) -> _Plan:
    """`size` is that of an element of the result."""
    width = VECTOR_BYTES // size
    tiles = matrices * ceil_div(rows, TILE_ROWS) * ceil_div(columns, width)
    slabs = max(1, min(ENOUGH_TILES // tiles, MOST_SLABS, depth // SHALLOWEST_SLAB)) if not transposed else 1
    slabs = 1 << slabs.bit_length() - 1  # this shares out evenly on most machines
    block_depth = even_block(depth, min(DEPTH, DEPTH_BYTES // size // 16 * 16), 16)
    strips = PANEL_BYTES // (block_depth * VECTOR_BYTES)

    def time(block: tuple[int, int]) -> float:
        """Smaller items share out better, but pack `b` or read `a` more often."""
        items = slabs * matrices * ceil_div(rows, block[0]) * ceil_div(columns, block[1])
        rounds = ceil_div(items, workers) + (workers > 1) / 8  # some thread always starts late
        return rounds * (block[0] + 12) * (block[1] + width // 2)

    widths = {even_block(columns, max(strips >> shift, 1) * width, width) for shift in range(4)}
    blocks = [
        (even_block(rows, BLOCK_ROWS >> shift, BAND_ROWS), wide)
        for shift in range(6)
        for wide in sorted(widths)
    ]
    block = min((x for x in blocks if not transposed or math.prod(x) * size <= RESULT_BYTES), key=time)
    items = slabs * matrices * ceil_div(rows, block[0]) * ceil_div(columns, block[1])
    table = np.array([*block, block_depth, transposed], np.int64)
    return _Plan(table, transposed, slabs, items, TILE_ROWS * tiles * (depth + 10))


def _in_pairs(a: Array, b: Array) -> tuple[Array, Array, Instruction] | None:
    """Two bfloat16 matrices with each pair along the depth as one float32, if an instruction can use that."""
    if not (PAIRS_PAY and b.itemsize == 2 and a.shape[-1] % 2 == 0 and _is_dense(a, -1) and _is_dense(b, -2)):
        return None
    if (using := instruction_for(a, b)) is None:
        return None
    return aligned(a.view(FLOAT32)), aligned(b.mT.view(FLOAT32)).mT, using


def plan_blocks(out: Array, a: Array, b: Array, workers: int) -> _Plan:
    """For the product `a @ b`. If the plan is `transposed`, the kernel takes `b.mT` and `a.mT`."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if b.dtype != out.dtype:  # it is converted as its dense axis is read
        transposed = not _is_dense(b, -1)
    else:  # packing `b` would transpose all of it, where this transposes only `a` and the result
        transposed = _is_dense(b, -2) and not _is_dense(b, -1) and rows * (depth + columns) < depth * columns
    sizes = (columns, depth, rows) if transposed else (rows, depth, columns)
    return _plan(out.size // (rows * columns), *sizes, out.itemsize, transposed, workers)


def _by_blocks(out: Array, a: Array, b: Array, scale: Array, bias: Array, epilogue: Epilogue) -> None:
    a, b, using = _in_pairs(a, b) or (widen(a), b, None)
    if (plan := plan_blocks(out, a, b, threads.recent_num_threads())).transposed:
        a, b = _dense_rows(b.mT), a.mT
    lead, work = (None,) * (4 - out.ndim), {"count": plan.items, "cost": plan.cost}
    if plan.slabs == 1:
        blocked(using).run(out[lead][None], a[lead], b[lead], scale, bias, plan.table, *epilogue, **work)
        return
    parts = memory.empty((plan.slabs, *out[lead].shape), out.dtype)
    blocked(using).run(parts, a[lead], b[lead], scale[:0], bias[:0], plan.table, 0, 0, **work)
    with np.errstate(all="ignore"):
        parts.sum(axis=0, out=out[lead])
    _finish(out, scale, bias, epilogue)


@kernel(outputs=0)
def _call_epilogue(start: int, stop: int, epilogue: int, job: int, columns: int) -> None:
    span = scratch(0, 2)
    span[0], span[1] = 0, columns
    call(epilogue, job, start, stop, span)


def _finish(out: Array, scale: Array, bias: Array, epilogue: Epilogue) -> None:
    for ufunc, operand in (np.multiply, scale), (np.add, bias):
        if operand.size:
            with np.errstate(all="ignore"):
                ufunc(out, operand, out=out)
    if epilogue[0]:
        _call_epilogue.run(*epilogue, out.shape[-1], count=len(out), cost=out.size)


def multiply(
    out: Array, a: Array, b: Array, bias: Array = None, scale: Array = None, epilogue: Epilogue = (0, 0)
) -> None:
    """Fill `out`, whose rows are dense, with `a @ b * scale + bias`. The last two have an entry per column.

    All three are matrices, or have the same one or two axes of batch. None is empty. For a float32 result,
    `a` may have 16 bits, and `b` 16 or 8. An `epilogue` is for one matrix.
    """
    a, b, absent = aligned(a), aligned(b), _ABSENT[out.dtype]
    bias = absent if bias is None else dense(widen(bias))
    scale = absent if scale is None else dense(widen(scale))
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if suits_dots(rows, b):
        _by_dots(out, a, b.mT, scale, bias, instruction_for(a, b))
        if epilogue[0]:
            _finish(out, absent, absent, epilogue)
    elif depth <= 16 * DEEPEST_IN_PLACE and b.dtype == out.dtype and suits_dots(rows, b[..., :16, :]):
        _by_deep_dots(out, a, b)
        _finish(out, scale, bias, epilogue)
    elif columns == 1 < rows and _is_dense(out, -2) and b.itemsize > 1:
        multiply(out.mT, b.mT, a.mT)
        _finish(out, scale, bias, epilogue)
    elif depth <= DEEPEST_IN_PLACE and _is_dense(b, -1) and (rows <= FEW_ROWS or _is_small(a, b)):
        _by_mixes(out, a, b)
        _finish(out, scale, bias, epilogue)
    else:
        _by_blocks(out, a, b, scale, bias, epilogue)


def _is_small(a: Array, b: Array) -> bool:
    """Whether there is a stack of matrices, of which each stays in the first cache."""
    return bool(
        a.ndim > 2 and a.shape[-2] <= 64 and 2 * b.shape[-2] * abs(b.strides[-2]) <= target.CACHES.first
    )


def matmul(a: Array, b: Array, bias: Array = None, scale: Array = None) -> Array:
    """As `multiply`, for stacks that broadcast. The result of 16-bit floats is float32."""
    shape, dtype = (*a.shape[:-1], b.shape[-1]), accumulator(a.dtype)
    if b.ndim == 2 < a.ndim:  # the whole stack is rows of one product
        a = a.reshape(-1, a.shape[-1])
    elif b.ndim > 2:
        if (batch := a.shape[:-2]) != b.shape[:-2]:
            batch = np.broadcast_shapes(batch, b.shape[:-2])
            a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        shape = (*batch, *shape[-2:])
        a, b = (x.reshape(-1, batch[-1], *x.shape[-2:]) for x in (a, b))
    out = memory.empty(shape, dtype)
    multiply(out if out.ndim == 2 else out.reshape(*a.shape[:-1], -1), a, b, bias, scale)
    return out


def prepare_matmul(a: Array, b: Array, bias: Array = None) -> Callable[..., Array] | None:
    """`matmul` for matrices laid out as these are, if it is one launch of the packed product."""
    if a.ndim != 2 or b.ndim != 2 or a.dtype not in _ABSENT or b.dtype != a.dtype:
        return None
    if len(a) <= FEW_ROWS or b.shape[1] == 1 or not (bias is None or bias.flags.c_contiguous):
        return None
    allocate, absent = functools.partial(memory.empty, (len(a), b.shape[1]), a.dtype), _ABSENT[a.dtype]
    table, transposed, slabs, items, cost = plan_blocks(out := allocate(), a, b, threads.recent_num_threads())
    if slabs > 1:
        return None

    def arguments(out: Array, a: Array, b: Array, bias: Array) -> tuple[Any, ...]:
        a, b = (b.T, a.T) if transposed else (a, b)
        return out[None, None, None], a[None, None], b[None, None], absent, bias, table, 0, 0

    launch = blocked(None).launcher(*arguments(out, a, b, absent), count=items, cost=cost)

    def run(a: Array, b: Array, bias: Array = None) -> Array:
        launch(*arguments(out := allocate(), a, b, absent if bias is None else bias))
        return out

    return run


def product(x1: Array, x2: Array) -> Array:
    """`x1 @ x2`, of which one may be a vector."""
    a, b = x1 if x1.ndim > 1 else x1[None], x2 if x2.ndim > 1 else x2[:, None]
    out = matmul(a, b)
    return cast(out[..., 0] if x2.ndim == 1 else out[..., 0, :] if x1.ndim == 1 else out, x1.dtype)


prepares(product)(prepare_matmul)
