"""What the engine knows about one buffer, shared by every tensor that looks into it."""

from __future__ import annotations

import itertools
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._base.large_arrays import copy

# One clock orders nodes, writes and conversions.
tick = itertools.count(1).__next__


class Storage:
    """The defaults are class attributes, because every op makes one of these and most stay untouched."""

    written_at = 0
    # A writable array outside our sight shares the buffer, so a node has to save a copy.
    exposed = False
    # A gradient may depend on the buffer, so NumPy only gets to read it.
    guarded = False
    # Why no write is allowed, where one would be lost.
    locked: str | None = None
    # Tensors that share the buffer without being views of one another, as after `detach`.
    aliases: WeakValueDictionary[int, Any] | None = None
    # A write that is not recorded leaves the histories as they are, as PyTorch's programs expect.
    keeps_history = False
    # Holds a result that NumPy would give as a scalar, so `+=` must make a new tensor.
    scalar = False
    # Copies that must behave like views of the buffer: see `linked_copies`.
    linked_copies: tuple[Any, ...] = ()
    # The call of `vmap` for which the buffer holds one example of a batch.
    level: Any = None
    made_at = 0  # set only while `vmap` is at work
    # Who has saved some of the buffer, and which parts: see `copy_on_write`.
    readers: list[Any] | None = None
    prune_at = 16
    footprint: Any = None

    def add_aliases(self, *tensors: object) -> None:
        if self.aliases is None:
            self.aliases = WeakValueDictionary()
        for tensor in tensors:
            self.aliases[id(tensor)] = tensor


def exposed_storage() -> Storage:
    storage = Storage()
    storage.exposed = True
    return storage


def keep(array: Array, storage: Storage) -> tuple[Array, Storage]:
    """What a node should hold so that no write that we cannot see changes it."""
    if storage.exposed:
        return copy(array, "K"), Storage()
    storage.guarded = True
    return array, storage


def owner(array: Array) -> object:
    """The object whose memory `array` uses."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def extent(array: Array) -> tuple[int, int, int]:
    """The addresses of the lowest element, the first and the highest."""
    first = array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.data.ptr
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return first + sum(min(r, 0) for r in reaches), first, first + sum(max(r, 0) for r in reaches)


def read_only(array: Array) -> Array:
    """A view that refuses writes. CuPy has no such flag, so its arrays pass through."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
