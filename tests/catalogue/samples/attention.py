"""The sampler for sliding-window attention."""

from __future__ import annotations

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _windowed(d: Draw) -> Call:
    batch, heads, steps = d.size(0, 2, large=4), d.size(1, 2, large=4), d.size(0, 6, large=1024)
    shape = (batch, heads, steps, d.size(1, 2, large=32))
    q, k, v = (d.array(shape, "f") for _ in range(3))
    dilation, lengths = [d.integer(1, 3) for _ in range(heads)], [steps - d.integer(0, steps) for _ in q]
    return Call(q, k, v, d.size(0, 3, large=32), dilation, is_causal=d.flag(), lengths=lengths)


SAMPLES: dict[str, Case] = {"F.sliding_window_attention": _windowed}
