"""Time scientific programs eagerly, under `mg.compile` in both modes, and under `jax.jit` if it is installed.

Each figure is the best of several turns. The compile time is that of the first two calls with `pure=True` and
an empty cache, tracing included, after an eager call. Every result is checked against the eager one.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scientific_workloads import WORKLOADS, Library, Workload

import minigrad as mg
from minigrad._base.trees import leaves, map_tree
from minigrad.opperf._machine import _processor

EAGER, DEFAULT, PURE, JAX = "eager", "default", "pure=True", "jax.jit"


def contestants(workload: Workload, with_jax: bool) -> dict[str, Callable[[], Any]]:
    function, arrays = workload(Library(mg, mg, mg, mg.logsumexp), np.random.default_rng(0))
    tensors = map_tree(mg.tensor, arrays)
    pure, default = mg.compile(function, pure=True), mg.compile(function)
    calls = {
        EAGER: lambda: function(*tensors),
        PURE: lambda: pure(*tensors),
        DEFAULT: lambda: default(*tensors),
    }
    if with_jax:
        jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        theirs, _ = workload(Library(jax.numpy, jax, jax.lax, jax.nn.logsumexp), np.random.default_rng(0))
        jitted, placed = jax.jit(theirs), map_tree(jax.numpy.asarray, arrays)
        calls[JAX] = lambda: _awaited(jitted(*placed))
    return calls


def _awaited(results: Any) -> Any:
    """JAX's results become ready together, and waiting for one costs less than `jax.block_until_ready`."""
    first = results
    while isinstance(first, tuple | list):
        first = first[0]
    first.block_until_ready()
    return results


def seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def measure(calls: dict[str, Callable[[], Any]], turns: int) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds that each contestant's call takes, and that its first two took."""
    expected, compiling, counts = [np.asarray(x) for x in leaves(calls[EAGER]())], {}, {}
    for name, call in calls.items():
        compiling[name] = 2 * seconds(call, 2)
        for got, wanted in zip(leaves(call()), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-9 * abs(wanted).max(), err_msg=name)
        counts[name] = math.ceil(0.03 / seconds(call, 1))
    rounds = [{name: seconds(call, counts[name]) for name, call in calls.items()} for _ in range(turns)]
    return {name: min(each[name] for each in rounds) for name in calls}, compiling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the workloads to run")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--no-jax", action="store_true")
    options = parser.parse_args()
    with_jax = not options.no_jax and importlib.util.find_spec("jax") is not None
    names = [x for x in WORKLOADS if not options.names or any(n.lower() in x.lower() for n in options.names)]
    if not names:
        parser.error(f"no workload has such a name; there are {', '.join(WORKLOADS)}")
    columns = [EAGER, DEFAULT, PURE, *[JAX] * with_jax]
    header = [f"{x}, µs" for x in columns] + ["Speed, pure / JAX"] * with_jax
    header += ["Compile, s"] + ["JAX's, s"] * with_jax
    print(f"{_processor()}, {os.cpu_count()} cores, float64\n")
    print(f"| Workload | {' | '.join(header)} |\n|{'---|' * (len(header) + 1)}")
    results = []
    for name in names:
        times, compiling = measure(contestants(WORKLOADS[name], with_jax), options.turns)
        cells = [f"{times[x] * 1e6:,.1f}" for x in columns]
        cells += [f"{times[JAX] / times[PURE]:.2f}x"] if with_jax else []
        cells += [f"{compiling[x]:.2f}" for x in columns[2:]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        results.append(times)
    base = JAX if with_jax else EAGER
    print()
    for column in (x for x in columns if x != base):
        speeds = [times[base] / times[column] for times in results]
        mean = statistics.geometric_mean(speeds)
        print(f"{column} over {base}: geometric mean {mean:.3g}x, least {min(speeds):.3g}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MINIGRAD_CACHE_DIR"] = cache
        main()
