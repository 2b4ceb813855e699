"""The few operations that every step is lowered to. Each gives a new array, laid out in C order.

kind        args                    detail
input                               its position
constant                            the array
number                              a NumPy scalar
iota                                (each element is its position)
empty
view        x                       a window on x
map         operands of one shape   what `scalars.compute` takes, or "copy"
lookup      x, offsets              a window on x, which the offsets move
reduce      x, or two for a "dot"   the ufunc, and how many of the last axes go
update      x, then the pieces'     for each piece a window, and whether it is added
            values and offsets
require     a flag                  (if it is false the interpreter runs instead, and may raise)
loop                                its body
carry       first value, next       (a loop's variable)
exit        a flag                  (the loop ends here if it is false)
branch      a flag                  the blocks for true and for false
result      loop, carry; or         (the value afterwards)
            branch, each side's
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import DType, Shape
from minigrad._compiler.native.windows import Window, compose, inverse, memory_order, whole
from minigrad._kernels.cpu.llvm.code import ELEMENTS

# These are not in memory.
VIRTUAL = ("view", "number", "iota")


class Unsupported(Exception):
    """A step is left to the interpreter."""


class Block:
    """Nodes in an order to compute them in: the whole program, a loop's body or one side of a branch."""

    def __init__(self, parent: Block | None = None, repeats: bool = False) -> None:
        self.parent, self.repeats = parent, repeats
        self.nodes: list[Node] = []
        self.known: dict[Hashable, Node] = {}


class Node:
    __slots__ = ("args", "block", "detail", "dtype", "kind", "shape", "size")

    def __init__(
        self, kind: str, args: Sequence[Node], shape: Shape, dtype: DType, detail: Any, block: Block
    ) -> None:
        self.kind, self.args, self.detail, self.block = kind, tuple(args), detail, block
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        if dtype not in ELEMENTS or not self.size:
            raise Unsupported
        block.nodes.append(self)

    @property
    def source(self) -> tuple[Node, Window]:
        """What this node shows, and which part of it."""
        return (self.args[0], self.detail) if self.kind == "view" else (self, whole(self.shape))


class Builder:
    """Makes equal nodes once, and outside the loops that they do not depend on."""

    def __init__(self) -> None:
        self.root = self.block = Block()

    @contextlib.contextmanager
    def inside(self, *, repeats: bool) -> Iterator[Block]:
        outer = self.block
        self.block = Block(outer, repeats)
        try:
            yield self.block
        finally:
            self.block = outer

    def new(self, kind: str, args: Sequence[Node], shape: Shape, dtype: DType, detail: Any = None) -> Node:
        """A node of its own, right here."""
        return Node(kind, args, shape, dtype, detail, self.block)

    def node(self, kind: str, args: Sequence[Node], shape: Shape, dtype: DType, detail: Any = None) -> Node:
        key, home = (kind, *args, shape, dtype, detail), self.block
        while home.parent and (home.repeats or kind in VIRTUAL) and all(x.block is not home for x in args):
            home = home.parent
        block: Block | None = home
        while block is not None:
            if (found := block.known.get(key)) is not None:
                return found
            block = block.parent
        found = home.known[key] = Node(kind, args, shape, dtype, detail, home)
        return found

    def constant(self, array: Any) -> Node:
        array = np.asarray(array, order="C")
        content, shape = array.tobytes(), array.shape
        if shape and array.size and content == content[: array.itemsize] * array.size:
            return self.view(self.constant(array.flat[0]), Window(shape, (0,) * len(shape)))
        if (found := self.root.known.get(key := (content, shape, array.dtype))) is None:
            kind, detail = ("constant", array) if shape else ("number", array[()])
            found = self.root.known[key] = Node(kind, (), shape, array.dtype, detail, self.root)
        return found

    def view(self, x: Node, window: Window) -> Node:
        if x.kind == "view":
            if (direct := compose(window, x.detail)) is None:
                return self.view(self.copy(x), window)
            x, window = x.args[0], direct
        if window.shape == x.shape and window.covers(x.size):
            return x
        return self.node("view", (x,), window.shape, x.dtype, window)

    def copy(self, x: Node) -> Node:
        return self.node("map", (x,), x.shape, x.dtype, "copy")

    def stored(self, x: Node) -> Node:
        """A node that can be in memory, with the elements of `x` in their order."""
        base, window = x.source
        if base.kind not in VIRTUAL and window.covers(base.size):
            return base
        return self.new("map", (x,), x.shape, x.dtype, "copy")

    def map(self, kind: str, dtype: DType, args: Sequence[Node]) -> Node:
        """Along an axis where every operand repeats, the result is computed once."""
        shape, windows = args[0].shape, [x.source[1] for x in args]
        needed = tuple([n if any(w.strides[axis] for w in windows) else 1 for axis, n in enumerate(shape)])
        order = memory_order(needed, windows)
        inner = Window.of(needed, whole(shape).strides).transposed(order)
        if inner != whole(shape):
            args = [self.view(x, inner) for x in args]
        found = self.node("map", [self.packed(x, -1) for x in args], inner.shape, dtype, kind)
        return self.view(found, whole(inner.shape).transposed(inverse(order))._replace(shape=shape))

    def packed(self, x: Node, axis: int) -> Node:
        """An operand that is read many times over is first copied, if its vectors along `axis` lie apart."""
        base, window = x.source
        if x.size < 64 or x.shape[axis] < 4 or abs(window.strides[axis]) <= 1 or base.kind in VIRTUAL:
            return x
        order = sorted(range(len(x.shape)), key=lambda i: i == axis % len(x.shape))
        sizes = [n if stride else 1 for n, stride in zip(x.shape, window.strides, strict=True)]
        distinct = Window.of(sizes, window.strides, window.offset).transposed(order)
        if 8 * distinct.size > x.size and not (self.block.repeats and base.block is not self.block):
            return x
        spread = whole(distinct.shape).transposed(inverse(order))._replace(shape=x.shape)
        return self.view(self.copy(self.view(base, distinct)), spread)
