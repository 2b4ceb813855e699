"""Keeping every row when Python or NumPy shuffles a tensor.

They swap with `x[i], x[j] = x[j], x[i]`. Rows are views, so the first write would destroy what the second
reads. NumPy has a path of its own for ndarrays, and no protocol for other types.
"""

from __future__ import annotations

from contextvars import ContextVar
from types import FrameType
from typing import Any

from minigrad._base.callers import may_be_shuffling
from minigrad._core.sparse_views import release_rows
from minigrad._core.storage import extent
from minigrad._core.tensor import Tensor

# What the second half of a swap would look like, and the row that the first half overwrote.
_displaced: ContextVar[tuple[Any, Tensor] | None] = ContextVar("minigrad.displaced", default=None)


def row_to_assign(x: Tensor, index: int, value: Any, caller: FrameType) -> Any:
    """What `x[index] = value` should write: `value`, unless it is a row that a swap has just overwritten."""
    if x.stype != "dense" and may_be_shuffling(caller):
        release_rows(x)
    is_row = isinstance(value, Tensor) and value._storage is x._storage and value.shape == x.shape[1:]
    if not is_row or not may_be_shuffling(caller):
        return value
    row, first_half = x[index], _displaced.get()
    call = id(caller), caller.f_lineno, id(x)
    source, destination = extent(value._array), extent(row._array)
    if first_half is not None and first_half[0] == (call, source, destination):
        _displaced.set(None)
        return first_half[1]
    _displaced.set(((call, destination, source), row.copy()))
    return value
