"""Time training steps and batch-1 inference beside PyTorch eager, at the faster of its two memory layouts.

Each framework runs in a process of its own, and they take turns, so that neither's threads or memory touch
the other's and a busy moment on the machine hits both. A figure is the median of the turns' median calls.
"Over products" is our time divided by that of the network's multiply-adds at NumPy's best rate. It does not
depend on how well PyTorch's BLAS suits the processor.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from networks import ALL_NETWORKS, CONVOLUTIONAL, Framework

GEMM_SIDE = 2048
MODES = ("training", "inference")
Result = dict[str, Any]


def _field(path: str, name: str) -> str | None:
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith(name)), None)


def peak_mib() -> float | None:
    """The most memory that this process has held, with its imports."""
    if peak := _field("/proc/self/status", "VmHWM"):
        return int(peak.split()[0]) / 2**10
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return None


def build(name: str, mode: str, framework: str, args: argparse.Namespace) -> Callable[[], object]:
    """The call that is timed."""
    if framework == "numpy":
        square = np.ones((GEMM_SIDE, GEMM_SIDE), np.float32)
        return lambda: square @ square
    f = Framework(framework, tiny=args.tiny, batch_scale=args.batch_scale if mode == "training" else 0)
    if name == "gemm":
        a = f.random(GEMM_SIDE, GEMM_SIDE)
        return lambda: f.F.linear(a, a)
    step = ALL_NETWORKS[name](f)
    if mode == "training":
        return step
    if isinstance(step.model, f.nn.Module):
        step.model.eval()
    return f.lib.no_grad()(step.predict)  # type: ignore[no-any-return]


def count_flops(call: Callable[[], object]) -> int:
    """The work in the products and convolutions of a PyTorch call."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def conv_backward(g: Any, x: Any, weight: Any, *options: Any, out_shape: Any) -> int:
        transposed, wanted = options[4], options[7]  # PyTorch's own count leaves out the groups
        return 2 * math.prod(x if transposed else g) * math.prod(weight[1:]) * sum(wanted[:2])

    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: conv_backward}
    )
    torch.backends.mkldnn.enabled = False  # the counter cannot see into fused LSTMs or attention
    with sdpa_kernel(SDPBackend.MATH), counter:
        call()
    return int(counter.get_total_flops())


def timed(call: Callable[[], object], seconds: float) -> float:
    """The median milliseconds of the calls that fit in `seconds`."""
    times, end = list[float](), time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def serve(name: str, framework: str, args: argparse.Namespace) -> None:
    """Answer each line of the input, a mode and a request, with one of JSON."""
    calls: dict[str, Callable[[], object]] = {}
    for line in sys.stdin:
        mode, request = line.split()
        if request == "start":
            call = calls[mode] = build(name, mode, framework, args)
            answer: Result = {"first_ms": timed(call, 0)}
            call()
        elif request == "flops":
            answer = {"flops": count_flops(build(name, mode, framework, args))}
        else:
            answer = {"ms": timed(calls[mode], float(request)), "peak_mib": peak_mib()}
            if library := sys.modules.get(framework):
                answer["threads"] = getattr(library, "get_num_threads", lambda: None)()
        print(json.dumps(answer), flush=True)


