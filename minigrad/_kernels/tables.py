"""How one kernel call reaches many arrays, on either device: through a table of their addresses.

A row describes one parameter: the number of its first chunk, its size, and then an address for each list of
arrays, or 0 where the list is None. Work is shared out by chunks, so small and large arrays mix freely.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from ctypes import addressof, c_char
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dtypes import Array
from minigrad._kernels.strides import memory_order

Lists: TypeAlias = Sequence[list[Array] | None]
# Copies each of the second arrays into the matching one of the first.
Copy: TypeAlias = Callable[[list[Array], list[Array]], None]


class Table(NamedTuple):
    rows: Array  # uint64, on the host
    bounds: list[int]  # row i has the chunks from bounds[i] up to bounds[i + 1]

    @property
    def chunks(self) -> int:
        return self.bounds[-1]


class _Owner(np.ndarray[Any, Any]):
    """A table's memory, which keeps its arrays alive: after an interrupt, a thread may still be at work."""

    lists: Lists


def host_addresses(arrays: list[Array]) -> list[int]:
    try:
        return list(map(addressof, map(c_char.from_buffer, arrays)))  # several times faster than `.ctypes`
    except (TypeError, ValueError):  # an array is empty, read-only or bfloat16
        return [x.ctypes.data for x in arrays]


def address_table(lists: Lists, chunk: int) -> Table:
    assert lists[0] is not None
    sizes, on_host = [x.size for x in lists[0]], isinstance(lists[0][0], np.ndarray)
    bounds = [0, *accumulate([-(-size // chunk) for size in sizes])]
    owner = _Owner((len(sizes), 2 + len(lists)), np.uint64)
    owner.lists, rows = lists, owner.view(np.ndarray)
    rows[:, 0], rows[:, 1], rows[:, 2:] = bounds[:-1], sizes, 0
    for column, arrays in enumerate(lists, 2):
        if arrays is not None:
            rows[:, column] = host_addresses(arrays) if on_host else [x.data.ptr for x in arrays]
    return Table(rows, bounds)


@contextmanager
def flat_table(lists: Lists, chunk: int, copy: Copy, *, read_only: Collection[int]) -> Iterator[Table]:
    """A table in which the arrays of a row are gapless and in one order: that of the first, in memory.

    Any that are not have a stand-in, which is copied back afterwards unless its list is `read_only`.
    """
    # None for the usual order, which needs no further thought.
    orders = [None if x.flags.c_contiguous else memory_order(x) for x in lists[0] or ()]
    flat = [
        arrays
        and [x if order is None else x.transpose(order) for x, order in zip(arrays, orders, strict=True)]
        for arrays in lists
    ]
    swaps = []
    for column, arrays in enumerate(flat):
        for row, x in enumerate(arrays := arrays or []):
            if not x.flags.c_contiguous:
                arrays[row] = namespace(x).empty(x.shape, x.dtype)
                swaps.append((column, x, arrays[row]))
    if swaps:
        copy([stand_in for _, _, stand_in in swaps], [x for _, x, _ in swaps])
    yield address_table(flat, chunk)
    if changed := [swap for swap in swaps if swap[0] not in read_only]:
        copy([x for _, x, _ in changed], [stand_in for _, _, stand_in in changed])
