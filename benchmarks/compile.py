"""Time hand-written layers under `mg.compile`, beside eager minigrad, PyTorch, `torch.compile` and `jax.jit`.

Each layer is timed forward, and then with the gradients of all its operands. Each contestant runs in a
process of its own. Compile times are those of the first three calls with an empty cache, less steady calls.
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

EAGER, COMPILED = "minigrad", "mg.compile"
PEERS = ("torch", "torch.compile", "jax.jit")
WARM_UP = 3


class Timing(NamedTuple):
    step: float
    compiling: float


def norm(lib: Any, x: Any, weight: Any) -> Any:
    return x / lib.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * weight


def rotary(lib: Any, x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    return x * cos + lib.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin


def softmax(lib: Any, x: Any, bias: Any) -> Any:
    scores = x / 8 + bias
    weights = lib.exp(scores - lib.amax(scores, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def stencil(lib: Any, u: Any) -> Any:
    inner = u[1:-1, 1:-1]
    return inner + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)


def chain(lib: Any, x: Any, y: Any) -> Any:
    gate = lib.tanh(x * y + 0.5)
    error = gate * x - y
    return lib.exp(-(error * error)) * gate + x


# Each has about four million float32 elements.
LAYERS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "norm": (norm, [(16, 256, 1024), (1024,)]),
    "rotary": (rotary, [(16, 16, 256, 64), (256, 64), (256, 64)]),
    "softmax": (softmax, [(64, 256, 256), (256, 256)]),
    "stencil": (stencil, [(2000, 2000)]),
    "chain": (chain, [(4_000_000,)] * 2),
}


def make_step(contestant: str, name: str, backward: bool, tiny: bool) -> Callable[[], object]:
    layer, shapes = LAYERS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal([min(n, 8) if tiny else n for n in shape], np.float32) for shape in shapes]
    cotangent = rng.standard_normal(layer(np, *arrays).shape, np.float32)
    module = {"jax.jit": "jax.numpy", COMPILED: EAGER}.get(contestant, contestant.split(".")[0])
    lib = importlib.import_module(module)

    def function(*operands: Any) -> Any:
        return layer(lib, *operands)

    if contestant == "jax.jit":
        jax = importlib.import_module("jax")

        def both_passes(g: Any, *operands: Any) -> Any:
            result, pull = jax.vjp(function, *operands)
            return result, pull(g)

        jitted = jax.jit(both_passes if backward else function)
        given = [lib.asarray(array) for array in [cotangent] * backward + arrays]
        return lambda: jax.block_until_ready(jitted(*given))
    operands, g = [lib.tensor(array, requires_grad=backward) for array in arrays], lib.tensor(cotangent)
    if contestant == "torch.compile":  # or it takes each layer for a recompilation, and soon gives up
        lib.compiler.reset()
    run = lib.compile(function) if contestant.endswith(".compile") else function

    def step() -> None:
        for x in operands:
            x.grad = None
        result = run(*operands)
        if backward:
            result.backward(g)

    return step


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(step: Callable[[], object], seconds: float) -> Timing:
    first = sum(timed(step) for _ in range(WARM_UP))
    times: list[float] = []
    while sum(times) < seconds or len(times) < 5:
        times.append(timed(step))
    return Timing(statistics.median(times), max(0, first - WARM_UP * statistics.median(times)))


def spawn(contestant: str, args: argparse.Namespace, caches: str) -> list[Timing]:
    env = os.environ | {
        "MINIGRAD_CACHE_DIR": f"{caches}/minigrad",
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
    }
    command = [sys.executable, __file__, *args.names, "--worker", contestant, "--seconds", str(args.seconds)]
    printed = subprocess.check_output([*command, *["--tiny"] * args.tiny], env=None if args.warm else env)
    return [Timing(*pair) for pair in json.loads(printed.splitlines()[-1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LAYERS), help=f"any of {', '.join(LAYERS)}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each figure is measured")
    parser.add_argument("--tiny", action="store_true", help="shrink everything, to check that it runs")
    parser.add_argument("--warm", action="store_true", help="use the kernels that earlier runs compiled")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(LAYERS):
        parser.error(f"unknown layers {sorted(unknown)}; choose from {list(LAYERS)}")
    rows = [(name, backward) for name in args.names for backward in (False, True)]
    if args.worker:
        print(json.dumps([measure(make_step(args.worker, *row, args.tiny), args.seconds) for row in rows]))
        return
    with tempfile.TemporaryDirectory() as caches:
        # Eager minigrad goes first, so that the kernels that it shares are not counted as compile time.
        times = {contestant: spawn(contestant, args, caches) for contestant in (EAGER, COMPILED, *args.peers)}
    columns = [COMPILED, EAGER, *args.peers]
    print("Time for a call, how many times as fast `mg.compile` is, and the time to compile.\n")
    print(f"| layer | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for place, (name, backward) in enumerate(rows):
        cells = []
        for contestant in columns:
            step, compiling = times[contestant][place]
            ratio = f" ({step / times[COMPILED][place].step:.2f}x)" * (contestant != COMPILED)
            cells.append(f"{step * 1e3:.2f} ms{ratio}" + f", {compiling:.1f} s" * ("." in contestant))
        print(f"| {name}{', with gradients' * backward} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
