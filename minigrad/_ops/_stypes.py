"""Converting between storage types, checking sparse indices, and writing to sparse tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import activate, device_of, is_gpu_array
from minigrad._base.dtypes import Array, Shape, require_numeric
from minigrad._base.sparse_formats import CSR, STYPES, convert
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.op import op
from minigrad._core.storage import Storage
from minigrad._core.tensor import Tensor, describe, wrap


@op(amp="unchanged", pattern="moves", sparse=True)
def _tostype(x: Array, *, stype: str) -> Array:
    return convert(x, stype)


@_tostype.gradient("x")
def _(g: Array) -> Array:
    return g  # a zero that is not stored is an element like any other


def tostype(x: Tensor, stype: str) -> Tensor:
    if stype not in STYPES:
        raise ValueError(f"tostype: stype must be one of {STYPES}, got {stype!r}")
    if stype == "csr" and x.ndim != 2:
        raise ValueError(f"tostype: csr holds matrices, got {describe(x)}; row_sparse takes any rank")
    if stype == "row_sparse" and x.ndim == 0:
        raise ValueError("tostype: row_sparse needs at least one dimension")
    return x if x.stype == stype else _tostype.apply(x, stype=stype)


def replace_contents(target: Tensor, result: Tensor) -> Tensor:
    """An in-place change of a sparse tensor. Its buffers never change, so it takes over new ones."""
    if result.shape != target.shape:
        raise ValueError(
            f"assignment: the result has shape {result.shape}, but the output has {target.shape}"
        )
    # What was saved from the old buffers is still good, so the write is recorded on a new storage.
    old, storage = target._storage, Storage()
    storage.aliases, storage.linked_copies, storage.locked = old.aliases, old.linked_copies, old.locked
    begin_write("assignment", wrap(np.empty(0, target.dtype), target._node, storage), result)
    result = result.astype(target.dtype, casting="same_kind", copy=False).tostype(target.stype)
    for tensor in (target, *(old.aliases or {}).values()):
        tensor._array, tensor._storage = result._array, storage
    end_write(target, result._node)
    return target


def _check_range(caller: str, indices: Array, size: int) -> None:
    if len(indices) and not (int(indices.min()) >= 0 and int(indices.max()) < size):
        found = f"{int(indices.min())} to {int(indices.max())}"
        raise IndexError(f"{caller}: indices must be from 0 to {size - 1}, got {found}")


def check_indices(caller: str, indices: Array, size: int, starts: Array = None) -> None:
    """Raise unless `indices` are in range and rise, apart from at the positions `starts`."""
    _check_range(caller, indices, size)
    falls = indices[1:] <= indices[:-1]
    if starts is not None:
        falls[starts[(starts > 0) & (starts < len(indices))] - 1] = False
    if falls.any():
        at, within = int(falls.argmax()), "" if starts is None else " within each row"
        raise ValueError(
            f"{caller}: indices must be sorted and unique{within}, got {int(indices[at])} and then "
            f"{int(indices[at + 1])} at position {at + 1}"
        )


def check_indptr(caller: str, indptr: Array, rows: int, stored: int) -> None:
    if indptr.shape != (rows + 1,):
        raise ValueError(
            f"{caller}: indptr needs {rows + 1} entries for {rows} rows, got shape {indptr.shape}"
        )
    if int(indptr[0]) != 0 or int(indptr[-1]) != stored or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"{caller}: indptr must start at 0, never fall, and end at the {stored} values")


def _check_matrix(matrix: Any) -> None:
    """A matrix's arrays can be edited at will, and its own routines would follow them out of bounds."""
    if matrix.format == "coo":
        indexed = list(zip((matrix.row, matrix.col), matrix.shape, strict=True))
    elif matrix.format in ("csr", "csc", "bsr"):
        blocks = [n // k for n, k in zip(matrix.shape, getattr(matrix, "blocksize", (1, 1)), strict=True)]
        lines, length = blocks[::-1] if matrix.format == "csc" else blocks
        check_indptr("asarray", matrix.indptr, lines, len(matrix.indices))
        indexed = [(matrix.indices, length)]
    elif matrix.format == "lil" and list(map(len, matrix.rows)) != list(map(len, matrix.data)):
        raise ValueError("asarray: each row of a lil matrix needs as many values as indices")
    elif matrix.format == "dia" and len(matrix.offsets) != len(matrix.data):
        raise ValueError(f"asarray: got {len(matrix.data)} diagonals for {len(matrix.offsets)} offsets")
    else:
        return
    for indices, size in indexed:
        if len(matrix.data) != len(indices):
            raise ValueError(f"asarray: got {len(matrix.data)} values for {len(indices)} indices")
        _check_range("asarray", indices, size)


def from_matrix(matrix: Any) -> Tensor:
    """A copy of a SciPy or CuPy sparse matrix, of any format, with repeated entries added up."""
    if matrix.ndim != 2:
        raise ValueError(
            f"asarray: only a 2-D sparse array can become a csr tensor, got shape {matrix.shape}"
        )
    require_numeric(matrix.dtype, "asarray")
    with activate(device_of(getattr(matrix, "data", None))):
        _check_matrix(matrix)
        own = matrix.tocsr(copy=True)
        _check_range("asarray", own.indices, own.shape[1])  # lil hands its columns over unread
        own.sum_duplicates()
        shape: Shape = tuple(map(int, own.shape))
        array = CSR(shape, own.data, own.indices.astype(np.int64), own.indptr.astype(np.int64))
        if not is_gpu_array(own.data) and own.dtype.isnative and own.dtype != np.float16:
            vars(array)["matrix"] = own
    return wrap(array)
