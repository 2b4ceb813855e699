"""A group of stages as an op: its memory, its compilation for the layouts that it meets, and its launch."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT64, Array
from minigrad._base.interrupts import import_module
from minigrad._compiler.fusion.fused_op import FusedOp
from minigrad._compiler.fusion.lowering import Stage
from minigrad._graph.graph import Step, Value

# A kernel is compiled for its operands' strides. Past this many sets of them, its steps run one by one.
MOST_LAYOUTS = 4


@functools.cache
def backend() -> Any:
    """It loads LLVM, which a program without kernels can do without."""
    with dispatch.loading:
        return import_module("minigrad._compiler.fusion.cpu")


def _may_overflow(stage: Stage) -> bool:
    """A float64 mean has nothing wider to add up in. Its op scales the terms if it has to."""
    return bool(stage.reduction and stage.reduction.divisor and stage.value.dtype == FLOAT64)


class Kernel(FusedOp):
    def __init__(
        self, stages: Sequence[Stage], rows: int, steps: Sequence[Step], used: Collection[Value]
    ) -> None:
        kept = [stage for stage in stages if stage.value in used or _may_overflow(stage)]
        super().__init__(steps, [stage.value for stage in kept])
        self.stages, self.rows = stages, rows
        self.means = [place for place, stage in enumerate(kept) if _may_overflow(stage)]
        self.scalars = any(not x.shape for x in self.operands)
        self.compiled: dict[Any, Any] = {}

    def launch(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if self.scalars:  # which may be Python's numbers
            arrays = [
                x if value.shape else np.asarray(x, value.dtype)
                for x, value in zip(arrays, self.operands, strict=True)
            ]
        if (compiled := self.compiled_for(arrays)) is None:
            return None
        results: list[Array] = compiled(arrays)
        return results if all(np.isfinite(results[place]).all() for place in self.means) else None

    def compiled_for(self, arrays: Sequence[Array]) -> Any:
        """The machine code for these arrays, or None. It checks no bounds, so each form is checked here."""
        key = tuple([(x.shape, x.strides, x.dtype, x.flags.aligned) for x in arrays])
        if key not in self.compiled and len(self.compiled) < MOST_LAYOUTS:
            fits = all(
                isinstance(x, np.ndarray)
                and x.flags.aligned
                and (x.shape, x.dtype) == (value.shape, value.dtype)
                for x, value in zip(arrays, self.operands, strict=True)
            )
            with dispatch.loading:
                self.compiled[key] = self._compile(arrays) if fits else None
        return self.compiled.get(key)

    def _compile(self, arrays: Sequence[Array]) -> Any:
        return backend().Compiled(self, arrays)
