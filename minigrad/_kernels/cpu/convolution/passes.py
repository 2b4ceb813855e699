"""The three passes of a convolution. Each works out its method once for each signature."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.convolution import axes, depthwise, depthwise_filters, direct, winograd
from minigrad._kernels.cpu.convolution.axes import Window, column
from minigrad._kernels.cpu.convolution.copies import dense_steps, is_finite, readable, zeros
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.products.linear import untracked_linear
from minigrad._kernels.cpu.products.product import FEW_ROWS, matmul
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, channels_last_allocator, dense

FEW_PIXELS = 4  # with one tap, these are a product that need not pack the weight
MOST_DEPTHWISE_TAPS = threads.WORKSPACE_BYTES // 24  # the kernel lists them there


class _Call(NamedTuple):
    """A signature. `shape` and `strides` are those of the images whose windows the pass reads."""

    shape: Shape
    strides: Shape
    itemsize: int
    weight_shape: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    workers: int

    @property
    def steps(self) -> Shape:
        return tuple([stride // self.itemsize for stride in self.strides])

    def window(self, size: Shape) -> Window:
        return axes.forward(size, self.weight_shape[2:], self.stride, self.padding, self.dilation)

    @property
    def is_depthwise(self) -> bool:
        single = self.weight_shape[:2] == (self.groups, 1) and self.groups > 1 and self.steps[1] == 1
        return single and math.prod(self.weight_shape[2:]) <= MOST_DEPTHWISE_TAPS

    def suits_winograd(self, window: Window, fewest_tiles: int) -> bool:
        plain = self.itemsize == 4 and self.groups == 1
        return plain and winograd.suits(window, self.shape[0], min(self.weight_shape[:2]), fewest_tiles)


def _call(
    x: Array, weight_shape: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> _Call:
    workers = threads.recent_num_threads()
    return _Call(x.shape, x.strides, x.itemsize, weight_shape, stride, padding, dilation, groups, workers)


class _Method(NamedTuple):
    out_shape: Shape
    convolve: Callable[..., bool]
    needs_finite: bool  # it has other products of the weight with zeros than the reference has
    fills: bool = True


def _pads(windows: list[Window]) -> bool:
    return any(any(axis.margins()) for window in windows for axis in window)


@functools.lru_cache(maxsize=512)
def _forward(call: _Call, plain: bool) -> _Method:
    """A `plain` method is right for any values."""
    window, (outputs, _, *kernel) = call.window(call.shape[2:]), call.weight_shape
    trimmed = None if plain else axes.without_idle_taps(window)
    out_shape, steps = (call.shape[0], *column(window, "outputs"), outputs), dense_steps(call.weight_shape)
    images, weight_steps = (call.shape, call.steps, out_shape), (outputs // call.groups * steps[0], *steps)
    if call.is_depthwise and not plain:
        convolve = depthwise.convolver([trimmed or window], *images, tuple(kernel), call.itemsize)
        return _Method(out_shape, convolve, _pads([window]))
    if not plain and not trimmed and call.suits_winograd(window, 4):
        return _Method(out_shape, winograd.convolver(window, *images, weight_steps, call.workers), False)
    convolve = direct.convolver(
        [trimmed or window], *images, weight_steps, call.groups, call.itemsize, call.workers
    )
    return _Method(out_shape, convolve, bool(trimmed))


@functools.lru_cache(maxsize=512)
def _backward(call: _Call, size: Shape, plain: bool) -> _Method:
    window, (outputs, inputs, *kernel) = call.window(size), call.weight_shape
    window = tuple([axis._replace(outputs=n) for axis, n in zip(window, call.shape[2:], strict=True)])
    if call.groups == 1:  # a lone window has any stride that we like, and this one meets no zeros
        window = tuple([x._replace(stride=max(x.stride, x.span(1))) if x.outputs == 1 else x for x in window])
    windows, out_shape = axes.backward(window), (call.shape[0], *size, inputs * call.groups)
    across, within, *taps = dense_steps(call.weight_shape)
    images, weight_steps = (
        (call.shape, call.steps, out_shape),
        (outputs // call.groups * across, within, across, *taps),
    )
    fills = sum(math.prod(column(each, "outputs")) for each in windows) == math.prod(size)
    if not windows:
        return _Method(out_shape, lambda *_: True, False, fills)
    if call.is_depthwise:
        return _Method(
            out_shape, depthwise.convolver(windows, *images, tuple(kernel), call.itemsize), False, fills
        )
    if not plain and len(windows) == 1 and call.suits_winograd(windows[0], 4):
        return _Method(out_shape, winograd.convolver(windows[0], *images, weight_steps, call.workers), False)
    convolve = direct.convolver(windows, *images, weight_steps, call.groups, call.itemsize, call.workers)
    return _Method(out_shape, convolve, _pads(windows), fills)


def _run(method: _Method, x: Array, weight: Array, bias: Array | None) -> Array | None:
    """The result, or None if these values need a plainer method."""
    if method.needs_finite and not is_finite(weight):
        return None
    out = memory.empty(method.out_shape, x.dtype)
    if not method.fills:
        out[...] = 0 if bias is None else bias
    bias = zeros(out.shape[-1], x.dtype) if bias is None else dense(bias)
    return channels_first(out) if method.convolve(out, x, weight, bias) else None


def _for_groups(x: Array, inputs: int, outputs: int, groups: int) -> tuple[Array, int]:
    """Groups that make several outputs from one input become depthwise, with that input repeated."""
    if inputs == 1 < groups < outputs <= 4 * groups:
        return channels_first(channels_last(x).repeat(outputs // groups, axis=-1)), outputs
    return readable(x), groups


def _is_product(x: Array, weight: Array, stride: Shape, padding: Shape, groups: int) -> bool:
    few = x.size <= FEW_PIXELS * x.shape[1]
    return few and max(groups, *stride, *weight.shape[2:]) == 1 and not any(padding)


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
    if _is_product(x, weight, stride, padding, groups):
        pixels = channels_last(x)
        y = matmul(pixels.reshape(-1, x.shape[1]), weight.reshape(len(weight), -1).T, bias)
        return channels_first(y.reshape(*pixels.shape[:-1], -1))
    x, groups = _for_groups(x, weight.shape[1], len(weight), groups)
    call, weight = _call(x, weight.shape, stride, padding, dilation, groups), dense(weight)
    y = _run(_forward(call, False), x, weight, bias)
    return _run(_forward(call, True), x, weight, bias) if y is None else y


@dispatch.prepares(conv)
def _(x: Array, weight: Array, bias: Array | None, **options: Any) -> Callable[..., Array] | None:
    """For arrays that the kernels can read as they are."""
    groups, absent = options["groups"], zeros(len(weight), x.dtype)
    if dense(weight) is not weight or (bias is not None and dense(bias) is not bias):
        return None
    if _is_product(x, weight, options["stride"], options["padding"], groups):
        return _pixel_product(x, weight, bias)
    if _for_groups(x, weight.shape[1], len(weight), groups)[0] is not x:
        return None
    call = _call(x, weight.shape, **options)
    out_shape, convolve, needs_finite, _ = _forward(call, False)
    allocate = channels_last_allocator(out_shape, x.dtype)

    def run(x: Array, weight: Array, bias: Array | None) -> Array:
        if needs_finite and not is_finite(weight):
            return _run(_forward(call, True), x, weight, bias)
        done = convolve(out := allocate(), x, weight, absent if bias is None else bias)
        return out if done else _run(_forward(call, True), x, weight, bias)

    return run


def _pixel_product(x: Array, weight: Array, bias: Array | None) -> Callable[..., Array] | None:
    """For images of one pixel, as in squeeze and excitation."""
    rows, matrix, shape = x.shape[:2], weight.shape[:2], (len(x), len(weight), *x.shape[2:])
    if math.prod(rows) != x.size or not x.flags.c_contiguous or len(x) > FEW_ROWS:
        return None
    linear = untracked_linear(x.reshape(rows), weight.reshape(matrix), None, bias)
    return linear and (lambda x, w, b: linear(x.reshape(rows), w.reshape(matrix), None, b).reshape(shape))


def conv_input_grad(
    g: Array, weight: Array, bias: Array | None = None, *, input_size: Shape, groups: int, **window: Shape
) -> Array:
    if weight.shape[1] == 1 < groups < len(weight):
        each = channels_last(conv_input_grad(g, weight, input_size=input_size, groups=len(weight), **window))
        parts = [each[..., i :: len(weight) // groups] for i in range(len(weight) // groups)]
        with np.errstate(all="ignore"):
            return channels_first(functools.reduce(np.add, parts if bias is None else [*parts, bias]))
    g, weight = readable(g), dense(weight)
    call = _call(g, weight.shape, groups=groups, **window)
    for plain in False, True:
        if (dx := _run(_backward(call, input_size, plain), g, weight, bias)) is not None:
            return dx
    # The kernels surround `g` with zeros, which a weight that is not finite would turn into NaN.
    return dispatch.references["conv_input_grad"](
        g, weight, bias, input_size=input_size, groups=groups, **window
    )


@functools.lru_cache(maxsize=512)
def _correlator(
    call: _Call, examples: int, plain: bool
) -> tuple[Callable[[Array, Array], Array], Window | None]:
    """The function, and the window if it is trimmed."""
    window, shape, steps, outputs = call.window(call.shape[2:]), call.shape, call.steps, call.weight_shape[0]
    trimmed = None if plain else axes.without_idle_taps(window)
    window = trimmed or window
    if call.is_depthwise and depthwise_filters.fits(window):
        return depthwise_filters.correlator(window, shape, steps, call.itemsize), trimmed
    if not plain and call.suits_winograd(window, 16):
        return winograd.correlator(window, shape, steps, outputs), trimmed
    return direct.correlator(
        window, shape, steps, outputs, call.groups, examples, call.itemsize, call.workers
    ), trimmed


def _from_few_outputs(g: Array, x: Array, kernel: Shape, padding: Shape, dilation: Shape) -> Array | None:
    """At stride 1 the two images can change places, so that the channels of `x` fill the vectors."""
    margins = tuple([(k - 1) * d - p for k, d, p in zip(kernel, dilation, padding, strict=True)])
    window = {"stride": (1,) * len(kernel), "padding": margins, "dilation": dilation}
    if min(margins) < 0:
        return None
    dw = conv_weight_grad(x, g, kernel=kernel, groups=1, **window)
    # The zeros are now around `g`, which shows only in values that are not finite.
    return np.flip(dw.swapaxes(0, 1), tuple(range(2, dw.ndim))).copy() if is_finite(dw) else None


def conv_weight_grad(g: Array, x: Array, *, kernel: Shape, groups: int, **window: Shape) -> Array:
    shape = (g.shape[1], x.shape[1] // groups, *kernel)
    few = (
        groups == 1 == max(window["stride"])
        and shape[0] * g.itemsize < REGISTERS.size
        and shape[1] >= 2 * shape[0]
    )
    if few and (dw := _from_few_outputs(g, x, kernel, window["padding"], window["dilation"])) is not None:
        return dw
    g, (x, groups) = channels_last(g), _for_groups(x, shape[1], shape[0], groups)
    call = _call(x, shape, groups=groups, **window)
    correlate, trimmed = _correlator(call, 1, False)
    if (trimmed and not is_finite(g)) or (dw := correlate(g, x)) is None:
        return _correlator(call, 1, True)[0](g, x).reshape(shape)
    if not trimmed:
        return dw.reshape(shape)
    whole, live = np.zeros(shape, g.dtype), [slice(x.first_tap, x.first_tap + x.taps) for x in trimmed]
    whole[:, :, *live] = dw.reshape(*shape[:2], *column(trimmed, "taps"))
    return whole


def conv_weight_grads(g: Array, x: Array, *, kernel: Shape, **window: Any) -> Array:
    """The weight's gradient from each of a stack of batches."""
    examples, shape = len(g), (g.shape[2], x.shape[2], *kernel)
    g, x = channels_last(g.reshape(-1, *g.shape[2:])), readable(x.reshape(-1, *x.shape[2:]))
    correlate, _ = _correlator(_call(x, shape, groups=1, **window), examples, True)
    return correlate(g, x).reshape(examples, *shape)
