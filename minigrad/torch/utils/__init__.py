"""PyTorch's utilities. Each submodule is imported on first use."""

from minigrad.torch._missing import module_getattr

__all__: list[str] = []
__getattr__ = module_getattr(__name__)
