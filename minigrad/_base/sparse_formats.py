"""The two sparse formats, as raw arrays on either device.

Both are immutable and canonical, with indices sorted and unique. So their buffers can be shared freely.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import Compressed, activate, device_of, is_gpu_array, namespace
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._base.interrupts import uninterrupted

STYPES = ("dense", "csr", "row_sparse")


def _free_host_bytes() -> float:
    """What the system has available, within any container limit."""
    from pathlib import Path  # slow to import, and seldom needed

    limits = [math.inf]
    try:
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (AttributeError, OSError, ValueError, IndexError):
        pass
    return min(limits)


def dense_zeros(caller: str, shape: Shape, like: Array) -> Array:
    """Zeros to densify into. The system would hand out any amount, and kill the process when it is used."""
    size = math.prod(shape) * like.dtype.itemsize
    try:
        if size >= 2**62 or (size > 2**26 and not is_gpu_array(like) and size > _free_host_bytes()):
            raise MemoryError
        return namespace(like).zeros(shape, like.dtype)
    except MemoryError:
        raise MemoryError(
            f"{caller}: making {like.dtype}{list(shape)} dense needs {size / 2**30:,.1f} GiB "
            f"({size:,} bytes), which is more than is free. Select fewer rows first, or use ops that have "
            "sparse kernels."
        ) from None


class SparseArray(Compressed):
    """Stored `values`, and zero elsewhere. Each has a key, its position in the array's `slots`."""

    stype: ClassVar[str]

    def __init__(self, shape: Shape, values: Array, *structure: Array) -> None:
        self.shape, self.values, self.structure = shape, values, structure

    @property
    def indices(self) -> Array:
        return self.structure[0]

    @property
    def dtype(self) -> DType:
        return self.values.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(int(part.nbytes) for part in (self.values, *self.structure))

    def with_values(self, values: Array) -> Self:
        return type(self)(self.shape, values, *self.structure)

    def map_buffers(self, convert: Callable[[Array], Array]) -> Self:
        return type(self)(self.shape, *map(convert, (self.values, *self.structure)))

    def astype(self, dtype: DType) -> Self:
        return self.with_values(self.values.astype(dtype))

    def copy(self, order: str = "K") -> Self:
        return self.with_values(self.values)

    def index(self) -> tuple[Array, ...]:
        """Where the values are, as an index into the dense array."""
        raise NotImplementedError

    def keys(self) -> Array:
        """The values' positions as ascending integers."""
        raise NotImplementedError

    def with_keys(self, keys: Array, values: Array) -> Self:
        raise NotImplementedError

    def rows(self, wanted: Array) -> Self:
        """`dense[wanted]`, for a vector of rows that are in range and not negative."""
        raise NotImplementedError

    def with_rows(self, places: Array, new: Self) -> Self:
        """After `dense[places] = new`, for a vector of distinct rows that are in range and not negative."""
        kept, rows = ~np.isin(self.index()[0], places), new.index()[0]
        keys_per_row = math.prod(self.shape[1 : self.ndim - self.values.ndim + 1])
        keys = np.concatenate([self.keys()[kept], new.keys() + (places[rows] - rows) * keys_per_row])
        order = np.argsort(keys)
        return self.with_keys(keys[order], np.concatenate([self.values[kept], new.values])[order])

    def emptied(self) -> Self:
        """All zeros."""
        with activate(device_of(self)):
            return self.with_keys(self.keys()[:0], self.values[:0])

    def to_dense(self, caller: str = "tostype") -> Array:
        dense = dense_zeros(caller, self.shape, self.values)
        dense[self.index()] = self.values
        return dense

    def combine(self, other: Self, function: Callable[[Array, Array], Array]) -> Self:
        """`function` of two arrays of one shape, wherever either stores a value."""
        keys = np.unique(np.concatenate([self.keys(), other.keys()]))
        sides = []
        for side in (self, other):
            sides.append(namespace(keys).zeros((len(keys), *side.values.shape[1:]), side.dtype))
            sides[-1][np.searchsorted(keys, side.keys())] = side.values
        return self.with_keys(keys, function(*sides))


