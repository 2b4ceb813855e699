"""PyTorch's `torch.fft`."""

from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import module_getattr

__all__ = list(MEMBERS["fft"])
__getattr__ = module_getattr(__name__)
globals().update(MEMBERS["fft"])
