"""Time minigrad's function transforms beside `torch.func`.

Each contestant runs in a process of its own, and they take turns. A figure is the least of all its calls.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

CONTESTANTS = ("minigrad", "torch")


def library(name: str) -> Any:
    """The array functions, layers and transforms, under the same names for both."""
    lib = importlib.import_module(name)
    nn = importlib.import_module(f"{name}.nn")
    func = importlib.import_module("torch.func") if name == "torch" else lib
    call = (func if name == "torch" else nn).functional_call
    return SimpleNamespace(lib=lib, nn=nn, func=func, functional_call=call)


def mlp(nn: Any, *widths: int) -> Any:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(nn: Any) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(32 * 7 * 7, 10),
    )  # fmt: skip


def wide_cnn(nn: Any) -> Any:
    """The network of PyTorch's tutorial on per-sample gradients."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip


def per_sample(build: Callable[[Any], Any], shape: tuple[int, ...], using: Any) -> Callable[[], object]:
    model, rng = build(using.nn), np.random.default_rng(0)
    params = {name: p.detach() for name, p in model.named_parameters()}
    x = using.lib.tensor(rng.standard_normal(shape, np.float32))
    y = using.lib.tensor(rng.integers(0, 10, shape[0]))

    def loss(params: Any, x: Any, y: Any) -> Any:
        return using.nn.functional.cross_entropy(using.functional_call(model, params, (x[None],)), y[None])

    gradients = using.func.vmap(using.func.grad(loss), (None, 0, 0))
    return lambda: gradients(params, x, y)


def ensemble(using: Any) -> Callable[[], object]:
    models = [mlp(using.nn, 784, 128, 128, 10) for _ in range(10)]
    each = [dict(model.named_parameters()) for model in models]
    params = {name: using.lib.stack([p[name].detach() for p in each]) for name in each[0]}
    x = using.lib.tensor(np.random.default_rng(0).standard_normal((64, 784), np.float32))
    predict = using.func.vmap(lambda params: using.functional_call(models[0], params, (x,)))
    return lambda: predict(params)


# Each takes what `library` gives, and returns the call to time.
CASES: dict[str, Callable[[Any], Callable[[], object]]] = {
    "per-sample gradients, MLP 784-256-128-10, batch 128": functools.partial(
        per_sample, lambda nn: mlp(nn, 784, 256, 128, 10), (128, 784)
    ),
    "per-sample gradients, MLP 64-32-32-10, batch 64": functools.partial(
        per_sample, lambda nn: mlp(nn, 64, 32, 32, 10), (64, 64)
    ),
    "per-sample gradients, CNN 16-32, batch 64": functools.partial(per_sample, cnn, (64, 1, 28, 28)),
    "per-sample gradients, CNN 32-64-128, batch 64": functools.partial(per_sample, wide_cnn, (64, 1, 28, 28)),
    "ensemble of 10 MLPs, batch 64": ensemble,
}


def least_time(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    call(), call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case in each round")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--contestant", choices=CONTESTANTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in CASES if options.only in name]
    if options.contestant:
        using, clock = (
            library(options.contestant),
            time.process_time if options.cpu_time else time.perf_counter,
        )
        print(json.dumps([least_time(CASES[name](using), options.seconds, clock) for name in names]))
        return
    rounds: dict[str, list[list[float]]] = {contestant: [] for contestant in CONTESTANTS}
    for _ in range(options.rounds):
        for contestant, found in rounds.items():
            command = [sys.executable, __file__, *sys.argv[1:], "--contestant", contestant]
            found.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    ours, theirs = (np.min(found, axis=0) * 1e3 for found in rounds.values())
    print("| Case | minigrad, ms | torch.func, ms | Speed-up |\n|---|---:|---:|---:|")
    for name, a, b in zip(names, ours, theirs, strict=True):
        print(f"| {name} | {a:.2f} | {b:.2f} | {b / a:.2f}x |")


if __name__ == "__main__":
    main()
