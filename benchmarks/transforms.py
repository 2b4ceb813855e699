"""Time minigrad's function transforms beside `torch.func`, and beside the functions that they transform.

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


def hessian(function: Callable[[Any, Any, Any], Any], using: Any) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    a, x = (using.lib.tensor(rng.standard_normal(shape) / 10) for shape in ((200, 200), 200))
    return functools.partial(using.func.hessian(lambda x: function(using.lib, a, x)), x)


# Functions of a library, a matrix and a vector.
OBJECTIVES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "Rosenbrock": lambda lib, a, x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "logistic loss": lambda lib, a, x: lib.log1p(lib.exp(a @ x)).sum(),
    "logsumexp": lambda lib, a, x: lib.logsumexp(a @ x, 0),
    "two tanh layers": lambda lib, a, x: (lib.tanh(a @ lib.tanh(a @ x)) ** 2).sum(),
    "100 charges": lambda lib, a, x: (
        1 / lib.sqrt(((x.reshape(100, 1, 2) - x.reshape(1, 100, 2)) ** 2).sum(-1) + 1)
    ).sum(),
}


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
    **{f"200x200 Hessian, {name}": functools.partial(hessian, f) for name, f in OBJECTIVES.items()},
}

Pair = tuple[Callable[[], object], Callable[[], object]]


def chain(x: Any) -> Any:
    return np.tanh(np.sin(x) * x + np.exp(-(x**2))) / (1 + x**2)


def along_input(build: Callable[[Any], Any], shape: tuple[int, ...], using: Any) -> Pair:
    mg, function, rng = using.lib, build(using.nn), np.random.default_rng(0)
    x, v = (mg.tensor(rng.standard_normal(shape, np.float32)) for _ in range(2))
    return mg.no_grad(lambda: mg.jvp(function, x, v)), mg.no_grad(lambda: function(x))


def along_parameters(build: Callable[[Any], Any], shape: tuple[int, ...], using: Any) -> Pair:
    mg, model = using.lib, build(using.nn)
    params = {name: p.detach() for name, p in model.named_parameters()}
    x = mg.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))

    def function(params: Any) -> Any:
        return using.functional_call(model, params, (x,))

    return mg.no_grad(lambda: mg.jvp(function, params, params)), mg.no_grad(lambda: function(params))


def populations(p: Any) -> Any:
    """200 populations under predation, after 50 Euler steps."""
    growth, capacity, predation, saturation = p
    y = np.linspace(0.5, 2, 200)
    for _ in range(50):
        y = y + 0.02 * (growth * y * (1 - y / capacity) - predation * y**2 / (saturation + y**2))
    return y


def predator_and_prey(p: Any) -> Any:
    """The prey after each of 200 Euler steps."""
    y, prey = np.ones(2), []
    for _ in range(200):
        a, b = y[0], y[1]
        y = y + 0.02 * np.stack([p[0] * a - p[1] * a * b, p[2] * a * b - p[3] * b])
        prey.append(y[0])
    return np.stack(prey)


def against_differences(function: Callable[[Any], Any], on_tensors: bool, using: Any) -> Pair:
    p = np.array([1.0, 0.5, 0.3, 0.8])
    p, jacobian = using.lib.tensor(p) if on_tensors else p, using.lib.jacobian(function)

    def differences() -> object:
        y = function(p)
        return np.stack([(function(p + step) - y) / 1e-7 for step in 1e-7 * np.eye(4)], -1)

    return lambda: jacobian(p), differences


def large_mlp(nn: Any) -> Any:
    return mlp(nn, 784, 512, 512, 10)


# Each takes what `library` gives for minigrad, and returns the call to time and the one to compare it with.
COSTS: dict[str, Callable[[Any], Pair]] = {
    **{
        f"jvp / function, {name}, along its {role}": functools.partial(along, build, shape)
        for name, build, shape in [
            ("MLP 784-512-512-10, batch 256", large_mlp, (256, 784)),
            ("CNN 32-64-128, batch 64", wide_cnn, (64, 1, 28, 28)),
        ]
        for role, along in [("input", along_input), ("parameters", along_parameters)]
    },
    **{
        f"jvp / function, 10 elementwise ops, {size:,} elements": functools.partial(
            along_input, lambda nn: chain, (size,)
        )
        for size in (1_000_000, 100_000, 10)
    },
    **{
        f"200x4 Jacobian / forward differences on {kind}, {name}": functools.partial(
            against_differences, function, kind == "tensors"
        )
        for name, function in [("50 vector steps", populations), ("200 scalar steps", predator_and_prey)]
        for kind in ("tensors", "NumPy arrays")
    },
}


def least_time(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    call(), call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def print_costs(names: list[str], rounds: int, seconds: float, clock: Callable[[], float]) -> None:
    print("| Case | ms | Against, ms | Cost |\n|---|---:|---:|---:|")
    for name in names:
        pair = COSTS[name](library("minigrad"))
        a, b = np.min([[least_time(call, seconds, clock) for call in pair] for _ in range(rounds)], 0) * 1e3
        print(f"| {name} | {a:.2f} | {b:.2f} | {a / b:.1f}x |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case in each round")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--contestant", choices=CONTESTANTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in CASES if options.only in name]
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.contestant:
        using = library(options.contestant)
        print(json.dumps([least_time(CASES[name](using), options.seconds, clock) for name in names]))
        return
    if costs := [name for name in COSTS if options.only in name]:
        print_costs(costs, options.rounds, options.seconds / 4, clock)
    if not names:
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
