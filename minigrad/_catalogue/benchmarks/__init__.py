"""The catalogue as the operator benchmark sees it: every row and optimizer, with a category and its cases."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import minigrad
from minigrad import _catalogue, optim
from minigrad._base.dtypes import Shape
from minigrad._catalogue.benchmarks import arrays, layers
from minigrad._catalogue.benchmarks.categories import category_of
from minigrad._catalogue.row import Call, Draw, Row

# These change their first argument, so they are timed as their rows run them: on a copy.
_IN_PLACE = ("put", "put_along_axis", "putmask", "place", "copyto", "fill_diagonal", "at")


class Benchmark(NamedTuple):
    """For an optimizer, `function` is its class, and a case holds the arguments that make one."""

    name: str
    category: str
    function: Callable[..., Any]
    cases: Sequence[Callable[[Draw], Call]]


class SmallDraw(Draw):
    """The benchmark's choices at the tests' sizes, where only the cost of a call is left."""

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        return max(least, min(most, large))

    def shape(self, min_dims: int = 0, max_dims: int = 3, min_side: int = 0) -> Shape:
        return (4,) * len(super().shape(min_dims, max_dims))


def _plain(row: Row) -> Callable[..., Any]:
    """The op itself, without what a row wraps round it to make results comparable."""
    if ":" not in row.name and row.name.rpartition(".")[2] not in _IN_PLACE:
        with contextlib.suppress(AttributeError):
            return row._find(minigrad)  # type: ignore[no-any-return]
    return row.ours


@functools.cache
def benchmarks() -> dict[str, Benchmark]:
    cases = arrays.CASES | {f"F.{name}": made for name, made in layers.CASES.items()}
    found = []
    for family, rows in _catalogue.families().items():
        for row in rows:
            name = row.name.replace("nn.functional.", "F.")
            own = cases.get(name, [row.bench or row.sample])
            found.append(Benchmark(name, category_of(name, family), _plain(row), own))
    for name in optim.__all__:
        kind = getattr(optim, name)
        if isinstance(kind, type) and kind is not optim.Optimizer:
            found.append(Benchmark(f"optim.{name}", "optimizer", kind, layers.optimizer_cases(name)))
    return {benchmark.name: benchmark for benchmark in sorted(found, key=lambda each: each.category)}
