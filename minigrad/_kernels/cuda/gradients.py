"""Copies, norms and scaling of many arrays in one launch. The kernels are in gradients.cu."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from minigrad._base.caches import BoundedCache
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT64, Array, DType, Shape
from minigrad._kernels.cuda.constants import on_device
from minigrad._kernels.cuda.launch import BLOCK, Grid, Kernel
from minigrad._kernels.tables import Lists, Table, address_table, flat_table

CHUNK = 16 * BLOCK  # elements for a block: enough to repay finding its row, and a multiple of any pack
MOST_MOVING = 444  # the addresses that the struct Layout has room for
_SHAPE, _STRIDES, _ADDRESS = map(attrgetter, ("shape", "strides", "data.ptr"))

_copy_strided, _chunk_norms, _finish_norms, _rescale = (
    Kernel("gradients.cu", name) for name in ("copy_strided", "chunk_norms", "finish_norms", "rescale")
)


def layout(shape: Shape, column: int = -1, addresses: Sequence[int] = ()) -> list[int]:
    """The struct Layout, for a table of `shape` whose `column` of arrays is at `addresses`."""
    return [*shape, CHUNK, column, *addresses]


def _launcher(table: Table, dtype: DType, *moving: Any) -> Callable[..., None]:
    """Runs kernels with a block for each chunk."""
    shared = cupy().empty(0, dtype), on_device(table.rows), layout(table.rows.shape, *moving)
    return lambda kernel, *arguments: kernel(Grid(table.chunks, (BLOCK,)), *shared, *arguments)


def _copy(targets: list[Array], sources: list[Array]) -> None:
    for dtype in dict.fromkeys(x.dtype for x in targets):
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        table, axes = (
            address_table(list(map(list, zip(*pairs, strict=True))), CHUNK),
            max(x.ndim for x, _ in pairs),
        )
        steps = np.ones((len(pairs), axes, 3), np.int64)
        for own, (target, source) in zip(steps, pairs, strict=True):
            own[: target.ndim] = list(zip(target.shape, target.strides, source.strides, strict=True))[::-1]
        rows = np.hstack([table.rows, steps.reshape(len(pairs), -1).view(np.uint64)])
        _launcher(table._replace(rows=rows), dtype)(_copy_strided, axes)


class _Tables(BoundedCache[Table | None]):
    LIMIT = 256


_tables = _Tables()


def table_in_place(lists: Lists, without: int = -1) -> Table | None:
    """The table of `lists` if a kernel can take each array as it lies, `without` one list's addresses."""
    key: list[Any] = [without, *[None if arrays is None else arrays[0].dtype for arrays in lists]]
    key += map(_SHAPE, lists[0] or ())
    for column, arrays in enumerate(lists):
        if arrays is not None:
            key += map(_STRIDES, arrays)
            key += () if column == without else map(_ADDRESS, arrays)
    try:
        return _tables[known := tuple(key)]
    except KeyError:
        copies: list[Any] = []
        with flat_table(lists, CHUNK, lambda *pair: copies.append(pair), read_only=()) as table:
            rows = table.rows.copy()  # which, unlike the original, keeps no array alive
        if without >= 0:
            rows[:, 2 + without] = 0
        return _tables.add(known, None if copies else table._replace(rows=rows))


@contextmanager
def over(
    lists: Lists, *, grads: int, read_only: Collection[int]
) -> Iterator[tuple[Table, Callable[..., None]]]:
    """The table of `lists`, and a function that launches a kernel on it with further arguments.

    The list at the position `grads` is expected elsewhere in every step, and the others to stay.
    """
    first, moving = lists[0], lists[grads]
    assert first is not None and moving is not None
    if len(first) <= MOST_MOVING and (table := table_in_place(lists, grads)):
        yield table, _launcher(table, first[0].dtype, grads, list(map(_ADDRESS, moving)))
        return
    with flat_table(lists, CHUNK, _copy, read_only=read_only) as table:
        yield table, _launcher(table, first[0].dtype)


def finish_norms(totals: Array, bounds: list[int], dtype: DType) -> Array:
    """A norm for each run of the chunks' running `totals`, which came from arrays of `dtype`."""
    norms, like = cupy().empty(len(bounds) - 1, FLOAT64), cupy().empty(0, dtype)
    _finish_norms(Grid(len(norms), (BLOCK,)), like, totals, on_device(np.array(bounds, np.int64)), norms)
    return norms


def grad_norm(grads: list[Array], **_: Any) -> Array:
    with over([grads], grads=0, read_only={0}) as (table, launch):
        launch(_chunk_norms, totals := cupy().empty(table.chunks, FLOAT64))
    return finish_norms(totals, [0, table.chunks], grads[0].dtype).reshape(())


def rescale_grads(grads: list[Array], widened: list[Array] | None, factor: Array) -> Array:
    with over([grads, widened], grads=0, read_only={0} if widened else ()) as (_, launch):
        launch(_rescale, factor, overflowed := cupy().zeros(1, np.int32))
    return overflowed
