"""Switches for products on a GPU. Each only permits less precision, which minigrad is free not to use."""

import contextlib
import types
from typing import Any

from minigrad.cuda import is_available as is_built
from minigrad.torch._missing import module_getattr

__all__ = ["is_built", "matmul", "sdp_kernel"]
__getattr__ = module_getattr(__name__)

matmul = types.SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
    fp32_precision="none",
)


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Any:
    """A hint, as `nn.attention.sdpa_kernel` is."""
    yield
