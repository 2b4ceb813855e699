"""From what the user names to the benchmarks to run."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Iterable
from typing import Any

from minigrad.autograd import Function
from minigrad.opperf._benchmarks import Benchmark, benchmarks


def categories() -> dict[str, list[str]]:
    """The names of the ops in each category."""
    found: dict[str, list[str]] = {}
    for benchmark in benchmarks().values():
        found.setdefault(benchmark.category, []).append(benchmark.name)
    return found


def select(ops: Any) -> list[Benchmark]:
    if ops is None:
        ops = "all"
    several = isinstance(ops, Iterable) and not isinstance(ops, str | bytes) and not callable(ops)
    chosen: dict[tuple[str, int], Benchmark] = {}
    for op in ops if several else [ops]:
        for benchmark in _named(op) if isinstance(op, str) else [_given(op)]:
            chosen[benchmark.name, id(benchmark.function)] = benchmark
    if not chosen:
        raise ValueError('opperf: no ops were given; name some, or say "all"')
    return list(chosen.values())


def _short(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _named(text: str) -> list[Benchmark]:
    known, groups = benchmarks(), categories()
    name = text.removeprefix("minigrad.").removeprefix("mg.").replace("nn.functional.", "F.")
    names = (
        # `all` is also a reduction, which is `mg.all` here. The same goes for `shape`.
        ([name] if name in known and name != text else [])
        or (list(known) if name == "all" else groups.get(name))
        or ([name] if name in known else [])
        or [n for n in known if fnmatch.fnmatchcase(n, name) or fnmatch.fnmatchcase(_short(n), name.lower())]
    )
    if names:
        return [known[n] for n in names]
    spellings = {_short(n): n for n in reversed(known)} | {category: category for category in groups}
    near = [spellings[n] for n in difflib.get_close_matches(_short(name), spellings, 4)]
    hint = f"Did you mean {' or '.join(near)}?" if near else f"The categories are {', '.join(groups)}."
    raise ValueError(f"opperf: no op or category is called {text!r}. {hint}")


def _given(op: Any) -> Benchmark:
    owner = getattr(op, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, Function) and op.__name__ == "apply":
        op = owner
    if not callable(op):
        raise TypeError(f"opperf: an op is a name, a category, a function or an mg.Function, got {op!r}")
    for benchmark in benchmarks().values():
        if benchmark.function is op:
            return benchmark
    return Benchmark(getattr(op, "__name__", type(op).__name__), "custom", op, ())
