"""Reading and writing by index or by mask."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._core.watching import watchers
from minigrad._ops._assignment import assign
from minigrad.torch._dtypes import BOOL
from minigrad.torch._functions.shapes import broadcast, diagonal
from minigrad.torch._functions.table import Native, along, axis_of, define, define_all, with_axis
from minigrad.torch._missing import NegativeIndexError
from minigrad.torch._promotion import cast, fitted, together
from minigrad.torch._wrapping import writable

_ALL = slice(None)


def _item(item: Any, x: Native) -> Any:
    """One entry of an index as an int, a slice, None, `...`, a bool or a tensor."""
    if type(item) is slice:
        if item.step is not None and item.step <= 0:
            raise ValueError(f"index: a slice's step must be positive, got {item.step}; use torch.flip")
        return item
    if isinstance(item, list | tuple | range | np.ndarray):
        listed, item = not isinstance(item, np.ndarray), mg.asarray(item)
        item = item.astype(np.int64) if listed and item.dtype.kind == "f" else item
    if not isinstance(item, mg.Tensor):
        return item
    if item.dtype == np.uint8:
        return item != 0
    if not item.ndim and item.dtype.kind == "i" and item._storage.level is None:
        return operator.index(item)
    return item.cpu() if x.device is CPU and item.dtype == BOOL and not item.ndim else item


def locate(x: Native, index: Any) -> tuple[Native, tuple[Any, ...], bool]:
    """A view of `x` and a NumPy index into it that mean `x[index]`, and whether that index has tensors."""
    if type(index) is list and len(index) < 32 and any(not isinstance(i, int | float) for i in index):
        index = tuple(index)  # PyTorch has kept this from NumPy's past
    items = [i if type(i) is int else _item(i, x) for i in (index if type(index) is tuple else (index,))]
    dots = sum(i is ... for i in items)
    if dots > 1:  # the later ones stand for no axes
        first = next(n for n, i in enumerate(items) if i is ...)
        items = [i for n, i in enumerate(items) if i is not ... or n == first]
    if not any(isinstance(i, mg.Tensor | bool) for i in items):
        return x, tuple(items) if dots else (*items, ...), False  # with `...`, one element is a view too
    if not any(type(i) is int for i in items):
        return x, tuple(items), True
    # Integers select first. In NumPy they would count among the tensors, and change where those axes go.
    selection: list[Any] = []
    for i in items:
        span = (
            i.ndim
            if isinstance(i, mg.Tensor) and i.dtype == BOOL
            else int(i is not None and type(i) is not bool)
        )
        selection += [i] if type(i) is int or i is ... else [_ALL] * span
    return x[(*selection, *[...] * (not dots))], tuple(i for i in items if type(i) is not int), True


def getitem(x: Native, index: Any) -> Native:
    if type(index) is int:
        return x[index, ...]
    source, key, gathers = locate(x, index)
    # NumPy lays the gathered axes out first, and `view` needs row-major memory to share.
    return source[key].copy() if gathers and not isinstance(key[0], mg.Tensor) else source[key]


def setitem(x: Native, index: Any, value: Any) -> None:
    target, key, gathers = locate(x, index)
    if isinstance(value, mg.Tensor):
        value = value if value.device is x.device else value.to(x.device)
    elif not isinstance(value, int | float | complex):
        raise TypeError(f"cannot assign a {type(value).__name__} to a Tensor; convert it with torch.tensor")
    value = cast(value, x.dtype)
    if gathers and value.ndim and value.size == 1:
        value = value.reshape(())
    assign(writable(target), key, value)


def positions(caller: str, index: Native) -> Native:
    """`index`, checked to hold integers that are not negative. NumPy would count those from the end."""
    if not isinstance(index, mg.Tensor):
        raise TypeError(f"{caller}: index must be a Tensor, got {type(index).__name__}")
    if not index.size:
        return index.astype(np.int64)
    if index.dtype.kind != "i":
        raise RuntimeError(f"{caller}: index must be int64 or int32, got {index.dtype}; use index.long()")
    if index.device is CPU and not watchers.get():
        if (lowest := index.min().item()) < 0:
            raise NegativeIndexError(f"{caller}: index {lowest} is out of bounds; none may be negative")
        return index
    return mg.where(index < 0, np.iinfo(index.dtype).min, index)  # which is out of every range


def lanes(caller: str, x: Native, axis: int, index: Native) -> tuple[Any, ...]:
    """The NumPy index for `gather` and `scatter`, where `index` may be smaller than `x` on any axis."""
    sizes = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(have > room for i, (have, room) in sizes if i != axis):
        raise ValueError(
            f"{caller}: index must have the input's dimensions, and be no larger except along dim {axis}; "
            f"got {list(index.shape)} for {list(x.shape)}"
        )
    grids = mg.indices(index.shape, sparse=True, device=x.device)
    return (*grids[:axis], positions(caller, index), *grids[axis + 1 :])


@define("gather")
def gather(input: Native, dim: int, index: Native, *, sparse_grad: bool = False) -> Native:
    x, axis = with_axis(input, dim)
    if not index.size:
        return x.ravel()[:0].reshape(index.shape).copy()
    return x[lanes("gather", x, axis, mg.atleast_1d(index))].reshape(index.shape)


@define("index_select")
def index_select(input: Native, dim: int, index: Native) -> Native:
    x, axis = with_axis(input, dim)
    if index.ndim > 1:
        raise IndexError(f"index_select: index must be a vector, got shape {list(index.shape)}")
    result = getitem(x, (*(_ALL,) * axis, positions("index_select", index.reshape(-1))))
    return result if input.ndim else result.reshape(())


@define("take_along_dim")
def take_along_dim(input: Native, indices: Native, dim: int | None = None) -> Native:
    if dim is None:
        return input.ravel()[indices.ravel()]
    return mg.take_along_axis(input, indices, axis_of(dim, input.ndim))


def _require_mask(caller: str, mask: Native) -> None:
    if getattr(mask, "dtype", None) != BOOL:
        raise RuntimeError(f"{caller}: the mask must be a boolean Tensor; use mask.bool()")


@define("masked_fill masked_fill_")
def masked_fill(input: Native, mask: Native, value: Any) -> Native:
    _require_mask("masked_fill", mask)
    if getattr(value, "ndim", 0):
        raise ValueError(f"masked_fill: the value must be a number or 0-d, got shape {list(value.shape)}")
    return mg.where(*together(mask, fitted("masked_fill", value, input.dtype), input))


@define("masked_select")
def masked_select(input: Native, mask: Native) -> Native:
    _require_mask("masked_select", mask)
    x, chosen = broadcast(input, mask)
    return x[chosen]


@define("masked_scatter masked_scatter_")
def masked_scatter(input: Native, mask: Native, source: Native) -> Native:
    _require_mask("masked_scatter", mask)
    x, chosen = broadcast(input, mask)
    if (count := int(chosen.sum())) > source.size:
        raise ValueError(f"masked_scatter: the mask picks {count} elements, and source has {source.size}")
    result = x.copy()
    result[chosen] = source.ravel()[:count]
    return result


@define("nonzero")
def nonzero(input: Native, *, as_tuple: bool = False) -> Any:
    return mg.nonzero(mg.atleast_1d(input)) if as_tuple else mg.argwhere(input)


def _replaced(input: Native, part: Any, values: Native) -> Native:
    """A copy of `input`, with `values` in the view that `part` takes of it."""
    result = input.copy()
    if (region := part(result)).shape != values.shape:
        raise ValueError(
            f"src must have the shape {list(region.shape)} of its place, got {list(values.shape)}"
        )
    region[...] = cast(values, input.dtype)
    return result


@define("Tensor.fill_diagonal_")
def fill_diagonal(input: Native, fill_value: Any, wrap: bool = False) -> Native:
    mg.fill_diagonal(input, cast(fill_value, input.dtype), wrap)
    return input


define_all({
    "take": lambda input, index: input.ravel()[index.ravel()].reshape(index.shape),
    "argwhere": lambda input: mg.argwhere(input),
    "torch.unravel_index": lambda indices, shape: tuple(mg.unravel_index(indices, shape)),
    "select_scatter": lambda input, src, dim, index: _replaced(
        input, lambda x: along(x, axis_of(dim, x.ndim), index), src
    ),
    "slice_scatter": lambda input, src, dim=0, start=None, end=None, step=1: _replaced(
        input, lambda x: along(x, axis_of(dim, x.ndim), slice(start, end, step)), src
    ),
    "diagonal_scatter": lambda input, src, offset=0, dim1=0, dim2=1: _replaced(
        input, lambda x: diagonal(x, offset, dim1, dim2), src
    ),
})  # fmt: skip
