"""Writes and aliases. The example is written to for its tape's sake, and the batch for its values."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import is_array, namespace
from minigrad._base.dtypes import Array
from minigrad._base.trees import leaves, map_tree
from minigrad._core.accumulate import Key
from minigrad._core.mutation import begin_write
from minigrad._core.op import op
from minigrad._core.tensor import Tensor, replay
from minigrad._core.watching import watched
from minigrad._graph.batching.batches import Batches
from minigrad._graph.batching.call import Call, moved, reshaped
from minigrad._graph.batching.errors import refuse_shape
from minigrad._ops._assignment import _as_value, assign
from minigrad._ops._conversion import check_cast
from minigrad._ops._indexing import _parse
from minigrad._ops._ufunc import Ufunc

# Makes the call that a handler stands in for, given its arguments and keywords.
Proceed = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def _detach(level: Batches, proceed: Proceed, x: Tensor) -> Tensor:
    batch = level.batch(x)
    with level.unseen():
        alias: Tensor = proceed((x,), {})
    with level.outside():
        level.add(alias, batch.detach()).source = x
    return alias


def _begin_write(level: Batches, proceed: Proceed, caller: str, target: Tensor, *sources: Any) -> Any:
    if not level.holds(target):
        level.make_batched(target)
    with level.unseen():
        return proceed((caller, target, *sources), {})


def _overwrite(
    level: Batches,
    proceed: Proceed,
    ufunc: Ufunc,
    target: Tensor,
    operands: list[Any],
    options: dict[str, Any],
) -> None:
    result = ufunc.apply(*operands, **options)
    check_cast(ufunc.name, result.dtype, target.dtype, options.get("casting", "same_kind"))
    if result.ndim > target.ndim:
        raise ValueError(
            f"{ufunc.name}: the result has shape {result.shape}, but the output has {target.shape}"
        )
    assign(target, ..., result)


def _assign(level: Batches, proceed: Proceed, target: Tensor, index: Any, value: Any) -> list[Tensor]:
    value, (key, _) = _as_value(target, value), _parse(index, False)
    indices = key.split()[1]
    # The tape keeps a write's indices as they are, which is right only if they are the same in every run.
    if any(map(level.holds, indices)) or (indices and level.outer_listener is not None):
        return assign(target, ..., _assigned(target, key, value))
    if not level.holds(target):
        level.make_batched(target)
    batch, values, storage = level.batch(target), level.outer_form(value), target._storage
    chain = _ancestry(level, target)
    for _, written in chain:
        level.copy_saved(written._storage)
    links, storage.linked_copies = storage.linked_copies, ()
    try:
        with level.unseen():
            saved: list[Tensor] = proceed((target, key.items, value), {})
    finally:
        storage.linked_copies = links
    with level.outside():
        _assign_batch(batch, key, values, level.holds(value))
        _write_back(chain)
    for link in links:
        link.repeat_write(storage)
    return saved


def _assign_batch(batch: Tensor, key: Key, values: Any, mapped: bool) -> None:
    """With the batch as the last axis, every kind of index leaves it there, and the values broadcast."""
    if mapped:
        values = moved(values, 0, -1)
    elif isinstance(values, Tensor):
        values = reshaped(values, *values.shape, 1)
    ends = (slice(None),) if any(item is ... for item in key.items) else ()
    assign(moved(batch, 0, -1), (*key.items, *ends), values)


def _ancestry(level: Batches, target: Tensor) -> list[tuple[Tensor, Tensor]]:
    """`target` and what it is a view or an alias of, each with its batch."""
    chain = [(target, level.batch(target))]
    while (parent := level.parent(chain[-1][0])) is not None:
        chain.append((parent, level.batch(parent)))
    return chain


def _write_back(chain: list[tuple[Tensor, Tensor]]) -> None:
    """Where a reshape is a view of the example but had to copy the batch, repeat the write in its source."""
    for (view, batch), (base, whole) in itertools.pairwise(chain):
        if view._view is not None and batch._storage is not whole._storage:
            places = replay(view._view.last_step, np.arange(base.size).reshape(base.shape))
            assign(whole, (slice(None), *np.unravel_index(places, base.shape)), batch)


@op(amp="unchanged")
def _last_writers(places: Array, *, size: int) -> Array:
    """For each of `size` elements, the last position in a row of `places` that names it, or -1."""
    xp, (*leading, count) = namespace(places), places.shape
    rows = math.prod(leading)
    last = xp.zeros((rows, size), np.uint64)
    turns = xp.broadcast_to(xp.arange(1, count + 1, dtype=np.uint64), (rows, count))
    xp.maximum.at(last, (xp.arange(rows)[:, None], places.reshape(rows, count)), turns)
    return last.astype(np.int64).reshape(*leading, size) - 1


@_last_writers.batching
def _(call: Call, places: Tensor, *, size: int) -> Any:
    return call.apply(places, size=size)


def _assigned(target: Tensor, key: Key, value: Any) -> Tensor:
    """What `target` would hold after the write, from ops that take the indices as inputs."""
    value = _ops.asarray(value, target.dtype, device=target.device)
    masks = [i for i, x in enumerate(key.items) if isinstance(x, Tensor) and x.dtype == bool]
    if any(key.items[i]._storage.level is not None for i in masks):
        return _masked(target, key, value)
    places = _ops.arange(target.size, device=target.device).reshape(target.shape)[key.items]
    spare = value.ndim - places.ndim
    if spare > 0 and math.prod(value.shape[:spare]) == 1:
        value = value.reshape(value.shape[spare:])
    values = _ops.broadcast_to(value, places.shape).reshape(-1)
    if not places.size:
        return target.copy()
    writers = _last_writers.apply(places.reshape(-1), size=target.size).reshape(target.shape)
    return _ops.where(writers >= 0, values[writers], target)  # type: ignore[no-any-return]


def _masked(target: Tensor, key: Key, value: Tensor) -> Tensor:
    """`target[..., mask] = value`, for a value that is the same wherever the mask holds."""
    arrays = [(i, x) for i, x in enumerate(key.items) if isinstance(x, Tensor) or is_array(x)]
    (position, mask), others = arrays[0], key.items[: arrays[0][0]] + key.items[arrays[0][0] + 1 :]
    if len(arrays) > 1 or any(x is not ... and x != slice(None) for x in others):
        refuse_shape("a boolean index beside other indices")
    before, after = key.items[:position], key.items[position + 1 :]
    start = target.ndim - mask.ndim - len(after) if ... in before else len(before)
    if start < 0 or target.shape[start : start + mask.ndim] != mask.shape:
        raise IndexError(f"assignment: a boolean index of shape {mask.shape} does not match {target.shape}")
    trailing = target.ndim - start - mask.ndim
    if value.ndim > trailing:
        if value.shape[-trailing - 1] != 1:
            refuse_shape("a boolean index")
        cut = value.ndim - trailing
        value = value.reshape((*value.shape[: cut - 1], *(1,) * mask.ndim, *value.shape[cut:]))
    return _ops.where(mask.reshape((*mask.shape, *(1,) * trailing)), value, target)  # type: ignore[no-any-return]


def per_example(function: Callable[..., None], destinations: Callable[..., list[Any]], what: str) -> None:
    """Call a function that writes to raw arrays for each example, once its `destinations` are batched."""

    def handler(level: Batches, proceed: Proceed, *args: Any) -> None:
        targets = [x for x in destinations(*args) if x is not None]
        for target in targets:
            if not level.holds(target):
                level.make_batched(target, what)
        chains = [_ancestry(level, target) for target in targets]
        for _, written in itertools.chain(*chains):
            level.copy_saved(written._storage)
        given = [(level.outer_form(x), level.holds(x)) for x in leaves(args)]
        with level.unseen():
            proceed(args, {})

        def loop(_: str) -> None:
            for i in range(level.size):
                parts = (x[i, ...] if mapped else x for x, mapped in given)
                function(*map_tree(lambda _: next(parts), args))  # noqa: B023

        with level.outside():
            watched("on_loop", loop)(function.__name__.lstrip("_"))
            for chain in chains:
                _write_back(chain)

    CALLS[inspect.unwrap(function)] = handler


DETACH = inspect.unwrap(Tensor.detach)
# What stands in for a function marked `trace_as_one_step`, when it is given a batched tensor.
CALLS: dict[Callable[..., Any], Callable[..., Any]] = {
    DETACH: _detach,
    inspect.unwrap(begin_write): _begin_write,
    inspect.unwrap(assign): _assign,
    inspect.unwrap(Ufunc._overwrite): _overwrite,
}
