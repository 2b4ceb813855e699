"""One stage of gpu.py, which starts this in a process of its own and reads its records as they come."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import io
import json
import statistics
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpu import NO_GPU, Record
from gpu_kernels import Arrays, cases
from networks import CONVOLUTIONAL, NETWORKS, Framework

import minigrad as mg
from minigrad.__main__ import main as minigrad_main
from minigrad._base import dispatch
from minigrad.opperf._timing import Passes, sample

# TF32 is for convolutions, recurrent layers and matrix products, on both sides.
PRECISIONS = ("float32", "tf32", "bfloat16")
# ResNet, which has a target, goes first: at the CPU benchmark's batch, and at one that fills a GPU.
MODELS = (("resnet", 1), ("resnet", 8), ("gpt", 4), ("lstm", 1), ("cnn", 1), ("mlp", 1))
# Compiled steps, the quickest to compile first, since PyTorch's compiler may use up its time.
COMPILED = (("mlp", 1, "float32"), ("gpt", 4, "bfloat16"), ("resnet", 1, "bfloat16"))
WARM_CALLS = 10  # by when either side has captured its CUDA graph
QUEUED = 10  # calls between waits, so that the host runs ahead of the GPU as it does in training


class Stage:
    def __init__(self, records: Path, emulated: bool) -> None:
        self.records, self.emulated = records, emulated

    def emit(self, record: Record) -> None:
        with self.records.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def attempt(self, case: str, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            self.emit({"case": case, "error": traceback.format_exc(limit=-4)})

    def time(
        self, f: Framework, record: Record, call: Callable[[], object], seconds: float, logged: bool = True
    ) -> None:
        """Record the median time of a call. An emulated call is made once, and no clock is read."""
        log: list[dispatch.Call] = []
        with dispatch.settings(log=log if logged else None):
            call()
        record = record | {"kernels": list(dict.fromkeys(entry.explain() for entry in log))}
        if not self.emulated:

            def calls() -> None:
                for _ in range(QUEUED):
                    call()

            passes = Passes(calls, None, f.lib.cuda.synchronize)
            sample(passes, 1)
            record["seconds"] = statistics.median(taken for taken, _ in sample(passes, 3, seconds)) / QUEUED
        self.emit(record)

    def framework(self, name: str, *, tf32: bool = False, batch_scale: float = 1) -> Framework:
        device = "cpu" if self.emulated and name != "minigrad" else "cuda"
        f = Framework(name, tiny=self.emulated, batch_scale=batch_scale, device=device)
        f.lib.backends.cudnn.allow_tf32, f.lib.backends.cudnn.benchmark = tf32, True
        f.lib.backends.cuda.matmul.allow_tf32 = tf32
        if name != "minigrad":
            f.lib.backends.mkldnn.enabled = False  # for emulated runs: its bfloat16 LSTM needs AVX-512
        return f

    def doctor(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            status = minigrad_main(["doctor", "--device", "cuda", "--dtype", "float32"])
        self.emit({"case": "doctor", "error" if status else "report": text.getvalue().splitlines()})

    def tests(self, shard: int, shards: int) -> None:
        where = "tests/test_cuda.py" if self.emulated else "tests"
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
        options += ["-m", "cuda and not hardware_free and not large"]
        status = importlib.import_module("pytest").main([where, *options], [_Tests(self, shard, shards)])
        if status:
            sys.exit(1)

    def kernels(self, side: str) -> None:
        f = self.framework(side)
        self.emit({"case": "versions", side: f.lib.__version__})
        for dtype in ("float32",) if self.emulated else ("float32", "bfloat16"):
            new = Arrays(f, dtype)
            for name, make in cases().items():
                case = name if name == "copy" else f"{name}, {dtype}"
                self.attempt(case, functools.partial(self._kernel, f, case, make, new))

    def _kernel(self, f: Framework, case: str, make: Callable[[Arrays], Any], new: Arrays) -> None:
        for phase, call, size in make(new):
            self.time(f, {"case": case + phase, "bytes": size}, call, 0.05)

    def models(self, side: str) -> None:
        for name, scale in MODELS[:1] + MODELS[2:4] if self.emulated else MODELS:
            layouts = [side, f"{side}-channels-last"] if side == "torch" and name in CONVOLUTIONAL else [side]
            for precision in PRECISIONS[:: 2 if self.emulated else 1]:
                for layout in layouts:
                    f = self.framework(
                        layout, tf32=precision == "tf32", batch_scale=scale / (1 + 3 * self.emulated)
                    )
                    case = f"{name}, batch x{scale}, {precision}"
                    self.attempt(case, functools.partial(self._model, f, case, name, precision))

    def _model(self, f: Framework, case: str, name: str, precision: str) -> None:
        self.time(f, {"case": case, "channels_last": f.channels_last}, _step(f, name, precision), 0.3)

    def compiled(self, side: str) -> None:
        """Training steps under each side's compiler."""
        for name, scale, precision in COMPILED[:1] if self.emulated else COMPILED:
            for mode in ("default", "pure", "no graphs") if side == "minigrad" else ("reduce-overhead",):
                layout = f"{side}-channels-last" if side == "torch" and name in CONVOLUTIONAL else side
                f, case = self.framework(layout, batch_scale=scale), f"{name}, batch x{scale}, {precision}"
                self.attempt(case, functools.partial(self._compiled, f, case, name, precision, mode))

    def _compiled(self, f: Framework, case: str, name: str, precision: str, mode: str) -> None:
        step = _step(f, name, precision)
        if f.is_torch:  # its compiler takes the forward pass, and derives the backward one
            options = {"backend": "aot_eager"} if self.emulated else {"mode": mode}
            step.loss, call = f.lib.compile(step.loss, **options), step
        else:
            call = mg.compile(step.__call__, pure=mode == "pure")
        mg.backends.cuda.graphs.enabled = mode != "no graphs"
        try:
            for _ in range(WARM_CALLS):
                call()
            self.time(f, {"case": case, "mode": mode}, call, 0.3, logged=False)
        finally:
            mg.backends.cuda.graphs.enabled = True


