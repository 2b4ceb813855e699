"""Time `mg.compile` beside eager minigrad, PyTorch, `torch.compile` and `jax.jit`.

Each contestant runs in a process of its own, and they take turns. Compile times are those of the first two
steps with empty caches, less two steady steps.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from networks import NETWORKS, Framework

EAGER, COMPILED = "minigrad", "mg.compile"
PEERS = ("torch", "torch.compile", "jax.jit")
ELEMENTS = 4_000_000


class Timing(NamedTuple):
    step: float
    compiling: float


def ten_ops(lib: Any, x: Any, y: Any) -> Any:
    gate = lib.tanh(x * y + 0.5)
    error = gate * x - y
    return lib.exp(-(error * error)) * gate + x


def pointwise(contestant: str, summed: bool, tiny: bool) -> Callable[[], object]:
    """The chain and its gradients for both inputs, from its sum or from a given cotangent."""
    arrays = np.random.default_rng(0).standard_normal((3, 5000 if tiny else ELEMENTS), np.float32)
    lib = importlib.import_module(
        {"jax.jit": "jax.numpy", COMPILED: EAGER}.get(contestant, contestant.split(".")[0])
    )

    def function(x: Any, y: Any) -> Any:
        return ten_ops(lib, x, y).sum() if summed else ten_ops(lib, x, y)

    if contestant == "jax.jit":
        jax = importlib.import_module("jax")

        def both_passes(x: Any, y: Any, g: Any) -> Any:
            result, pull = jax.vjp(function, x, y)
            return result, pull(lib.ones_like(result) if summed else g)

        jitted, operands = jax.jit(both_passes), [lib.asarray(array) for array in arrays]
        return lambda: jax.block_until_ready(jitted(*operands))
    x, y, g = (lib.tensor(array, requires_grad=i < 2) for i, array in enumerate(arrays))
    run = lib.compile(function) if contestant.endswith(".compile") else function

    def step() -> None:
        x.grad = y.grad = None
        run(x, y).backward(None if summed else g)

    return step


def network(contestant: str, name: str, tiny: bool) -> Callable[[], object]:
    """A training step whose forward pass and loss are compiled. The optimizer is not."""
    framework = Framework("torch" if contestant.startswith("torch") else EAGER, tiny=tiny)
    step = NETWORKS[name](framework)
    if contestant.endswith(".compile"):
        step.loss = framework.lib.compile(step.loss)
    return step


CHAINS = {"pointwise": False, "pointwise-sum": True}


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def work(contestant: str, name: str, seconds: float, tiny: bool) -> Timing:
    step = pointwise(contestant, CHAINS[name], tiny) if name in CHAINS else network(contestant, name, tiny)
    first = timed(step) + timed(step)
    step()
    times: list[float] = []
    while sum(times) < seconds or len(times) < 5:
        times.append(timed(step))
    return Timing(statistics.median(times), first - 2 * statistics.median(times))


def compare(name: str, contestants: list[str], args: argparse.Namespace) -> dict[str, Timing]:
    # These pin OpenBLAS to old kernels where they are set, which would flatter the others.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    found: dict[str, list[Timing]] = {contestant: [] for contestant in contestants}
    with tempfile.TemporaryDirectory() as caches:
        if not args.warm:
            env |= {"NUMBA_CACHE_DIR": f"{caches}/numba", "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor"}
        for _ in range(args.rounds):
            for contestant in contestants:
                command = [sys.executable, __file__, name, "--worker", contestant]
                command += ["--seconds", str(args.seconds), *["--tiny"] * args.tiny]
                printed = subprocess.check_output(command, env=env)
                found[contestant].append(Timing(*json.loads(printed.splitlines()[-1])))
    return {
        contestant: Timing(statistics.median(run.step for run in runs), runs[0].compiling)
        for contestant, runs in found.items()
    }


def tracing_time(ops: int, repeats: int) -> float:
    """Seconds to trace a chain of `ops` ops and fuse it, without running or compiling a kernel."""
    import minigrad as mg
    from minigrad._compiler.plan import Plan
    from minigrad._graph import trace

    def chain(x: Any) -> Any:
        y = x
        for _ in range(ops // 4):
            y = mg.tanh(y * x + x) * 0.5
        return y

    x = mg.ones(16, np.float32, requires_grad=True)
    Plan(trace(chain, x)[1])
    # A mean, since the best of some short runs would be one that the garbage collector left alone.
    return statistics.mean(timed(lambda: Plan(trace(chain, x)[1])) for _ in range(repeats))


def main() -> None:
    names = [*CHAINS, *NETWORKS, "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0, help="how long each process measures")
    parser.add_argument("--tiny", action="store_true", help="shrink everything, to check that it runs")
    parser.add_argument("--warm", action="store_true", help="use the kernels that earlier runs compiled")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"unknown benchmarks {sorted(unknown)}; choose from {names}")
    if args.worker:
        print(json.dumps(work(args.worker, args.names[0], args.seconds, args.tiny)))
        return
    others = [EAGER, *args.peers]
    print("Time for a step, how many times as fast `mg.compile` is, and the time to compile.\n")
    print(f"| step | {COMPILED} | {' | '.join(others)} |\n" + "|---" * (len(others) + 2) + "|")
    for name in (name for name in args.names if name != "scaling"):
        # Eager minigrad goes first, so that the kernels that it shares are not counted as compile time.
        peers = [peer for peer in args.peers if name in CHAINS or peer != "jax.jit"]
        times = compare(name, [EAGER, COMPILED, *peers], args)
        cells = dict.fromkeys([COMPILED, *others], "")
        for contestant, (step, compiling) in times.items():
            cells[contestant] = f"{step * 1e3:.2f} ms"
            cells[contestant] += f" ({step / times[COMPILED].step:.2f}x)" * (contestant != COMPILED)
            cells[contestant] += f", {compiling:.1f} s" * ("." in contestant)
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)
    if "scaling" in args.names:
        ops = 100 if args.tiny else 1_000
        few, many = tracing_time(ops, 20), tracing_time(10 * ops, 2)
        print(
            f"\nTracing and fusing {ops:,} ops: {few * 1e3:.0f} ms. "
            f"Ten times as many: {many * 1e3:.0f} ms ({many / few:.1f}x)."
        )


if __name__ == "__main__":
    main()