@contextlib.contextmanager
def worker(name: str, framework: str, args: argparse.Namespace) -> Iterator[Callable[..., Result]]:
    # These pin OpenBLAS to old kernels where they are set, which would flatter PyTorch.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    options = ["--batch-scale", str(args.batch_scale), *["--tiny"] * args.tiny]
    command = [sys.executable, __file__, "--worker", name, framework, *options]
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def ask(mode: str, request: object) -> Result:
            assert child.stdin and child.stdout
            print(mode, request, file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                raise SystemExit(f"{name} failed in {framework}")
            return dict(json.loads(answer))

        yield ask


def compare(name: str, args: argparse.Namespace) -> Result:
    peers = ["torch", "torch-channels-last"] if name in CONVOLUTIONAL else ["torch"]
    with worker(
        name, "minigrad", args
    ) as ask:  # fills the kernel cache, so the compiler's memory is not counted
        for mode in args.modes:
            ask(mode, "start")
    report = {}
    with contextlib.ExitStack() as stack:
        workers = {side: stack.enter_context(worker(name, side, args)) for side in ["minigrad", *peers]}
        for mode in args.modes:
            sides = {side: ask(mode, "start") for side, ask in workers.items()}
            seconds = args.seconds if mode == "training" else args.seconds / 4
            turns = [{side: ask(mode, seconds) for side, ask in workers.items()} for _ in range(args.rounds)]
            for side, result in sides.items():
                result |= turns[-1][side] | {"ms": statistics.median(turn[side]["ms"] for turn in turns)}
            best = min(peers, key=lambda peer: sides[peer]["ms"])
            report[mode] = sides | {"best": best, "ratio": sides[best]["ms"] / sides["minigrad"]["ms"]}
        for mode in args.modes:
            report[mode] |= workers["torch"](mode, "flops")
    return report


def product_rate(framework: str, args: argparse.Namespace) -> Result:
    with worker("gemm", framework, args) as ask:
        ask("training", "start")
        best = min((ask("training", 0) for _ in range(args.rounds)), key=lambda turn: turn["ms"])
    return {"gflops": 2 * GEMM_SIDE**3 / best["ms"] / 1e6, "threads": best["threads"]}


def measure(args: argparse.Namespace) -> Result:
    products = {side: product_rate(side, args) for side in ("minigrad", "torch", "numpy")}
    models = {name: compare(name, args) for name in args.only}
    report = {
        "cpu": _field("/proc/cpuinfo", "model name") or platform.processor(),
        "threads": {side: products[side]["threads"] for side in ("minigrad", "torch")},
        "gemm_gflops": {side: result["gflops"] for side, result in products.items()},
        "batch_scale": args.batch_scale,
    }
    for mode in args.modes:
        rows = {name: model[mode] for name, model in models.items()}
        for row in rows.values():
            products_ms = row["flops"] / products["numpy"]["gflops"] / 1e6
            row["over_products"] = row["minigrad"]["ms"] / products_ms if products_ms else None
        mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
        report[mode] = {"models": rows, "geometric_mean": mean}
    return report


def table(mode: str, results: Result) -> list[str]:
    heads = [mode, "minigrad", "PyTorch", "speed ratio", "over products"]
    heads += ["minigrad's peak", "PyTorch's peak"] if mode == "training" else []
    rows = [heads, ["---"] * len(heads)]
    for name, row in results["models"].items():
        ours, theirs = row["minigrad"], row[row["best"]]
        layout = "" if row["best"] == "torch" else " (channels-last)"
        over = f"{row['over_products']:.2f}x" if row["over_products"] else ""
        peaks = [f"{side['peak_mib']:.0f} MiB" if side["peak_mib"] else "unknown" for side in (ours, theirs)]
        times = f"{ours['ms']:.3f} ms", f"{theirs['ms']:.3f} ms{layout}"
        rows.append([name, *times, f"{row['ratio']:.2f}x", over, *peaks])
    rows.append(["geometric mean", "", "", f"{results['geometric_mean']:.2f}x", "", "", ""])
    return ["", *(f"| {' | '.join(cells[: len(heads)])} |" for cells in rows)]


def as_markdown(report: Result) -> str:
    threads, rates = report["threads"], report["gemm_gflops"]
    lines = [
        f"{report['cpu']}, threads: minigrad {threads['minigrad']}, PyTorch {threads['torch']}",
        "float32 GEMM in GFLOP/s: minigrad {minigrad:.0f}, PyTorch {torch:.0f}, NumPy {numpy:.0f}".format(
            **rates
        ),
    ]
    return "\n".join(lines + [line for mode in MODES if mode in report for line in table(mode, report[mode])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(ALL_NETWORKS), default=list(ALL_NETWORKS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each framework gets")
    parser.add_argument("--seconds", type=float, default=0.4, help="how long a turn of training lasts")
    parser.add_argument("--batch-scale", type=float, default=1.0, help="multiplies every training batch")
    parser.add_argument("--tiny", action="store_true", help="shrinks the networks, to check that they run")
    parser.add_argument("--json", action="store_true", help="prints every figure as JSON, not the tables")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1 or args.seconds < 0 or args.batch_scale <= 0:
        parser.error("--rounds and --batch-scale must be positive, and --seconds cannot be negative")
    if args.worker:
        serve(args.worker[0], args.worker[1], args)
    else:
        report = measure(args)
        print(json.dumps(report, indent=2) if args.json else as_markdown(report))


if __name__ == "__main__":
    main()
