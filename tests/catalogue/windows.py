"""Rows for convolution, pooling, unfolding and padding, with references written as plain loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

# For each axis and each window along it, the coordinates of its cells, padding included.
Axes = list[list[range]]


def _each(d: Draw, rank: int, low: int, high: int) -> Shape:
    return tuple(d.integer(low, high) for _ in range(rank))


def _kernel(d: Draw, rank: int) -> Shape:
    return (*(d.choice(2, 1) for _ in range(rank - 1)), d.choice(3, 2, 1))


def _reach(kernel: Shape, dilation: Shape) -> Shape:
    return tuple((k - 1) * step + 1 for k, step in zip(kernel, dilation, strict=True))


def _images(d: Draw, channels: int, least: Shape) -> Array:
    batch, rank = d.choice((d.size(most=2, large=32),), ()), len(least)
    size = (n + d.size(most=2 if rank == 3 else 3, large=round(1024 ** (1 / rank))) for n in least)
    return d.array((*batch, channels, *size), "f")


def _sliding(size: Shape, *window: Shape, ceil: bool = False) -> Axes:
    axes = []
    for n, k, s, p, step in zip(size, *window, strict=True):
        last = n + p - (k - 1) * step - 1
        starts = [i for i in range(-p, last + (s if ceil else 1), s) if i < n or i <= last]
        axes.append([range(start, start + k * step, step) for start in starts])
    return axes


def _inside(cell: Shape, size: Shape, margin: Shape = (0, 0, 0)) -> bool:
    return all(-m <= i < n + m for i, n, m in zip(cell, size, margin, strict=False))


def _cells(axes: Axes, at: Shape) -> Iterator[Shape]:
    return itertools.product(*(axis[i] for axis, i in zip(axes, at, strict=True)))


def _reads(axes: Axes, size: Shape) -> Iterator[tuple[Shape, int, Shape]]:
    """The window, the place in it and the cell of every read that is in bounds."""
    for at in np.ndindex(*map(len, axes)):
        yield from ((at, tap, cell) for tap, cell in enumerate(_cells(axes, at)) if _inside(cell, size))


def _conv(rank: int, transposed: bool, d: Draw) -> Call:
    groups, kernel, dilation = d.choice(1, 2), _kernel(d, rank), _each(d, rank, 1, 2)
    inputs, outputs = d.size(1, 3, large=32), d.size(1, 3, large=32)
    stride, padding = _each(d, rank, 1, 3), _each(d, rank, 0, 2 if rank < 3 else 1)
    x = _images(
        d, inputs * groups, tuple(2 * p + 1 for p in padding) if transposed else _reach(kernel, dilation)
    )
    channels = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    weight, bias = d.array((*channels, *kernel), "f"), d.choice(d.array((outputs * groups,), "f"), None)
    if not transposed:
        return Call(x, weight, bias, stride, padding, dilation, groups)
    extra = tuple(d.integer(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True))
    return Call(x, weight, bias, stride, padding, extra, groups, dilation)


def _matrices(w: Array, groups: int) -> Array:
    """For each tap, the block-diagonal matrix from the channels on axis 1 of `w` to those on axis 0."""
    blocks = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    return np.einsum("goit,gh->thigo", blocks, np.eye(groups)).reshape(-1, groups * w.shape[1], len(w))


def _with_bias(y: Array, x: Array, w: Array, b: Array) -> Array:
    y = y if b is None else y + b.reshape(-1, *(1,) * (w.ndim - 2))
    return y.astype(np.result_type(x, w, 0.0 if b is None else b))


def _conv_by_loops(
    x: Array, w: Array, b: Array, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    size, matrices = x.shape[2 - w.ndim :], _matrices(w, groups)
    axes = _sliding(size, w.shape[2:], stride, padding, dilation)
    y: Array = np.zeros((*x.shape[: 1 - w.ndim], len(w), *map(len, axes)))
    for at, tap, cell in _reads(axes, size):
        y[..., *at] += x[..., *cell] @ matrices[tap]
    return _with_bias(y, x, w, b)


def _conv_transpose_by_loops(
    x: Array, w: Array, b: Array, stride: Shape, padding: Shape, extra: Shape, groups: int, dilation: Shape
) -> Array:
    geometry = zip(
        x.shape[2 - w.ndim :], _reach(w.shape[2:], dilation), stride, padding, dilation, strict=True
    )
    axes = [
        [range(i * s - p, i * s - p + reach, step) for i in range(n)] for n, reach, s, p, step in geometry
    ]
    size = tuple(axis[-1].stop - p + e for axis, p, e in zip(axes, padding, extra, strict=True))
    y: Array = np.zeros((*x.shape[: 1 - w.ndim], w.shape[1] * groups, *size))
    matrices = _matrices(w, groups)
    for at, tap, cell in _reads(axes, size):
        y[..., *cell] += x[..., *at] @ matrices[tap].T
    return _with_bias(y, x, w, b)


def _pool(rank: int, d: Draw, **options: Any) -> Call:
    kernel = _kernel(d, rank)
    x = _images(d, d.size(1, 3, large=32), _reach(kernel, options.get("dilation", (1,) * rank)))
    padding = tuple(d.integer(0, k // 2) for k in kernel)
    return Call(x, kernel, _each(d, rank, 1, 3), padding, ceil_mode=d.flag(), **options)


def _max_pool(rank: int, d: Draw) -> Call:
    return _pool(rank, d, dilation=_each(d, rank, 1, 2))


def _avg_pool(rank: int, d: Draw) -> Call:
    options = {"divisor_override": d.choice(None, 3)} if rank > 1 else {}
    return _pool(rank, d, count_include_pad=not d.flag(), **options)


def _maxima(x: Array, axes: Axes) -> Array:
    y: Array = np.full((*x.shape[: -len(axes)], *map(len, axes)), -np.inf, x.dtype)
    for at, _, cell in _reads(axes, x.shape[-len(axes) :]):
        y[..., *at] = np.maximum(y[..., *at], x[..., *cell])
    return y


def _averages(x: Array, axes: Axes, margin: Shape = (0, 0, 0), divisor: int | None = None) -> Array:
    size = x.shape[-len(axes) :]
    y: Array = np.zeros((*x.shape[: -len(axes)], *map(len, axes)), x.dtype)
    for at in np.ndindex(*map(len, axes)):
        count = divisor or sum(_inside(cell, size, margin) for cell in _cells(axes, at))
        y[..., *at] = sum(x[..., *cell] for cell in _cells(axes, at) if _inside(cell, size)) / count
    return y


def _max_pool_by_loops(x: Array, *window: Shape, dilation: Shape, ceil_mode: bool) -> Array:
    return _maxima(x, _sliding(x.shape[-len(dilation) :], *window, dilation, ceil=ceil_mode))


def _avg_pool_by_loops(
    x: Array, *window: Shape, ceil_mode: bool, count_include_pad: bool, divisor_override: int | None = None
) -> Array:
    rank = len(window[0])
    axes = _sliding(x.shape[-rank:], *window, (1,) * rank, ceil=ceil_mode)
    return _averages(x, axes, window[2] if count_include_pad else (0, 0, 0), divisor_override)


def _adaptive(rank: int, d: Draw) -> Call:
    wanted = (*(d.choice(2, 1, None) for _ in range(rank - 1)), d.choice(3, 1, 2, None))
    return Call(_images(d, d.size(1, 3, large=32), (1,) * rank), wanted)


def _adaptive_by_loops(pool: Callable[..., Array], x: Array, wanted: tuple[int | None, ...]) -> Array:
    sizes = [(n, m or n) for n, m in zip(x.shape[-len(wanted) :], wanted, strict=True)]
    return pool(
        x, [[range(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)] for n, m in sizes]
    )


def _unfold(mxnet: bool, back: bool, d: Draw) -> Call:
    rank = d.choice(2, 1, 3) if mxnet else 2
    kernel, dilation = _kernel(d, rank), _each(d, rank, 1, 2)
    stride, padding = _each(d, rank, 1, 3), _each(d, rank, 0, 1)
    window = (kernel, stride, dilation, padding) if mxnet else (kernel, dilation, padding, stride)
    x = _images(d, d.size(1, 2, large=4), _reach(kernel, dilation))
    if not back:
        return Call(x, *window)
    *batch, channels = x.shape[:-rank]
    count = math.prod(map(len, _sliding(x.shape[-rank:], kernel, stride, padding, dilation)))
    return Call(d.array((*batch, channels * math.prod(kernel), count), "f"), x.shape[-rank:], *window)


def _im2col_by_loops(x: Array, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> Array:
    size, cells = x.shape[-len(kernel) :], math.prod(kernel)
    axes, (*batch, channels) = _sliding(size, kernel, stride, pad, dilate), x.shape[: -len(kernel)]
    counts = tuple(map(len, axes))
    columns = np.zeros((*batch, channels * cells, math.prod(counts)), x.dtype)
    for at, tap, cell in _reads(axes, size):
        columns[..., tap::cells, np.ravel_multi_index(at, counts)] = x[..., *cell]
    return columns


def _col2im_by_loops(
    columns: Array, size: Shape, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape
) -> Array:
    axes, cells = _sliding(size, kernel, stride, pad, dilate), math.prod(kernel)
    x: Array = np.zeros((*columns.shape[:-2], columns.shape[-2] // cells, *size), columns.dtype)
    for at, tap, cell in _reads(axes, size):
        x[..., *cell] += columns[..., tap::cells, np.ravel_multi_index(at, tuple(map(len, axes)))]
    return x


def _pad(d: Draw) -> Call:
    rank, mode = d.choice(2, 1, 3), d.choice("constant", "reflect", "replicate", "circular")
    widths = tuple(d.choice(1, 2, 0, -1) for _ in range(2 * rank))
    return Call(
        _images(d, d.size(1, 2, large=32), (3,) * rank), widths, mode, 1.5 if mode == "constant" else None
    )


def _pad_by_loops(x: Array, widths: Shape, mode: str, value: float | None) -> Array:
    for axis, before, after in zip(range(-1, -4, -1), widths[::2], widths[1::2], strict=False):
        n, cells = x.shape[axis], []
        kept = range(max(-before, 0), min(n, n + after))
        for i in range(-before, n + after):
            sources = {
                "reflect": min(abs(i), 2 * (n - 1) - i),
                "circular": kept[(i - kept.start) % len(kept)],
            }
            cell = x.take(sources.get(mode, min(max(i, 0), n - 1)), axis)
            cells.append(np.full_like(cell, value) if mode == "constant" and i not in kept else cell)
        x = np.stack(cells, axis)
    return x


def _rows(rank: int) -> list[Row]:
    x, filters = np.ones((1, 2, *(4,) * rank)), np.ones((2, 2, *(3,) * rank))
    flat = Bad(Call(np.ones(3), 2), RuntimeError, rf"{rank}d: .*\(N, C, .*got \(3,\)")
    conv = (
        Bad(Call(np.ones((1, 5, *(4,) * rank)), filters), RuntimeError, "2 channels.*got 5"),
        Bad(Call(x, filters[0]), RuntimeError, f"{rank} kernel axes"),
        Bad(Call(x, filters, np.ones(3)), RuntimeError, r"bias of shape \(2,\)"),
        Bad(Call(x, filters, padding=-1), ValueError, "padding must be at least 0"),
    )
    plain = (
        Bad(Call(x, filters, dilation=2), RuntimeError, "does not fit"),
        Bad(Call(x, filters, stride=2, padding="same"), ValueError, "needs stride 1"),
    )
    transposed = (
        Bad(Call(x, filters, stride=2, output_padding=2), RuntimeError, "output_padding must be less"),
        Bad(Call(x, filters, padding=3), RuntimeError, r"output of size \(0,"),
    )
    pool = (
        Bad(Call(x, 5), RuntimeError, r"does not fit .*size \(4,"),
        Bad(Call(x, 2, padding=2), RuntimeError, "at most half"),
        Bad(Call(x, 2, stride=0), ValueError, "stride must be at least 1"),
        flat,
    )
    adaptive = (
        Bad(Call(x, (1,) * 4), RuntimeError, f"one integer or {rank} of them"),
        Bad(Call(x, -1), ValueError, "output_size must be at least 0"),
        Bad(Call(x[..., :0], 1), RuntimeError, "spatial sizes of at least 1"),
        flat,
    )
    cases: tuple[tuple[str, Any, Any, tuple[Bad, ...]], ...] = (
        ("conv", partial(_conv, rank, False), _conv_by_loops, conv + plain),
        ("conv_transpose", partial(_conv, rank, True), _conv_transpose_by_loops, conv + transposed),
        ("max_pool", partial(_max_pool, rank), _max_pool_by_loops, pool),
        ("avg_pool", partial(_avg_pool, rank), _avg_pool_by_loops, pool),
        ("adaptive_max_pool", partial(_adaptive, rank), partial(_adaptive_by_loops, _maxima), adaptive),
        ("adaptive_avg_pool", partial(_adaptive, rank), partial(_adaptive_by_loops, _averages), adaptive),
    )
    return [Row(f"nn.functional.{name}{rank}d", draw, loops, bad=bad) for name, draw, loops, bad in cases]


_IMAGE = np.ones((1, 2, 4, 4))
_BAD_COLUMNS = (
    Bad(Call(np.ones((1, 8, 5)), (4, 4), 2), RuntimeError, r"C \* 4, 9\).*got \(1, 8, 5\)"),
    Bad(Call(np.ones((1, 7, 9)), (4, 4), 2), RuntimeError, r"C \* 4, 9\).*got \(1, 7, 9\)"),
)

ROWS = [
    *_rows(1),
    *_rows(2),
    *_rows(3),
    Row(
        "nn.functional.unfold",
        partial(_unfold, False, False),
        lambda x, kernel, dilation, padding, stride: _im2col_by_loops(x, kernel, stride, dilation, padding),
        bad=[Bad(Call(_IMAGE, 5), RuntimeError, "unfold: .*does not fit")],
    ),
    Row(
        "nn.functional.fold",
        partial(_unfold, False, True),
        lambda x, size, kernel, dilation, pad, stride: _col2im_by_loops(
            x, size, kernel, stride, dilation, pad
        ),
        bad=_BAD_COLUMNS,
    ),
    Row(
        "nn.functional.im2col",
        partial(_unfold, True, False),
        _im2col_by_loops,
        bad=[
            Bad(Call(_IMAGE, (1,) * 4), RuntimeError, "1, 2 or 3 spatial axes, got 4"),
            Bad(Call(_IMAGE, 2, dilate=0), ValueError, "dilate must be at least 1"),
        ],
    ),
    Row("nn.functional.col2im", partial(_unfold, True, True), _col2im_by_loops, bad=_BAD_COLUMNS),
    Row(
        "nn.functional.pad",
        _pad,
        _pad_by_loops,
        bad=[
            Bad(Call(_IMAGE, (1, 1, 1)), RuntimeError, "two widths for each"),
            Bad(Call(_IMAGE, (1.5, 1)), TypeError, "sequence of integers"),
            Bad(Call(_IMAGE, (-3, -2)), RuntimeError, "crops more than"),
            Bad(Call(_IMAGE, (4, 0, 0, 0), "reflect"), RuntimeError, "at most 3"),
            Bad(Call(_IMAGE, (4, -1, 0, 0), "circular"), RuntimeError, "at most 3"),
            Bad(Call(_IMAGE, (1, 1), "replicate"), RuntimeError, r"expected input of shape \(N, C, "),
            Bad(Call(_IMAGE, (1, 1, 1, 1), "reflect", 2.0), RuntimeError, "only constant padding takes"),
            Bad(Call(_IMAGE, (1, 1), "edge"), NotImplementedError, "mode must be one of"),
        ],
    ),
]
