"""Running the benchmarks."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from minigrad._base.devices import DeviceLike, activate, as_device
from minigrad._base.dtypes import DTypeLike, as_dtype
from minigrad._core.modes import GradMode
from minigrad._kernels.cpu.runtime import memory
from minigrad.opperf._baseline import Baseline, read_baseline
from minigrad.opperf._benchmarks import Benchmark
from minigrad.opperf._draw import Call, Case, Draw, SmallDraw
from minigrad.opperf._inputs import cases_of, describe, prepare
from minigrad.opperf._machine import Ceilings, describe_machine
from minigrad.opperf._peer import Peer, PeerError, require_same
from minigrad.opperf._prepared import PreparedOp
from minigrad.opperf._records import ABSENT, Result, Settings, regressions, summarize
from minigrad.opperf._report import Report
from minigrad.opperf._selection import select
from minigrad.opperf._timing import Samples, sample, settle

_DTYPES = ("float16", "bfloat16", "float32", "float64")
# Unless told how many: at least this many runs, and more until the seconds are over.
_WARMUP, _RUNS = (2, 0.01), (9, 0.12)
_TURNS = 3  # beside a peer, so that a change in the machine's load falls on both
_RETRIES = 2  # of a case that looks like a regression


def run_performance_test(
    ops: Any = None,
    inputs: Any = None,
    run_backward: bool = True,
    dtype: DTypeLike = "float32",
    device: DeviceLike = "cpu",
    warmup: int | None = None,
    runs: int | None = None,
    *,
    against: str | None = None,
    compare: str | os.PathLike[str] | Report | None = None,
    tolerance: float = 0.2,
    channels_last: bool = False,
    small: bool = False,
) -> Report:
    """Time `ops`: names, categories, functions, modules or `Function`s, and by default the whole catalogue.

    `inputs` holds the arguments of one call, or a dict or list of them for each case. A tuple given for an
    array is a shape, to be filled with normal noise. Without `inputs` an op gets its default shapes, or with
    `small` tiny ones. `warmup` and `runs` default to as many as fit in a fraction of a second.

    `against="torch"` times PyTorch too. `compare` is an earlier report or its JSON file, and a median that
    has since grown by more than `tolerance`, beyond the spread of the runs, is a regression.

    An op that fails is recorded with its error. After Ctrl-C the report has the results so far.
    """
    settings = Settings(_dtype_name(dtype), str(as_device(device)), bool(run_backward), bool(channels_last))
    plan = _amount("warmup", warmup, 0, _WARMUP), _amount("runs", runs, 1, _RUNS)
    if against not in (None, "torch"):
        raise ValueError(f'opperf: against must be "torch" or None, got {against!r}')
    if not isinstance(tolerance, numbers.Real) or not 0 <= tolerance < math.inf:
        raise ValueError(f"opperf: tolerance is a fraction of at least 0, such as 0.2, got {tolerance!r}")
    if small and inputs is not None:
        raise ValueError("opperf: small shrinks the default inputs, so give either small or inputs")
    todo = [(benchmark, case) for benchmark in select(ops) for case in cases_of(benchmark, inputs)]
    baseline = None if compare is None else read_baseline(compare, settings)
    report = Report([], settings, describe_machine(settings.device), baseline and baseline.machine)
    runner = _Runner(settings, *plan, SmallDraw if small else Draw, Ceilings(settings), baseline, tolerance)
    with contextlib.ExitStack() as stack:
        for context in (GradMode(run_backward), activate(as_device(device)), np.errstate(all="ignore")):
            stack.enter_context(context)
        stack.enter_context(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        stack.callback(memory.release)
        try:
            if against:
                runner.peer = stack.enter_context(contextlib.closing(Peer(settings)))
                report.machine["torch"] = runner.peer.version
            progress = stack.enter_context(tqdm(todo, unit="case", leave=False, disable=None))
            for benchmark, case in progress:
                progress.set_description(benchmark.name)
                report.results.append(runner.run(benchmark, case))
        except KeyboardInterrupt:
            report.interrupted = True
    report.machine |= {"gflops": runner.ceilings.gflops, "gbps": dict(sorted(runner.ceilings.gbps.items()))}
    return report


def _dtype_name(dtype: DTypeLike) -> str:
    with contextlib.suppress(TypeError):
        if (name := as_dtype(dtype).name) in _DTYPES:
            return name
    raise ValueError(f"opperf: dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}")


def _amount(name: str, count: Any, least: int, default: tuple[int, float]) -> tuple[int, float]:
    if count is None:
        return default
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < least:
        raise ValueError(f"opperf: {name} must be a whole number of at least {least}, got {count!r}")
    return int(count), 0.0


@dataclass
class _Runner:
    settings: Settings
    warmup: tuple[int, float]
    runs: tuple[int, float]
    draw: type[Draw]
    ceilings: Ceilings
    baseline: Baseline | None
    tolerance: float
    peer: Peer | None = None

    def run(self, benchmark: Benchmark, case: Case) -> Result:
        result = self._attempt(benchmark, case)
        if self.baseline is None:
            return result
        old = self.baseline.times.get((result.op, result.inputs), {})
        for _ in range(_RETRIES):  # a passing disturbance is no regression
            if result.error is None and regressions(result, old, self.tolerance):
                result = self._attempt(benchmark, case)
        result.old_times, result.regressed = old, regressions(result, old, self.tolerance)
        return result

    def _attempt(self, benchmark: Benchmark, case: Case) -> Result:
        result = Result(benchmark.name, benchmark.category)
        try:
            call = case(self.draw())
            result.inputs = describe(call)
            self._measure(benchmark, prepare(benchmark, call, self.settings), result)
        except Exception as error:
            result.error = f"{type(error).__name__}: {error}"
        return result

    def _measure(self, benchmark: Benchmark, call: Call, result: Result) -> None:
        prepared = PreparedOp(benchmark, call, self.settings)
        result.kernels, result.peak_memory = prepared.kernels, prepared.peak_memory()
        samples = None
        if self.peer is not None:
            try:
                samples = self._take_turns(self.peer, benchmark, call, prepared, result)
            except PeerError as error:
                result.peer_note = str(error)
        if samples is None:
            sample(prepared.passes, *self.warmup)
            samples = sample(prepared.passes, *self.runs)
        result.runs, result.times = len(samples), summarize(samples, prepared.passes.backward is not None)
        seconds = result.times.get("total", result.times["forward"]).p50
        result.rate, result.rate_unit, result.ceiling = self.ceilings.rate(
            prepared.flops, prepared.bytes, seconds
        )

    def _take_turns(
        self, peer: Peer, benchmark: Benchmark, call: Call, prepared: PreparedOp, result: Result
    ) -> Samples:
        """Our samples. The peer's go into `result`."""
        if benchmark.category == "custom" or not peer.ask("has", benchmark.name):
            raise PeerError(ABSENT)
        backward = prepared.passes.backward is not None
        marks, their_backward = peer.ask("load", benchmark.name, call, backward)
        require_same(benchmark.name, prepared.fingerprint, marks)
        ours: Samples = []
        theirs: Samples = []
        (count, seconds), warmup = self.runs, self.warmup
        turns = min(_TURNS, count)
        for turn in range(turns):
            runs = (count + turn) // turns, seconds / turns
            settle()
            theirs += peer.ask("sample", warmup, runs)
            sample(prepared.passes, *warmup)
            ours += sample(prepared.passes, *runs)
            warmup = (min(warmup[0], 1), 0.0)  # enough to wake the threads and refill the caches
        result.peer_times = summarize(theirs, their_backward)
        return ours
