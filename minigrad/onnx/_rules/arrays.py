"""Ops that move elements without changing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import DType, Shape
from minigrad._core import autocast
from minigrad._core.tensor import Tensor
from minigrad._ops import _complex, _conversion, _joining, _matrices, _padding, _repeating, _shape
from minigrad.onnx._builder import INT64, Builder, Symbol, wide
from minigrad.onnx._errors import Unsupported
from minigrad.onnx._rules.table import rule


@rule(_conversion._copy, _conversion._transfer, Tensor.detach, _complex._real, takes="any")
def _unchanged(g: Builder, x: Symbol, **placement: Any) -> Symbol:
    return x


@rule(_conversion._astype, autocast._lower, autocast._lower_images, takes="any")
def _astype(g: Builder, x: Symbol, *, dtype: DType) -> Symbol:
    return g.cast(x, dtype)


@rule(_shape._reshape, takes="any")
def _reshape(g: Builder, x: Symbol, *, shape: Shape) -> Symbol:
    # A -1 stays where it can, as it needs no formula.
    return g.reshape(
        x, [max(n, -1) for n in shape] if g.always(lambda s: all(s.results[0].shape)) else g.shape
    )


@rule(_shape._transpose, takes="any")
def _transpose(g: Builder, x: Symbol, *, axes: Shape) -> Symbol:
    return g.transpose(x, axes)


@rule(_shape._broadcast_to, takes="float16")
def _broadcast_to(g: Builder, x: Symbol, *, shape: Shape) -> Symbol:
    if g.always(lambda step: 0 in step.options["shape"]):  # ONNX Runtime would drop that Expand
        return g.constant(np.zeros(shape), x.dtype)
    return g.node("Expand", x, shape)


@rule(_joining._concatenate, takes="any")
def _concatenate(g: Builder, *arrays: Symbol, axis: int, starts: Shape) -> Symbol:
    return g.node("Concat", *(g.cast(x, g.dtype) for x in arrays), axis=axis)


@rule(_joining._stack, takes="any")
def _stack(g: Builder, *arrays: Symbol, axis: int) -> Symbol:
    return g.node("Concat", *(g.unsqueeze(g.cast(x, g.dtype), axis) for x in arrays), axis=axis)


@rule(_repeating._tile)
def _tile(g: Builder, x: Symbol, *, reps: Shape) -> Symbol:
    rank = len(g.shape)
    return g.node("Tile", g.unsqueeze(x, *range(rank - x.ndim)), [1] * (rank - len(reps)) + list(reps))


@rule(_repeating._repeat)
def _repeat(g: Builder, x: Symbol, *, repeats: Any, axis: int) -> Symbol:
    if not isinstance(repeats, int):
        return g.node("Gather", x, g.constant(np.arange(x.shape[axis]).repeat(repeats.tolist())), axis=axis)
    copies = g.node("Expand", g.unsqueeze(x, axis + 1), [repeats] + [1] * (x.ndim - axis - 1))
    return g.reshape(copies, g.shape)


@rule(_repeating._roll, takes="any")
def _roll(g: Builder, x: Symbol, *, shifts: Shape, axes: Shape) -> Symbol:
    for shift, axis in zip(shifts, axes, strict=True):
        if length := g.shape[axis]:
            sources = g.node("Mod", g.arange(length) - shift, length)
            x = g.node("Gather", x, sources, axis=axis)
    return x


@rule(_matrices._triangle)
def _triangle(g: Builder, x: Symbol, *, k: int, lower: bool) -> Symbol:
    x = g.cast(x, wide(x.dtype)) if x.ndim > 1 else g.node("Expand", g.cast(x, wide(x.dtype)), g.shape)
    return g.node("Trilu", x, g.constant(k, INT64), upper=int(not lower))


@rule(_matrices.last_diagonal, takes="any")
def _diagonal(g: Builder, x: Symbol, *, offset: int, writeable: bool) -> Symbol:
    *lead, rows, columns = x.shape
    places = g.arange(g.shape[-1]) * (columns + 1) + (offset if offset >= 0 else -offset * columns)
    return g.node("Gather", g.reshape(x, [*lead, rows * columns]), places, axis=-1)


@rule(_padding._frame, _padding._extend)
def _pad(
    g: Builder,
    x: Symbol,
    constants: Symbol | None = None,
    *,
    widths: tuple[Shape, ...],
    mode: str = "constant",
    any_order: bool = False,
) -> Symbol:
    y = g.cast(x, wide(x.dtype))
    for axis, pair in enumerate(widths):
        if g.always(lambda step, axis=axis: not any(step.options["widths"][axis])):  # type: ignore[misc]
            continue
        length, pads = x.shape[axis], [0] * (2 * x.ndim)
        if constants is not None:  # each side has its own
            for side in (0, 1):
                fill = g.node("GatherND", g.cast(constants, y.dtype), [axis, side])
                pads = [pair[side] * (i == axis + side * x.ndim) for i in range(2 * x.ndim)]
                y = g.node("Pad", y, pads, fill)
        elif mode == "edge" or (mode == "reflect" and max(pair) < length):
            pads[axis :: x.ndim] = pair
            y = g.node("Pad", y, pads, mode=mode)
        elif mode == "wrap":
            y = g.node("Gather", y, g.node("Mod", g.arange(g.shape[axis]) - pair[0], length), axis=axis)
        elif mode in ("reflect", "symmetric"):
            sources = np.pad(np.arange(length), pair, mode)  # type: ignore[call-overload]
            y = g.node("Gather", y, g.constant(sources), axis=axis)
        else:
            raise Unsupported(f"ONNX has no padding mode {mode!r}")
    return y
