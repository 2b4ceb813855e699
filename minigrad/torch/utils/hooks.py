"""What registering a hook returns."""

from minigrad.torch._hooks import RemovableHandle
from minigrad.torch._missing import module_getattr

__all__ = ["RemovableHandle"]
__getattr__ = module_getattr(__name__)