def _expand(counts: Array) -> Array:
    """`np.repeat(arange(n), counts)`, which CuPy cannot do with counts on the device."""
    ends = counts.cumsum()
    return np.searchsorted(ends, namespace(counts).arange(int(ends[-1]) if len(ends) else 0), side="right")


class CSR(SparseArray):
    """A matrix whose row i has `values[indptr[i]:indptr[i + 1]]`, in the matching columns `indices`."""

    stype = "csr"

    @property
    def indptr(self) -> Array:
        return self.structure[1]

    @classmethod
    def at(cls, shape: Shape, rows: Array, columns: Array, values: Array) -> Self:
        """From coordinates in row-major order."""
        return cls(shape, values, columns, np.searchsorted(rows, namespace(rows).arange(shape[0] + 1)))

    def index(self) -> tuple[Array, ...]:
        return _expand(np.diff(self.indptr)), self.indices

    def keys(self) -> Array:
        rows, columns = self.index()
        return rows * self.shape[1] + columns

    def with_keys(self, keys: Array, values: Array) -> Self:
        width = max(self.shape[1], 1)
        return self.at(self.shape, keys // width, keys % width, values)

    def rows(self, wanted: Array) -> Self:
        starts = self.indptr[wanted]
        counts = self.indptr[wanted + 1] - starts
        owners = _expand(counts)
        taken = namespace(wanted).arange(len(owners)) + (starts + counts - counts.cumsum())[owners]
        return self.at((len(wanted), self.shape[1]), owners, self.indices[taken], self.values[taken])

    @functools.cached_property
    def T(self) -> CSR:
        rows, columns = self.index()
        order = np.argsort(columns, kind="stable")
        return CSR.at(self.shape[::-1], columns[order], rows[order], self.values[order])

    @functools.cached_property
    def matrix(self) -> Any:
        """SciPy's or CuPy's matrix over the same buffers. Neither has 16-bit floats, so those are widened."""
        parts = (widen(self.values), *self.structure)
        if is_gpu_array(self.values):
            with uninterrupted():
                from cupyx.scipy.sparse import csr_matrix

            return csr_matrix(parts, shape=self.shape)
        with uninterrupted():
            from scipy.sparse import csr_array

        small = np.dtype(np.int32 if max(*self.shape, len(self.values)) < 2**31 else np.int64)
        return csr_array((parts[0], *(cast(part, small) for part in self.structure)), shape=self.shape)


class RowSparse(SparseArray):
    """An array of any rank whose rows `indices` are `values`."""

    stype = "row_sparse"

    def index(self) -> tuple[Array, ...]:
        return (self.indices,)

    def keys(self) -> Array:
        return self.indices

    def with_keys(self, keys: Array, values: Array) -> Self:
        return type(self)(self.shape, values, keys)

    def rows(self, wanted: Array) -> Self:
        slots: Array = np.searchsorted(self.indices, wanted)
        padded = np.concatenate([self.indices, namespace(wanted).full(1, -1, self.indices.dtype)])
        (found,) = np.nonzero(padded[slots] == wanted)
        return type(self)((len(wanted), *self.shape[1:]), self.values[slots[found]], found)


def convert(x: Array, stype: str) -> Array:
    """`x`, dense or sparse, in the format `stype`. Sparse data goes from one format to the other directly."""
    if stype == "dense":
        return x.to_dense()
    if isinstance(x, CSR):
        rows, columns = x.index()
        stored = np.unique(rows)
        block = dense_zeros("tostype", (len(stored), x.shape[1]), x.values)
        block[np.searchsorted(stored, rows), columns] = x.values
        return RowSparse(x.shape, block, stored)
    if stype == "row_sparse":
        (stored,) = np.nonzero((x != 0).any(axis=tuple(range(1, x.ndim))))
        return RowSparse(x.shape, x[stored], stored)
    block = x.values if isinstance(x, RowSparse) else x
    rows, columns = np.nonzero(block != 0)
    return CSR.at(x.shape, rows if block is x else x.indices[rows], columns, block[rows, columns])
