"""Embedding. The kernels are in embedding.cu."""

from __future__ import annotations

from minigrad._base.casting import cast
from minigrad._base.devices import BAD_INDEX, cupy, fault_word
from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cuda.launch import PACK_BYTES, Kernel, contiguous, per_item, per_row

_flagged_ids = Kernel("embedding.cu", "flagged_ids")
_embedding = Kernel("embedding.cu", "embedding")
_embedding_backward = Kernel("embedding.cu", "embedding_backward")


def flagged_ids(ids: Array, *, count: int) -> Array:
    checked = cupy().empty(ids.shape, ids.dtype)
    _flagged_ids(per_item(ids.size), contiguous(ids), checked, ids.size, count, fault_word(ids), BAD_INDEX)
    return checked


def embedding(weight: Array, ids: Array, **_: object) -> Array:
    rows, width = weight.shape
    y = cupy().empty((*ids.shape, width), weight.dtype)
    # `per_row` gives a thread four items, which here make one pack.
    grid = per_row(ids.size, 4 * width * weight.itemsize // PACK_BYTES)
    _embedding(grid, contiguous(weight), contiguous(ids), y, ids.size, rows, width)
    return y


def embedding_backward(values: Array, ids: Array, *, rows: int, padding: int | None) -> Array:
    count, width = values.shape
    total = cupy().zeros((rows, width), accumulator(values.dtype))
    sizes = count, rows, width, -1 if padding is None else padding
    _embedding_backward(per_row(count, width), contiguous(values), contiguous(ids), total, *sizes)
    return cast(total, values.dtype)
