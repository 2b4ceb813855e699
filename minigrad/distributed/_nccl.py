"""GPU-to-GPU transfers through CuPy's binding to NCCL. The host waits for none of them."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import Device, activate, cupy, device_of, move
from minigrad._base.dtypes import Array
from minigrad.distributed._group import Group, Transfer


def connect(group: Group, device: Device, machine: str) -> Nccl | None:
    """A link from `device` to the other ranks' GPUs; or None, on all ranks, if any cannot have one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # CuPy's notice of a missing library; ours follows
        library = importlib.import_module("cupy.cuda.nccl")
    gpus = group.gather_objects(library.available and (machine, cupy().cuda.Device(device.index).pci_bus_id))
    if all(gpus) and len(set(gpus)) == len(gpus):
        return Nccl(library, group, device)
    if group.rank == 0:
        reason = (
            "ranks share a GPU, which NCCL does not allow. Start a rank for each GPU, and init('cuda')"
            if all(gpus)
            else "NCCL is missing: pip install nvidia-nccl-cu13, or nvidia-nccl-cu12"
        )
        warnings.warn(f"distributed: GPU tensors will go through the host, because {reason}.", stacklevel=2)
    return None


class _Queued(Transfer):
    """Work on NCCL's stream, after what the current stream holds now and beside what it gets later."""

    def __init__(self, link: Nccl, array: Array, enqueue: Callable[[Array], None]) -> None:
        # Holding the arrays until `wait` keeps CuPy's pool from handing their memory out again.
        self.device, self.array, self.near = link.device, array, move(array, link.device)
        with activate(link.device):
            link.stream.wait_event(cupy().cuda.get_current_stream().record())
            enqueue(self.near)
            self.done = link.stream.record()

    def wait(self) -> None:
        with activate(self.device):
            stream = cupy().cuda.get_current_stream()
            stream.wait_event(self.done)
            if self.near is not self.array:
                stream.synchronize()  # another GPU's stream is about to read the result
        if self.near is not self.array:
            with activate(home := device_of(self.array)):
                self.array[...] = move(self.near, home)


class Nccl:
    """One communicator, on the first GPU that this rank used. Arrays on its other GPUs pass through that."""

    def __init__(self, library: Any, group: Group, device: Device) -> None:
        self.library, self.size, self.device = library, group.size, device
        name = group.gather_objects(library.get_unique_id() if group.rank == 0 else None)[0]
        with activate(device):
            self.comm = library.NcclCommunicator(group.size, name, group.rank)
            self.stream = cupy().cuda.Stream(non_blocking=True)

    def start_sum(self, values: Array) -> Transfer:
        kind, add = getattr(self.library, f"NCCL_{values.dtype.name.upper()}"), self.library.NCCL_SUM

        def enqueue(x: Array) -> None:
            self.comm.allReduce(x.data.ptr, x.data.ptr, x.size, kind, add, self.stream.ptr)

        return _Queued(self, values, enqueue)

    def broadcast(self, data: Array, source: int) -> None:
        def enqueue(x: Array) -> None:
            self.comm.broadcast(
                x.data.ptr, x.data.ptr, x.size, self.library.NCCL_UINT8, source, self.stream.ptr
            )

        _Queued(self, data, enqueue).wait()

    def gather(self, data: Array) -> Array:
        own = move(data, self.device)
        with activate(device_of(data)):
            rows = cupy().empty((self.size, data.size), np.uint8)

        def enqueue(x: Array) -> None:
            self.comm.allGather(own.data.ptr, x.data.ptr, own.size, self.library.NCCL_UINT8, self.stream.ptr)

        _Queued(self, rows, enqueue).wait()
        return rows