def _step(f: Framework, name: str, precision: str) -> Any:
    step = NETWORKS[name](f)
    if precision == "bfloat16":
        step.loss = f.lib.amp.autocast(f.device, f.lib.bfloat16)(step.loss)
    return step


class _Tests:
    """A plugin for pytest that keeps one shard of the tests, and records each as it ends."""

    def __init__(self, stage: Stage, shard: int, shards: int) -> None:
        self.stage, self.shard, self.shards = stage, shard, shards
        self.outcome: Record = {}

    def pytest_collection_finish(self, session: Any) -> None:
        # The kernels' own tests go first, since time may run out.
        items = sorted(session.items, key=lambda item: not item.nodeid.startswith("tests/kernels/"))
        session.items[:] = items[self.shard :: self.shards]
        self.stage.emit({"case": f"shard {self.shard}", "selected": len(session.items)})

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and self.shard == 0:
            self.stage.emit({"case": report.nodeid, "error": report.longreprtext[-2000:]})

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "setup":
            self.outcome = {"outcome": "passed"}
        if not report.passed:
            why = "error" if report.failed else "reason"
            self.outcome = {"outcome": report.outcome, why: report.longreprtext[-2000:]}
        if report.when == "teardown":
            self.stage.emit({"case": report.nodeid} | self.outcome)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage")
    parser.add_argument("--records", type=Path, required=True)
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1))
    parser.add_argument("--emulated", action="store_true")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if args.emulated:
            stack.enter_context(importlib.import_module("tests.emulator").emulating())
        elif (
            "torch" not in args.stage and not mg.cuda.is_available()
        ):  # or the tests would turn to the emulator
            print("There is no GPU that CuPy can use. `python -m minigrad doctor` says why.")
            return NO_GPU
        name, *side = args.stage.split(":")
        getattr(Stage(args.records, args.emulated), name)(*(args.shard if name == "tests" else side))
    return 0


if __name__ == "__main__":
    sys.exit(main())
