"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._graph import Step
from minigrad.nn._convolution import ops as convolution_ops
from minigrad.nn._pooling import ops as pooling_ops
from minigrad.nn._pooling.ops import _divisors
from minigrad.nn._resampling import interpolate
from minigrad.nn._windows import adaptive_spans
from minigrad.onnx._builder import INT64, Builder, Symbol
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule


def _window(stride: Shape, padding: Shape, dilation: Shape, groups: int) -> dict[str, Any]:
    return {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": groups}


def _check_input(x: Symbol) -> None:
    if not all(x.shape[1:]):
        raise Unsupported(f"engines take no empty axis but the batch, got {x.shape}")


@rule(convolution_ops._conv, takes="float16")
def _conv(g: Builder, x: Symbol, weight: Symbol, bias: Symbol | None, **window: Any) -> Symbol:
    _check_input(x)
    return g.node("Conv", x, weight, bias, kernel_shape=weight.shape[2:], **_window(**window))


@rule(convolution_ops._conv_input_grad, takes="float16")
def _conv_transpose(
    g: Builder, x: Symbol, weight: Symbol, bias: Symbol | None = None, *, input_size: Shape, **window: Any
) -> Symbol:
    _check_input(x)
    attributes, kernel = _window(**window), weight.shape[2:]
    axes = zip(
        input_size, x.shape[2:], kernel, window["stride"], window["padding"], window["dilation"], strict=True
    )
    extra = [size - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for size, n, k, s, p, d in axes]
    if all(0 <= more < s for more, s in zip(extra, window["stride"], strict=True)):
        return g.node(
            "ConvTranspose", x, weight, bias, kernel_shape=kernel, output_padding=extra, **attributes
        )
    # Engines take no output_padding beyond the stride, so the whole result is cut or extended.
    y = g.node(
        "ConvTranspose", x, weight, kernel_shape=kernel, **attributes | {"pads": [0] * 2 * len(kernel)}
    )
    ends = [more - p for more, p in zip(extra, window["padding"], strict=True)]
    y = g.node("Pad", y, [0] * (x.ndim + 2) + [max(end, 0) for end in ends])
    stops = [p + size for p, size in zip(window["padding"], input_size, strict=True)]
    y = g.node("Slice", y, window["padding"], stops, list(range(2, x.ndim)))
    return y if bias is None else y + g.unsqueeze(bias, *range(1, x.ndim - 1))


def _mix(g: Builder, x: Symbol, axis: int, sources: Array, weights: Array | None) -> Symbol:
    """The weighted sum of some `sources` for each place along an axis, or without weights their maximum."""
    taps = g.node("Gather", x, g.constant(sources, INT64), axis=axis)
    if weights is None:
        return g.reduce("Max", taps, [axis], False)
    factors = g.constant(weights.reshape(weights.shape + (1,) * (len(g.shape) - axis - 1)), x.dtype)
    return g.reduce("Sum", g.where(factors.equals(0), 0, taps * factors), [axis], False)


def _adaptive(g: Builder, x: Symbol, average: bool) -> Symbol:
    y = x
    for axis in range(2, x.ndim):
        starts, stops = adaptive_spans(x.shape[axis], g.shape[axis])
        sources = starts + np.arange((stops - starts).max(initial=1))[:, None]
        weights = (sources < stops) / (stops - starts) if average else None
        y = _mix(g, y, axis, np.minimum(sources, stops - 1), weights)
    return y


def _is_global(step: Step) -> bool:
    kernel, padding = step.options["kernel"], step.options["padding"]
    return kernel == step.args[0].shape[2:] and not any(padding) and set(step.options["out_size"]) == {1}


def _overhang(step: Step) -> list[int]:
    """How far the last window reaches past the padding, as `ceil_mode` lets it."""
    options, size = step.options, step.args[0].shape[2:]
    window = (options[name] for name in ("out_size", "kernel", "stride", "padding"))
    axes = zip(size, *window, options.get("dilation", (1,) * len(size)), strict=True)
    return [max((count - 1) * s + d * (k - 1) + 1 - n - 2 * p, 0) for n, count, k, s, p, d in axes]


def _padded(g: Builder, x: Symbol, padding: Shape, fill: float) -> Symbol:
    step = next(step for step in g.peers if step.args[0].shape == x.shape)
    ends = [p + more for p, more in zip(padding, _overhang(step), strict=True)]
    return g.node("Pad", x, [0, 0, *padding, 0, 0, *ends], fill)


@rule(pooling_ops._max_pool, takes="float16")
def _max_pool(
    g: Builder, x: Symbol, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> Symbol:
    _check_input(x)
    if x.dtype.kind != "f":
        x = g.cast(x, np.float64)
    if g.always(_is_global) and set(dilation) == {1}:
        return g.reduce("Max", x, range(2, x.ndim))
    if not all(stride):
        return _adaptive(g, x, average=False)
    window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    # Opsets and engines disagree about ceil_mode, and about windows that hold only padding.
    if g.always(lambda step: not any(_overhang(step))) and (set(dilation) == {1} or not any(padding)):
        return g.node("MaxPool", x, pads=padding * 2, **window)
    return g.node("MaxPool", _padded(g, x, padding, -math.inf), **window)


@rule(pooling_ops._avg_pool, takes="float16")
def _avg_pool(
    g: Builder,
    x: Symbol,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    out_size: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Symbol:
    _check_input(x)
    if g.always(_is_global) and not divisor:
        return g.node("GlobalAveragePool", x)
    if not all(stride):
        return _adaptive(g, x, average=True)
    window = {"kernel_shape": kernel, "strides": stride}
    if g.always(lambda step: not any(_overhang(step))) and not divisor:
        return g.node("AveragePool", x, pads=padding * 2, count_include_pad=int(count_include_pad), **window)
    counts = divisor or _divisors(
        np.zeros(0), x.shape[2:], out_size, kernel, stride, padding, count_include_pad
    )
    means = g.node("AveragePool", _padded(g, x, padding, 0), **window)
    return means * g.constant(math.prod(kernel) / counts, x.dtype)


def _is_plain_resize(step: Step) -> bool:
    """Whether Resize, which knows only the two lengths, samples the same points."""
    old, new, spacing, mode, align_corners, antialias = step.options["resize"]
    if mode.startswith("nearest"):  # at other ratios, rounding decides between neighbours
        sources = step.options["resize"].taps()[0][0]
        return bool(new % old == 0 and (sources == np.arange(new) // (new // old)).all())
    linear = mode.endswith("linear") and not antialias
    return bool(linear and (align_corners or math.isclose(spacing, old / new)) and new > 1)


@rule(interpolate._resample)
def _interpolate(g: Builder, x: Symbol, *, axis: int, resize: Any, transposed: bool) -> Symbol:
    if transposed:
        raise Unsupported("its gradient has no ONNX translation")
    if x.dtype == np.float32 and g.always(_is_plain_resize) and all(x.shape):
        nearest = resize.mode.startswith("nearest")
        points = "align_corners" if resize.align_corners else "half_pixel"
        mode = "nearest" if nearest else "linear"
        return g.node("Resize", x, None, None, g.shape, mode=mode, coordinate_transformation_mode=points)
    sources, weights = resize.taps()
    if resize.mode.startswith("nearest"):
        return g.node("Gather", x, g.constant(sources[0], INT64), axis=axis)
    return _mix(g, x, axis, np.minimum(sources, resize.old - 1), weights)
