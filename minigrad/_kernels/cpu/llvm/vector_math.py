"""`exp`, `log` and the rest as LLVM functions, by running the kernels' own formulas on registers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from minigrad._kernels.cpu.llvm.code import BOOL, Code, Register, literal, type_of
from minigrad._kernels.cpu.llvm.scalars import compute, convert
from minigrad._kernels.cpu.runtime import vocabulary


def _apply(kind: str, *operands: Any) -> Vector:
    like = next(x for x in operands[kind == "where" :] if isinstance(x, Vector))
    dtype, lanes = like.register.dtype, like.register.lanes
    registers = [x.register if isinstance(x, Vector) else literal(x, dtype, lanes) for x in operands]
    return Vector(like.code, compute(like.code, kind, dtype, *registers))


def _operator(kind: str, swapped: bool = False) -> Any:
    return lambda a, b: _apply(kind, b, a) if swapped else _apply(kind, a, b)


class Vector:
    def __init__(self, code: Code, register: Register) -> None:
        self.code, self.register = code, register

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __and__, __or__ = _operator("equal"), _operator("bitwise_and"), _operator("bitwise_or")

    def full(self, value: float) -> Vector:
        return Vector(self.code, literal(value, self.register.dtype, self.register.lanes))

    def as_kind(self, kind: str, instruction: str = "bitcast") -> Vector:
        dtype = np.dtype(f"{kind}{self.register.dtype.itemsize}")
        return Vector(self.code, convert(self.code, instruction, self.register, dtype))


def _split(x: Vector) -> tuple[Vector, Vector]:
    places, lowest = (23, 0x3F3504F3) if x.register.dtype.itemsize == 4 else (52, 0x3FE6A09E667F3BCD)
    n = _apply("right_shift", x.as_kind("i") - lowest, places)
    return (x.as_kind("i") - _apply("left_shift", n, places)).as_kind("f"), n.as_kind("f", "sitofp")


_PRIMITIVES: dict[str, Any] = {
    **{
        name: functools.partial(_apply, name.lstrip("_"))
        for name in ("where", "fma", "floor", "absolute", "negative", "_copysign", "_exact_sin", "_exact_cos")
    },
    "full": Vector.full,
    "itemsize": lambda x: x.register.dtype.itemsize,
    "shift_bits": lambda x, places: _apply("left_shift", x.as_kind("i"), places).as_kind("f"),
    "_split": _split,
}


def _retarget(function: Any, primitives: dict[str, Any]) -> Callable[..., Vector]:
    """`function`, and those that it calls, with `primitives` in place of Numba's intrinsics."""
    names = function.__code__.co_names

    def ours(name: str, found: Any) -> Any:
        if name in primitives:
            return primitives[name]
        if isinstance(found, ModuleType) and found.__name__.startswith("minigrad"):
            return SimpleNamespace(**{n: ours(n, x) for n, x in vars(found).items() if n in names})
        if isinstance(found, FunctionType):
            return lambda *args: _retarget(found, primitives)(*args)
        return found

    scope = {name: ours(name, found) for name, found in function.__globals__.items() if name in names}
    return FunctionType(function.__code__, scope)


@functools.cache
def definition(name: str) -> str:
    """The function that `scalars.compute` calls by this name."""
    _, kind, element, width = name.split(".")
    dtype, lanes, formula = np.dtype(element), int(width), getattr(vocabulary, kind)
    x, code, rare = Register("%x", dtype, lanes), Code(), list[Vector]()
    result = _retarget(formula, _PRIMITIVES | {"_any": rare.append})(Vector(code, x)).register
    header, slow = f"internal {result.type} @{name}", ""
    if rare:  # the formula has a slower branch, for when any lane needs it
        mask, bits = rare[0].register, f"i{lanes}"
        code.write(f"%bits = bitcast {mask} to {bits}", f"%any = icmp ne {bits} %bits, 0")
        code.write(f"br {type_of(BOOL)} %any, label %slow, label %quick", "slow:")
        code.write(f"%exact = call {result.type} @{name}.slow({x})", f"ret {result.type} %exact", "quick:")
        other = Code()
        exact = _retarget(formula, _PRIMITIVES | {"_any": lambda _: True})(Vector(other, x)).register
        slow = other.define(f"{header}.slow({x}) noinline cold nounwind", exact)
    # Beside the formula a call costs nothing, and it is compiled only once.
    return code.define(f"{header}({x}) noinline nounwind", result) + "\n" + slow
