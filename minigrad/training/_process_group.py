"""The processes that train one model together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from minigrad import distributed
from minigrad._base.interrupts import contextmanager
from minigrad.distributed._replicas import average
from minigrad.nn import Module


class ProcessGroup:
    """All the ranks if `model` is shared among them, and otherwise this process alone."""

    def __init__(self, model: Module) -> None:
        shared = [x for x in model.modules() if isinstance(x, distributed.DistributedDataParallel)]
        self._shared = shared
        self.rank, self.size = (distributed.rank(), distributed.world_size()) if shared else (0, 1)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in self._shared:
                stack.enter_context(module.no_sync())
            yield

    def average_gradients(self) -> None:
        if self.size > 1:
            average([module._replica for module in self._shared])

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values
