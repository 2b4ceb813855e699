"""Sparse tensors from their parts, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops
from minigrad._base.devices import DeviceLike, activate
from minigrad._base.dtypes import Array, DTypeLike, Shape
from minigrad._base.sparse_formats import CSR, RowSparse, SparseArray
from minigrad._core.accumulate import Key, Outer, Scattered
from minigrad._core.op import op
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe, wrap
from minigrad._ops._shape import as_shape
from minigrad._ops._stypes import check_indices, check_indptr


@op(amp="unchanged", name="sparse_tensor")
def _assemble(values: Array, *, pattern: SparseArray) -> Array:
    return pattern.with_values(values.copy())


_assemble.samples = True


@_assemble.gradient("values")
def _(g: Array, pattern: SparseArray) -> Array:
    return g.at(*pattern.index()) if isinstance(g, Outer) else g[pattern.index()]


@op(amp="unchanged", name="parts", sparse=True)
def _values(x: Array, *, key: Key) -> Array:
    return x.values.copy()


@_values.gradient("x")
def _(g: Array, key: Key) -> Scattered:
    return Scattered(g, key)


def _arguments(
    caller: str,
    values: ArrayLike,
    structure: Sequence[ArrayLike],
    shape: Any,
    dtype: DTypeLike,
    device: DeviceLike,
) -> tuple[Tensor, list[Array], Shape]:
    if device is not None:
        values, *structure = (_ops.asarray(part, device=device) for part in (values, *structure))
    stored, *indices = as_tensors(caller, values, *structure)
    for part in indices:
        if part.ndim != 1 or (part.size and part.dtype.kind not in "iu"):
            raise (TypeError if part.ndim == 1 else ValueError)(
                f"{caller}: indices must be a vector of integers, got {describe(part)}"
            )
    if min(shape := as_shape(shape), default=-1) < 0 or math.prod(shape) >= 2**63:
        raise ValueError(f"{caller}: shape needs sizes of at least 0, and under 2**63 elements, got {shape}")
    return _ops.asarray(stored, dtype), [part.astype(np.int64)._array for part in indices], shape


def _finish(values: Tensor, pattern: SparseArray, requires_grad: bool) -> Tensor:
    result = _assemble.apply(values, pattern=pattern)
    return result.detach().requires_grad_() if requires_grad else result


def csr_tensor(
    values: ArrayLike,
    indices: ArrayLike,
    indptr: ArrayLike,
    shape: Sequence[int],
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix whose row i has `values[indptr[i]:indptr[i + 1]]`, in the ascending columns `indices`.

    Gradients flow to `values`, which is how to train only the stored entries.
    """
    stored, (columns, starts), size = _arguments(
        "csr_tensor", values, (indices, indptr), shape, dtype, device
    )
    if len(size) != 2 or stored.shape != columns.shape:
        raise ValueError(
            "csr_tensor: needs a shape of two sizes and one value for each index, "
            f"got shape {size}, {describe(stored)} and {len(columns)} indices"
        )
    with activate(stored.device):
        check_indptr("csr_tensor", starts, size[0], len(columns))
        check_indices("csr_tensor", columns, size[1], starts)
    return _finish(stored, CSR(size, columns, columns, starts), requires_grad)


def row_sparse_tensor(
    values: ArrayLike,
    indices: ArrayLike,
    shape: Sequence[int],
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor whose rows `indices`, in ascending order, are `values`. Gradients flow to `values`."""
    stored, (rows,), size = _arguments("row_sparse_tensor", values, (indices,), shape, dtype, device)
    if stored.shape != (len(rows), *size[1:]):
        raise ValueError(
            f"row_sparse_tensor: {len(rows)} rows of shape {size} need values of shape "
            f"{(len(rows), *size[1:])}, got {stored.shape}"
        )
    with activate(stored.device):
        check_indices("row_sparse_tensor", rows, size[0])
    return _finish(stored, RowSparse(size, rows, rows), requires_grad)


class Parts(NamedTuple):
    """The arguments that would make a sparse tensor again. `indptr` is None for row_sparse."""

    values: Tensor
    indices: Tensor
    indptr: Tensor | None = None


def parts(x: Tensor) -> Parts:
    """Copies of what a sparse tensor stores. The values stay on the tape."""
    if not isinstance(x, Tensor) or x.stype == "dense":
        raise TypeError(f"parts: needs a sparse tensor, got a dense {describe(x)}; use x.tostype(...) first")
    with activate(x.device):
        values = _values.apply(x, key=Key(x._array.index(), repeats=False))
        return Parts(values, *(wrap(part.copy()) for part in x._array.structure))


def _matrix(x: Tensor, device: DeviceLike) -> Any:
    matrix = _ops.asarray(x).detach().tostype("csr").to(device=device)
    with activate(matrix.device):
        return matrix._array.matrix.copy()


def to_scipy(x: Tensor) -> Any:
    """A copy of a matrix as a `scipy.sparse.csr_array`, off the tape. 16-bit floats become float32."""
    return _matrix(x, "cpu")


def to_cupy(x: Tensor) -> Any:
    """A copy of a float or complex matrix as a `cupyx.scipy.sparse.csr_matrix`, off the tape."""
    return _matrix(x, x.device if x.device.type == "cuda" else "cuda")
