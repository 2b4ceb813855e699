"""Batch norm's running statistics on a GPU, which are updated once the waiting ops have run.

Updating them at once would end the stretch at every layer, and leave nothing worth a CUDA graph. Until then a
buffer is `Awaited`: reading its array runs the ops, and the updates after them.
"""

from __future__ import annotations

import contextvars
import inspect
import sys
from typing import Any

from minigrad._base import dispatch
from minigrad._base.interrupts import uninterrupted
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._core.tensor import Tensor
from minigrad._graph import raw_reads
from minigrad.nn._normalization import batch_norm

UPDATE = inspect.unwrap(batch_norm._update)
_CLASS = vars(object)["__class__"]


class Awaited(Tensor):
    __slots__ = ()
    __class__ = property(lambda self: Tensor)

    def _catch_up(self) -> None:
        if (pending := vars(self._storage).get("writer")) is not None:
            pending.run()

    @property
    def _array(self) -> Any:
        self._catch_up()
        return raw_reads.DATA.__get__(self) if type(self) is Awaited else self._array

    @_array.setter
    def _array(self, array: Any) -> None:
        self._catch_up()
        raw_reads.DATA.__set__(self, array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._catch_up()
        return Tensor.__reduce_ex__(self, protocol)


def _is_alone(x: Tensor) -> bool:
    """Whether the only way to the memory of `x` is through `x`. A view or an alias would hold its storage."""
    if type(x) is not Tensor or x._view is not None or sys.getrefcount(x._storage) > 2:
        return False
    return not (x._storage.exposed or x._storage.locked or x._storage.linked_copies)


def _buffers(arguments: tuple[Any, ...]) -> list[Any]:
    _, running, *_, batches = arguments
    return [*running] if batches is None else [*running, batches]


def postpone(pending: Any, arguments: tuple[Any, ...]) -> bool:
    """Leave a call of `UPDATE` until `pending` has run, if nobody could tell. Say whether it was left."""
    moments, momentum = arguments[2:4]
    if type(moments) is not Lazy or moments._pending is not pending or moments.device.index is None:
        return False
    buffers = _buffers(arguments)
    if pending.outers or type(momentum) is not float or not all(map(_is_alone, buffers)):
        return False
    with uninterrupted():
        pending.updates += [arguments]
        for x in buffers:
            vars(x._storage)["writer"] = pending
            _CLASS.__set__(x, Awaited)
    return True


def finish(pending: Any, settings: dispatch.Settings | None) -> None:
    """Make the updates that `pending` holds, under `settings`. If its ops failed there are none to make."""
    with uninterrupted():
        updates, pending.updates = pending.updates, []
        for x in (x for arguments in updates for x in _buffers(arguments)):
            if type(x) is Awaited:
                _CLASS.__set__(x, Tensor)
                del vars(x._storage)["writer"]
        if settings is not None:
            contextvars.Context().run(_update_all, updates, settings)


def _update_all(updates: list[tuple[Any, ...]], settings: dispatch.Settings) -> None:
    dispatch._settings.set(settings)
    for arguments in updates:
        UPDATE(*arguments)
