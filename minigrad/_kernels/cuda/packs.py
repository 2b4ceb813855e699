"""The host's side of packs.cuh."""

from __future__ import annotations

from minigrad._base.dtypes import Array

WIDE = 4


def widest_pack(length: int, *arrays: Array | None) -> int:
    """How many elements can move at once, along rows of `length` in these dense arrays or in fresh ones."""
    offsets = [x.data.ptr % min(WIDE * x.itemsize, 16) for x in arrays if x is not None]
    return 1 if length % WIDE or any(offsets) else WIDE
