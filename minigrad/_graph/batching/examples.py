"""The tensors that hold one example of a batch, and whose values the function may therefore not read.

They are a subclass, so that batches and unbatched tensors pay nothing for the guard.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from minigrad._base.interrupts import contextmanager
from minigrad._core.storage import Storage, tick
from minigrad._core.tensor import Tensor
from minigrad._graph.raw_reads import BLIND, DATA, FORWARDING, listener

_get, _set_class = DATA.__get__, vars(object)["__class__"].__set__


class Batched(Tensor):
    __slots__ = ()

    @property
    def _array(self) -> Any:
        level = self._storage.level
        if level.unusable or level.thread != threading.get_ident():
            level.refuse_use()
        if (reader := listener.get()) is not None and not reader.inside:
            frame: Any = sys._getframe(1)
            while frame.f_code in FORWARDING:
                frame = frame.f_back
            if frame.f_code not in BLIND:
                reader.read(self, frame)
        return _get(self)

    @_array.setter
    def _array(self, array: Any) -> None:
        self._storage.level.read(self, sys._getframe(1))

    # The same as a Tensor's, but quicker. They leak no values, so they work after the call too.
    shape = property(lambda self: _get(self).shape)
    dtype = property(lambda self: _get(self).dtype)
    ndim = property(lambda self: _get(self).ndim)
    __class__ = property(type)

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().copy("K").requires_grad_(self.requires_grad) if self.is_leaf else self.copy("K")


@functools.cache
def _batched_kind(kind: Any) -> type:
    return Batched if kind is Tensor else type(kind.__name__, (Batched, kind), {"__slots__": ()})


def mark_batched(tensor: Tensor) -> None:
    if not isinstance(tensor, Batched):
        kind: Any = type(tensor)
        _set_class(tensor, _batched_kind(kind))


_calls, _lock = 0, threading.Lock()


def _stamp(storage: Storage) -> None:
    storage.made_at = tick()


@contextmanager
def stamping_storages() -> Iterator[None]:
    """Give new storages their `made_at`, which tells the function's own buffers from its caller's."""
    global _calls
    with _lock:
        _calls += 1
        Storage.__init__ = _stamp  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if not _calls:
                del Storage.__init__


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
