"""What the engine knows about one buffer, shared by every tensor that looks into it."""

from __future__ import annotations

import itertools
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minigrad.core.dtypes import Array
from minigrad.core.stamps import Stamps

# One clock stamps both nodes and writes: a saved value is stale if it was written after its node's time.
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
    # Holds a result that NumPy would give as a scalar, so `+=` must make a new tensor.
    scalar = False
    stamps: Stamps | None = None
    # Copies that must behave like views of the buffer: see `mirrors`.
    mirrors: tuple[Any, ...] = ()
    # Nodes that want a copy before the buffer is written to: see `loans`.
    borrowers: dict[int, Any] | None = None

    def spoils(self, array: Array, saved_at: int) -> bool:
        """Whether a write since `saved_at` has reached `array`."""
        return self.written_at > saved_at and not (self.stamps and self.stamps.untouched(array, saved_at))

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
    """What a node should hold so that a later change to `array` is either harmless or noticed."""
    if storage.exposed:
        return array.copy(order="K"), Storage()
    storage.guarded = True
    return array, storage


def owner(array: Array) -> object:
    """The object whose memory `array` uses."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def read_only(array: Array) -> Array:
    """A view that refuses writes. CuPy has no such flag, so its arrays pass through."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
