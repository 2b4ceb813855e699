"""Loops and vector arithmetic, written as Python that emits LLVM's text as it runs.

    for i, count in vectors(size, lanes):                # a loop in the machine code, and then its tail
        (y + i).store((x + i).load(count) * 2, count)

Operators on a `Value` and the loops of this module become instructions. Python's own `for` and `if` run
while the text is written, so they unroll and specialize.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import DType
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX, literal, type_of
from minigrad._kernels.cpu.runtime.target import REGISTERS

INT32 = np.dtype(np.int32)


class _Function:
    def __init__(self) -> None:
        self.stack: list[str] = []
        self.lines: list[str] = []
        self.names = map("v{}".format, itertools.count())


_open: list[_Function] = []  # guarded by `dispatch.loading`


def write_function(header: str, body: Callable[[], object]) -> str:
    """The definition of a function that runs what `body` emits, and returns 0."""
    _open.append(function := _Function())
    try:
        body()
    finally:
        _open.pop()
    return "\n".join([f"define i64 {header} nounwind {{", *function.stack, *function.lines, "ret i64 0", "}"])


def write(*lines: str) -> None:
    _open[-1].lines += lines


def _assign(text: str) -> str:
    name = f"%{next(_open[-1].names)}"
    write(f"{name} = {text}")
    return name


def _binary(integer: str, real: str, *, swap: bool = False) -> Callable[[Value, Number], Value]:
    def method(self: Value, other: Number) -> Value:
        a, b = _alike(other, self) if swap else _alike(self, other)
        instruction = real if a.dtype.kind == "f" else integer
        return Value(_assign(f"{instruction} {a}, {b.name}"), BOOL if "cmp" in integer else a.dtype, a.lanes)

    return method


class Value:
    """A scalar or a vector. `//` and `%` round towards zero."""

    def __init__(self, name: str, dtype: DType = INDEX, lanes: int = 1) -> None:
        self.name, self.dtype, self.lanes, self.type = name, dtype, lanes, type_of(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs; use `when` or `where`")

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swap=True)
    __floordiv__, __mod__, __truediv__ = _binary("sdiv", ""), _binary("srem", ""), _binary("", "fdiv")
    __and__, __or__ = _binary("and", ""), _binary("or", "")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt"), _binary("icmp sle", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt"), _binary("icmp sge", "fcmp oge")
    equals, differs = _binary("icmp eq", "fcmp oeq"), _binary("icmp ne", "fcmp une")

    def splat(self, lanes: int) -> Value:
        return self if self.lanes == lanes else self.with_lane(0, self, lanes).shuffle([0] * lanes)

    def with_lane(self, lane: int, scalar: Value, lanes: int | None = None) -> Value:
        """This vector with one lane replaced, or else a new vector of `lanes` with only that one set."""
        vector = self if lanes is None else Value("poison", self.dtype, lanes)
        return Value(_assign(f"insertelement {vector}, {scalar}, i32 {lane}"), self.dtype, vector.lanes)

    def shuffle(self, order: Iterable[int], other: Value | None = None) -> Value:
        """The lanes that `order` names, counting on through `other`."""
        picks = [f"i32 {lane}" for lane in order]
        if len(picks) == 1:
            return Value(_assign(f"extractelement {self}, {picks[0]}"), self.dtype)
        second, mask = self if other is None else other, f"<{len(picks)} x i32> <{', '.join(picks)}>"
        return Value(_assign(f"shufflevector {self}, {second}, {mask}"), self.dtype, len(picks))

    def halves(self) -> tuple[Value, Value]:
        return self.shuffle(range(self.lanes // 2)), self.shuffle(range(self.lanes // 2, self.lanes))

    def total(self) -> Value:
        return self if self.lanes == 1 else Value.__add__(*self.halves()).total()

    def astype(self, dtype: DType) -> Value:
        """Between integers, which widen as unsigned, or from an integer to a float."""
        if dtype == self.dtype:
            return self
        wider = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        instruction = "sitofp" if dtype.kind == "f" else "zext" if wider else "trunc"
        return Value(_assign(f"{instruction} {self} to {type_of(dtype, self.lanes)}"), dtype, self.lanes)


Number: TypeAlias = Value | float
Index: TypeAlias = Value | int


def constant(value: Number, dtype: DType = INDEX, lanes: int = 1) -> Value:
    """One of our own numbers, unless `value` is a `Value` already."""
    if isinstance(value, Value):
        return value.splat(lanes)
    return Value(literal(value, dtype, lanes).name, dtype, lanes)


def iota(lanes: int, dtype: DType = INDEX) -> Value:
    return Value(f"<{', '.join(str(constant(lane, dtype)) for lane in range(lanes))}>", dtype, lanes)


def _alike(*numbers: Number) -> list[Value]:
    values = [x for x in numbers if isinstance(x, Value)] or [constant(0)]
    return [constant(x, values[0].dtype, max(value.lanes for value in values)) for x in numbers]


def _intrinsic(name: str) -> Callable[..., Value]:
    def function(*numbers: Number) -> Value:
        first, *_ = values = _alike(*numbers)
        call = f"call {first.type} @llvm.{name}.{_suffix(first)}({', '.join(map(str, values))})"
        return Value(_assign(call), first.dtype, first.lanes)

    return function


def _suffix(x: Value) -> str:
    return f"{f'v{x.lanes}' * (x.lanes > 1)}{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.itemsize}"


fma, sqrt, minimum, maximum = map(_intrinsic, ("fmuladd", "sqrt", "smin", "smax"))


def where(condition: Value, a: Any, b: Any) -> Any:
    """`a` or `b`, which are both numbers or both pointers."""
    if isinstance(a, Pointer):
        return Pointer(_assign(f"select {condition}, {a}, {b}"), a.dtype)
    a, b = _alike(a, b)
    return Value(_assign(f"select {condition}, {a}, {b}"), a.dtype, a.lanes)


class Pointer:
    """Offsets count elements. With a `count`, which is less than the lanes, only so many are touched."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def lanes(self) -> int:
        """How many elements fill a register."""
        return int(REGISTERS.size // self.dtype.itemsize)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.name, dtype)

    def follow(self, dtype: DType) -> Pointer:
        """The pointer that is stored here."""
        return Pointer(_assign(f"load ptr, {self}"), dtype)

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(
            _assign(f"getelementptr {type_of(self.dtype)}, {self}, {constant(offset)}"), self.dtype
        )

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load(None, 1)

    def __setitem__(self, offset: Index, value: Number) -> None:
        (self + offset).store(constant(value, self.dtype))

    def load(self, count: Value | None = None, lanes: int | None = None) -> Value:
        """A register, or else `lanes` elements. Those past `count` are zero."""
        zero, align = constant(0, self.dtype, lanes or self.lanes), self.dtype.itemsize
        if count is None:
            return Value(_assign(f"load {zero.type}, {self}, align {align}"), self.dtype, zero.lanes)
        arguments = f"{self}, i32 {align}, {_first_lanes(count, zero.lanes)}, {zero}"
        call = f"call {zero.type} @llvm.masked.load.{_suffix(zero)}.p0({arguments})"
        return Value(_assign(call), self.dtype, zero.lanes)

    def store(self, x: Value, count: Value | None = None) -> None:
        align, place = self.dtype.itemsize, self
        if count is None:
            write(f"store {x}, {self}, align {align}")
        elif REGISTERS.size == 64 and align >= 4:
            mask = _first_lanes(count, x.lanes)
            write(f"call void @llvm.masked.store.{_suffix(x)}.p0({x}, {self}, i32 {align}, {mask})")
        else:  # other processors' masked stores are slow or missing
            while x.lanes > 1:
                low, high = x.halves()
                with when(taken := (part := count & low.lanes) > 0):
                    place.store(low)
                place, x = place + part, where(taken, high, low)

    def prefetch(self) -> None:
        write(f"call void @llvm.prefetch.p0({self}, i32 0, i32 3, i32 1)")


def _first_lanes(count: Value, lanes: int) -> Value:
    return iota(lanes, INT32) < count.astype(INT32)


def scratch(dtype: DType, size: int) -> Pointer:
    """Room on the stack."""
    name = f"%{next(_open[-1].names)}"
    _open[-1].stack.append(f"{name} = alloca {type_of(dtype)}, i64 {size}, align 64")
    return Pointer(name, dtype)


class Variable:
    """A `value` that loops and branches may change. It ends up in a register."""

    def __init__(self, first: Number) -> None:
        (self._like,) = _alike(first)
        self._place = Pointer(f"%{next(_open[-1].names)}", self._like.dtype)
        _open[-1].stack.append(f"{self._place.name} = alloca {self._like.type}")
        self.value = self._like

    @property
    def value(self) -> Value:
        return self._place.load(None, self._like.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._place.store(value)


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    inside, after = next(_open[-1].names), next(_open[-1].names)
    write(f"br {condition}, label %{inside}, label %{after}", f"{inside}:")
    yield
    write(f"br label %{after}", f"{after}:")


def branches(condition: Value) -> Iterator[bool]:
    """Yield True and then False. The machine code runs the body for whichever `condition` is."""
    yes, no, after = (next(_open[-1].names) for _ in range(3))
    write(f"br {condition}, label %{yes}, label %{no}")
    for label in yes, no:
        write(f"{label}:")
        yield label == yes
        write(f"br label %{after}")
    write(f"{after}:")


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """As `range`, with a positive step."""
    counter, head, after = Variable(start), next(_open[-1].names), next(_open[-1].names)
    write(f"br {constant(start) < stop}, label %{head}, label %{after}", f"{head}:")
    yield (index := counter.value)
    counter.value = following = Value(_assign(f"add nsw {index}, {constant(step).name}"))
    write(f"br {following < stop}, label %{head}, label %{after}", f"{after}:")


def vectors(size: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """The start of each whole vector in `size` elements, and then that of the rest with its count."""
    for start in loop(0, whole := size & -lanes, lanes):
        yield start, None
    with when(whole < size):
        yield whole, size - whole
