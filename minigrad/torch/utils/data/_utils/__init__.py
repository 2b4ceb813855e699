"""Private in PyTorch, but programs import from it."""

from minigrad.torch._missing import module_getattr

__getattr__ = module_getattr(__name__)
