"""The three passes of a convolution over two or three axes. One over a single axis arrives as an image."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from minigrad._base.channels_last import is_channels_last
from minigrad._base.dtypes import FLOAT32, FLOAT64, HALVES, Array, DType, Shape
from minigrad._kernels.cudnn import descriptors, layout, settings
from minigrad._kernels.cudnn.algorithms import BACKWARD_DATA, BACKWARD_FILTER, FORWARD, Pass, Plan
from minigrad._kernels.cudnn.descriptors import Window
from minigrad._kernels.cudnn.library import Library
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings

TITLE = "convolutions"
KERNELS = ("conv", "conv_input_grad", "conv_weight_grad")


class Kind(NamedTuple):
    dtype: DType
    tf32: bool
    deterministic: bool
    channels_last: bool
    kernel: Shape
    window: Window
    depthwise: bool


def kind_of(name: str, switches: Settings, first: Array, second: Array, *_: Array, **options: Any) -> Kind:
    dtype, window = first.dtype, Window(*map(options.__getitem__, Window._fields))
    if name == "conv_weight_grad":
        kernel, per_group = options["kernel"], second.shape[1] // window.groups
    else:
        kernel, per_group = second.shape[2:], second.shape[1]
    tf32, depthwise = switches.allow_tf32 and dtype == FLOAT32, window.groups > 1 and per_group == 1
    # Tensor cores read channels-last memory, and cuDNN would convert any other there and back. Otherwise one
    # such operand is enough, so that the layout spreads through a network. float64 cannot have it.
    wanted = tf32 or dtype in HALVES or is_channels_last(first) or is_channels_last(second)
    last = wanted and dtype != FLOAT64
    deterministic = switches.deterministic or dtype in HALVES  # atomics might add in 16 bits
    return Kind(dtype, tf32, deterministic, last, kernel, window, depthwise)


def verify(self_test: SelfTest, kind: Kind) -> None:
    # Multiples of 8 channels, as tensor cores need, and sizes that differ along every axis.
    groups = min(kind.window.groups, 8 if kind.depthwise else 2)
    inputs, outputs = (1, 1) if kind.depthwise else (8, 16)
    kind = self_test.kind = kind._replace(window=kind.window._replace(groups=groups))
    reach = zip(kind.kernel, kind.window.dilation, kind.window.stride, strict=True)
    size = tuple((k - 1) * dilation + stride + 1 + axis for axis, (k, dilation, stride) in enumerate(reach))

    sample = functools.partial(self_test.sample, dtype=kind.dtype, channels_last=kind.channels_last)
    x, weight = sample((2, groups * inputs, *size)), sample((groups * outputs, inputs, *kind.kernel))
    window = kind.window._asdict()
    for biased in (False, True):
        bias, input_bias = (
            self_test.sample((n,), x.dtype) if biased else None for n in (len(weight), x.shape[1])
        )
        dy = sample(self_test.compare("conv", x, weight, bias, **window).shape)
        self_test.compare("conv_input_grad", dy, weight, input_bias, input_size=size, **window)
    self_test.compare("conv_weight_grad", dy, x, kernel=kind.kernel, **window)


@functools.lru_cache(descriptors.REMEMBERED)
def _plan(
    library: Library, device: int, step: Pass, kind: Kind, shapes: tuple[Shape, ...], switches: Settings
) -> Plan:
    weight_position = {FORWARD: 1, BACKWARD_DATA: 0, BACKWARD_FILTER: 2}[step]
    first, second, out = (
        (descriptors.filters if position == weight_position else descriptors.tensor)(
            library, kind.dtype, shape, kind.channels_last
        )
        for position, shape in enumerate(shapes)
    )
    window = descriptors.convolution(library, kind.dtype, kind.window, kind.tf32)
    return Plan(
        library, step, (first, second, window, out), switches._replace(deterministic=kind.deterministic)
    )


def _run(
    library: Library, kind: Kind, step: Pass, first: Array, second: Array, shape: Shape, bias: Array = None
) -> Array:
    plan = _plan(library, first.device.id, step, kind, (first.shape, second.shape, shape), settings.current())
    out = layout.empty(first, shape, kind.channels_last)
    bias = None if bias is None else bias.reshape((-1,) + (1,) * len(kind.kernel))
    plan.run(
        layout.arranged(first, kind.channels_last), layout.arranged(second, kind.channels_last), out, bias
    )
    return out


def conv(library: Library, kind: Kind, x: Array, weight: Array, bias: Array, **_: Any) -> Array:
    axes = zip(x.shape[2:], kind.kernel, *kind.window[:3], strict=True)
    size = [
        (n + 2 * padding - (k - 1) * dilation - 1) // stride + 1 for n, k, stride, padding, dilation in axes
    ]
    return _run(library, kind, FORWARD, x, weight, (len(x), len(weight), *size), bias)


def conv_input_grad(
    library: Library, kind: Kind, dy: Array, weight: Array, bias: Array = None, *, input_size: Shape, **_: Any
) -> Array:
    shape = (len(dy), weight.shape[1] * kind.window.groups, *input_size)
    return _run(library, kind, BACKWARD_DATA, weight, dy, shape, bias)


def conv_weight_grad(library: Library, kind: Kind, dy: Array, x: Array, **_: Any) -> Array:
    shape = (dy.shape[1], x.shape[1] // kind.window.groups, *kind.kernel)
    return _run(library, kind, BACKWARD_FILTER, x, dy, shape)
