"""A group of MPI processes that never waits for a rank that is not coming.

MPI itself hangs, or mixes up memory, when ranks make different calls. So each call starts with a barrier, at
which the ranks compare what they are about to do. A rank that exits says so there too.
"""

from __future__ import annotations

import math
import os
import pickle
import time
import zlib
from typing import Any

import numpy as np

from minigrad._base.devices import activate, device_of, is_gpu_array, move, to_host
from minigrad._base.dtypes import Array
from minigrad.distributed._group import Group, Transfer
from minigrad.distributed._nccl import Nccl, connect

_CALL_BYTES = 192
_EXIT = "exit"
# After this many seconds at that barrier, a rank sleeps between polls and leaves its core to others.
_SPIN_SECONDS, _LONGEST_SLEEP = 0.002, 0.01
_yield_cpu = getattr(os, "sched_yield", lambda: time.sleep(0))


class _Sum(Transfer):
    def __init__(self, group: MpiGroup, values: Array) -> None:
        self.group, self.values, self.host = group, values, to_host(values)
        self.request = group.comm.Iallreduce(group.mpi.IN_PLACE, self.host, group.mpi.SUM)

    def poll(self) -> None:
        self.request.Test()  # MPI moves data only while it is being called

    def wait(self) -> None:
        self.group.finish(self.request)
        _put_back(self.values, self.host)


def _put_back(array: Array, host: Array) -> None:
    if host is not array:
        with activate(device := device_of(array)):
            array[...] = move(host, device)


class MpiGroup(Group):
    """GPU arrays go through NCCL where every rank can use it, and otherwise through the host."""

    def __init__(self, mpi: Any, timeout: float) -> None:
        self.mpi, self.timeout = mpi, timeout
        self.comm = mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self.comm.rank, self.comm.size
        self.machine = self.comm.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank = self.machine.rank
        self.call = "init"
        self.ended: str | None = None  # why no more calls can be made
        self.abandoned: list[Any] = []  # requests whose buffers MPI may still write to
        self.nccl: Nccl | None = None
        self.tried_nccl = False

    def finish(self, request: Any, sleeping: bool = False) -> None:
        start = time.monotonic()
        try:
            while not request.Test():
                waited = time.monotonic() - start
                if waited > self.timeout:
                    raise TimeoutError(
                        f"distributed: rank {self.rank} waited {self.timeout:g} s for the others in "
                        f"{self.call}. One is stuck, or needs longer: see init(timeout=...)."
                    )
                if sleeping and waited > _SPIN_SECONDS:
                    time.sleep(min(waited / 50, _LONGEST_SLEEP))
                else:
                    _yield_cpu()
        except BaseException:
            self.abandoned.append(request)
            self.ended = f"rank {self.rank} gave up waiting in {self.call}"
            raise

    def _calls(self, call: str) -> list[str]:
        """What each rank is about to do."""
        self.call, text = call, call.encode()
        if len(text) > _CALL_BYTES:
            text = text[: _CALL_BYTES - 12] + b"... %08x" % zlib.crc32(text)
        calls = bytearray(_CALL_BYTES * self.size)
        self.finish(self.comm.Iallgather(text.ljust(_CALL_BYTES), calls), sleeping=True)
        starts = range(0, len(calls), _CALL_BYTES)
        return [calls[start : start + _CALL_BYTES].rstrip().decode(errors="replace") for start in starts]

    def agree_on(self, call: str) -> None:
        if self.ended is None:
            calls = self._calls(call)
            if _EXIT in calls:
                self.ended = f"rank {calls.index(_EXIT)} has exited"
            elif len(set(calls)) == 1:
                return
            else:
                listed = "".join(f"\n  rank {calls.index(c)}: {c}" for c in dict.fromkeys(calls))
                raise RuntimeError(
                    f"distributed: all ranks must make the same calls in the same order, but got{listed}"
                )
        raise RuntimeError(
            f"distributed: {self.ended}, so rank {self.rank} cannot finish {call}. Every rank must make "
            "the same calls, and take the same number of steps."
        )

    def leave(self) -> None:
        """Tell the others that this rank is done. They may work on alone for as long as they like."""
        if self.ended is None:
            self.timeout = math.inf
            self._calls(_EXIT)

    def _link(self, array: Array) -> Nccl | None:
        if not is_gpu_array(array):
            return None
        if not self.tried_nccl:
            self.tried_nccl = True
            self.nccl = connect(self, device_of(array), self.mpi.Get_processor_name())
        return self.nccl

    def start_sum(self, values: Array) -> Transfer:
        return link.start_sum(values) if (link := self._link(values)) else _Sum(self, values)

    def broadcast(self, data: Array, source: int) -> None:
        if link := self._link(data):
            link.broadcast(data, source)
        else:
            self.finish(self.comm.Ibcast(host := to_host(data), source))
            _put_back(data, host)

    def gather(self, data: Array) -> Array:
        if link := self._link(data):
            return link.gather(data)
        rows = np.empty((self.size, data.size), np.uint8)
        self.finish(self.comm.Iallgather(to_host(data), rows))
        return move(rows, device_of(data))

    def gather_objects(self, value: Any) -> list[Any]:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sizes = self.gather(np.array([len(data)], np.int64).view(np.uint8)).view(np.int64)[:, 0]
        joined = np.empty(sizes.sum(), np.uint8)
        self.finish(self.comm.Iallgatherv(data, [joined, sizes.tolist(), self.mpi.BYTE]))
        return [pickle.loads(part.data) for part in np.split(joined, sizes.cumsum()[:-1])]
