"""Choosing an algorithm for one pass of a convolution, and running it.

The FFT and Winograd algorithms are never chosen. They carry one element's NaN, overflow or rounding error to
outputs whose windows do not contain it.
"""

from __future__ import annotations

import contextlib
import math
import time
from typing import NamedTuple

import numpy as np

from minigrad._base.channels_last import assign_all
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.cudnn import api, descriptors
from minigrad._kernels.cudnn.library import OUR_BINDING, Failure, Library, Owned
from minigrad._kernels.cudnn.settings import Settings

# More than cuDNN ever ranks: each algorithm, with and without tensor cores.
_RANKED = 16


class Pass(NamedTuple):
    name: str  # as it appears in cuDNN's functions
    call: str
    repeatable: tuple[int, ...]  # algorithms that give the same bits on every run, the usual best first
    atomic: tuple[int, ...] = ()  # and those that do not


FORWARD = Pass(
    "Forward",
    "convolutionForward",
    (
        api.CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        api.CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
        api.CONVOLUTION_FWD_ALGO_GEMM,
    ),
)
BACKWARD_DATA = Pass(
    "BackwardData",
    "convolutionBackwardData_v3",
    (api.CONVOLUTION_BWD_DATA_ALGO_1,),
    (api.CONVOLUTION_BWD_DATA_ALGO_0,),
)
BACKWARD_FILTER = Pass(
    "BackwardFilter",
    "convolutionBackwardFilter_v3",
    (api.CONVOLUTION_BWD_FILTER_ALGO_1,),
    (api.CONVOLUTION_BWD_FILTER_ALGO_0, api.CONVOLUTION_BWD_FILTER_ALGO_3),
)


class Algorithm(NamedTuple):
    number: int
    workspace: int


class Plan:
    """One pass at fixed shapes. `operands` describe its two inputs, the convolution and its output."""

    def __init__(self, library: Library, step: Pass, operands: tuple[Owned, ...], settings: Settings) -> None:
        self.library, self.step, self.operands = library, step, operands
        self.timed = not settings.benchmark
        self.algorithms = self._candidates(settings)

    def _candidates(self, settings: Settings) -> list[Algorithm]:
        """The algorithms that apply and fit, the most promising first."""
        allowed = self.step.repeatable + (() if settings.deterministic else self.step.atomic)
        ranked = [number for number in self._ranking() if number in allowed]
        found = []
        for number in dict.fromkeys([*ranked, *allowed]):
            with contextlib.suppress(Failure):  # which is how cuDNN says that it does not apply
                size = self.library.run(
                    f"getConvolution{self.step.name}WorkspaceSize", *self.operands, number
                )
                found.append(Algorithm(number, size))
        if not (fitting := [each for each in found if each.workspace <= settings.workspace_limit]):
            within = f" within the workspace_limit of {settings.workspace_limit} bytes" if found else ""
            raise Failure(f"it has no suitable algorithm for {self.step.call}{within}")
        return fitting

    def _ranking(self) -> list[int]:
        if self.library.binding_name != OUR_BINDING:
            return []  # CuPy has the call, but only Cython can read what it returns
        results = self.library.run(f"getConvolution{self.step.name}Algorithm_v7", *self.operands, _RANKED)
        return [result.algo for result in results if result.status == api.STATUS_SUCCESS]

    def run(self, *arrays: Array) -> None:
        """Takes the two inputs, the output, and a bias that broadcasts to it or None."""
        if not self.timed and len(self.algorithms) > 1:
            self.algorithms = sorted(self.algorithms, key=lambda each: self._time(each, *arrays))
            self.timed = True
        # The next best may manage where one fails, or where its workspace cannot be had just now.
        *better, last = self.algorithms
        for algorithm in better:
            with contextlib.suppress(Failure, MemoryError):
                return self._launch(algorithm, *arrays)
        return self._launch(last, *arrays)

    def _launch(self, algorithm: Algorithm, first: Array, second: Array, out: Array, bias: Array) -> None:
        if bias is not None:  # cuDNN adds to this before it rounds, which in 16 bits may avert an overflow
            assign_all(out, bias)
        # Safe to drop at once: CuPy's pool hands freed memory only to later work on the same stream.
        workspace = cupy().empty(algorithm.workspace, np.uint8)
        (one, zero), (of_first, of_second, window, of_out) = (
            descriptors.one_and_zero(out.dtype),
            self.operands,
        )
        self.library.run(
            self.step.call, one, of_first, first, of_second, second, window, algorithm.number, workspace,
            algorithm.workspace, zero if bias is None else one, of_out, out,
        )  # fmt: skip

    def _time(self, algorithm: Algorithm, *arrays: Array) -> float:
        """The best of a few runs, since the first also loads the code."""
        stream, best = cupy().cuda.get_current_stream(), math.inf
        with contextlib.suppress(Failure, MemoryError):
            for _ in range(3):
                stream.synchronize()
                start = time.perf_counter()
                self._launch(algorithm, *arrays)
                stream.synchronize()
                best = min(best, time.perf_counter() - start)
        return best
