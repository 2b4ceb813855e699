"""NumPy's own loops, in pieces on our threads and into recycled memory. Nothing here needs LLVM."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.strides import broadcast_like, memory_order

BLOCK = 4096  # pieces of whole blocks leave NumPy's vector loops the same remainder as one call would


def large_ufunc(like: Array, *, ufunc: Any, operands: tuple[Any, ...]) -> Array:
    order = memory_order(like)
    out = memory.empty(like.transpose(order).shape, like.dtype)
    arrays = [broadcast_like(x, like).transpose(order) if np.ndim(x) else x for x in operands]
    if all(x.flags.c_contiguous for x in arrays if np.ndim(x)):
        shape, step = (-1,), BLOCK
    else:
        shape, step = out.squeeze().shape, 1
    target, arrays = out.reshape(shape), [x.reshape(shape) if np.ndim(x) else x for x in arrays]
    errors: list[str] = []
    # Error settings belong to a thread, and a warning must come once, so the pieces only take note.
    noting: Any = {kind: "ignore" if how == "ignore" else "call" for kind, how in np.geterr().items()}

    def compute(start: int, stop: int) -> None:
        piece = slice(start * step, stop * step)
        with np.errstate(call=lambda kind, _: errors.append(kind), **noting):
            ufunc(*(x[piece] if np.ndim(x) else x for x in arrays), out=target[piece])

    threads.share(compute, -(-len(target) // step), out.size // 2)
    return ufunc(*operands) if errors else out.transpose(np.argsort(order))


def zeros(like: Array, *, shape: Shape, dtype: DType) -> Array:
    out = memory.empty(shape, dtype)
    flat = out.reshape(-1).view(np.uint8)
    threads.share(lambda start, stop: flat[start:stop].fill(0), len(flat), len(flat) // 16)
    return out


def embedding(weight: Array, ids: Array, **_: object) -> Array:
    flat, out = ids.reshape(-1), memory.empty((ids.size, weight.shape[1]), weight.dtype)

    def copy(start: int, stop: int) -> None:
        # The ids have been checked, and the default mode would copy everything twice.
        weight.take(flat[start:stop], 0, out[start:stop], "clip")

    threads.share(copy, len(out), out.size // 2)
    return out.reshape(*ids.shape, weight.shape[1])
