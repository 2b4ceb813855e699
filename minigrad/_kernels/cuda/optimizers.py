"""Optimizer updates. The kernels are in optimizers.cu, and take the references' options under their names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dispatch import Postponed
from minigrad._base.dtypes import FLOAT64, Array, DType, Shape
from minigrad._kernels.cuda.constants import overwrite
from minigrad._kernels.cuda.gradients import finish_norms, layout, over, table_in_place
from minigrad._kernels.cuda.launch import BLOCK, Grid, Kernel
from minigrad._kernels.tables import Table

_sgd, _adam, _adagrad, _rmsprop, _lamb_moments, _lamb_weights = (
    Kernel("optimizers.cu", name)
    for name in ("sgd", "adam", "adagrad", "rmsprop", "lamb_moments", "lamb_weights")
)


def _padded(lists: Sequence[Any]) -> tuple[Any, ...]:
    """The six lists that every update's table has."""
    return (*lists, None, None)[:6]


def _named(lists: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    return options | {"stored": None, "wide": lists[1][0].dtype != lists[0][0].dtype}


def _arguments(kernel: Kernel, named: dict[str, Any]) -> list[Any]:
    return [named[parameter.name] for parameter in kernel.parameters[3:]]


def _step(kernel: Kernel, lists: tuple[Any, ...], options: dict[str, Any]) -> None:
    with over(_padded(lists), grads=1, read_only={1}) as (_, launch):
        launch(kernel, *_arguments(kernel, _named(lists, options)))


def sgd_step(*lists: Any, **options: Any) -> None:
    _step(_sgd, lists, options)


def adam_step(*lists: Any, **options: Any) -> None:
    _step(_adam, lists, options)


def adagrad_step(*lists: Any, **options: Any) -> None:
    _step(_adagrad, lists, options)


def rmsprop_step(*lists: Any, **options: Any) -> None:
    _step(_rmsprop, lists, options)


def lamb_step(*lists: Any, **options: Any) -> None:
    with over(_padded(lists), grads=1, read_only={1}) as (table, launch):
        named = _named(lists, options) | {"totals": cupy().empty(2 * table.chunks, FLOAT64)}
        launch(_lamb_moments, *_arguments(_lamb_moments, named))
        bounds = table.bounds + [table.chunks + bound for bound in table.bounds[1:]]
        named["norms"] = finish_norms(named["totals"], bounds, lists[0][0].dtype)
        launch(_lamb_weights, *_arguments(_lamb_weights, named))


_IN_ONE_LAUNCH: dict[Any, Kernel] = {
    sgd_step: _sgd,
    adam_step: _adam,
    adagrad_step: _adagrad,
    rmsprop_step: _rmsprop,
}


class CapturedUpdate:
    """An update as a node of a CUDA graph, which fixes only its kind. A table of zeros turns it off."""

    def __init__(self, kernel: Kernel, device: int, dtype: DType, shape: Shape, chunks: int) -> None:
        self.kind = kernel, device, dtype, shape, chunks
        self.size = len(kernel.parameters) - 4  # how many options it has
        self.rows, self.table = cupy().zeros(shape, np.uint64), None

    @staticmethod
    def kind_of(update: Postponed, table: Table | None = None) -> tuple[Any, ...] | None:
        """The arguments for a node that can take `update`, if there can be one on the current GPU."""
        function, lists, _ = update
        if (
            function not in _IN_ONE_LAUNCH
            or (device := lists[0][0].data.device_id) != cupy().cuda.runtime.getDevice()
        ):
            return None
        table = table or table_in_place(_padded(lists))
        return table and (_IN_ONE_LAUNCH[function], device, lists[0][0].dtype, table.rows.shape, table.chunks)

    def capture(self, stored: Array) -> None:
        kernel, _, dtype, shape, chunks = self.kind
        kernel(
            Grid(chunks, (BLOCK,)), cupy().empty(0, dtype), self.rows, layout(shape), stored, *[0] * self.size
        )

    def _point_at(self, table: Any) -> None:
        if table is None and self.table is not None:
            self.rows.fill(0)
        elif table is not self.table:
            overwrite(self.rows, table.rows)
        self.table = table

    @staticmethod
    def prepare_all(
        nodes: Sequence[CapturedUpdate], updates: Sequence[Postponed], sources: dict[int, Array]
    ) -> list[float]:
        """Set `nodes` up for `updates`, and return their options; or else to do nothing, and return none.

        `sources` has the arrays to read in place of some gradients, by the ids of those.
        """
        tables: list[Table | None] = []
        options: list[float] = []
        for node, update in zip(nodes, updates if len(updates) == len(nodes) else (), strict=False):
            function, (weights, grads, *state), named = update
            lists = weights, [sources.get(id(x), x) for x in grads], *state
            table = table_in_place(_padded(lists)) if function in _IN_ONE_LAUNCH else None
            if table is None or CapturedUpdate.kind_of(update, table) != node.kind:
                break
            tables.append(table)
            options += _arguments(node.kind[0], _named(lists, named))[1:]
        fits = len(tables) == len(nodes)
        for position, node in enumerate(nodes):
            node._point_at(tables[position] if fits else None)
        return options if fits else []
