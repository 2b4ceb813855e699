"""A matrix product and the elementwise kernel after it, which gets each block while that is in the cache."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, Array
from minigrad._base.summation import SMALLEST_MATRIX
from minigrad._compiler.fusion.fused_op import FusedOp
from minigrad._compiler.fusion.indices import dense_steps, dot
from minigrad._compiler.fusion.kernel import Kernel, backend
from minigrad._compiler.fusion.lowering import Stage, merged
from minigrad._compiler.fusion.moves import function_of
from minigrad._compiler.fusion.stages import size_of
from minigrad._graph.graph import Step, Value
from minigrad._ops._matmul import product
from minigrad._ops._shape import _reshape
from minigrad.nn._linear.linear import _linear, _linear_input_grad

# A block's rows are short and far apart. With more arrays than this, a pass of their own is quicker.
MOST_ARRAYS = 4


def _is_product(step: Step) -> bool:
    """Whether `step` multiplies rows by one matrix, and is large enough for our own kernel."""
    if function_of(step) not in (product, _linear, _linear_input_grad):
        return False
    a, b, result = *step.operands[:2], step.results[0]
    plain = result.dtype in (FLOAT32, FLOAT64) and all(x.dtype == result.dtype for x in step.operands)
    matrices = len(a.shape) >= 2 == len(b.shape) and 1 < result.shape[-1] < size_of(result)
    return plain and matrices and size_of(a) > 0 and max(size_of(a), size_of(b)) >= SMALLEST_MATRIX


def _follows(stages: Sequence[Stage], x: Value) -> bool:
    """Whether `stages` are one loop over the elements of `x`, which reads each as it comes to it."""
    if any(stage.reduction or stage.size != size_of(x) for stage in stages) or len(merged(stages)) > 1:
        return False
    return all(
        dot(index, dense_steps(x.shape)) == stage.position(box)
        for stage in stages
        for box, formula in stage.pieces
        for read, index in formula.inputs
        if read is x
    )


class Products:
    """The products so far that nothing has read but one line of reshapes. They can wait for their reader."""

    def __init__(self) -> None:
        self.paths: dict[Value, list[Step]] = {}  # for each value along the line, the whole line

    def note(self, step: Step) -> None:
        path = self.paths.get(step.args[0]) if step.function is _reshape else None
        if path and path[-1].results[0] is step.args[0]:
            path.append(step)
            self.paths[step.results[0]] = path
            return
        self._forget(step.operands)
        if _is_product(step):
            self.paths[step.results[0]] = [step]

    def take(self, stages: Sequence[Stage], operands: Collection[Value]) -> list[Step]:
        """The product that `stages` can be the epilogue of, if there is one, and its reshapes."""
        found: list[Step] = []
        arrays = len(stages) + sum(size_of(x) >= stages[0].size for x in operands)
        for x in operands if arrays <= MOST_ARRAYS else ():
            path = self.paths.get(x, [])
            if [step for step in path if step.results[0] in operands] == path[-1:] != [] and _follows(
                stages, x
            ):
                found = path
        self._forget(operands)
        return found

    def _forget(self, values: Collection[Value]) -> None:
        for x in values:
            for step in self.paths.get(x, ()):
                del self.paths[step.results[0]]


class _Epilogue(Kernel):
    product: Value

    def _compile(self, arrays: Sequence[Array]) -> Any:
        return backend().CompiledEpilogue(self, arrays, self.product)


class ProductKernel(FusedOp):
    """`path` leads from a product to the one value of it that the `stages` read."""

    def __init__(
        self, path: Sequence[Step], stages: Sequence[Stage], steps: Sequence[Step], used: Collection[Value]
    ) -> None:
        self.first, self.read = path[0], path[-1].results[0]
        self.epilogue = epilogue = _Epilogue(stages, size_of(self.read), steps, used)
        epilogue.product = self.first.results[0]
        self.kept = [step.results[0] for step in path if step.results[0] in used]
        super().__init__([*path, *steps], [*self.kept, *epilogue.results])
        dense = [x.value for x in stages if x.order == tuple(sorted(x.order)) and x.value in epilogue.results]
        self.reuses = None if self.kept else next((x for x in dense if x.dtype == self.read.dtype), None)

    def launch(self, arrays: Sequence[Array]) -> list[Array] | None:
        given, form = dict(zip(self.operands, arrays, strict=True)), self.epilogue.product
        a, b, *bias = [given[x] for x in self.first.operands]
        if any((given[x].shape, given[x].dtype) != (x.shape, x.dtype) for x in self.first.operands):
            return None
        out = backend().memory.empty(form.shape, form.dtype)
        given[self.read] = out.reshape(self.read.shape)
        operands = [given[x] if x.shape else np.asarray(given[x], x.dtype) for x in self.epilogue.operands]
        compiled: Any = self.epilogue.compiled_for(operands)
        if compiled is None:
            return None
        b = b.T if self.first.function is _linear else b
        results = compiled.multiply(a, b, bias[0] if bias else None, out, operands, self.reuses)
        return [*[out.reshape(x.shape) for x in self.kept], *results]
