"""Makes a threaded kernel of a formula on vectors. It works in whatever order the data lies in memory."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from types import FunctionType

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import Vector, address, advance, full, lanes, load, store
from minigrad._kernels.strides import broadcast_like, memory_order

BLOCK = 4096  # elements in an item, so that threads part on cache lines
SHORTEST_ROW = 128  # on shorter ones, the loop spends its time starting and stopping
SLOTS = 3  # for arrays, and again for options

# Each copy of `_map` has its own values of these, which are constants to it.
FORMULA: Callable[..., Vector]
ARRAYS: int
OPTIONS: int


def _map(
    start: int, stop: int, out: Array, p: Array, q: Array, r: Array, layout: Array,
    a: float, b: float, c: float,
) -> None:  # fmt: skip
    """The arrays are matrices with dense rows. `layout` has their length, and each one's step between them.

    Loads that the formula does not use are compiled away.
    """
    zero, numbers = full(out, 0), address(layout, (0,))
    length = numbers[0]
    blocks = ceil_div(length, BLOCK)
    for item in range(start, stop):
        at = item // blocks, item % blocks * BLOCK
        to, first, second, third = tuple(
            advance(address((out, p, q, r)[i], ()), at[0] * numbers[1 + i] + at[1]) for i in range(1 + SLOTS)
        )
        count = min(BLOCK, length - at[1])
        for i in range(0, count, lanes(out)):
            vectors = (
                load(advance(first, i), count - i, zero),
                load(advance(second, i), count - i, zero),
                load(advance(third, i), count - i, zero),
            )
            store(advance(to, i), count - i, FORMULA(*(vectors[:ARRAYS] + (a, b, c)[:OPTIONS])))  # noqa: F821


class Elementwise:
    """A formula's `Vector` parameters are arrays, and the rest options. The result is laid out like `x`."""

    def __init__(self, formula: Callable[..., Vector]) -> None:
        parameters = inspect.signature(formula).parameters
        arrays = [name for name, parameter in parameters.items() if parameter.annotation == "Vector"]
        self.like, self.options = arrays.index("x"), list(parameters)[len(arrays) :]
        self.formula, self.__name__ = formula, formula.__name__
        constants = {"FORMULA": inline(formula), "ARRAYS": len(arrays), "OPTIONS": len(self.options)}
        # The name tells one formula's cached code from another's.
        code = _map.__code__.replace(co_name=self.__name__, co_qualname=self.__name__)
        self.kernel = Kernel(FunctionType(code, globals() | constants), outputs=1)
        self.unused = (0.0,) * (SLOTS - len(self.options))
        self._launcher = functools.lru_cache(maxsize=256)(self._new_launcher)

    def prepare(self, *arrays: Array, **options: float) -> Callable[..., Array] | None:
        """For arrays that are all laid out alike, without gaps."""
        like, numbers = arrays[self.like], [float(options[name]) for name in self.options]
        shape, strides, dtype = form = like.shape, like.strides, like.dtype
        if any((x.shape, x.strides, x.dtype) != form for x in arrays):
            return None
        if not _is_dense(shape, strides, like.itemsize):
            return None
        allocate, launch = (
            memory.allocator(shape, dtype, strides),
            self._launcher(1, like.size, *[dtype] * (1 + SLOTS)),
        )
        layout = np.array([like.size, *[0] * (1 + SLOTS)], np.int64)
        rest = layout, *numbers, *self.unused

        def run(*arrays: Array) -> Array:
            launch(out := allocate(), *(arrays * SLOTS)[:SLOTS], *rest)
            return out

        return run

    def __call__(self, *arrays: Array, **options: float) -> Array:
        if all(x.flags.aligned for x in arrays) and (run := self.prepare(*arrays, **options)):
            return run(*arrays)
        like = arrays[self.like]
        dtype = like.dtype
        order = memory_order(like)
        moved = [broadcast_like(x, like).transpose(order) for x in arrays]
        matrices, out = _as_matrices(moved), memory.empty(moved[0].shape, dtype)
        self.fill(out.reshape(matrices[0].shape), *matrices, **options)
        return out.transpose(np.argsort(order))

    def _new_launcher(self, rows: int, length: int, *dtypes: DType) -> Callable[..., None]:
        """The kernel reads only its arrays' addresses, so they may have any axes."""
        kinds = *[np.empty((), dtype) for dtype in dtypes], np.empty(0, np.int64), *[0.0] * SLOTS
        return self.kernel.launcher(*kinds, count=rows * ceil_div(length, BLOCK), cost=rows * length)

    def fill(self, out: Array, *matrices: Array, **options: float) -> None:
        """Write to `out`. It and the inputs are aligned matrices of one shape, with dense rows."""
        arrays = out, *(matrices * SLOTS)[:SLOTS]
        layout = np.array([out.shape[1], *[x.strides[0] // x.itemsize for x in arrays]], np.int64)
        numbers = [float(options[name]) for name in self.options]
        self._launcher(*out.shape, *[x.dtype for x in arrays])(*arrays, layout, *numbers, *self.unused)


@functools.lru_cache(maxsize=1024)
def _is_dense(shape: Shape, strides: Shape, step: int) -> bool:
    """Whether the axes, in some order, fill one block of memory from its start."""
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True


def _as_matrices(arrays: list[Array]) -> list[Array]:
    """Arrays of one shape as matrices with dense rows. Slices and repeats of whole rows need no copy."""
    shape, split = arrays[0].shape, 0
    if not all(x.flags.c_contiguous for x in arrays):
        while split + 1 < len(shape) and math.prod(shape[split + 1 :]) >= SHORTEST_ROW:
            split += 1
    for x in arrays:
        repeats = next((axis for axis in range(x.ndim) if x.strides[axis] and shape[axis] > 1), x.ndim)
        if math.prod(shape[:repeats]) > 1:
            split = min(split, repeats)
    return [_as_matrix(x, split) for x in arrays]


def _as_matrix(x: Array, split: int) -> Array:
    first = x[(0,) * split + (...,)]
    if not any(x.strides[:split]):
        return np.broadcast_to(dense(first).reshape(-1), (x.size // first.size, first.size))
    return (x if first.flags.c_contiguous and x.flags.aligned else dense(x)).reshape(-1, first.size)
