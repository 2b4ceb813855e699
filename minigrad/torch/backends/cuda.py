"""Switches for products on a GPU. Each only permits less precision, which minigrad is free not to use."""

import types

from minigrad.cuda import is_available as is_built
from minigrad.torch._missing import module_getattr

__all__ = ["is_built", "matmul"]
__getattr__ = module_getattr(__name__)

matmul = types.SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
    fp32_precision="none",
)
