"""The three passes of a convolution.

They are the three derivatives of one trilinear form, so each one's rules are the other two.
The references unfold windows into columns and multiply matrices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, Shape, accumulator
from minigrad._base.summation import add_up
from minigrad._core.op import op
from minigrad._ops._matmul import product
from minigrad.nn._convolution.unfolding import add_patches, patches
from minigrad.nn._linear.linear import channel_sum
from minigrad.nn._windows import output_size

# Columns are many times the size of their input, so a batch is unfolded about this many elements at a time.
_COLUMN_BUDGET = 1 << 24


def _chunks(batch: int, columns_per_sample: int) -> Iterator[slice]:
    step = max(1, _COLUMN_BUDGET // max(columns_per_sample, 1))
    return (slice(start, start + step) for start in range(0, batch, step))


def _by_group(x: Array, groups: int, length: int) -> Array:
    """(N, C, ...) as a matrix of `length` columns for each sample and group."""
    return widen(x).reshape((len(x), groups, math.prod(x.shape[1:]) // (groups * length), length))


def _times(a: Array, b: Array) -> Array:
    """CuPy's own product cannot be captured in a CUDA graph."""
    return product.forward(a, b) if is_gpu_array(a) else a @ b


def _filters(weight: Array, groups: int) -> Array:
    return widen(weight).reshape((groups, len(weight) // groups, math.prod(weight.shape[1:])))


def _columns(x: Array, out_size: Shape, kernel: Shape, groups: int, *window: Shape) -> Array:
    if out_size != x.shape[2:] or max(kernel) > 1 or any(window[1]):  # or else each pixel is its own patch
        x = patches(x, out_size, kernel, *window)
    return _by_group(x, groups, math.prod(out_size))


@op(amp="low")
@overridable
def _conv(
    x: Array, weight: Array, bias: Array, *, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    kernel = weight.shape[2:]
    out_size = output_size("conv", x.shape[2:], kernel, stride, padding, dilation)
    y = namespace(x).empty((len(x), len(weight), *out_size), accumulator(x.dtype))
    for part in _chunks(len(x), math.prod((x.shape[1], *kernel, *out_size))):
        columns = _columns(x[part], out_size, kernel, groups, stride, padding, dilation)
        y[part] = _times(_filters(weight, groups), columns).reshape(y[part].shape)
    if bias is not None:
        y += widen(bias).reshape((len(bias),) + (1,) * len(kernel))
    return cast(y, x.dtype)


@op(amp="low")
@overridable
def _conv_input_grad(
    dy: Array,
    weight: Array,
    bias: Array = None,
    *,
    input_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    """This is also transposed convolution, which is what `bias` is for."""
    kernel, out_size, channels = weight.shape[2:], dy.shape[2:], weight.shape[1] * groups
    dx = namespace(dy).zeros((len(dy), channels, *input_size), accumulator(dy.dtype))
    for part in _chunks(len(dy), math.prod((channels, *kernel, *out_size))):
        columns = _times(
            _filters(weight, groups).swapaxes(1, 2), _by_group(dy[part], groups, math.prod(out_size))
        )
        add_patches(dx[part], columns, out_size, kernel, stride, padding, dilation)
    if bias is not None:
        dx += widen(bias).reshape((channels,) + (1,) * len(kernel))
    return cast(dx, dy.dtype)


@op(amp="low")
@overridable
def _conv_weight_grad(
    dy: Array, x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    out_size = dy.shape[2:]
    dw = namespace(x).zeros((dy.shape[1], x.shape[1] // groups, *kernel), accumulator(x.dtype))
    for part in _chunks(len(x), math.prod((x.shape[1], *kernel, *out_size)) + dw.size):
        columns = _columns(x[part], out_size, kernel, groups, stride, padding, dilation)
        products = _times(_by_group(dy[part], groups, math.prod(out_size)), columns.swapaxes(2, 3))
        dw += add_up(products, 0).reshape(dw.shape)
    return cast(dw, x.dtype)


def _window(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("stride", "padding", "dilation", "groups")}


_conv.gradient("bias")(channel_sum)
_conv_input_grad.gradient("bias")(channel_sum)
_conv.linear("x", "weight")
_conv_input_grad.linear("dy", "weight")
_conv_weight_grad.linear("dy", "x")


@_conv.tangent("bias")
@_conv_input_grad.tangent("bias")
def _(t: Array, out_shape: Shape, lead: Shape) -> Array:
    return t.reshape((*lead, 1, out_shape[1]) + (1,) * (len(out_shape) - 2))


@_conv.gradient("x")
def _(g: Array, weight: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
    return _conv_input_grad(g, weight, input_size=x_shape[2:], **options)


@_conv.gradient("weight")
def _(g: Array, x: Array, weight_shape: Shape, options: dict[str, Any]) -> Array:
    return _conv_weight_grad(g, x, kernel=weight_shape[2:], **options)


@_conv_input_grad.gradient("dy")
def _(g: Array, weight: Array, options: dict[str, Any]) -> Array:
    return _conv(g, weight, None, **_window(options))


@_conv_input_grad.gradient("weight")
def _(g: Array, dy: Array, weight_shape: Shape, options: dict[str, Any]) -> Array:
    return _conv_weight_grad(dy, g, kernel=weight_shape[2:], **_window(options))


@_conv_weight_grad.gradient("dy")
def _(g: Array, x: Array, options: dict[str, Any]) -> Array:
    return _conv(x, g, None, **_window(options))


@_conv_weight_grad.gradient("x")
def _(g: Array, dy: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
    return _conv_input_grad(dy, g, input_size=x_shape[2:], **_window(options))
