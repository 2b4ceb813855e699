"""Sliding windows laid out as columns, and columns summed back into place. Each is the other's gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigrad._base.arguments import Size, per_axis
from minigrad._base.casting import cast
from minigrad._base.devices import namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, Shape, accumulator
from minigrad._core.op import op
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch
from minigrad.nn._module.module import Module
from minigrad.nn._windows import output_size, taps

# The kernel, stride, padding and dilation, and what PyTorch and MXNet call them.
Window = tuple[Shape, Shape, Shape, Shape]
_NAMES = ("kernel_size", "stride", "padding", "dilation")
_MXNET_NAMES = ("kernel", "stride", "pad", "dilate")


@op(amp="unchanged")
@overridable
def _unfold(x: Array, *, out_size: Shape, window: Window) -> Array:
    cells = math.prod(window[0])
    columns = namespace(x).zeros((*x.shape[:2], cells, *out_size), x.dtype)
    for position, outputs, inputs in taps(x.shape[2:], out_size, *window):
        columns[:, :, position][outputs] = x[inputs]
    return columns.reshape((len(x), x.shape[1] * cells, math.prod(out_size)))


@op(amp="unchanged")
@overridable
def _fold(columns: Array, *, size: Shape, out_size: Shape, window: Window) -> Array:
    shape, cells = (len(columns), columns.shape[1] // math.prod(window[0])), math.prod(window[0])
    total = namespace(columns).zeros(shape + size, accumulator(columns.dtype))
    wide = cast(columns, total.dtype).reshape((*shape, cells, *out_size))
    for position, outputs, inputs in taps(size, out_size, *window):
        total[inputs] += wide[:, :, position][outputs]
    return cast(total, columns.dtype)


def patches(x: Array, out_size: Shape, kernel: Shape, *window: Shape) -> Array:
    """(N, C, *size) as (N, C * cells in a window, windows)."""
    return _unfold(x, out_size=out_size, window=(kernel, *window))


def add_patches(total: Array, columns: Array, out_size: Shape, kernel: Shape, *window: Shape) -> None:
    """Add each entry of `columns` to the cell of `total` that `patches` would take it from."""
    columns = columns.reshape((len(total), total.shape[1] * math.prod(kernel), math.prod(out_size)))
    total += _fold(columns, size=total.shape[2:], out_size=out_size, window=(kernel, *window))


@_unfold.gradient("x")
def _(g: Array, x_shape: Shape, out_size: Shape, window: Window) -> Array:
    return _fold(g, size=x_shape[2:], out_size=out_size, window=window)


_unfold.linear("x")


@_fold.gradient("columns")
def _(g: Array, out_size: Shape, window: Window) -> Array:
    return _unfold(g, out_size=out_size, window=window)


_fold.linear("columns")


def _window(caller: str, rank: int, names: Sequence[str], *values: Size) -> Window:
    if not 1 <= rank <= 3:
        raise RuntimeError(f"{caller}: expected 1, 2 or 3 spatial axes, got {rank}")
    kernel, stride, padding, dilation = (
        per_axis(caller, name, value, rank, least)
        for name, value, least in zip(names, values, (1, 1, 0, 1), strict=True)
    )
    return kernel, stride, padding, dilation


def _to_columns(caller: str, x: Tensor, window: Window) -> Tensor:
    batch = as_batch(caller, x, len(window[0]))
    columns = _unfold.apply(batch, out_size=output_size(caller, batch.shape[2:], *window), window=window)
    return columns if batch is x else columns[0]


def _from_columns(caller: str, input: ArrayLike, wanted: Size, window: Window) -> Tensor:
    x, size = as_tensor(input, caller), per_axis(caller, "output_size", wanted, len(window[0]))
    out_size, cells = output_size(caller, size, *window), math.prod(window[0])
    if x.ndim not in (2, 3) or x.shape[-2] % cells or x.shape[-1] != math.prod(out_size):
        raise RuntimeError(
            f"{caller}: expected input of shape ([N,] C * {cells}, {math.prod(out_size)}), for {out_size} "
            f"windows of size {window[0]} in output_size {size}, got {x.shape}"
        )
    y = _fold.apply(x if x.ndim == 3 else x[None], size=size, out_size=out_size, window=window)
    return y if x.ndim == 3 else y[0]


@per_signature
def unfold(
    input: ArrayLike, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Tensor:
    """The windows of ([N,] C, H, W) as the columns of ([N,] C * kH * kW, windows)."""
    window = _window("unfold", 2, _NAMES, kernel_size, stride, padding, dilation)
    return _to_columns("unfold", as_tensor(input, "unfold"), window)


@per_signature
def fold(
    input: ArrayLike,
    output_size: Size,
    kernel_size: Size,
    dilation: Size = 1,
    padding: Size = 0,
    stride: Size = 1,
) -> Tensor:
    """Put the columns of `unfold` back in an image of `output_size`, summing where windows overlap."""
    window = _window("fold", 2, _NAMES, kernel_size, stride, padding, dilation)
    return _from_columns("fold", input, output_size, window)


def im2col(input: ArrayLike, kernel: Size, stride: Size = 1, dilate: Size = 1, pad: Size = 0) -> Tensor:
    """`unfold` over as many axes as `kernel` lists, or with one integer, over all but the first two."""
    x = as_tensor(input, "im2col")
    rank = len(kernel) if isinstance(kernel, Sequence) else max(x.ndim - 2, 1)
    return _to_columns("im2col", x, _window("im2col", rank, _MXNET_NAMES, kernel, stride, pad, dilate))


def col2im(
    input: ArrayLike, output_size: Size, kernel: Size, stride: Size = 1, dilate: Size = 1, pad: Size = 0
) -> Tensor:
    """`fold` over as many axes as `output_size` or `kernel` lists."""
    rank = next((len(sizes) for sizes in (output_size, kernel) if isinstance(sizes, Sequence)), 1)
    window = _window("col2im", rank, _MXNET_NAMES, kernel, stride, pad, dilate)
    return _from_columns("col2im", input, output_size, window)


class Unfold(Module):
    """`unfold` as a layer."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: ArrayLike) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """`fold` as a layer."""

    _shown = ("output_size", *Unfold._shown)

    def __init__(
        self, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        self.output_size = output_size
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: ArrayLike) -> Tensor:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class Im2Col(Module):
    """`im2col` as a layer."""

    _shown = ("kernel", "stride", "dilate", "pad")

    def __init__(self, kernel: Size, stride: Size = 1, dilate: Size = 1, pad: Size = 0) -> None:
        self.kernel, self.stride, self.dilate, self.pad = kernel, stride, dilate, pad

    def forward(self, input: ArrayLike) -> Tensor:
        return im2col(input, self.kernel, self.stride, self.dilate, self.pad)


class Col2Im(Module):
    """`col2im` as a layer."""

    _shown = ("output_size", *Im2Col._shown)

    def __init__(
        self, output_size: Size, kernel: Size, stride: Size = 1, dilate: Size = 1, pad: Size = 0
    ) -> None:
        self.output_size = output_size
        self.kernel, self.stride, self.dilate, self.pad = kernel, stride, dilate, pad

    def forward(self, input: ArrayLike) -> Tensor:
        return col2im(input, self.output_size, self.kernel, self.stride, self.dilate, self.pad)
