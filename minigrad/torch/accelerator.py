"""The GPU, for programs that do not name its kind."""

from __future__ import annotations

from minigrad.torch._devices import device
from minigrad.torch._missing import module_getattr
from minigrad.torch.cuda import current_device as current_device_index
from minigrad.torch.cuda import device_count, is_available, synchronize
from minigrad.torch.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "is_available", "set_device_index",
    "synchronize",
]  # fmt: skip
__getattr__ = module_getattr(__name__)


def current_accelerator(check_available: bool = False) -> device | None:
    return device("cuda") if is_available() else None
