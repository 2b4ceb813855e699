"""Optimizer updates. The kernels are in optimizers.cu, and take the references' options under their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT64
from minigrad._kernels.cuda.gradients import finish_norms, over
from minigrad._kernels.cuda.launch import Kernel
from minigrad._kernels.tables import Table

_sgd, _adam, _adagrad, _rmsprop, _lamb_moments, _lamb_weights = (
    Kernel("optimizers.cu", name)
    for name in ("sgd", "adam", "adagrad", "rmsprop", "lamb_moments", "lamb_weights")
)


@contextmanager
def _updating(lists: tuple[Any, ...], options: dict[str, Any]) -> Iterator[tuple[Table, Callable[..., None]]]:
    """`over`, with the six lists that every update's table has, and with arguments filled in by name."""
    known = options | {"wide": lists[1][0].dtype != lists[0][0].dtype}
    with over((*lists, None, None)[:6], read_only={1}) as (table, launch):

        def run(kernel: Kernel, **arrays: Any) -> None:
            named = known | arrays
            launch(kernel, *(named[parameter.name] for parameter in kernel.parameters[3:]))

        yield table, run


def _step(kernel: Kernel, lists: tuple[Any, ...], options: dict[str, Any]) -> None:
    with _updating(lists, options) as (_, run):
        run(kernel)


def sgd_step(*lists: Any, **options: Any) -> None:
    _step(_sgd, lists, options)


def adam_step(*lists: Any, **options: Any) -> None:
    _step(_adam, lists, options)


def adagrad_step(*lists: Any, **options: Any) -> None:
    _step(_adagrad, lists, options)


def rmsprop_step(*lists: Any, **options: Any) -> None:
    _step(_rmsprop, lists, options)


def lamb_step(*lists: Any, **options: Any) -> None:
    with _updating(lists, options) as (table, run):
        run(_lamb_moments, totals=(totals := cupy().empty(2 * table.chunks, FLOAT64)))
        bounds = table.bounds + [table.chunks + bound for bound in table.bounds[1:]]
        run(_lamb_weights, norms=finish_norms(totals, bounds, lists[0][0].dtype))
