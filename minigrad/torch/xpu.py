"""Intel's GPUs, which programs ask about and minigrad does not use."""

from minigrad.torch._missing import module_getattr
from minigrad.torch.backends.mps import is_available

__all__ = ["is_available"]
__getattr__ = module_getattr(__name__)
