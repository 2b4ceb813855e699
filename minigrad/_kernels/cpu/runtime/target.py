"""The vector registers of the CPU that kernels are compiled for, and the sizes that follow from them."""

from __future__ import annotations

import os
import platform
from typing import NamedTuple

from llvmlite import binding as llvm


def _host() -> tuple[str, str]:
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list every processor's features
        return llvm.get_host_cpu_name(), ""


# LLVM's name and features. A variable such as "haswell,+avx,+avx2,+fma" overrides the host's.
CPU = tuple(os.environ["MINIGRAD_CPU"].partition(",")[::2]) if os.environ.get("MINIGRAD_CPU") else _host()


class Registers(NamedTuple):
    size: int  # in bytes
    number: int

    @property
    def per_vector(self) -> int:
        """A kernel's vector spans several registers, which gives the CPU independent work to overlap."""
        return 4 if self.size == 16 and self.number >= 32 else 2

    @property
    def vector_bytes(self) -> int:
        return self.size * self.per_vector

    @property
    def tile_rows(self) -> int:
        """How many vectors of sums fit beside the operands. Each needs an address register too, hence 8."""
        return min(8, (self.number - 2) // self.per_vector - 1)


def detect(features: str, machine: str) -> Registers:
    """The registers that LLVM's comma-separated `features` describe."""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return Registers(64, 32)
    if "+avx" in enabled:
        return Registers(32, 16)
    return Registers(16, 32 if machine.lower() in ("aarch64", "arm64") else 16)


REGISTERS = detect(CPU[1], platform.machine())
