"""What a dataset can learn about the worker that reads it."""

from __future__ import annotations

from collections.abc import Callable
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


answer: ContextVar[Callable[[], WorkerInfo | None]] = ContextVar("minigrad.data.worker", default=lambda: None)


def get_worker_info() -> WorkerInfo | None:
    """The `DataLoader` worker that is running this code, or None outside one.

    A stream that calls this is read by every worker, and must yield only that worker's share.
    """
    return answer.get()()
