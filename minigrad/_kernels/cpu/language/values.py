"""What a kernel's variable can hold. Whatever is known while translating stays a plain Python object."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT64, DType
from minigrad._kernels.cpu.llvm.code import BOOL, BYTE, INDEX, Code, Register, literal, type_of
from minigrad._kernels.cpu.llvm.scalars import compute

NUMBERS = (int, float, np.number, np.bool_)


class Mismatch(TypeError):
    """Values that no one variable could hold."""


@dataclass(frozen=True)
class Pointer:
    """It points to numbers of `dtype`, in vectors of `lanes`. With a `depth`, it points to such pointers."""

    register: Register
    dtype: DType
    lanes: int = 1
    depth: int = 0

    @property
    def element(self) -> str:
        return "ptr" if self.depth else type_of(BYTE if self.dtype == BOOL else self.dtype, self.lanes)

    def advance(self, code: Code, steps: Any, element: str = "") -> Pointer:
        text = f"getelementptr {element or self.element}, {self.register}, {cast(code, steps, INDEX)}"
        return dataclasses.replace(self, register=code.read(text, None))

    def load(self, code: Code) -> Register | Pointer:
        if self.depth:
            return Pointer(
                code.read(f"load ptr, {self.register}", None), self.dtype, self.lanes, self.depth - 1
            )
        return code.load(self.register, self.dtype, self.lanes, changes=True)

    def store(self, code: Code, x: Any) -> None:
        if self.depth:
            code.write(f"store {x.register}, {self.register}")
        else:
            code.store(self.register, cast(code, x, self.dtype, self.lanes))


@dataclass(frozen=True)
class Strided:
    """A NumPy array. Its strides count bytes."""

    data: Pointer
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize


def is_constant(x: Any) -> bool:
    return all(map(is_constant, x)) if type(x) is tuple else not isinstance(x, (Register, Pointer, Strided))


def dtype_of(x: Any) -> DType:
    """Python's numbers are 64 bits wide."""
    if isinstance(x, (Register, np.generic)):
        return x.dtype
    if not isinstance(x, NUMBERS):
        raise Mismatch(f"needs a number, got {type(x).__name__}")
    return BOOL if isinstance(x, bool) else INDEX if isinstance(x, int) else FLOAT64


def cast(code: Code, x: Any, dtype: DType, lanes: int = 0) -> Register:
    """A scalar fills `lanes`."""
    if isinstance(x, Register):
        return code.splat(x if x.dtype == dtype else compute(code, "cast", dtype, x), lanes or x.lanes)
    dtype_of(x)
    return literal(bool(x) if dtype == BOOL else x, dtype, lanes or 1)


@functools.cache
def _promoted(*dtypes: DType) -> DType:
    dtype = np.result_type(*dtypes)
    return INDEX if dtype.kind == "f" and all(x.kind != "f" for x in dtypes) else dtype


def common(values: Sequence[Any]) -> tuple[DType, int]:
    """The dtype and lanes that hold all of `values`. Beside a vector, a scalar takes its type."""
    vectors = [x for x in values if isinstance(x, Register) and x.lanes > 1]
    if any(x.lanes != vectors[0].lanes for x in vectors):
        raise Mismatch("the vectors differ in length")
    return _promoted(*map(dtype_of, vectors or values)), vectors[0].lanes if vectors else 1


def combine(function: Callable[[Sequence[Any]], Any], values: Sequence[Any]) -> Any:
    """For values of one structure, the like with `function` of each set of numbers or registers."""
    first = values[0]
    if isinstance(first, (Register, *NUMBERS)):
        return function(values)
    if any(type(x) is not type(first) for x in values):
        raise Mismatch("the types differ")
    if isinstance(first, Pointer):
        if any((x.dtype, x.lanes, x.depth) != (first.dtype, first.lanes, first.depth) for x in values):
            raise Mismatch("the pointers' types differ")
        return dataclasses.replace(first, register=function([x.register for x in values]))
    if isinstance(first, Strided):
        return Strided(*combine(function, [(x.data, x.shape, x.strides) for x in values]))
    if type(first) is tuple:
        if any(len(x) != len(first) for x in values):
            raise Mismatch("the tuples differ in length")
        return tuple([combine(function, each) for each in zip(*values, strict=True)])
    if any(x != first for x in values):
        raise Mismatch("the constants differ")
    return first


def register_for(values: Sequence[Any]) -> Register:
    """A nameless register that could hold any of `values`."""
    first = values[0]
    return (
        Register("") if isinstance(first, Register) and first.dtype is None else Register("", *common(values))
    )


def type_for(*values: Any) -> Any:
    """The type of a variable that holds all of `values`, as a value with nameless registers."""
    return combine(register_for, values)
