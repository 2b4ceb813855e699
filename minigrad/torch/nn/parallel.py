"""Training on several GPUs, with a process for each."""

from __future__ import annotations

from typing import Any

from minigrad import distributed as _native
from minigrad._base.trees import map_tree
from minigrad.torch import cuda
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._tensor import Tensor
from minigrad.torch.nn._derived import derive
from minigrad.torch.nn._module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]
__getattr__ = module_getattr(__name__)


def _moved(tree: Any, device_ids: Any) -> Any:
    return (
        map_tree(lambda x: x.to(device_ids[0]) if isinstance(x, Tensor) else x, tree) if device_ids else tree
    )


class DataParallel(Module):
    """`module` on one GPU, or on the CPU where there is none. Several GPUs need `DistributedDataParallel`."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        ids = (
            list(range(cuda.device_count()) if device_ids is None else device_ids)
            if cuda.is_available()
            else []
        )
        if len(ids) > 1:
            fix = "pass device_ids=[0], or use DistributedDataParallel"
            raise unsupported("DataParallel", "several GPUs in one process", fix)
        self.module, self.device_ids, self.dim = module.to(ids[0]) if ids else module, ids, dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*_moved(args, self.device_ids), **_moved(kwargs, self.device_ids))


class DistributedDataParallel(derive(_native.DistributedDataParallel)):  # type: ignore[misc]
    """`module`, whose gradients `backward` averages over the processes."""

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        *,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(module, device_ids, **options)
        self.device_ids = device_ids

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*_moved(args, self.device_ids), **_moved(kwargs, self.device_ids))
