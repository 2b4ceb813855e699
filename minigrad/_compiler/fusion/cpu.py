"""Compiling a kernel for the CPU: where its values live, the order of its loops, and how threads share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._compiler.fusion import tiles
from minigrad._compiler.fusion.indices import Box, Index, Linear, dot
from minigrad._compiler.fusion.kernel import Kernel
from minigrad._compiler.fusion.lowering import Stage, formula_in, merged
from minigrad._compiler.fusion.nests import Nest, Output
from minigrad._compiler.fusion.stages import size_of
from minigrad._compiler.fusion.symbols import Builder, Formula, Symbol
from minigrad._graph.graph import Value
from minigrad._kernels.cpu.products.product import multiply
from minigrad._kernels.cpu.runtime import jit, memory, threads, work_stealing
from minigrad._kernels.cpu.runtime.simd import VECTOR_BYTES, Pointer

TILE = 4096  # elements
# A sum over rows keeps totals for each item. It has at most this many, each of at least this many terms.
MOST_ITEMS, FEWEST_TERMS = 32, 32


@jit.kernel(outputs=0, workspace=True)
def _run(start: int, stop: int, function: int, job: int, workspace: Pointer) -> None:
    work_stealing.call(function, job, start, stop, workspace)


def _allocator(stage: Stage) -> Callable[[], Array]:
    """Makes arrays for a stage's value. Large ones reuse the memory of those that have died."""
    shape, dtype = stage.value.shape, stage.value.dtype
    empty: Any = memory.empty if math.prod(shape) * dtype.itemsize >= memory.SMALLEST_RECYCLED else np.empty
    order = sorted(range(len(shape)), key=lambda axis: -stage.steps[axis])
    if sorted(long := [axis for axis in order if shape[axis] > 1]) == long:
        return lambda: empty(shape, dtype)
    permuted, undo = tuple([shape[axis] for axis in order]), tuple(map(order.index, range(len(shape))))
    return lambda: empty(permuted, dtype).transpose(undo)


