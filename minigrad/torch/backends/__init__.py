"""Switches for the libraries behind the ops."""

from minigrad.torch._missing import module_getattr

__getattr__ = module_getattr(__name__)
