"""Linear layers, softmax and normalisation."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Shape
from minigrad.nn._activation import relu_softmax
from minigrad.nn._linear import linear, narrow
from minigrad.nn._loss import distance_ops
from minigrad.nn._normalization import batch_norm, local_response, standardize, unit_vectors
from minigrad.onnx._builder import Builder, Symbol, wide
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule

rule(relu_softmax.softmax_op, takes="float16")(lambda g, x, axis: g.node("Softmax", x, axis=axis))
rule(relu_softmax.log_softmax_op)(lambda g, x, axis: g.node("LogSoftmax", x, axis=axis))


@rule(linear._linear, takes="float16")
def _linear(g: Builder, x: Symbol, weight: Symbol, bias: Symbol | None) -> Symbol:
    if x.dtype.kind != "f":
        raise Unsupported(f"Gemm needs floats, got {x.dtype}")
    return g.node("Gemm", x, weight, bias, transB=1)


@rule(narrow.narrow_linear)
def _narrow_linear(
    g: Builder, x: Symbol, weight: Symbol, scale: Symbol | None, bias: Symbol | None
) -> Symbol:
    y = g.node("Gemm", x, g.cast(weight, x.dtype), transB=1)
    y = y if scale is None else g.node("Mul", y, g.cast(scale, x.dtype))
    return y if bias is None else g.node("Add", y, g.cast(bias, x.dtype))


def _or_filled(g: Builder, parameter: Symbol | None, fill: float, shape: Shape, like: Symbol) -> Symbol:
    return g.cast(np.full(shape, fill) if parameter is None else parameter, like.dtype)


@rule(batch_norm._frozen_norm)
def _standardize_by(
    g: Builder,
    x: Symbol,
    mean: Symbol,
    var: Symbol,
    weight: Symbol | None,
    bias: Symbol | None,
    *,
    eps: float,
) -> Symbol:
    affine = _or_filled(g, weight, 1, mean.shape, x), _or_filled(g, bias, 0, mean.shape, x)
    return g.node("BatchNormalization", x, *affine, g.cast(mean, x.dtype), g.cast(var, x.dtype), epsilon=eps)


@rule(standardize.standardize)
def _standardize(
    g: Builder,
    x: Symbol,
    weight: Symbol | None,
    bias: Symbol | None,
    *,
    axes: Shape,
    eps: float,
    center: bool,
    affine: Shape = (),
) -> Symbol:
    # ONNX's own nodes divide by zero without an eps, and keep their statistics in float32.
    native = center and eps > 0 and axes and x.dtype == np.float32
    if native and axes == tuple(range(axes[0], x.ndim)):
        if g.always(lambda step: step.options.get("affine") == step.args[0].shape[axes[0] :] == affine):
            parameters = _or_filled(g, weight, 1, affine, x), _or_filled(g, bias, 0, affine, x)
            scale, shift = (g.reshape(p, affine) if p.shape != affine else p for p in parameters)
            return g.node("LayerNormalization", x, scale, shift, axis=axes[0], epsilon=eps)
        native = axes[0] == 2
    else:
        native = False
    if native:
        plain = (g.constant(np.full(x.shape[1], fill), x.dtype) for fill in (1, 0))
        y = g.node("InstanceNormalization", x, *plain, epsilon=eps)
    else:
        y = x - g.reduce("Mean", x, axes) if center else x
        spread = g.node("Sqrt", g.reduce("Mean", y * y, axes) + eps)
        y = y / (spread if eps else g.where(spread.equals(0), 1, spread))
    y = y if weight is None else y * g.reshape(g.cast(weight, x.dtype), affine)
    return y if bias is None else y + g.reshape(g.cast(bias, x.dtype), affine)


@rule(local_response.local_response)
def _local_response_norm(g: Builder, x: Symbol, *, size: int, alpha: float, beta: float, k: float) -> Symbol:
    # LRN puts an even window's odd channel on the other side, and engines want images.
    if size % 2 and x.ndim == 4 and min(alpha, beta) > 0:
        return g.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)
    pads = [0] * (2 * x.ndim)
    pads[1 :: x.ndim] = size // 2, (size - 1) // 2
    squares = g.node("Pad", x * x, pads)
    total = g.node("Sum", *(g.part(squares, 1, start, start + x.shape[1]) for start in range(size)))
    return x * g.node("Pow", total * (alpha / size) + k, -beta)


def _rescaled(g: Builder, x: Symbol, axes: Shape, floor: float) -> tuple[Symbol, Symbol]:
    scale = g.node("Max", g.reduce("Max", abs(x), axes), max(floor, float(np.finfo(wide(x.dtype)).tiny)))
    return x / scale, floor / scale


@rule(unit_vectors.unit_vectors)
def _normalize(g: Builder, x: Symbol, *, axes: Shape, floor: float, smooth: bool) -> Symbol:
    y, least = _rescaled(g, x, axes, floor)
    squares = g.reduce("Sum", y * y, axes)
    if not smooth:
        return y / g.node("Max", g.node("Sqrt", squares), least)
    length = g.node("Sqrt", squares + least * least)
    return y / g.where(length.equals(0), 1, length)


@rule(distance_ops.euclidean)
def _distance(g: Builder, a: Symbol, b: Symbol, *, eps: float) -> Symbol:
    gap = a - b + eps
    scale = g.node("Max", g.reduce("Max", abs(gap), [-1]), float(np.finfo(gap.dtype).tiny))
    y = gap / scale
    return g.node("Squeeze", g.node("Sqrt", g.reduce("Sum", y * y, [-1])) * scale, [-1])


@rule(distance_ops.cosine)
def _cosine_similarity(g: Builder, a: Symbol, b: Symbol, *, axis: int, eps: float) -> Symbol:
    def direction(x: Symbol) -> Symbol:
        y, floor = _rescaled(g, x, (axis,), eps)
        length = g.node("Max", g.node("Sqrt", g.reduce("Sum", y * y, [axis])), floor)
        return y / g.where(length.equals(0), 1, length)

    return g.reduce("Sum", direction(a) * direction(b), [axis], False)
