"""PyTorch's choice of attention kernels. They all give one result, and minigrad chooses its own."""

import contextlib
import enum
from typing import Any

from minigrad.torch._missing import module_getattr

__all__ = ["SDPBackend", "sdpa_kernel"]
__getattr__ = module_getattr(__name__)


class SDPBackend(enum.Enum):
    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


@contextlib.contextmanager
def sdpa_kernel(backends: Any, set_priority: bool = False) -> Any:
    yield
