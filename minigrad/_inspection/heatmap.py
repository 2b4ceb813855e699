"""Small pictures of arrays, as PNG images inside HTML. Only the cells that are shown get read."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dtypes import Array
from minigrad._base.printing import plain
from minigrad._base.sparse_formats import CSR, SparseArray

NAN, INFINITE = (230, 30, 200), (20, 170, 70)
# From the most negative value, through zero, to the most positive.
_SIGNED = ((33, 82, 160), (122, 172, 214), (236, 236, 236), (240, 150, 110), (178, 34, 44))
_UNSIGNED = ((236, 236, 236), (122, 172, 214), (23, 62, 130))
_MOST_CELLS, _MOST_PLANES, _MOST_STORED = 128, 6, 2**20


def short(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def as_html(x: Array) -> str:
    """The first few matrices in the last two axes of `x`, beside their colour scale."""
    planes, notes = _sparse_plane(x) if isinstance(x, SparseArray) else _dense_planes(x)
    finite = planes[np.isfinite(planes)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    colours: Array = _UNSIGNED
    if low < 0:
        high = max(-low, high)
        low, colours = -high, _SIGNED
    elif low == high:
        low, high = 0.0, high or 1.0
    # Halved, since the widest range of floats overflows.
    levels = np.nan_to_num((planes / 2 - low / 2) / (high / 2 - low / 2))
    stops = np.linspace(0, 1, len(colours))
    pixels = np.stack([np.interp(levels, stops, channel) for channel in np.transpose(colours)], -1)
    pixels[np.isnan(planes)], pixels[np.isinf(planes)] = NAN, INFINITE

    count, rows, columns = planes.shape
    cell = max(1, min(18, 140 // rows, (384 if count == 1 else 112) // columns))
    size = f"width:{max(columns * cell, 14)}px;height:{max(rows * cell, 14)}px"
    images = "".join(
        f'<img alt="heat map" src="data:image/png;base64,{base64.b64encode(_png(plane)).decode()}" '
        f'style="{size};margin:0;image-rendering:pixelated;outline:1px solid #8886">'
        for plane in pixels.astype(np.uint8)
    )
    ramp = f"background:linear-gradient(90deg,{','.join(f'rgb{colour}' for colour in colours)})"
    bar = f'<span style="display:inline-block;width:56px;height:9px;{ramp}"></span>'
    ends = ("False", "True") if x.dtype == bool else (short(low), short(high))
    legend = [f"{ends[0]} {bar} {ends[1]}"] if finite.size else []
    return (
        f'<div style="display:flex;flex-wrap:wrap;align-items:flex-end;gap:6px;margin:6px 1px">{images}'
        f'<div style="font-size:11px;margin-left:4px">{"<br>".join(notes + legend)}</div></div>'
    )


def _real(x: Array) -> Array:
    x = plain(x)
    return (np.abs(x) if x.dtype.kind == "c" else x).astype(np.float64)


def _steps(rows: int, columns: int) -> tuple[int, int]:
    return -(-rows // _MOST_CELLS), -(-columns // _MOST_CELLS)


def _dense_planes(x: Array) -> tuple[Array, list[str]]:
    x = x[None] if x.ndim == 1 else x
    down, across = _steps(*x.shape[-2:])
    leading = (range(min(length, _MOST_PLANES)) for length in x.shape[:-2])
    places = list(itertools.islice(itertools.product(*leading), _MOST_PLANES))
    notes = ["magnitudes"] * (x.dtype.kind == "c")
    if x.ndim > 2 and (count := math.prod(x.shape[:-2])) > 1:
        notes.append(f"{list(places[0])} to {list(places[-1])}, of {count:,} matrices")
    notes += [f"1 {name} in {step:,}" for name, step in (("row", down), ("column", across)) if step > 1]
    return np.stack([_real(x[place][::down, ::across]) for place in places]), notes


def _sparse_plane(x: SparseArray) -> tuple[Array, list[str]]:
    """Each cell covers a block and shows its largest stored value, since a grid would mostly hit zeros."""
    height, width = x.shape[0], math.prod(x.shape[1:])
    step = -(-x.values.size // _MOST_STORED) or 1
    picked = namespace(x.values).arange(0, x.values.size, step)
    if isinstance(x, CSR):
        rows, columns = np.searchsorted(x.indptr, picked, side="right") - 1, x.indices[picked]
    else:
        rows, columns = x.indices[picked // width], picked % width
    values, (down, across) = _real(x.values.reshape(-1)[picked]), _steps(height, width)
    plane = np.zeros((1, -(-height // down), -(-width // across)))
    order = np.argsort(np.abs(values))  # NaN sorts last, and the last write wins
    plane[0, plain(rows)[order] // down, plain(columns)[order] // across] = values[order]
    notes = ["magnitudes"] * (x.dtype.kind == "c") + [f"1 stored value in {step:,}"] * (step > 1)
    return plane, notes + [f"the largest in each {down:,} by {across:,} block"] * (down * across > 1)


def _png(pixels: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)  # 8-bit RGB
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