class Compiled:
    """A kernel's machine code for operands laid out as `arrays` are."""

    def __init__(self, kernel: Kernel, arrays: Sequence[Array]) -> None:
        self.kernel, self.rows, stages = kernel, kernel.rows, kernel.stages
        self.steps: dict[Value, Shape] = {stage.value: stage.steps for stage in stages}
        for x, array in zip(kernel.operands, arrays, strict=True):
            self.steps[x] = tuple([stride // array.itemsize for stride in array.strides])
        width = max(stage.size for stage in stages) // self.rows
        self.tile = min(self.rows, 1 << max(TILE // width, 1).bit_length() - 1)
        self.count = -(-self.rows // self.tile)
        self.columns = [stage for stage in stages if self.rows > stage.whole_rows]
        limits = [
            min(MOST_ITEMS, stage.size // size_of(stage.value) // FEWEST_TERMS) for stage in self.columns
        ]
        self.items = min([self.count, *limits])

        # The job holds the numbers, the operands, and then the arrays that `allocators` make.
        self.slots: dict[Hashable, int] = {x: slot for slot, x in enumerate(kernel.operands, 1)}
        self.allocators: list[Callable[[], Array]] = []
        self.scratch: list[tiles.Part] = []
        self.used = 0  # of the workspace
        nests, operands = tuple(self._plan(stages)), len(arrays)
        self.function = tiles.function(nests, self._cut(), operands, operands + len(self.allocators))
        self.cost = sum(nest.cost for nest in nests)
        self.places = [self.slots[x] for x in kernel.results]

    def _cut(self) -> tiles.Tiles | tiles.Blocks:
        totals = [
            tiles.Part(self.slots[x], x.reduction.dtype, size_of(x.value))
            for x in self.columns
            if x.reduction
        ]
        return tiles.Tiles(self.tile, self.count, self.items, tuple(self.scratch), tuple(totals))

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        job = (self.function.numbers, *arrays, *[allocate() for allocate in self.allocators])
        _run.run(self.function.address, id(job), count=self.items, cost=self.cost)
        for stage in self.columns:
            self._finish(stage, job[self.slots[stage]], job[self.slots[stage.value]])
        return [job[place] for place in self.places]

    @np.errstate(all="ignore")
    def _finish(self, stage: Stage, totals: Array, out: Array) -> None:
        assert stage.reduction is not None
        total = getattr(np, stage.reduction.ufunc).reduce(totals, 0)
        out.ravel("K")[:] = total / stage.reduction.divisor if stage.reduction.divisor else total

    def _allocate(self, key: Hashable, allocator: Callable[[], Array]) -> None:
        self.allocators.append(allocator)
        self.slots[key] = len(self.kernel.operands) + len(self.allocators)

    def _reserve(self, key: Hashable, size: int, dtype: DType) -> None:
        """Room for one tile of an array that nothing else sees, or if that is too much, for all of it."""
        needed = -(-self.tile * size // self.rows * dtype.itemsize // memory.CACHE_LINE) * memory.CACHE_LINE
        if self.used + needed > threads.WORKSPACE_BYTES:
            self._allocate(key, lambda: memory.empty((size,), dtype))
        else:
            self.slots[key] = ~len(self.scratch)
            self.scratch.append(tiles.Part(self.used, dtype, size // self.rows))
            self.used += needed + memory.CACHE_LINE  # arrays a page apart would share their cache sets

    def _plan(self, stages: Sequence[Stage]) -> list[Nest]:
        loops, nests = merged(stages), list[Nest]()
        read = {
            x
            for loop in loops
            for stage in loop
            for x in stage.operands
            if all(x is not y.value for y in loop)
        }
        for loop in loops:
            kept = [x for x in loop if x.reduction or x.value in read or x.value in self.kernel.results]
            ends: list[Nest] = []
            for stage in kept:
                if stage.value in self.kernel.results or stage in self.columns:
                    self._allocate(stage.value, _allocator(stage))
                else:
                    self._reserve(stage.value, size_of(stage.value), stage.value.dtype)
                if stage.reduction:
                    begin, end = self._totals(stage)
                    nests, ends = nests + begin, ends + end
            for box, formula in loop[0].pieces:
                formula = formula_in(box, loop) if loop[1:] else formula
                formula = formula._replace(outputs=tuple([formula.outputs[loop.index(x)] for x in kept]))
                nests.append(self._nest(box, formula, kept))
            nests += ends
        return nests

    def _nest(self, box: Box, formula: Formula, stages: Sequence[Stage]) -> Nest:
        def located(x: Value, index: Index) -> tuple[int, Linear]:
            return self.slots[x], dot(index, self.steps[x])

        terms = [x._replace(value=located(*x.value)) if x.kind == "input" else x for x in formula.terms]
        outputs = [
            Output(
                self.slots[x if x.reduction else x.value],
                dot(box.element, x.loop_steps),
                x.reduction and x.reduction.ufunc,
            )
            for x in stages
        ]
        formula = formula._replace(terms=tuple(terms))
        return Nest(stages[0].position(box), stages[0].size // self.rows, formula, tuple(outputs))

    def _totals(self, stage: Stage) -> tuple[list[Nest], list[Nest]]:
        """Make room for a reduction's totals. Return the loops that start them and that finish them."""
        assert stage.reduction is not None
        size, (_, _, dtype, start, divisor) = size_of(stage.value), stage.reduction
        if stage in self.columns:
            self._allocate(stage, lambda: np.full((self.items, size), start, dtype))
            return [], []
        self._reserve(stage, size, dtype)
        builder, (place,) = Builder(), Box.whole((size,)).element
        total = builder.input((self.slots[stage], place), dtype)

        def store(key: Hashable, x: Symbol) -> list[Nest]:
            return [
                Nest(place, size // self.rows, builder.formula([x]), (Output(self.slots[key], place, None),))
            ]

        result = (total / divisor if divisor else total).astype(stage.value.dtype)
        return store(stage, builder.convert(start, dtype)), store(stage.value, result)


class CompiledEpilogue(Compiled):
    """An elementwise kernel, as a matrix product calls it on each block."""

    def __init__(self, kernel: Kernel, arrays: Sequence[Array], product: Value) -> None:
        self.product = product
        super().__init__(kernel, arrays)

    def _cut(self) -> tiles.Blocks:
        columns = self.product.shape[-1]
        return tiles.Blocks(columns, math.gcd(columns, VECTOR_BYTES // self.product.dtype.itemsize))

    def multiply(
        self, a: Array, b: Array, bias: Array, out: Array, arrays: Sequence[Array], reuses: Value | None
    ) -> list[Array]:
        """Fill `out`, which is among `arrays`, and run the kernel. One result may take over its memory."""
        made = [
            out.reshape(x.shape) if x is reuses else allocate()
            for x, allocate in zip(self.kernel.results, self.allocators, strict=True)
        ]
        job = (self.function.numbers, *arrays, *made)
        out, a = (x.reshape(-1, x.shape[-1]) for x in (out, a))
        multiply(out, a, b, bias, epilogue=(self.function.address, id(job)))
        return made
