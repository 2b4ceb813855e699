"""Convolution over up to three spatial axes. Each pass is a product on a view of channels-last windows."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad._base.dtypes import FLOAT32, Array, Shape
from minigrad._kernels.cpu.products import winograd
from minigrad._kernels.cpu.products.contract import contract, matmul
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense, pad

# With fewer channels, or fewer 2x2 tiles, Winograd's transforms cost more than they save.
WINOGRAD_CHANNELS, WINOGRAD_TILES = 32, 48
# Where the other forms of the product measure faster.
NARROW_GROUP, FEW_COLUMNS, LONG_DOT, FEW_PIXELS = 8, 4, 16, 512


def _suits_winograd(
    y: Array, inputs: int, kernel: Shape, stride: Shape, dilation: Shape, groups: int
) -> bool:
    if (y.dtype, kernel, stride, dilation, groups) != (FLOAT32, (3, 3), (1, 1), (1, 1), 1):
        return False
    batch, height, width, outputs = y.shape
    tiles = batch * (height // 2) * (width // 2)
    return bool(min(inputs, outputs) >= WINOGRAD_CHANNELS and tiles >= WINOGRAD_TILES)


def _taps(weight: Array) -> Array:
    return weight.reshape(*weight.shape[:2], -1)


class _Groups(NamedTuple):
    """How the channels of a pixel split into groups.

    Narrow groups, as in a depthwise convolution, cannot fill a vector. They are `interleaved` in memory, so
    that a vector holds one channel of many groups.
    """

    number: int
    interleaved: bool

    @classmethod
    def of(cls, number: int, inputs: int, outputs: int) -> _Groups:
        narrowest, widest = sorted((inputs, outputs))
        return cls(number, number > 1 and (widest == 1 or narrowest <= NARROW_GROUP <= number))

    def arrange(self, x: Array, *, undo: bool = False) -> Array:
        """Reorder the channels of a dense (..., channels) array for the other methods."""
        if not self.interleaved:
            return x
        matrices = x.reshape(-1, self.number, x.shape[-1] // self.number)
        matrices = matrices.reshape(len(matrices), -1, self.number) if undo else matrices
        return dense(matrices.swapaxes(1, 2)).reshape(x.shape)

    def split(self, x: Array) -> Array:
        """An arranged (..., channels) viewed as (groups, ..., channels per group)."""
        if self.interleaved:
            return x.reshape(*x.shape[:-1], -1, self.number).transpose(x.ndim, *range(x.ndim))
        return _by_group(x, self.number)

    def product(self, out: Array, a: Array, b: Array, bias: Array | None = None) -> None:
        """`out[g, row, n] = bias[g * n] + sum(a[g, row, k] * b[g, k, n])`, in the form that fills vectors."""
        if self.interleaved:
            a = np.broadcast_to(a[..., None], (*a.shape, b.shape[-1]))
            out, a, b = (x.swapaxes(0, -1) for x in (out, a, b))
            bias = None if bias is None else bias.reshape(self.number, -1).T
            contract(out, a, dense(b), bias, batch_axes=1, form="lanes")
        elif b.shape[-1] <= FEW_COLUMNS and b.shape[-2] >= LONG_DOT and a.strides[-1] == a.itemsize:
            a = np.broadcast_to(a[:, None], (len(a), b.shape[-1], *a.shape[1:]))
            out, b = np.moveaxis(out, -1, 1)[..., None], np.moveaxis(b, -1, 1)
            contract(out, a, dense(b), bias, batch_axes=2, form="dots")
        else:
            contract(out, a, b, bias, batch_axes=1)


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, -1).transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim)


def _windows(x: Array, size: Shape, stride: Shape, kernel: Shape, dilation: Shape) -> Array:
    """(groups, N, ..., C) viewed as (groups, N, *size, *kernel, C)."""
    group, image, *steps, channel = x.strides
    between = [step * each for step, each in zip(steps, stride, strict=True)]
    within = [step * each for step, each in zip(steps, dilation, strict=True)]
    return as_strided(
        x, (*x.shape[:2], *size, *kernel, x.shape[-1]), (group, image, *between, *within, channel)
    )


@functools.lru_cache(maxsize=256)
def _live_taps(
    size: Shape, out_size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> tuple[tuple[slice, ...], Shape] | None:
    """On a tiny image most taps meet only padding. If so, the others, and the padding in front of them."""
    taps, margins = [], []
    for n, m, k, s, p, d in zip(size, out_size, kernel, stride, padding, dilation, strict=True):
        first = min(max(0, (p - (m - 1) * s) // d), k - 1)
        taps.append(slice(first, min(k, (p + n - 1) // d + 1)))
        margins.append(p - first * d)
    few = 2 * math.prod(each.stop - each.start for each in taps) < math.prod(kernel)
    return (tuple(taps), tuple(margins)) if few else None


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    x, weight, (outputs, inputs), kernel = channels_last(x), dense(weight), weight.shape[:2], weight.shape[2:]
    axes = zip(x.shape[1:-1], kernel, stride, padding, dilation, strict=True)
    size = tuple((n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes)
    y = memory.empty((len(x), *size, outputs), x.dtype)
    suits = _suits_winograd(y, inputs, kernel, stride, dilation, groups)
    if suits and winograd.convolve(y, x, _taps(weight), bias, padding, flip=False):
        return channels_first(y)
    live, before = _live_taps(x.shape[1:-1], size, kernel, stride, padding, dilation), padding
    if live and np.isfinite(weight).all():  # otherwise the padding's zeros make NaN
        weight, before = dense(weight[:, :, *live[0]]), live[1]
    by, kernel = _Groups.of(groups, inputs, outputs // groups), weight.shape[2:]
    windows = _windows(by.split(pad(by.arrange(x), before, padding)), size, stride, kernel, dilation)
    if y.size // outputs <= FEW_PIXELS and outputs // groups > FEW_COLUMNS:
        # Summing in the weight's own order reads pixels less well, but saves rearranging it.
        windows = np.moveaxis(windows, -1, x.ndim)
    else:
        weight = channels_last(weight)
    by.product(by.split(y), windows, _by_group(weight.transpose(*range(1, x.ndim), 0), groups), bias)
    return channels_first(by.arrange(y, undo=True))


def conv_weight_grad(
    g: Array, x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    g, x, axes = channels_last(g), channels_last(x), len(kernel)
    inputs, outputs = x.shape[-1] // groups, g.shape[-1]
    if _suits_winograd(g, inputs, kernel, stride, dilation, groups):
        dw = memory.empty((outputs, inputs, *kernel), g.dtype)
        if winograd.correlate(_taps(dw), g, x, padding):
            return dw
    by = _Groups.of(groups, inputs, outputs // groups)
    windows = _windows(
        by.split(pad(by.arrange(x), padding, padding)), g.shape[1:-1], stride, kernel, dilation
    )
    dw = memory.empty((inputs, *kernel, outputs), g.dtype)
    by.product(
        by.split(dw.transpose(*range(1, axes + 1), 0, -1)),
        windows.transpose(0, *range(axes + 2, windows.ndim), *range(1, axes + 2)),
        by.split(by.arrange(g)),
    )
    return dense(by.arrange(dw, undo=True).transpose(-1, *range(axes + 1)))


def conv_weight_grads(
    g: Array, x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Array:
    """Each example's images are a group, and so stay where they are in memory."""
    (examples, batch), axes = g.shape[:2], len(kernel)
    g, x = (channels_last(each.reshape(-1, *each.shape[2:])) for each in (g, x))
    g, x = (each.reshape(examples, batch, *each.shape[1:]) for each in (g, pad(x, padding, padding)))
    windows = _windows(x, g.shape[2:-1], stride, kernel, dilation)
    dw = memory.empty((examples, *kernel, x.shape[-1], g.shape[-1]), g.dtype)
    contract(
        dw, windows.transpose(0, *range(axes + 2, windows.ndim), *range(1, axes + 2)), g, None, batch_axes=1
    )
    return dw.transpose(0, -1, -2, *range(1, axes + 1))


