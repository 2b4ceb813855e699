"""PyTorch's `torch.special`."""

from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import module_getattr

__all__ = list(MEMBERS["special"])
__getattr__ = module_getattr(__name__)
globals().update(MEMBERS["special"])
