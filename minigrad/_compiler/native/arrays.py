"""A stand-in for an array, which turns NumPy code into nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minigrad._base.dtypes import FLOAT32, FLOAT64, DType, Shape
from minigrad._base.summation import LONGEST
from minigrad._compiler.identities import kind_of
from minigrad._compiler.native import ufuncs
from minigrad._compiler.native.nodes import Builder, Node, Unsupported
from minigrad._compiler.native.windows import Window, memory_order, whole
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX


class Staged(NDArrayOperatorsMixin):
    """If it is `weak`, it stands for one of Python's numbers, and is promoted as they are."""

    __slots__ = ("builder", "dtype", "node", "shape", "weak")

    def __init__(self, builder: Builder, node: Node, weak: bool = False) -> None:
        self.builder, self.node, self.weak = builder, node, weak
        self.shape, self.dtype = node.shape, node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    def __bool__(self) -> bool:
        raise Unsupported

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported

    def wrap(self, node: Node) -> Staged:
        return Staged(self.builder, node)

    def lift(self, x: Any, dtype: Any = None) -> Staged:
        """`x`, which may be a number or a NumPy array, as a staged array of the same program."""
        if isinstance(x, Staged):
            return x if dtype is None else x.astype(dtype)
        return self.wrap(self.builder.constant(np.asarray(x, dtype)))

    def full(self, shape: Shape, value: Any, dtype: Any = None) -> Staged:
        return self.lift(value, self.dtype if dtype is None else dtype).broadcast_to(shape)

    def empty(self, shape: Shape) -> Staged:
        return self.wrap(self.builder.new("empty", (), shape, self.dtype))

    def arange(self, n: int) -> Staged:
        return self.wrap(self.builder.node("iota", (), (n,), INDEX))

    def indices(self, axis: int) -> Staged:
        """Each element's index along `axis`."""
        strides = [int(i == axis % self.ndim) for i in range(self.ndim)]
        return self.arange(self.shape[axis]).view(Window.of(self.shape, strides))

    @property
    def number(self) -> Any:
        """The value of every element, or None unless that is one known number."""
        base = self.node.source[0]
        return base.detail if base.kind == "number" else None

    @property
    def is_known(self) -> bool:
        return self.node.source[0].kind in ("number", "constant")

    @property
    def known(self) -> Any:
        """The array, if it `is_known`."""
        base, window = self.node.source
        flat = np.reshape(base.detail, -1)[window.offset :]
        strides = [stride * flat.itemsize for stride in window.strides]
        return np.lib.stride_tricks.as_strided(flat, window.shape, strides, writeable=False)

    # Views

    def view(self, window: Window) -> Staged:
        return self.wrap(self.builder.view(self.node, window))

    def reshape(self, shape: Sequence[int]) -> Staged:
        return self.view(whole(tuple(shape)))

    def transpose(self, axes: Sequence[int]) -> Staged:
        return self.view(whole(self.shape).transposed(axes))

    @property
    def mT(self) -> Staged:
        return self.transpose([*range(self.ndim - 2), -1, -2])

    def broadcast_to(self, shape: Shape) -> Staged:
        if shape == self.shape:
            return self
        return self.view(Window(shape, ((0,) * len(shape) + whole(self.shape).strides)[self.ndim :]))

    def diagonal(self, offset: int = 0) -> Staged:
        """Of the last two axes."""
        *batch, rows, columns = self.shape
        n = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
        strides = (*whole(self.shape).strides[:-2], columns + 1)
        return self.view(Window.of((*batch, n), strides, offset if offset > 0 else -offset * columns))

    def copy(self) -> Staged:
        return self.wrap(self.builder.copy(self.node))

    # Element by element

    def map(self, kind: str, *others: Any, dtype: DType | None = None) -> Staged:
        """What `scalars.compute` makes of this array and the `others`. Numbers take this one's dtype."""
        args = [self, *(x if isinstance(x, Staged) else self.lift(x, self.dtype) for x in others)]
        shape = self.shape
        if any(x.shape != shape for x in args):
            shape = np.broadcast_shapes(*[x.shape for x in args])
        nodes = [x.broadcast_to(shape).node for x in args]
        return self.wrap(self.builder.map(kind, self.dtype if dtype is None else dtype, nodes))

    def astype(self, dtype: Any) -> Staged:
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self.wrap(self.node) if self.weak else self
        if self.weak and dtype.kind in "iu":  # NumPy refuses a Python int that does not fit
            limits, value = np.iinfo(dtype), self.wrap(self.node)
            ((value >= limits.min) & (value <= min(limits.max, 2**63 - 1))).require()
        if self.number is not None:
            return self.full(self.shape, self.number.astype(dtype), dtype)
        return self.map("cast", dtype=dtype)

    def where(self, x: Any, y: Any) -> Staged:
        examples = (z.dtype.type(0).item() if getattr(z, "weak", False) else z for z in (x, y))
        dtype = np.result_type(*(getattr(z, "dtype", z) for z in examples))
        flags, x, y = self.astype(BOOL), self.lift(x, dtype), self.lift(y, dtype)
        if flags.number is None and x.node is not y.node:
            return flags.map("where", x, y, dtype=dtype)
        chosen: Staged = x if flags.number else y
        return chosen.broadcast_to(np.broadcast_shapes(self.shape, x.shape, y.shape))

    def apply(self, name: str, dtypes: Sequence[DType], operands: Sequence[Any]) -> Staged:
        """The ufunc `name`, in its loop for the `dtypes` of the operands and then the result."""
        args = [self.lift(x, dtype) for x, dtype in zip(operands, dtypes, strict=False)]
        shape = args[0].shape
        if args[-1].shape != shape:
            shape = np.broadcast_shapes(shape, args[-1].shape)
        if all(x.number is not None for x in args) and hasattr(np, name):
            return self.full(shape, getattr(np, name)(*(x.number for x in args)), dtypes[-1])
        return self.lift(ufuncs.lower(name, *args), dtypes[-1]).broadcast_to(shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1:
            raise Unsupported
        return self.apply(ufunc.__name__, ufunc.resolve_dtypes((*map(kind_of, operands), None)), operands)

    # Reductions

    def reduce(self, name: str, axis: int | Shape | None = None, keepdims: bool = False) -> Staged:
        """With the ufunc "add", "multiply", "maximum" or "minimum", in this dtype."""
        named = range(self.ndim) if axis is None else [i % self.ndim for i in np.atleast_1d(axis).astype(int)]
        kept = [i for i in range(self.ndim) if i not in named]
        count = math.prod([self.shape[i] for i in named])
        if name == "add" and self.dtype == FLOAT32 and count > LONGEST:
            return self.astype(FLOAT64).reduce(name, axis, keepdims).astype(FLOAT32)
        order = memory_order(self.shape, [self.node.source[1]])
        outer = [i for i in order if i in kept]
        x = self.transpose([*outer, *(i for i in order if i in named)])
        if count > 1:
            x = self.wrap(
                self.builder.node("reduce", (x.node,), x.shape[: len(kept)], x.dtype, (name, len(named)))
            )
        elif name == "add" and self.dtype.kind == "f":
            x = x + 0  # a sum starts from 0, so is never -0
        x = x.reshape(x.shape[: len(kept)]).transpose([outer.index(i) for i in kept])
        return x.reshape([n if i in kept else 1 for i, n in enumerate(self.shape)]) if keepdims else x

    def sum(self, axis: int | Shape | None = None, keepdims: bool = False) -> Staged:
        return self.reduce("add", axis, keepdims)

    def dot(self, other: Staged) -> Staged:
        """The sum of products along the last axis, of two arrays of one dtype."""
        shape = np.broadcast_shapes(self.shape, other.shape)
        if shape[-1] == 1:  # a kernel drops such an axis, and would have nothing to reduce
            product: Staged = self * other + self.dtype.type(0)
            return product.reshape(shape[:-1])
        axis = max([i for i, n in enumerate(shape[:-1]) if n > 1], default=-1)
        args = [x.broadcast_to(shape).node for x in (self, other)]
        args = [self.builder.packed(x, axis) for x in args] if axis >= 0 else args
        return self.wrap(self.builder.node("reduce", args, shape[:-1], self.dtype, ("dot", 1)))

    def require(self) -> None:
        """Leave the call to the interpreter unless all of these flags are true."""
        if self.is_known and not self.known.all():
            raise Unsupported
        if not self.is_known:
            self.builder.node("require", (self.builder.stored(self.reduce("minimum").node),), (), BOOL)
