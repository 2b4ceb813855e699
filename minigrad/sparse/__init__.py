"""Sparse storage: tensors whose `stype` is "csr" or "row_sparse". Every op accepts them."""

from minigrad._core.sparse_fallback import DenseFallbackWarning
from minigrad.sparse._construction import Parts, csr_tensor, parts, row_sparse_tensor, to_cupy, to_scipy

__all__ = ["DenseFallbackWarning", "Parts", "csr_tensor", "parts", "row_sparse_tensor", "to_cupy", "to_scipy"]
