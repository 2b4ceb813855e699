"""The gradient of an embedding table."""

from __future__ import annotations

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, full, lanes, load, store


@kernel(outputs=1)
def _add_rows(
    start: int, stop: int, total: Array, values: Array, ids: Array, padding: int, bands: int
) -> None:
    """An item is a band of the table. Each row gets its values in their order, however the work is cut."""
    (rows, width), zero = total.shape, full(total, 0)
    top, bottom = rows * start // bands, rows * stop // bands
    band = address(total, (top,))
    for j in range((bottom - top) * width):
        band[j] = 0
    for i in range(len(ids)):
        row = ids[i]
        if top <= row < bottom and row != padding:
            for j in range(0, width, lanes(total)):
                sums, left = address(total, (row, j)), width - j
                store(sums, left, load(sums, left, zero) + load(address(values, (i, j)), left, zero))


def embedding_backward(values: Array, ids: Array, *, rows: int, padding: int | None) -> Array:
    total = memory.empty((rows, values.shape[1]), values.dtype)
    bands = 2 * threads.get_num_threads()  # few, because each one reads all the ids
    arguments = total, dense(values), dense(ids), -1 if padding is None else int(padding), bands
    _add_rows.run(*arguments, count=bands, cost=values.size + total.size // 2)
    return total
