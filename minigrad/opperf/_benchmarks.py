"""Every op and optimizer that opperf knows, with its category and its cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import minigrad
from minigrad import optim
from minigrad.opperf._cases import arrays, layers
from minigrad.opperf._categories import category_of
from minigrad.opperf._draw import Case
from minigrad.opperf._samples import FUNCTIONS, SAMPLES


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
    cases = {name: [sample] for name, sample in SAMPLES.items()}
    cases |= arrays.CASES | {f"F.{name}": made for name, made in layers.CASES.items()}
    found = [
        Benchmark(name, category_of(name), FUNCTIONS.get(name) or find(name, minigrad), own)
        for name, own in cases.items()
    ]
    for name in optim.__all__:
        kind = getattr(optim, name)
        if isinstance(kind, type) and kind is not optim.Optimizer:
            found.append(Benchmark(f"optim.{name}", "optimizer", kind, layers.optimizer_cases(name)))
    return {benchmark.name: benchmark for benchmark in sorted(found, key=lambda each: each.category)}
