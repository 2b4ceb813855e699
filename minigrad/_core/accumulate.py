"""Adding up the gradients that reach one node.

An element that `where` or indexing did not select must contribute exactly zero, even through a slope that
is infinite or NaN there. So a gradient can carry a mask of the selected elements, which follows it through
elementwise ops and ops that only move values. Graphs that select nothing never make one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad._base import large_arrays
from minigrad._base.casting import cast, widen
from minigrad._base.channels_last import elementwise
from minigrad._base.devices import CPU, is_gpu_array, namespace
from minigrad._base.dtypes import COMPLEXES, FLOAT32, HALVES, Array, DType, Shape, accumulator
from minigrad._base.large_arrays import (
    LARGE,
    LARGE_MOVE,
    call_large,
    compute_into,
    copy,
    gather,
    is_basic,
    zeros,
)
from minigrad._base.sparse_formats import RowSparse, dense_zeros
from minigrad._base.summation import SINGLES, add_up_as, crowded, double
from minigrad._core.op import op
from minigrad._core.slices import Slices
from minigrad._core.tape import Node, Part
from minigrad._core.tensor import Step, Tensor, metadata, replay


class Key(NamedTuple):
    """An index, and whether it has integer arrays and so may name an element twice.

    Raw arrays among its items are constants. An op takes any Tensors as inputs, and the rest as an option.
    """

    items: tuple[Any, ...]
    repeats: bool

    def split(self) -> tuple[Key, list[Tensor]]:
        """This key with the class `Tensor` in place of each tensor, and those tensors."""
        items = tuple([Tensor if isinstance(item, Tensor) else item for item in self.items])
        return Key(items, self.repeats), [item for item in self.items if isinstance(item, Tensor)]

    def filled(self, indices: Iterator[Array]) -> Key:
        """The reverse of `split`."""
        return Key(tuple([next(indices) if item is Tensor else item for item in self.items]), self.repeats)

    def sparing_last(self) -> Key:
        """The same index for an array with one more axis at its end, which stays at the end."""
        spare = (slice(None),) if any(item is Ellipsis for item in self.items) else ()
        return Key(self.items + spare, self.repeats)

    @property
    def is_basic(self) -> bool:
        """Whether it has no arrays, which would move their axes in front of any others."""
        return is_basic(self.items)

    @property
    def gaps(self) -> int:
        """How many indices `filled` takes."""
        return sum(item is Tensor for item in self.items)


class Selected(NamedTuple):
    """A rule's result that is zero by construction wherever `mask` is false."""

    values: Array
    mask: Array


class Scattered(NamedTuple):
    """A rule's result that is zero except at `key`. Left unexpanded, n slices cost O(n) and not O(n²).

    The `values` may be `Selected`, if the op has no pattern.
    """

    values: Array
    key: Key


