"""Keeping the ranks' copies of a model equal, from inside the backward pass."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from minigrad._base.devices import activate
from minigrad._core.backward import Pass, leaf_tensor
from minigrad._core.storage import Storage
from minigrad._core.tensor import Tensor, describe
from minigrad.autograd import _gradients
from minigrad.distributed._buckets import Bucket, in_buckets
from minigrad.distributed._collectives import as_bytes, write
from minigrad.distributed._job import group
from minigrad.nn import Module

_numbers = itertools.count()
_registered: weakref.WeakSet[Replica] = weakref.WeakSet()


class Replica:
    """This rank's copy of one model."""

    def __init__(self, module: Module, capacity: float, broadcast_buffers: bool) -> None:
        self.module, self.capacity, self.broadcast_buffers = module, capacity, broadcast_buffers
        self.parameters: list[Tensor] = list(module.parameters())
        self.number, self.syncing = next(_numbers), True
        self.name = f"model {self.number} ({type(module).__name__})"
        self.outputs: set[int] = set()  # the times of the nodes that the last forward pass ended in
        self.buckets: list[Bucket] | None = None
        self._versions: list[tuple[Storage, int]] = []  # of the buffers, when they were last made equal

    def register(self) -> None:
        _registered.add(self)
        _gradients.averaging_for = _averaging_for

    def check_alike(self) -> None:
        """Raise on every rank unless all have the same parameters and buffers."""
        entries = [
            f"{name}, {'frozen ' * (kind == 'parameter' and not x.requires_grad)}{kind} {describe(x)} on "
            f"{x.device.type}"
            for kind, named in (
                ("parameter", self.module.named_parameters),
                ("buffer", self.module.named_buffers),
            )
            for name, x in named()
        ]
        group().agree_on("DistributedDataParallel()")
        first, *others = group().gather_objects(entries)
        for rank, theirs in enumerate(others, 1):
            for expected, found in itertools.zip_longest(first, theirs, fillvalue="nothing more"):
                if expected != found:
                    raise RuntimeError(
                        "DistributedDataParallel: every rank must build the same model, but where rank 0 has "
                        f"{expected}, rank {rank} has {found}"
                    )

    def copy_from_first(self, tensors: list[Tensor]) -> None:
        for run in in_buckets(tensors, self.capacity):
            for device in dict.fromkeys(x.device for x in run):
                _broadcast([x for x in run if x.device == device])

    def sync_buffers(self) -> None:
        """Copy rank 0's, but only those that some rank has changed: another graph may have saved the rest."""
        buffers = [x for x in self.module.buffers() if x.stype == "dense"]
        if not self.broadcast_buffers or not buffers:
            return
        known = set(self._versions)
        changed = [x._storage.exposed or _version(x) not in known for x in buffers]
        group().agree_on(
            f"sending {len(buffers)} buffers of {self.name}, {sum(x.nbytes for x in buffers)} bytes"
        )
        anywhere = group().gather(np.array(changed, np.uint8)).any(axis=0)
        self.copy_from_first(list(itertools.compress(buffers, anywhere)))
        self._versions = list(map(_version, buffers))

    def plan(self, leaves: list[Tensor]) -> list[Bucket]:
        """Buckets in the order of `leaves`, as rank 0 first sees them. Unused parameters come last."""
        if self.buckets is None:
            positions = {parameter: i for i, parameter in enumerate(self.parameters)}
            order = dict.fromkeys(positions[x] for x in (*leaves, *self.parameters[::-1]) if x in positions)
            group().agree_on(f"backward() through {self.name}, for the first time")
            ordered = (self.parameters[i] for i in group().gather_objects(list(order))[0])
            runs = in_buckets(ordered, self.capacity)
            self.buckets = [Bucket(f"{self.name}, bucket {i}", run) for i, run in enumerate(runs)]
        return self.buckets


def _version(buffer: Tensor) -> tuple[Storage, int]:
    return buffer._storage, buffer._storage.written_at


def _broadcast(tensors: list[Tensor]) -> None:
    """Rank 0's values of tensors on one device, in one message."""
    with activate(tensors[0].device):
        group().broadcast(data := np.concatenate([as_bytes(x._array) for x in tensors]), 0)
        start = 0
        for tensor in tensors if group().rank else ():
            values = data[start : start + tensor.nbytes].copy()  # which aligns it
            write("DistributedDataParallel", tensor, values.view(tensor.dtype).reshape(tensor.shape))
            start += tensor.nbytes


def _averaging_for(walk: Pass, accumulates: bool) -> _gradients.Averaging | None:
    """What to put the gradients of `walk` through, if it goes through any replica."""
    if not (replicas := [replica for replica in _registered if replica.syncing]):
        return None
    leaves = [x for node in _gradients.finishing_order(walk) if (x := leaf_tensor(node)) is not None]
    reached = set(leaves)
    replicas = [
        replica
        for replica in sorted(replicas, key=lambda replica: -replica.number)
        if not reached.isdisjoint(replica.parameters) or any(n.time in replica.outputs for n in walk.order)
    ]
    if not replicas:
        return None
    if walk.create_graph:
        raise RuntimeError(
            "backward: gradients that DistributedDataParallel averages cannot be differentiated again. Take "
            "the inner gradient with mg.autograd.grad(..., create_graph=True), which stays on this rank."
        )
    return lambda grads: _averaged(replicas, leaves, grads, accumulates)


def average(replicas: list[Replica]) -> None:
    """Average what `no_sync` has left, as a backward pass that reached no parameter would."""
    for parameter, grad in _averaged(sorted(replicas, key=lambda replica: -replica.number), [], (), True):
        parameter._grad = grad


def _averaged(
    replicas: list[Replica], leaves: list[Tensor], grads: Iterable[tuple[Tensor, Tensor]], accumulates: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Run the pass by iterating over `grads`, and send each bucket once it and those before it are full."""
    waiting = deque(bucket for replica in replicas for bucket in replica.plan(leaves))
    started: list[Bucket] = []
    to_come, found = set(leaves), dict[Tensor, Tensor]()

    def start_full_buckets() -> None:
        while waiting and to_come.isdisjoint(waiting[0].parameters):
            started.append(bucket := waiting.popleft())
            # A parameter that this pass does not reach may have a gradient from one under `no_sync`.
            bucket.start({p: found.get(p, p._grad if accumulates else None) for p in bucket.parameters})

    try:
        try:
            for leaf, grad in grads:
                found[leaf] = grad
                to_come.discard(leaf)
                start_full_buckets()
                for bucket in started:
                    for transfer in bucket.transfers:
                        transfer.poll()
            to_come.clear()  # the tape may lead to a leaf and bring it no gradient
            start_full_buckets()
        finally:
            # Even after an error: every rank has started these, and they still write to the buffers.
            for bucket in started:
                for transfer in bucket.transfers:
                    transfer.wait()
        for bucket in started:
            found.update(bucket.finish(found))
    finally:
        for bucket in started:
            bucket.clear()
    for replica in replicas:
        replica.sync_buffers()
    yield from found.items()
