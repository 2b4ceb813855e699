"""Saved arrays are copied just before their memory is written to, so they never go stale.

Each is copied at most once, so a loop of writes costs no more than the ops that saved them.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad._base.devices import activate, device_of, is_gpu_array
from minigrad._base.dtypes import Array
from minigrad._base.large_arrays import copy
from minigrad._core.storage import Storage, extent

# Up to this many elements, copying an array is quicker than finding out whether a write reaches it.
_SMALL = 4096


class Protected(dict[Any, Any]):
    """Saved values. Their storages refer to it weakly, so once it is freed no write copies anything."""

    __slots__ = ("__weakref__", "storages")
    storages: dict[Any, Storage]


Reader: TypeAlias = "weakref.ref[Protected]"


def protect(values: dict[Any, Any], storages: dict[Any, Storage]) -> Protected:
    """`values`, in which each array that `storages` names is replaced by a copy before it is overwritten."""
    saved = Protected(values)
    saved.storages = storages
    reader = weakref.ref(saved)
    for storage in storages.values():
        if (readers := storage.readers) is None:
            storage.readers = [reader]
            continue
        readers.append(reader)
        if len(readers) > storage.prune_at:  # a constant is saved at every step, and never written to
            readers += [weakref.ref(live) for live in _drain(readers)]
            storage.prune_at = 2 * len(readers) + Storage.prune_at
    return saved


def _drain(readers: list[Reader] | None) -> list[Protected]:
    """Empty `readers`, and give those that are alive. Popping loses none that other threads add."""
    found = []
    with contextlib.suppress(IndexError):
        while readers:
            if (saved := readers.pop()()) is not None:
                found.append(saved)
    return found


def _names(saved: Protected, storage: Storage) -> Iterator[Any]:
    return (name for name, other in list(saved.storages.items()) if other is storage)


class Footprint:
    """Which elements of a buffer are saved, so that filling `y[i + 1]` need not copy a large `y[:i]`."""

    def __init__(self, buffer: Array) -> None:
        self.low, _, self.high = extent(buffer)
        self.itemsize = buffer.itemsize
        self.marks = np.zeros((self.high - self.low) // self.itemsize + 1, bool)  # on the host
        self.readers: list[Reader] = []

    def _marks_of(self, array: Array) -> Array:
        """The marks of a view of the buffer, in its shape, or None if it does not line up with them."""
        low, first, high = extent(array)
        steps = (first - self.low, *array.strides)
        if array.itemsize != self.itemsize or any(step % self.itemsize for step in steps):
            return None
        if array.size == 0 or low < self.low or high > self.high:
            return None
        start, *strides = (step // self.itemsize for step in steps)
        return as_strided(self.marks[start:], array.shape, strides)

    def mark(self, array: Array, saved: bool) -> bool:
        """Set the marks of `array`, and say whether that was possible."""
        if (marks := self._marks_of(array)) is not None:
            marks[...] = saved
        return marks is not None

    def meets(self, array: Array, key: tuple[Any, ...]) -> bool:
        """Whether `array[key]` may have a saved element."""
        marks = None if any(map(is_gpu_array, key)) else self._marks_of(array)
        return marks is None or bool(marks[key].any())

    def is_in_use(self) -> bool:
        while self.readers and self.readers[-1]() is None:
            self.readers.pop()
        return bool(self.readers)


def copy_saved(storage: Storage, buffer: Array, target: Array, key: tuple[Any, ...] = (...,)) -> None:
    """Make sure that writing to `target[key]`, a part of `buffer`, changes no saved value."""
    readers, footprint = _drain(storage.readers), storage.footprint
    if footprint is not None and not readers and not footprint.is_in_use():
        footprint = storage.footprint = None
    partial = target.size < buffer.size or any(item is not ... for item in key)
    copies: dict[Any, tuple[Array, Storage]] = {}  # a recurrence saves one weight at every step

    def replace(saved: Protected, name: Any) -> None:
        array = saved[name]
        layout = extent(array), array.shape, array.strides, array.dtype
        if layout not in copies:
            with activate(device_of(array)):
                copies[layout] = copy(array, "K"), Storage()
        saved[name], saved.storages[name] = copies[layout]

    for saved in readers:
        for name in _names(saved, storage):
            if partial and saved[name].size > _SMALL:
                footprint = storage.footprint = footprint or Footprint(buffer)
                if footprint.mark(saved[name], True):
                    footprint.readers.append(weakref.ref(saved))
                    continue
            replace(saved, name)
    if footprint is not None and (not partial or footprint.meets(target, key)):
        for saved in _drain(footprint.readers):
            for name in _names(saved, storage):
                footprint.mark(saved[name], False)
                replace(saved, name)


def same_values(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape are equal, with NaN equal to itself. This waits for a GPU."""
    with activate(device_of(a)):
        return bool(((a == b) | ((a != a) & (b != b))).all())
