"""The processes that train one model together."""

from __future__ import annotations

from typing import Any

from minigrad import distributed
from minigrad.nn import Module


class ProcessGroup:
    """All the ranks if `model` is shared among them, and otherwise this process alone."""

    def __init__(self, model: Module) -> None:
        shared = any(isinstance(module, distributed.DistributedDataParallel) for module in model.modules())
        self.rank, self.size = (distributed.rank(), distributed.world_size()) if shared else (0, 1)

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values
