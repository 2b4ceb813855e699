"""PyTorch's `torch.linalg`."""

from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import LinAlgError, module_getattr

__all__ = ["LinAlgError"]
__all__ += MEMBERS["linalg"]
__getattr__ = module_getattr(__name__)
globals().update(MEMBERS["linalg"])
