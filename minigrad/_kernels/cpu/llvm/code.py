"""The body of one LLVM function, with explicit vectors."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import DType

BOOL, BYTE, INDEX = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
ELEMENTS: dict[Any, str] = {
    BOOL: "i1",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def type_of(dtype: DType | None, lanes: int = 1) -> str:
    element = "ptr" if dtype is None else ELEMENTS[dtype]
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Register(NamedTuple):
    """A scalar, a vector, or with no dtype a pointer. It prints with its type, as an argument does."""

    name: str
    dtype: Any = None
    lanes: int = 1
    depth: int = 0  # how many of the open loops it may change in

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(value: float, dtype: DType = INDEX, lanes: int = 1) -> Register:
    """One of our own numbers. Users' numbers are loaded from memory."""
    text = "0x" + struct.pack(">d", dtype.type(value)).hex() if dtype.kind == "f" else str(int(value))
    if lanes > 1:
        text = "<" + ", ".join([f"{ELEMENTS[dtype]} {text}"] * lanes) + ">"
    return Register(text, dtype, lanes)


class _Level:
    """The code so far of one open loop, or of the function."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.lines: list[str] = []
        self.known: dict[str, Register] = {}


class Code:
    """A pure instruction is written once, in the outermost loop that has its operands."""

    def __init__(self) -> None:
        self.levels = [_Level("entry")]
        self.names = map("v{}".format, itertools.count())

    def emit(self, text: str, dtype: DType | None, lanes: int, *operands: Register) -> Register:
        depth = max([x.depth for x in operands], default=0)
        level = self.levels[depth]
        if (result := level.known.get(text)) is None:
            result = level.known[text] = Register(f"%{next(self.names)}", dtype, lanes, depth)
            level.lines.append(f"{result.name} = {text}")
        return result

    def read(self, text: str, dtype: DType | None, lanes: int = 1) -> Register:
        """An instruction that has to stay where it is."""
        result = Register(f"%{next(self.names)}", dtype, lanes, len(self.levels) - 1)
        self.write(f"{result.name} = {text}")
        return result

    def write(self, *lines: str) -> None:
        self.levels[-1].lines += lines

    def loop(
        self,
        start: int | Register,
        stop: int | Register,
        step: int,
        body: Callable[[Register, list[Register]], Sequence[Register] | None],
        carried: Sequence[Register] = (),
    ) -> list[Register]:
        """`carried = body(i, carried)` for `i` in a range, which must not be empty."""
        outer, inner, depth = self.levels[-1], _Level(next(self.names)), len(self.levels)
        head, after = inner.label, next(self.names)
        first = [literal(start) if isinstance(start, int) else start, *carried]
        index, *current = phis = [x._replace(name=f"%{next(self.names)}", depth=depth) for x in first]
        self.levels.append(inner)
        results = body(index, current) or []
        following = self.read(f"add nsw {index}, {step}", INDEX)
        more = self.read(f"icmp slt {following}, {stop if isinstance(stop, int) else stop.name}", BOOL)
        self.levels.pop()
        self.write(f"br label %{head}", f"{head}:")
        for phi, before, last in zip(phis, first, (following, *results), strict=True):
            self.write(
                f"{phi.name} = phi {phi.type} [{before.name}, %{outer.label}], [{last.name}, %{inner.label}]"
            )
        self.write(*inner.lines, f"br {more}, label %{head}, label %{after}", f"{after}:")
        outer.label = after
        return [x._replace(depth=depth - 1) for x in results]

    def when(self, condition: Register, body: Callable[[], object]) -> None:
        """Run `body` if `condition` holds. Its pure instructions may still move out, loads included."""
        outer, inner, after = self.levels[-1], _Level(next(self.names)), next(self.names)
        head = inner.label
        self.levels.append(inner)
        body()
        self.levels.pop()
        self.write(f"br {condition}, label %{head}, label %{after}", f"{head}:")
        self.write(*inner.lines, f"br label %{after}", f"{after}:")
        outer.label = after

    def define(self, header: str, result: Register | None = None) -> str:
        return "\n".join(
            [f"define {header} {{", "entry:", *self.levels[0].lines, f"ret {result or 'void'}", "}"]
        )

    # Lanes

    def shuffle(self, x: Register, order: Iterable[int]) -> Register:
        """The lanes of `x` that `order` names."""
        order = list(order)
        if order == list(range(x.lanes)):
            return x
        if x.lanes == 1:
            return self.splat(x, len(order))
        if len(order) == 1:
            return self.emit(f"extractelement {x}, i32 {order[0]}", x.dtype, 1, x)
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        return self.emit(f"shufflevector {x}, {x.type} poison, {mask}", x.dtype, len(order), x)

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        kind = type_of(x.dtype, lanes)
        first = self.emit(f"insertelement {kind} poison, {x}, i32 0", x.dtype, lanes, x)
        text = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.emit(text, x.dtype, lanes, x)

    def split(self, x: Register) -> list[Register]:
        return [self.shuffle(x, [lane]) for lane in range(x.lanes)]

    def join(self, scalars: Sequence[Register]) -> Register:
        if len(scalars) == 1:
            return scalars[0]
        vector = Register("poison", scalars[0].dtype, len(scalars))
        for lane, x in enumerate(scalars):
            vector = self.emit(f"insertelement {vector}, {x}, i32 {lane}", x.dtype, len(scalars), vector, x)
        return vector

    # Memory, where offsets and strides count elements

    def advance(self, pointer: Register, dtype: DType, offset: int | Register) -> Register:
        if not offset:
            return pointer
        offset = literal(offset) if isinstance(offset, int) else offset
        text = f"getelementptr {'i8' if dtype == BOOL else ELEMENTS[dtype]}, {pointer}, {offset}"
        return self.emit(text, None, 1, pointer, offset)

    def load(
        self, pointer: Register, dtype: DType, lanes: int = 1, stride: int = 1, *, changes: bool = False
    ) -> Register:
        """A scalar if `stride` is 0. Memory that the function `changes` is read afresh."""
        if dtype == BOOL:
            stored = self.load(pointer, BYTE, lanes, stride, changes=changes)
            return self.emit(f"icmp ne {stored}, zeroinitializer", BOOL, stored.lanes, stored)
        if stride == 0 or lanes == 1 or stride == 1:
            lanes = lanes if stride else 1
            text = f"load {type_of(dtype, lanes)}, {pointer}, align {dtype.itemsize}"
            return self.read(text, dtype, lanes) if changes else self.emit(text, dtype, lanes, pointer)
        if stride == -1:
            backwards = self.load(self.advance(pointer, dtype, 1 - lanes), dtype, lanes, changes=changes)
            return self.shuffle(backwards, reversed(range(lanes)))
        places = [self.advance(pointer, dtype, lane * stride) for lane in range(lanes)]
        return self.join([self.load(place, dtype, changes=changes) for place in places])

    def store(self, pointer: Register, x: Register, stride: int = 1) -> None:
        if x.dtype == BOOL:
            x = self.emit(f"zext {x} to {type_of(BYTE, x.lanes)}", BYTE, x.lanes, x)
        if x.lanes == 1 or stride == 1:
            self.write(f"store {x}, {pointer}, align {x.dtype.itemsize}")
        else:
            for lane, scalar in enumerate(self.split(x)):
                self.store(self.advance(pointer, x.dtype, lane * stride), scalar)
