"""What the machine is, and the most that it can compute and move."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._core.tensor import raw
from minigrad._kernels.cpu.runtime import threads
from minigrad.opperf._prepared import waiter
from minigrad.opperf._records import Settings
from minigrad.opperf._timing import Passes, sample, settle

_SMALLEST_COPY, _LARGEST_COPY = 256 << 10, 256 << 20


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def describe_machine(device: str) -> dict[str, Any]:
    return {
        "cpu": _processor(),
        "cores": os.cpu_count(),
        "threads": threads.get_num_threads(),
        "gpu": None if device == "cpu" else mg.cuda.get_device_name(device),
        "system": platform.platform(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "minigrad": mg.__version__,
    }


class Ceilings:
    """Each is measured when an op first needs it."""

    def __init__(self, settings: Settings) -> None:
        self.device = settings.device
        # A CPU multiplies 16-bit floats as float32.
        narrow = settings.device == "cpu" and settings.dtype != "float64"
        self.dtype = mg.float32 if narrow else getattr(mg, settings.dtype)
        self.gflops: float | None = None
        self.gbps: dict[int, float] = {}

    def rate(self, flops: int, size: int, seconds: float) -> tuple[float | None, str | None, float | None]:
        """An op's rate, its unit and its ceiling: of arithmetic or of memory, whichever is nearer."""
        rates = [(flops / seconds / 1e9, "GFLOP/s", self._arithmetic())] if flops else []
        rates += [(size / seconds / 1e9, "GB/s", self._bandwidth(size))] if size else []
        return max(rates, key=lambda each: each[0] / each[2]) if rates else (None, None, None)

    def _best(self, work: Callable[[], Any]) -> float:
        return min(forward for forward, _ in sample(Passes(work, None, waiter(self.device)), 4))

    def _product(self, side: int) -> float:
        x = mg.ones((side, side), self.dtype, device=self.device)
        return self._best(lambda: mg.nn.functional.linear(x, x))

    def _arithmetic(self) -> float:
        """From square matrix products, which grow until the cost of a call no longer shows."""
        if self.gflops is None:
            side, seconds, self.gflops = 256, 0.0, 0.0
            while seconds < 0.005 and side < 8192:
                side *= 2
                seconds = self._product(side)
                self.gflops = max(self.gflops, 2 * side**3 / seconds / 1e9)
            settle()
        return self.gflops

    def _bandwidth(self, size: int) -> float:
        """From copies that touch about `size` bytes, and so fit in the same cache as the op does."""
        size = min(max(1 << (size.bit_length() - 1), _SMALLEST_COPY), _LARGEST_COPY)
        if size not in self.gbps:
            parts = threads.get_num_threads() if self.device == "cpu" else 1
            source, target = (
                raw(mg.ones((parts, size // 2 // parts), mg.uint8, device=self.device)) for _ in "st"
            )
            repeats = max(1, min((64 << 20) // size, 32))

            def copy(start: int, stop: int) -> None:
                for _ in range(repeats):
                    target[start:stop] = source[start:stop]

            seconds = self._best(lambda: threads.share(copy, parts, size * repeats))
            self.gbps[size] = size * repeats / seconds / 1e9
        return self.gbps[size]
