"""Every op and optimizer that opperf knows, with its category and its cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import minigrad
from minigrad import optim
from minigrad.opperf._cases import arrays, layers
from minigrad.opperf._cases.functions import FUNCTIONS
from minigrad.opperf._draw import Case


class Benchmark(NamedTuple):
    """For an optimizer, `function` is its class, and a case holds the arguments that make one."""

    name: str
    category: str
    function: Callable[..., Any]
    cases: Sequence[Case]


def find(name: str, root: object) -> Any:
    """What an op's name leads to from the module `root`."""
    path = name.partition(":")[0].replace("F.", "nn.functional.")
    return functools.reduce(getattr, path.split("."), root)


@functools.cache
def benchmarks() -> dict[str, Benchmark]:
    found = []
    for category, table in arrays.CATEGORIES.items():
        for names, shared in table.items():
            cases = shared if isinstance(shared, list) else [shared]
            found += [
                Benchmark(n, category, FUNCTIONS.get(n) or find(n, minigrad), cases) for n in names.split()
            ]
    for name, cases in layers.CASES.items():
        found.append(Benchmark(f"F.{name}", layers.category_of(name), find(f"F.{name}", minigrad), cases))
    for name in optim.__all__:  # the steps of LBFGS and Muon are many ops, which have their own cases
        kind = getattr(optim, name)
        if isinstance(kind, type) and kind not in (optim.Optimizer, optim.LBFGS, optim.Muon):
            found.append(Benchmark(f"optim.{name}", "optimizer", kind, layers.optimizer_cases(name)))
    return {benchmark.name: benchmark for benchmark in sorted(found, key=lambda each: each.category)}