class _Phase(NamedTuple):
    """Along one axis, inputs a stride apart meet the same taps, so their gradient is a plain convolution."""

    inputs: slice
    taps: slice
    first_output: int  # the output that joins the first of these inputs to the first of these taps
    output_step: int  # how that output moves from one tap to the next


@functools.lru_cache(maxsize=256)
def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    """The phases of one axis, without those that no tap reaches."""
    common = math.gcd(stride, dilation)
    period = stride // common
    phases = []
    for tap in range(min(period, kernel)):
        outputs, first = divmod(tap * dilation - padding, stride)
        if first < size:
            inputs, taps = slice(first, None, stride), slice(tap, None, period)
            phases.append(_Phase(inputs, taps, -outputs, -dilation // common))
    return phases


def conv_input_grad(
    g: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    input_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    g, (outputs, channels), kernel = channels_last(g), weight.shape[:2], weight.shape[2:]
    dx = memory.empty((len(g), *input_size, channels * groups), g.dtype)
    if _suits_winograd(dx, outputs, kernel, stride, dilation, groups):
        margins = tuple(2 - each for each in padding)
        if winograd.convolve(dx, g, _taps(dense(weight)).swapaxes(0, 1), bias, margins, flip=True):
            return channels_first(dx)
    if live := _live_taps(input_size, g.shape[1:-1], kernel, stride, padding, dilation):
        weight, padding = weight[:, :, *live[0]], live[1]
        kernel = weight.shape[2:]
    # Enough zeros around g that the inputs near an edge find an output for every tap.
    axes = list(zip(input_size, g.shape[1:-1], kernel, stride, padding, dilation, strict=True))
    before = tuple(max(0, ((k - 1) * d - p) // s) for _, _, k, s, p, d in axes)
    by = _Groups.of(groups, channels, outputs // groups)
    padded = pad(by.arrange(g), before, tuple(max(0, (n - 1 + p) // s + 1 - m) for n, m, _, s, p, _ in axes))
    padded = by.split(padded)
    filters = channels_last(weight).reshape(groups, outputs // groups, *kernel, channels)
    filters = filters.transpose(0, *range(2, g.ndim), 1, -1)  # (groups, *kernel, outputs, inputs)
    phases = list(itertools.product(*map(_phases, input_size, kernel, stride, padding, dilation)))
    if len(phases) < math.prod(stride):
        dx[...] = 0 if bias is None else by.arrange(dense(bias))
    for phase in phases:
        inputs, taps, firsts, steps = zip(*phase, strict=True)
        part, chosen = dx[:, *inputs], filters[:, *taps]
        corner = padded[:, :, *(slice(a + b, None) for a, b in zip(before, firsts, strict=True))]
        windows = _windows(corner, part.shape[1:-1], (1,) * len(axes), chosen.shape[1:-2], steps)
        by.product(by.split(part), windows, chosen, bias)
    return channels_first(by.arrange(dx, undo=True))


def channel_sum(g: Array) -> Array:
    """A row of ones times the pixels. The product adds in blocks, which keeps a long sum accurate."""
    pixels = channels_last(g).reshape(-1, g.shape[1])
    return matmul(np.broadcast_to(g.dtype.type(1), (1, len(pixels))), pixels)[0]
