"""Instructions that multiply the narrow numbers in each 32-bit lane, and add the products to that lane's sum.

One is used if the processor's flags list it, and if it agrees with the portable kernel on first use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._base.warn_once import warn_once
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.llvm import target
from minigrad._kernels.cpu.runtime.simd import Vector, fma, zeros


class Instruction(NamedTuple):
    name: str
    feature: str
    intrinsic: str  # with none, plain arithmetic stands in for it, which tests can run anywhere
    lanes: int
    operands: str  # their dtype's name
    unsigned: bool = False  # whether the first operand is
    element: str = "i32"  # of the intrinsic's operands

    @property
    def zero(self) -> Vector:
        return zeros(np.int32 if self.operands == "int8" else np.float32, self.lanes)


INSTRUCTIONS = (
    Instruction("vpdpbusd", "avx512vnni", "x86.avx512.vpdpbusd.512", 16, "int8", True),
    Instruction("vpdpbusd", "avxvnni", "x86.avx512.vpdpbusd.256", 8, "int8", True),
    Instruction("sdot", "dotprod", "aarch64.neon.sdot.v4i32.v16i8", 4, "int8", element="i8"),
    Instruction("vdpbf16ps", "avx512bf16", "x86.avx512bf16.dpbf16ps.512", 16, "bfloat16", element="bfloat"),
    Instruction("bfdot", "bf16", "aarch64.neon.bfdot.v4f32.v8bf16", 4, "bfloat16", element="bfloat"),
)


@intrinsic
def _call(code: Blocks, instruction: Instruction, sums: Vector, *operands: Vector) -> Vector:
    kind = f"<{sums.lanes * {'i32': 1, 'bfloat': 2, 'i8': 4}[instruction.element]} x {instruction.element}>"
    a, b = (f"{kind} {code.read(f'bitcast {x} to {kind}', None).name}" for x in operands)
    return code.read(
        f"call {sums.type} @llvm.{instruction.intrinsic}({sums}, {a}, {b})", sums.dtype, sums.lanes
    )


@inline
def dot(instruction: Instruction, sums: Vector, a: Vector, b: Vector) -> Vector:
    """The operands are int32 vectors, of four bytes or two bfloat16 to a lane."""
    if instruction.intrinsic:
        return _call(instruction, sums, a, b)
    if instruction.operands == "bfloat16":
        sums = fma((a >> 16 << 16).view(np.float32), (b >> 16 << 16).view(np.float32), sums)
        return fma((a << 16).view(np.float32), (b << 16).view(np.float32), sums)
    for shift in range(0, 32, 8):
        sums += (a << shift >> 24 & (255 if instruction.unsigned else -1)) * (b << shift >> 24)
    return sums


@functools.cache
def choose(
    dtype: np.dtype, multiply: Callable[[Array, Array, Instruction | None], Array]
) -> Instruction | None:
    """The instruction for weights of `dtype`, if it gives the right `multiply(x, weight, instruction)`."""
    found = next((x for x in INSTRUCTIONS if x.operands == dtype.name and target.has(x.feature)), None)
    if found is None:
        return None
    rng = np.random.default_rng(0)
    weight = rng.integers(-128, 128, (11, 150)).astype(dtype)
    x = rng.standard_normal((1, 150)).astype(np.float32 if found.operands == "int8" else dtype)
    if np.allclose(multiply(x, weight, found), multiply(x, weight, None), rtol=0, atol=0.01):
        return found
    warn_once(f"minigrad is doing without {found.name}, which gave a wrong result", RuntimeWarning)
    return None
