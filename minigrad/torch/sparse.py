"""Sparse matrices."""

from __future__ import annotations

from typing import Any

from minigrad.torch._constructors import sparse_coo_tensor
from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor

__all__ = ["FloatTensor"]
__all__ += MEMBERS["sparse"]
__getattr__ = module_getattr(__name__)
globals().update(MEMBERS["sparse"])


def FloatTensor(indices: Tensor, values: Tensor, size: Any = None) -> Tensor:
    """`sparse_coo_tensor`, as older programs call it."""
    return sparse_coo_tensor(indices, values, size)
