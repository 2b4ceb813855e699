"""Averaging several parameters' gradients over the ranks, in one message for each device and dtype."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import CPU, Device, activate, move, namespace
from minigrad._base.dtypes import Array, DType
from minigrad._core.tensor import Tensor, wrap
from minigrad.distributed._collectives import as_reals, summed_as
from minigrad.distributed._group import Transfer
from minigrad.distributed._job import group

# What a rank has for a parameter. The highest among the ranks decides what all of them get.
_NOTHING, _SPARSE, _DENSE = range(3)
# The first bucket is small, so that sending starts early.
_FIRST_BYTES = 2**20


def in_buckets(tensors: Iterable[Tensor], capacity: float) -> list[list[Tensor]]:
    """Consecutive runs of `tensors`, each closed as soon as it holds `capacity` bytes."""
    buckets: list[list[Tensor]] = []
    room = 0.0
    for tensor in tensors:
        if room <= 0:
            room = capacity if buckets else min(capacity, _FIRST_BYTES)
            buckets.append([])
        buckets[-1].append(tensor)
        room -= tensor.nbytes
    return buckets


class Bucket:
    """Parameters whose gradients travel together. `start` and `finish` alternate."""

    def __init__(self, name: str, parameters: list[Tensor]) -> None:
        self.name, self.parameters = name, parameters
        self.transfers: list[Transfer] = []
        self._places: dict[Tensor, Array] = {}  # where each dense sum will be
        self._sparse: dict[Tensor, Array] = {}
        # Kept from step to step, since fresh pages cost more than copying into them.
        self._buffers: dict[tuple[Device, DType], Array] = {}

    def start(self, grads: Mapping[Tensor, Tensor | None]) -> None:
        """Start adding up `grads`. A rank that has none for a parameter adds zero."""
        own = {p: grad._array for p in self.parameters if (grad := grads.get(p)) is not None}
        kinds = [_kind(grads.get(p)) for p in self.parameters]
        size = sum(p.nbytes for p in self.parameters)
        group().agree_on(f"backward() through {self.name}, of {len(kinds)} parameters in {size} bytes")
        agreed = group().gather(np.array(kinds, np.uint8)).max(axis=0).tolist()
        alike: dict[tuple[Device, DType], list[Tensor]] = {}
        for parameter, kind in zip(self.parameters, agreed, strict=True):
            if kind == _DENSE:
                alike.setdefault((parameter.device, summed_as(parameter.dtype)), []).append(parameter)
            elif kind == _SPARSE:
                self._sparse[parameter] = _sparse_average(parameter, own.get(parameter))
        for (device, dtype), parameters in alike.items():
            with activate(device):
                self.transfers.append(group().start_sum(as_reals(self._pack(device, dtype, parameters, own))))

    def _pack(
        self, device: Device, dtype: DType, parameters: list[Tensor], own: dict[Tensor, Array]
    ) -> Array:
        size, buffer = sum(p.size for p in parameters), self._buffers.get((device, dtype))
        if buffer is None or buffer.size < size:
            buffer = self._buffers[device, dtype] = namespace(parameters[0]._array).empty(size, dtype)
        start = 0
        for parameter in parameters:
            place = self._places[parameter] = buffer[start : start + parameter.size].reshape(parameter.shape)
            grad = own.get(parameter, 0)
            place[...] = grad.to_dense("backward") if hasattr(grad, "stype") else grad
            start += parameter.size
        return buffer[:size]

    def finish(self, spare: Mapping[Tensor, Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """The averages, once `transfers` are done. They are written over the gradients in `spare`."""
        for parameter, average in self._sparse.items():
            yield parameter, wrap(average)
        for parameter, total in self._places.items():
            old = spare.get(parameter)
            with activate(parameter.device), np.errstate(all="ignore"):
                reusable = old is not None and old.stype == "dense" and old.dtype == parameter.dtype
                average = old._array if old is not None and reusable else np.empty_like(parameter._array)
                np.divide(total, group().size, out=average, casting="unsafe")
            yield parameter, wrap(average)

    def clear(self) -> None:
        self.transfers, self._places, self._sparse = [], {}, {}


def _kind(grad: Tensor | None) -> int:
    return _NOTHING if grad is None else _DENSE if grad.stype == "dense" else _SPARSE


def _sparse_average(parameter: Tensor, own: Array) -> Array:
    """Only the stored rows travel. They go through the host, which has to learn how many there are anyway."""
    if own is not None:
        own = move(own, CPU)
        own = own.with_values(cast(own.values, summed_as(parameter.dtype)))
    parts = [part for part in group().gather_objects(own) if part is not None]
    with np.errstate(all="ignore"):
        total = functools.reduce(lambda a, b: a.combine(b, np.add), parts)
        average = total.with_values(cast(total.values / group().size, parameter.dtype))
    return move(average, parameter.device)
