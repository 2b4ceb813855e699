"""What a notebook shows of a tensor: its form, its range, a heat map and its values."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence

import numpy as np

from minigrad._base.devices import activate, device_of, to_host
from minigrad._base.dtypes import HALVES, Array
from minigrad._base.printing import values_text
from minigrad._base.sparse_formats import SparseArray
from minigrad._base.tables import printable
from minigrad._core.tape import maker
from minigrad._core.tensor import Tensor
from minigrad._inspection import heatmap

# Below this the numbers say more than a picture would.
_FEWEST_CELLS = 16
# With more lines than this, the values are folded away, and with too many they are left out.
_MOST_LINES, _MOST_VALUES = 8, 10_000
# The figures are exact up to this many elements, or a quarter of it where each must be converted first.
_MOST_SCANNED = 2**27
_CHUNK = 2**20


def of_tensor(x: Tensor) -> str:
    facts = []
    if (node := x._current_node()) is not None:
        facts.append("requires grad" if x.is_leaf else f"made by {maker(node).op.name}")
    return as_html(type(x).__name__, x._array, facts)


def as_html(kind: str, x: Array, facts: Sequence[str]) -> str:
    """The array `x` of a tensor, under a heading with `facts`. Text takes the notebook's colours."""
    sparse = isinstance(x, SparseArray)
    facts = [str(device_of(x)), *([f"{x.stype}, {x.values.size:,} stored"] if sparse else []), *facts]
    parts = [
        f"<div><b>{_text(kind)}</b> {x.dtype}{list(x.shape)}"
        f'<span style="opacity:.7"> · {" · ".join(map(_text, facts))}</span></div>'
    ]
    if x.size >= _FEWEST_CELLS or (sparse and x.size):
        with activate(device_of(x)), np.errstate(all="ignore"):
            figures = _figures(x.values if sparse else x)
            parts += [heatmap.as_html(x), f"<div>{'stored: ' * (sparse and bool(figures))}{figures}</div>"]
    # NumPy abridges only long axes, so it would print all of a tensor with many short ones.
    if not sparse and 0 < math.prod(min(length, 6) for length in x.shape) <= _MOST_VALUES:
        text = values_text(x)
        values = f'<pre style="margin:4px 0 0;padding:0;background:none">{html.escape(text)}</pre>'
        folded = f'<details><summary style="cursor:pointer;opacity:.7">values</summary>{values}</details>'
        parts.append(folded if x.size >= _FEWEST_CELLS and text.count("\n") >= _MOST_LINES else values)
    style = "font:13px/1.5 var(--jp-code-font-family,monospace)"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return html.escape(printable(text))


def _figures(x: Array) -> str:
    """The range and mean of the finite values, and how many others there are."""
    if not x.size:
        return ""
    whole = x.size
    # A broadcast repeats each value equally often, so one copy tells all.
    x = x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]
    repeats, note = whole // x.size, ""
    if x.size > _MOST_SCANNED // (4 if x.dtype in HALVES or x.dtype.kind == "c" else 1):
        while x.size > 4 * _CHUNK:
            x = x[(slice(None),) * int(np.argmax(x.shape)) + (slice(None, None, 3),)]
        repeats, note = 1, f" (in a sample of {x.size:,} elements; the rest were not read)"
    if x.dtype == bool:
        return f"{int(np.count_nonzero(x)) * repeats:,} true of {x.size * repeats:,}{note}"
    lows, highs, total, nans, infinities = [], [], 0.0, 0, 0
    for chunk in _chunks(x):
        if chunk.dtype.kind == "c":
            chunk = np.abs(chunk)
        elif chunk.dtype in HALVES:
            chunk = chunk.astype(np.float32)  # `widen` would wait for a kernel to compile
        low, high = _number(chunk.min()), _number(chunk.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            nans += int(np.isnan(chunk).sum())
            infinities += int(np.isinf(chunk).sum())
            if not (chunk := chunk[np.isfinite(chunk)]).size:
                continue
            low, high = _number(chunk.min()), _number(chunk.max())
        lows.append(low)
        highs.append(high)
        total += _number(chunk.sum(dtype=np.float64))
    figures = []
    if lows:
        label = "magnitudes: " if x.dtype.kind == "c" else ""
        figures = [f"{label}min {heatmap.short(min(lows))}", f"max {heatmap.short(max(highs))}"]
        if math.isfinite(total):
            figures.append(f"mean {total / (x.size - nans - infinities):.4g}")
    for count, name, colour in ((nans, "NaN", heatmap.NAN), (infinities, "inf", heatmap.INFINITE)):
        if count:
            figures.append(f'<span style="color:rgb{colour}">■</span> <b>{count * repeats:,} {name}</b>')
    return " · ".join(figures) + note


def _number(x: Array) -> float:
    value = to_host(x).item()
    return value if isinstance(value, int) else float(value)


def _chunks(x: Array) -> Iterator[Array]:
    """Pieces that are close in memory, and small enough that temporaries cost nothing."""
    if x.size <= _CHUNK:
        yield x
        return
    axis = max(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, abs(x.strides[axis])))
    before, half = (slice(None),) * axis, x.shape[axis] // 2
    yield from _chunks(x[(*before, slice(half))])
    yield from _chunks(x[(*before, slice(half, None))])
