"""An op made ready to run in minigrad, and what one run of it shows apart from its time."""

from __future__ import annotations

import functools
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, raw, wrap
from minigrad._kernels.cpu.runtime import memory
from minigrad.opperf._benchmarks import Benchmark
from minigrad.opperf._draw import Call
from minigrad.opperf._inputs import in_dtype, is_float, map_arrays, parameters
from minigrad.opperf._records import Settings
from minigrad.opperf._timing import Passes, fingerprint, noise, sample
from minigrad.opperf._work import bytes_moved, flops

SPARSE_ROWS = 16  # a sparse gradient has one row in this many


def waiter(device: str) -> Callable[[], None]:
    return (lambda: None) if device == "cpu" else functools.partial(mg.cuda.synchronize, device)


class PreparedOp:
    """Making one runs the op once, which compiles its kernels. `flops` and `bytes` are for a whole run."""

    def __init__(self, benchmark: Benchmark, call: Call, settings: Settings) -> None:
        self.device, self.dtype = settings.device, getattr(mg, settings.dtype)
        self.flops = self.bytes = 0
        self.fingerprint: list[tuple[int, float]] = []
        log: list[dispatch.Call] = []
        with dispatch.settings(log=log):
            placed = in_dtype(map_arrays(call, self._place), self.dtype)
            log.clear()
            if benchmark.category == "optimizer":
                self.passes = self._optimizer(benchmark, placed, log)
            else:
                self.passes = self._op(benchmark, placed, settings.run_backward, log)
        self.kernels = list(dict.fromkeys(entry.explain() for entry in log))

    def _place(self, x: Array, tracked: bool) -> Tensor:
        return mg.tensor(x, self.dtype if is_float(x) else None, device=self.device, requires_grad=tracked)

    def _like(self, x: Tensor) -> Tensor:
        """A gradient for `x`, laid out as `x` is, as the next layer would hand it back."""
        values = np.empty_like(raw(x))
        values[...] = raw(mg.tensor(noise(x.shape), x.dtype, device=x.device))
        return wrap(values)

    def _op(self, benchmark: Benchmark, call: Call, run_backward: bool, log: list[dispatch.Call]) -> Passes:
        function = benchmark.function
        inputs = list({id(x): x for x in tensors_in((call.args, call.kwargs))}.values())
        if not inputs and any(p.name == "device" for p in parameters(function)):
            call.kwargs.setdefault("device", self.device)
        if isinstance(function, mg.nn.Module):
            inputs += function.parameters()
        elif isinstance(function, type) and issubclass(function, mg.Function):
            function = function.apply
        forward = functools.partial(function, *call.args, **call.kwargs)
        result = forward()
        outputs = list(tensors_in(result))
        with dispatch.settings(log=None):
            self.fingerprint = fingerprint([y.numpy() for y in outputs[:1]])
            cotangents = [self._like(y) for y in outputs if y.requires_grad and run_backward]
        self.flops = flops(benchmark.name, call, outputs[0]) if outputs else 0
        written = sum(y.nbytes for y in outputs if y._view is None and not any(y is x for x in inputs))
        self.bytes = bytes_moved(benchmark.name, sum(x.nbytes for x in inputs), written)
        tracked = [x for x in inputs if x.requires_grad]
        if not cotangents or not tracked:
            return Passes(forward, None, waiter(self.device))

        def backward(result: Any) -> Any:
            ends = (
                [result] if isinstance(result, Tensor) else [y for y in tensors_in(result) if y.requires_grad]
            )
            return mg.autograd.grad(ends, tracked, cotangents, allow_unused=True)

        gradients = [g for g in backward(result) if g is not None]
        # Each factor of a product that gets a gradient costs another product.
        self.flops *= 1 + min(2, sum(x.ndim > 1 for x in tracked))
        self.bytes += sum(x.nbytes for x in (*cotangents, *gradients)) if self.bytes else 0
        return Passes(forward, backward, waiter(self.device))

    def _optimizer(self, benchmark: Benchmark, call: Call, log: list[dispatch.Call]) -> Passes:
        params = [p.requires_grad_() for p in tensors_in((call.args, call.kwargs))]
        sparse = benchmark.function is mg.optim.SparseAdam
        for p in params:
            p.grad = self._like(p)
            if sparse:
                rows = np.arange(0, len(p), SPARSE_ROWS)
                p.grad = mg.sparse.row_sparse_tensor(p.grad[::SPARSE_ROWS].copy(), rows, p.shape)
        optimizer = call(benchmark.function)
        log.clear()
        optimizer.step()
        self.fingerprint = fingerprint([params[0].numpy()])
        state = sum(x.nbytes for x in tensors_in(list(optimizer.state.values())))
        self.bytes = (3 * sum(p.nbytes for p in params) + 2 * state) // (SPARSE_ROWS if sparse else 1)
        return Passes(optimizer.step, None, waiter(self.device))

    def peak_memory(self) -> int:
        """The most bytes that one run holds at once, on top of its inputs and cotangents."""
        if self.device != "cpu":
            mg.cuda.reset_peak_memory_stats(self.device)
            before = mg.cuda.memory_allocated(self.device)
            sample(self.passes, 1)
            return mg.cuda.max_memory_allocated(self.device) - before
        memory.release()  # a recycled buffer would not show as an allocation
        was_tracing = tracemalloc.is_tracing()
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            sample(self.passes, 1)
            return tracemalloc.get_traced_memory()[1] - before
        finally:
            if not was_tracing:
                tracemalloc.stop()
