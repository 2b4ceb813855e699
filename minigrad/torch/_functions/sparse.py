"""Sparse matrices. Whatever their layout is called, they are stored as minigrad's csr, always coalesced."""

from __future__ import annotations

from typing import Any

import numpy as np

import minigrad as mg
from minigrad.torch._functions.products import matmul
from minigrad.torch._functions.table import Native, define, define_all, integers
from minigrad.torch._missing import unsupported
from minigrad.torch._promotion import cast


def from_coordinates(indices: Native, values: Native, size: Any) -> Native:
    if indices.ndim != 2 or len(indices) != 2 or values.ndim != 1:
        raise unsupported("sparse_coo_tensor", "sparse tensors other than matrices", "use a dense one")
    needed = tuple((indices.max(1, initial=-1) + 1).tolist())
    shape = needed if size is None else integers((size,))
    if indices.shape[1] != len(values) or any(np.greater(needed, shape)) or (indices < 0).any():
        raise ValueError(
            f"sparse_coo_tensor: needs a position within {shape} for each of {len(values)} values"
        )
    places, which = mg.unique(indices[0] * shape[1] + indices[1], return_inverse=True)
    totals = mg.zeros(len(places), values.dtype, device=values.device)
    mg.add.at(totals, which, values)
    starts = mg.searchsorted(places, mg.arange(shape[0] + 1, device=values.device) * shape[1])
    return mg.sparse.csr_tensor(totals, places % shape[1], starts, shape)


@define("Tensor.to_sparse Tensor.to_sparse_coo")
def to_sparse(input: Native) -> Native:
    if input.ndim != 2:
        raise unsupported("to_sparse", "sparse tensors other than matrices", "keep it dense")
    return input.tostype("csr")


def _parts(input: Native) -> Any:
    if input.stype == "dense":
        raise RuntimeError("expected a sparse tensor, got a strided one; use to_sparse()")
    return mg.sparse.parts(input)


@define("Tensor.indices Tensor._indices")
def indices(input: Native) -> Native:
    _, columns, starts = _parts(input)
    if starts is None:  # the gradient of an embedding, of which whole rows are stored
        return cast(columns, np.dtype(np.int64))[None]
    rows = mg.repeat(mg.arange(input.shape[0], device=input.device), mg.diff(starts))
    return mg.stack([rows, cast(columns, rows.dtype)])


@define("Tensor.values Tensor._values")
def values(input: Native) -> Native:
    copy = _parts(input).values
    copy._storage.locked = "here values() is a copy; change the sparse tensor itself, or a clone() of these"
    return copy


define_all({
    "torch.spmm sparse.mm": lambda mat1, mat2: matmul(mat1, mat2),
    "sparse.sum": lambda input, dim=None: input.sum(None if dim is None else integers((dim,)), input.dtype),
    "Tensor.to_dense": lambda input: input.tostype("dense"),
    "Tensor.coalesce": lambda input: input,
    "Tensor.is_coalesced": lambda input: True,
    "Tensor._nnz": lambda input: len(_parts(input).values),
})  # fmt: skip
