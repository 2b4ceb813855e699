"""Complex arrays. Between steps one is a real array with a last axis of two, which is how NumPy stores it."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, DType, Shape
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get, updated
from minigrad._compiler.native.nodes import Builder
from minigrad._graph.graph import Value

PART_DTYPES: dict[Any, DType] = {np.dtype(np.complex64): FLOAT32, np.dtype(np.complex128): FLOAT64}


def is_pair(x: Value) -> bool:
    return x.dtype in PART_DTYPES and not x.weak


def staged_form(x: Value, shape: Shape | None = None) -> tuple[Shape, DType]:
    """The shape and dtype of the staged array for `x`, or for its elements in another `shape`."""
    shape = x.shape if shape is None else shape
    return ((*shape, 2), PART_DTYPES[x.dtype]) if is_pair(x) else (shape, x.dtype)


def constant(builder: Builder, array: Any) -> Staged:
    if (array := np.asarray(array)).dtype in PART_DTYPES:
        array = np.stack([array.real, array.imag], -1)
    return Staged(builder, builder.constant(array))


class Pair:
    """Within a step it is its two parts."""

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    @classmethod
    def unpacked(cls, x: Staged) -> Pair:
        """The parts that `x` was packed from, if it was, so that a chain of steps packs only its end."""
        known = x.node.block.known
        return cls(*(x.wrap(known[i, x.node]) if (i, x.node) in known else get(x, ..., i) for i in (0, 1)))

    @classmethod
    def of(cls, like: Staged, x: Any, dtype: DType) -> Pair:
        """A pair, a real array or a number, with parts of `dtype`."""
        if isinstance(x, Staged):
            return cls(x.astype(dtype), x.full(x.shape, 0, dtype))
        return cls(like.lift(x.real, dtype), like.lift(x.imag, dtype))

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, 1j)

    def packed(self, shape: Shape) -> Staged:
        parts = [x.broadcast_to(shape) for x in (self.real, self.imag)]
        x = updated(self.real.empty((*shape, 2)), [((..., i), part) for i, part in enumerate(parts)])
        x.node.block.known |= {(i, x.node): part.node for i, part in enumerate(parts)}
        return x

    def __mul__(self, other: Pair) -> Pair:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(a * c - b * d, a * d + b * c)

    def finite(self) -> Pair:
        """Leave the call to the interpreter unless both parts are finite."""
        flags: Any = np.isfinite(self.real) & np.isfinite(self.imag)
        flags.require()
        return self
