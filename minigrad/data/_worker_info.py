"""What a dataset can learn about the worker that reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    """Worker `id` of `num_workers`, its `seed` for this epoch, and its copy of the `dataset`."""

    id: int
    num_workers: int
    seed: int
    dataset: Any = field(repr=False)


class Sharded(BaseException):
    """Stops a stream that was begun on a thread, and has turned out to divide itself among workers."""


@dataclass
class Worker:
    info: WorkerInfo
    on_trial: bool = False  # whether to raise `Sharded` if asked for `info`
    guards_streams: bool = False  # whether a stream that does not ask is left to worker 0
    times_asked: int = 0


current: ContextVar[Worker | None] = ContextVar("minigrad.data.worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """The `DataLoader` worker that is running this code, or None outside one.

    A stream that calls this is read by every worker, and must yield only that worker's share.
    """
    if (worker := current.get()) is None:
        return None
    if worker.on_trial:
        raise Sharded
    worker.times_asked += 1
    return worker.info


def own_share(stream: Iterable[Any]) -> Iterator[Any]:
    """`stream`, unless it knows nothing of workers and another one reads it."""
    worker = current.get()
    if worker is None or not worker.guards_streams or worker.info.id == 0:
        yield from stream
        return
    before = worker.times_asked
    for sample in stream:
        if worker.times_asked == before:
            return
        yield sample
