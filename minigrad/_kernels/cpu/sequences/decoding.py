"""Attention for a few queries, as in decoding. Keys and values are read once, in place, in any format."""

from __future__ import annotations

import functools

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.products.dots import GROUP, TALLEST, dot_tile, rows_from
from minigrad._kernels.cpu.products.formats import locate, step, unravel
from minigrad._kernels.cpu.products.mixes import mix_rows
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, even_block, kernel
from minigrad._kernels.cpu.runtime.simd import VECTOR_BYTES, address, advance, register, store
from minigrad._kernels.cpu.sequences.attention_rows import softmax

FEW_QUERIES = 8
KEYS_AT_ONCE = 32


@functools.cache
def _kernel(height: int) -> Kernel:
    @kernel(outputs=2)
    def _decode(
        start: int, stop: int, out: Array, scores: Array, q: Array, k: Array, v: Array, bias: Array,
        allowed: Array, kept: Array, scale: float, causal: bool, gain: float,
    ) -> None:  # fmt: skip
        """An item is `height` queries of one head, and has a matrix of `scores` to itself."""
        (samples, heads, queries, width), keys, pitch = q.shape, k.shape[2], scores.shape[2]
        for item in range(start, stop):
            sample, head, band = unravel(item, (samples, heads, ceil_div(queries, height)))
            at, top = (sample, head), band * height
            rows = min(height, queries - top)
            qs, weights = rows_from(q[at], top, height), rows_from(scores[item][:rows], 0, height)
            for key in range(0, keys, GROUP):
                sums = dot_tile(register(out), qs, rows_from(k[at], key, GROUP), width)
                for i in range(height):
                    store(advance(weights[i], key), GROUP, sums[i] * scale)
            softmax(weights[0], pitch, rows, keys, bias, allowed, kept, gain, (sample, head, top), causal)
            outs = tuple(address(out, (sample, head, top + i)) for i in range(height))
            seen = min(top + rows, keys) if causal else keys
            for key in range(0, seen, KEYS_AT_ONCE):
                factors = tuple(advance(row, key) for row in weights)
                values = locate(v, (sample, head, key)), step(v, 2), min(KEYS_AT_ONCE, seen - key), v.shape[3]
                mix_rows(outs, rows, factors, 1, *values, key > 0)

    return _decode


def decode(out: Array, operands: list[Array], scale: float, causal: bool, gain: float) -> None:
    """The `operands` are those of attention's other kernels, but keys and values may have 16 bits."""
    (samples, heads, queries, width), keys = operands[0].shape, operands[1].shape[2]
    height = queries if queries <= TALLEST else even_block(queries, TALLEST)
    items, pitch = samples * heads * -(-queries // height), keys + -keys % (VECTOR_BYTES // out.itemsize)
    scores = memory.empty((items, height, pitch), out.dtype)
    cost = items * (500 + keys * (width + out.shape[3]) * (height + 1) // 8)
    _kernel(height).run(
        out, scores, *operands, float(scale), bool(causal), float(gain), count=items, cost=cost
    )
