"""The CPU that kernels are compiled for: its instructions, its vector registers and its caches."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding as llvm

_ARM = ("aarch64", "arm64")


def _sysctl(name: bytes) -> int:
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def arm_features(cpuinfo: str = "/proc/cpuinfo") -> list[str]:
    """Those that kernels ask about, which LLVM leaves out of its list for the host."""
    found = ["+neon"]
    with contextlib.suppress(OSError):
        lines = Path(cpuinfo).read_text().splitlines()
        cores = [line.split() for line in lines if line.startswith("Features")]
        flags = {"asimddp": "+dotprod", "bf16": "+bf16"}
        return found + [name for flag, name in flags.items() if cores and all(flag in x for x in cores)]
    return found + ["+dotprod"] * (sys.platform == "darwin" and _sysctl(b"hw.optional.arm.FEAT_DotProd"))


def _host() -> tuple[str, str]:
    features = []
    with contextlib.suppress(RuntimeError):  # LLVM cannot list every processor's features
        features.append(llvm.get_host_cpu_features().flatten())
    if llvm.get_process_triple().startswith(_ARM):
        features += arm_features()
    return llvm.get_host_cpu_name(), ",".join(filter(None, features))


# LLVM's name and features. A variable such as "haswell,+avx,+avx2,+fma" overrides the host's.
CPU = tuple(os.environ["MINIGRAD_CPU"].partition(",")[::2]) if os.environ.get("MINIGRAD_CPU") else _host()


def has(feature: str) -> bool:
    """Whether the CPU has one of LLVM's features."""
    return f"+{feature}" in CPU[1].split(",")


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
    return Registers(16, 32 if machine.lower() in _ARM else 16)


class Caches(NamedTuple):
    """The bytes of data that one thread can count on at each level. The defaults suit most processors."""

    first: int = 32 << 10
    second: int = 512 << 10


def _linux_caches(cpu: Path) -> dict[int, int]:
    sizes = {}
    for index in cpu.glob("cache/index*"):
        kind, level, size, users = (
            (index / x).read_text() for x in ("type", "level", "size", "shared_cpu_map")
        )
        if kind.strip() != "Instruction":
            # The threads of one core use its first cache in turns, but they divide the second.
            sharing = int(users.replace(",", ""), 16).bit_count() if int(level) > 1 else 1
            sizes[int(level)] = (int(size.strip().removesuffix("K")) << 10) // max(sharing, 1)
    return sizes


def caches(cpu: str = "/sys/devices/system/cpu/cpu0") -> Caches:
    """What the system reports, where it reports something credible."""
    sizes: dict[int, int] = {}
    with contextlib.suppress(OSError, ValueError):
        mac = sys.platform == "darwin" and not os.path.exists(cpu)
        sizes = (
            {1: _sysctl(b"hw.l1dcachesize"), 2: _sysctl(b"hw.l2cachesize")}
            if mac
            else _linux_caches(Path(cpu))
        )
    pairs = ((sizes.get(level, 0), usual) for level, usual in enumerate(Caches(), 1))
    return Caches(*(size if size >= usual // 4 else usual for size, usual in pairs))


REGISTERS, CACHES = detect(CPU[1], platform.machine()), caches()
