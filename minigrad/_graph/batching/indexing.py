"""Reading and scattering by index, where the source, the indices or both may be batched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minigrad import _ops
from minigrad._base.dtypes import Shape
from minigrad._core.accumulate import Key, _scatter_add, _scatter_mask
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.axes import shifted
from minigrad._graph.batching.call import Call, batching, reshaped
from minigrad._ops._gathering import _take, _take_along_axis
from minigrad._ops._indexing import _gather, _getitem
from minigrad._ops._shape import _transpose


class _Index(NamedTuple):
    """An example's index, for its batch."""

    key: Key
    indices: list[Tensor]
    # Transposes what the key selects, so that the batch is followed by an example's axes.
    order: list[int]


def _is_mask(item: Any) -> bool:
    return isinstance(item, bool) or (hasattr(item, "dtype") and item.dtype == bool)


def _batch_index(call: Call, key: Key, first: int, source_rank: int, source_mapped: bool = True) -> _Index:
    """The index for `key`, whose tensors are the call's inputs from `first` on.

    NumPy broadcasts the index arrays into one block of axes. That takes their place if they are adjacent, and
    goes first if they are not. Batched indices add the batch to the block.
    """
    positions = range(first, first + key.gaps)
    shapes = iter([(call.shape(i), call.inputs[i]) for i in positions])
    block = consumed = 0
    advanced, has_arrays = [], False
    for place, item in enumerate(key.items):
        shape, item = next(shapes) if item is Tensor else (getattr(item, "shape", ()), item)
        if item is None or item is ...:
            continue
        consumed += len(shape) if _is_mask(item) else 1
        if not isinstance(item, slice):
            advanced.append(place)
            has_arrays |= type(item) is not int
            block = max(block, 1 if _is_mask(item) else len(shape))
    adjacent = not has_arrays or advanced[-1] - advanced[0] == len(advanced) - 1
    leading = key.items[: advanced[0]] if adjacent and has_arrays else ()
    start = sum(source_rank - consumed if item is ... else 1 for item in leading)
    indices = [call.aligned(i, block) for i in positions]
    if not any(call.mapped[i] for i in positions):
        order = [] if adjacent else [block, *range(block)]
        return _Index(Key((slice(None), *key.items), key.repeats), indices, order)
    if not source_mapped:
        return _Index(Key(key.items, True), indices, [start, *range(start)])
    examples = _ops.arange(call.size, device=indices[0].device).reshape((-1, *(1,) * block))
    order = [0, *range(block + 1, block + 1 + start), *range(1, block + 1)]
    return _Index(Key((Tensor, *key.items), key.repeats), [examples, *indices], order)


def _ordered(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its leading axes in `order`."""
    if list(order) == sorted(order):
        return x
    return _transpose.apply(x, axes=(*order, *range(len(order), x.ndim)))


@batching(_getitem, _gather)
def _(call: Call, x: Tensor, *indices: Tensor, key: Key) -> Any:
    index = _batch_index(call, key, 1, len(call.shape(0)), call.mapped[0])
    return _ordered(call.apply(x, *index.indices, key=index.key)[0], index.order)


@batching(_scatter_add, _scatter_mask)
def _(call: Call, *operands: Any, keys: tuple[Key, ...], shape: Shape) -> Any:
    lead = int(call.op is _scatter_mask)  # its first operand only names the device
    first, pieces, found = lead + len(keys), [], []
    for position, key in enumerate(keys, lead):
        index = _batch_index(call, key, first, len(shape))
        first += key.gaps
        found.append(index)
        if (piece := call.full(position)) is not None:
            inverse = sorted(range(len(index.order)), key=index.order.__getitem__)
            piece = _ordered(_with_rank(call, piece, key, shape, first), inverse)
        pieces.append(piece)
    indices = [x for index in found for x in index.indices]
    keys = tuple([index.key for index in found])
    return call.apply(*operands[:lead], *pieces, *indices, keys=keys, shape=(call.size, *shape))


def _with_rank(call: Call, piece: Tensor, key: Key, shape: Shape, end: int) -> Tensor:
    """A batch of pieces, which may have been left to broadcast, with all the axes that `key` selects."""
    given = iter(range(end - key.gaps, end))
    rank, block = len(shape), 0
    for item in key.items:
        sizes, item = (
            (call.shape(i := next(given)), call.inputs[i])
            if item is Tensor
            else (getattr(item, "shape", ()), item)
        )
        if item is None:
            rank += 1
        elif item is not ... and not isinstance(item, slice):
            rank -= len(sizes) if _is_mask(item) else 1
            block = max(block, 1 if _is_mask(item) else len(sizes))
    return reshaped(piece, call.size, *(1,) * (rank + block + 1 - piece.ndim), *piece.shape[1:])


@_take.batching
def _(call: Call, a: Tensor, indices: Tensor, *, axis: int, mode: str) -> Any:
    if not call.mapped[1]:
        return call.apply(a, indices, axis=axis + 1, mode=mode)
    if not call.mapped[0]:
        return _ordered(call.apply(a, indices, axis=axis, mode=mode)[0], [axis, *range(axis)])
    # Taking the positions themselves applies `mode`, and checks the bounds.
    (places,) = call.apply(_ops.arange(a.shape[axis + 1], device=a.device), indices, axis=0, mode=mode)
    sizes = [call.size, *(1,) * (a.ndim - 1)]
    sizes[axis + 1] = places.size // call.size
    return _take_along_axis.apply(a, reshaped(places, *sizes), axis=axis + 1)


@_take_along_axis.batching
def _(call: Call, a: Tensor, indices: Tensor, *, axis: int) -> Any:
    return call.apply(call.full(0), call.full(1), axis=shifted(axis))