class Outer(NamedTuple):
    """The gradient `left @ right.T` of a sparse matrix, which may be far too large to form."""

    left: Array
    right: Array

    def at(self, rows: Array, columns: Array) -> Array:
        step = max(1, 2**22 // max(self.left.shape[1], 1))  # bounds the gathered rows' memory
        parts = (slice(start, start + step) for start in range(0, max(len(rows), 1), step))
        sums = [(widen(self.left[rows[p]]) * widen(self.right[columns[p]])).sum(axis=1) for p in parts]
        return np.concatenate(sums)

    def expand(self) -> Array:
        shape = (len(self.left), len(self.right))
        # Only to refuse what cannot fit.
        dense_zeros("the gradient of a sparse matrix", shape, metadata(self.left))
        return widen(self.left) @ widen(self.right).T


@op(amp="unchanged", pattern="elementwise", uncast=("mask",))
def _mask(values: Array, mask: Array) -> Array:
    if type(values) is type(mask) is np.ndarray and (values.size >= LARGE or mask.size >= LARGE):
        return call_large(np.where, mask, values, values.dtype.type(0))
    return zero_unless(mask, values)


def zero_unless(mask: Array, values: Array) -> Array:
    """`np.where(mask, values, 0)`. That branches on each element, which multiplying the bits does not."""
    if type(values) is type(mask) is np.ndarray and values.dtype is FLOAT32:
        return (values.view(np.int32) * mask).view(FLOAT32)
    if values.dtype in HALVES and is_gpu_array(values):  # CuPy's `where` would widen bfloat16
        return np.where(mask, values.view(np.uint16), np.uint16(0)).view(values.dtype)
    return np.where(mask, values, values.dtype.type(0))


def select(mask: Array, values: Array) -> Selected:
    if isinstance(values, Tensor) or isinstance(mask, Tensor):
        return Selected(_mask.apply(values, mask), mask)
    if type(values) is not np.ndarray and is_gpu_array(values):
        return Selected(elementwise(_mask.forward, values, mask), mask)
    return Selected(_mask.forward(values, mask), mask)


_mask.gradient("values")(lambda g, mask: select(mask, g))


def add_at(total: Array, key: Key, values: Array) -> None:
    """`total[key] += values`, counting every repeat."""
    if not key.repeats:
        if values.size >= LARGE_MOVE and key.is_basic:
            compute_into(part := total[key.items], np.add, part, values)
        else:
            total[key.items] += values
    elif total.dtype in SINGLES and crowded(key.items):
        sums = np.zeros_like(total, double(total.dtype))
        add_at(sums, key, values.astype(sums.dtype))
        total += sums
    elif is_gpu_array(total) and total.dtype in COMPLEXES:  # CuPy has no complex atomics
        for part, unit in ((values.real, 1), (values.imag, 1j)):
            sums = np.zeros_like(total.real)
            namespace(total).add.at(sums, key.items, part)
            total += unit * sums
    else:
        large_arrays.add_at(total, key.items, values)


@op(amp="widest")
def _scatter_add(*operands: Array, keys: tuple[Key, ...], shape: Shape) -> Array:
    """The operands are a piece for each key, and then the keys' indices."""
    first, indices = operands[0], iter(operands[len(keys) :])
    total = zeros(first, shape, accumulator(first.dtype))
    for key, piece in zip(keys, operands, strict=False):
        add_at(total, key.filled(indices), widen(piece))
    return cast(total, first.dtype)


@_scatter_add.gradient("operands")
def _(g: Array, position: int, indices: list[Array], keys: tuple[Key, ...]) -> Array:
    start = sum(key.gaps for key in keys[:position]) if keys[position].gaps else 0
    return gather(g, keys[position].filled(iter(indices[start:])).items)


@_scatter_add.tangent()
def _(t: dict[int, Array], indices: list[Array], keys: tuple[Key, ...], shape: Shape, lead: Shape) -> Array:
    found = iter(indices)
    filled = [key.filled(found) for key in keys]
    if all(filled[i].is_basic for i in t) or not lead:
        ahead = (slice(None),) * len(lead)
        chosen = tuple([Key(ahead + filled[i].items, filled[i].repeats) for i in t])
        return scatter_add(*t.values(), keys=chosen, shape=lead + shape)
    pieces, chosen = (
        (np.moveaxis(piece, 0, -1) for piece in t.values()),
        tuple([filled[i].sparing_last() for i in t]),
    )
    return np.moveaxis(scatter_add(*pieces, keys=chosen, shape=shape + lead), -1, 0)


def scatter_add(*pieces: Array, keys: tuple[Key, ...], shape: Shape) -> Array:
    """Zeros of `shape`, plus each piece at its key. It takes raw arrays or Tensors."""
    keys, indices = zip(*(key.split() for key in keys), strict=True)
    return _scatter_add(*pieces, *(index for each in indices for index in each), keys=keys, shape=shape)


@op(amp="unchanged")
def _scatter_mask(*operands: Array, keys: tuple[Key, ...], shape: Shape) -> Array:
    """`_scatter_add` for masks, where None selects all that its key names. An array for its device leads."""
    indices, like = iter(operands[len(keys) + 1 :]), operands[0]
    total = namespace(like).zeros(shape, bool)
    for key, mask in zip(keys, operands[1:], strict=False):
        _select_at(total, key.filled(indices), mask)
    return total


def _select_at(selected: Array, key: Key, mask: Array) -> None:
    """`selected[key] |= mask`, counting every repeat."""
    if mask is None:
        selected[key.items] = True
    elif not key.repeats:
        selected[key.items] |= mask
    elif is_gpu_array(selected):  # CuPy has no atomics for booleans
        selected |= scatter_add(mask.astype(np.int32), keys=(key,), shape=selected.shape) > 0
    elif mask.all():
        selected[key.items] = True
    else:
        np.logical_or.at(selected, key.items, mask)


def _broadcast_axes(broadcast: Shape, shape: Shape) -> tuple[int, ...]:
    extra = len(broadcast) - len(shape)
    return (*range(extra), *(extra + i for i, n in enumerate(shape) if n != broadcast[extra + i]))


def _convert(grad: Array, dtype: DType) -> Array:
    return cast(grad.real if grad.dtype in COMPLEXES and dtype not in COMPLEXES else grad, dtype)


class Sum:
    """The gradient of one node so far, kept in float32 for 16-bit nodes."""

    __slots__ = (
        "device",
        "dtype",
        "mask",
        "masked",
        "node",
        "owned",
        "pieces",
        "rows",
        "second",
        "slices",
        "total",
    )

    def __init__(self, node: Node) -> None:
        self.node = node
        self.device = CPU
        self.dtype = accumulator(node.dtype)
        self.total: Array = None
        self.second: Array = None  # on a GPU, a 16-bit gradient that is yet to join a 16-bit total
        self.owned = False  # nothing else holds `total`, so it can be added to in place
        self.pieces: list[tuple[Scattered, Array]] = []  # Tensors and their masks, for one op at the end
        self.slices: Slices | None = None  # on a GPU, those that may yet turn out to cover the node
        self.rows: RowSparse | None = None  # row-sparse gradients, which stay so if nothing else arrives
        self.masked = node.op.pattern is not None  # until a gradient arrives that selects everything
        self.mask: Array = None

    def add(self, grad: Array, mask: Array = None, fresh: bool = False) -> None:
        """Add `grad`, undoing any broadcast and cast. `fresh` says that nothing else holds it."""
        if mask is None:
            self.masked = False
        elif self.masked:
            self._add_mask(mask, grad.shape)
        shape = self.node.shape
        if grad.shape != shape:
            total = add_up_as(grad, _broadcast_axes(grad.shape, shape), accumulator(grad.dtype))
            grad, fresh = total.reshape(shape), True
        if type(grad) is not np.ndarray and is_gpu_array(grad) and self._add_on_gpu(grad, fresh):
            return
        if grad.dtype != self.dtype and not (self.total is None and grad.dtype == self.node.dtype):
            grad, fresh = _convert(grad, self.dtype), fresh and grad.dtype not in COMPLEXES
        if self.total is None:
            self.total, self.owned = grad, fresh
        elif self.owned and self.total.dtype not in HALVES and not isinstance(grad, Tensor):
            if grad.size < LARGE:
                self.total += grad
            else:
                compute_into(self.total, np.add, self.total, grad)
        elif grad.size >= LARGE:
            self.total, self.owned = call_large(np.add, self.total, grad), True
        else:
            self.total, self.owned = widen(self.total) + grad, True

    def _add_on_gpu(self, grad: Array, fresh: bool) -> bool:
        """CuPy converts as it adds, so a gradient stays in 16 bits for as long as that loses nothing."""
        total = self.total
        if grad.dtype != self.dtype and not (
            grad.dtype in HALVES and self.node.dtype in (grad.dtype, FLOAT32)
        ):
            self._add_second()
            return False
        if total is None:
            self.total, self.owned = grad, fresh
        elif self.second is None and grad.dtype == total.dtype == self.node.dtype != self.dtype:
            self.second = grad
        else:
            self._add_second()
            if self.owned and self.total.dtype == self.dtype:
                elementwise(operator.iadd, self.total, grad)
            else:
                self.total, self.owned = elementwise(np.add, self.total, grad, dtype=self.dtype), True
        return True

    def _add_second(self, dtype: DType | None = None) -> None:
        if self.second is not None:
            self.total = elementwise(np.add, self.total, self.second, dtype=dtype or self.dtype)
            self.second, self.owned = None, True

    def adopt(self, grad: Array, mask: Array) -> None:
        """Start from buffers that nothing else holds."""
        self.total, self.mask, self.owned = grad, mask, True
        self.masked &= mask is not None

    def _add_mask(self, mask: Array, grad_shape: Shape) -> None:
        shape = self.node.shape
        if mask.shape != grad_shape:
            mask = np.broadcast_to(mask, grad_shape)
        if grad_shape != shape:
            mask = mask.any(_broadcast_axes(grad_shape, shape)).reshape(shape)
        if isinstance(mask, Tensor) or isinstance(self.mask, Tensor):
            self.mask = mask if self.mask is None else self.mask | mask
            return
        if self.mask is None:
            self.mask = namespace(mask).zeros(shape, bool)
        self.mask |= mask

    def scatter(self, piece: Scattered, mask: Array = None, view: Step | None = None) -> None:
        """Add `piece` to the total, or to a `view` of it."""
        values, key = piece
        if isinstance(values, Tensor):
            self.pieces.append((piece, mask))
            return
        if mask is None and type(values) is not np.ndarray and is_gpu_array(values):
            self.slices = self.slices or Slices()
            if self.slices.take(piece, view):
                return
        self._scatter_now(values, key, mask, view)

    def _add_slices(self) -> None:
        slices, self.slices = self.slices, None
        if slices is None or not slices.pieces:
            return
        if (joined := slices.joined(self.node.shape)) is not None:
            return self.add(joined, fresh=True)
        for values, key in slices.pieces:
            self._scatter_now(values, key, None, slices.view)

    def _scatter_now(self, values: Array, key: Key, mask: Array, view: Step | None) -> None:
        xp = namespace(values)
        self._add_second()
        if self.masked:
            if self.mask is None:
                self.mask = xp.zeros(self.node.shape, bool)
            if view is not None:
                self.mask = xp.ascontiguousarray(self.mask)
            _select_at(replay(view, self.mask), key, mask)
        if self.total is None:
            self.total = zeros(values, self.node.shape, self.dtype if key.repeats else self.node.dtype)
        elif not self.owned or self.total.dtype in HALVES or isinstance(self.total, np.generic):
            self.total = copy(xp.asarray(self.total), "K", self.dtype)
        self.owned = True
        if view is not None:
            self.total = xp.ascontiguousarray(self.total)
        converts = xp is not np and not key.repeats and values.dtype in HALVES and self.total.dtype == FLOAT32
        add_at(replay(view, self.total), key, values if converts else cast(values, self.total.dtype))

    def add_rows(self, rows: RowSparse) -> None:
        if self.node.edges:  # only a leaf keeps the format
            self.scatter(Scattered(rows.values, Key(rows.index(), repeats=False)))
        else:
            self.rows = rows if self.rows is None else self.rows.astype(self.dtype).combine(rows, np.add)

    def finish(self) -> tuple[Array, Array]:
        """The gradient, and the mask of its selected elements or None for all."""
        if self.slices is not None:
            self._add_slices()
        if self.rows is not None:
            if self.total is None:
                return cast(self.rows, self.node.dtype), None
            self.scatter(Scattered(self.rows.values, Key(self.rows.index(), repeats=False)))
        if self.pieces:
            self._add_pieces()
        if self.second is not None:  # a sum of two is rounded once either way
            self._add_second(None if self.node.op.splits else self.node.dtype)
        mask = self.mask if self.masked else None
        if type(mask) is np.ndarray and mask.size >= LARGE_MOVE and not self.node.op.splits and mask.all():
            mask = None  # as after slices that cover the node. Carrying it would cost more than this look.
        as_it_is = self.node.op.splits and self.total.dtype not in HALVES
        return self.total if as_it_is else cast(self.total, self.node.dtype), mask

    def _add_pieces(self) -> None:
        pieces, masks = zip(*self.pieces, strict=True)
        values, keys = zip(*pieces, strict=True)
        mask, shape = None, self.node.shape
        if self.masked:
            bare, indices = zip(*(key.split() for key in keys), strict=True)
            like = np.zeros_like(values[0], bool, shape=())
            flat = (index for each in indices for index in each)
            mask = _scatter_mask(like, *masks, *flat, keys=bare, shape=shape)
        self.add(scatter_add(*values, keys=keys, shape=shape), mask, fresh=True)

    def parts(self) -> list[tuple[Any, Array]]:
        """Instead of `finish`: the gradients and masks to add to another pass's `Sum`, still in float32."""
        self._add_slices()
        self._add_second()
        sizes = [piece.values.size for piece, _ in self.pieces if not piece.key.repeats]
        # Slices that cover the node cost no more as one array, and a kernel can add them up as it goes.
        covered = len(sizes) == len(self.pieces) and sum(sizes) >= math.prod(self.node.shape) >= LARGE
        if covered and self.node.dtype not in HALVES:
            self._add_pieces()
            self.pieces = []
        dense = [] if self.total is None else [(self.total, self.mask if self.masked else None)]
        return [*dense, *self.pieces, *([] if self.rows is None else [(self.rows, None)])]


class Bundle:
    """The gradients of an op's several results, with None for those that got none."""

    def __init__(self, node: Node) -> None:
        self.parts: list[Array] = [None] * len(node.op.outputs)
        self.masks: list[Array] = self.parts.copy()

    def add(self, part: Part) -> None:
        position, values, mask = part
        if (before := self.parts[position]) is not None:
            other = self.masks[position]
            values, mask = before + values, None if mask is None or other is None else mask | other
        self.parts[position], self.masks[position] = values, mask

    def finish(self) -> tuple[Any, ...]:
        return tuple(
            [g if mask is None else Selected(g, mask) for g, mask in zip(self.parts, self.masks, strict=True)]
        )
