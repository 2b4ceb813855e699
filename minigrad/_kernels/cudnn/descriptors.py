"""cuDNN's descriptors. None is changed once it is made, so threads and devices share them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, HALVES, Array, DType, Shape, accumulator
from minigrad._kernels.cudnn import api, layout
from minigrad._kernels.cudnn.library import Library, Owned

_DATA_TYPES = {FLOAT16: api.DATA_HALF, FLOAT32: api.DATA_FLOAT, FLOAT64: api.DATA_DOUBLE}
_CELLS = {"RNN_RELU": api.RNN_RELU, "RNN_TANH": api.RNN_TANH, "LSTM": api.LSTM, "GRU": api.GRU}
# How many entries each cache keeps, since a program's shapes may never repeat.
REMEMBERED = 4096


def _data_type(dtype: DType) -> int:
    return _DATA_TYPES.get(dtype, api.DATA_BFLOAT16)


def _math_type(dtype: DType, tf32: bool) -> int:
    if dtype in HALVES:
        return api.TENSOR_OP_MATH
    # Left to its default, cuDNN rounds float32 operands to TF32.
    return api.FMA_MATH if dtype == FLOAT32 and not tf32 else api.DEFAULT_MATH


def _ints(values: Shape) -> Array:
    return np.array(values, np.int32)


@functools.cache
def one_and_zero(dtype: DType) -> tuple[Array, Array]:
    """The `alpha` and `beta`, in host memory, that make a call overwrite its output."""
    return np.ones(1, accumulator(dtype)), np.zeros(1, accumulator(dtype))


@functools.lru_cache(REMEMBERED)
def tensor(library: Library, dtype: DType, shape: Shape, channels_last: bool = False) -> Owned:
    descriptor, strides = Owned(library, "TensorDescriptor"), _ints(layout.strides(shape, channels_last))
    library.call("setTensorNdDescriptor", descriptor, _data_type(dtype), len(shape), _ints(shape), strides)
    return descriptor


def filters(library: Library, dtype: DType, shape: Shape, channels_last: bool) -> Owned:
    descriptor = Owned(library, "FilterDescriptor")
    order = api.TENSOR_NHWC if channels_last else api.TENSOR_NCHW
    library.call("setFilterNdDescriptor_v4", descriptor, _data_type(dtype), order, len(shape), _ints(shape))
    return descriptor


class Window(NamedTuple):
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int


def convolution(library: Library, dtype: DType, window: Window, tf32: bool) -> Owned:
    descriptor = Owned(library, "ConvolutionDescriptor")
    library.call(
        "setConvolutionNdDescriptor_v3", descriptor, len(window.stride), _ints(window.padding),
        _ints(window.stride), _ints(window.dilation), api.CROSS_CORRELATION, _data_type(accumulator(dtype)),
    )  # fmt: skip
    library.call("setConvolutionGroupCount", descriptor, window.groups)
    library.call("setConvolutionMathType", descriptor, _math_type(dtype, tf32))
    return descriptor


@functools.lru_cache(REMEMBERED)
def local_response(library: Library, size: int, alpha: float, beta: float, k: float) -> Owned:
    descriptor = Owned(library, "LRNDescriptor")
    library.call("setLRNDescriptor", descriptor, size, alpha, beta, k)
    return descriptor


class Layer(NamedTuple):
    """One direction of one recurrent layer. `width` is that of its output, which a projection narrows."""

    mode: str
    dtype: DType
    tf32: bool
    features: int
    hidden: int
    width: int


def recurrent(library: Library, layer: Layer, dropout: Owned) -> Owned:
    descriptor, data_type = Owned(library, "RNNDescriptor"), _data_type(layer.dtype)
    library.call(
        "setRNNDescriptor_v8", descriptor, api.RNN_ALGO_STANDARD, _CELLS[layer.mode], api.RNN_DOUBLE_BIAS,
        api.UNIDIRECTIONAL, api.LINEAR_INPUT, data_type, _data_type(accumulator(layer.dtype)),
        _math_type(layer.dtype, layer.tf32), layer.features, layer.hidden, layer.width, 1, dropout,
        api.RNN_PADDED_IO_DISABLED,
    )  # fmt: skip
    return descriptor


@functools.lru_cache(REMEMBERED)
def sequences(library: Library, dtype: DType, shape: Shape) -> Owned:
    """For a dense array (steps, batch, features), which is what equally long sequences are when packed."""
    descriptor, (steps, batch, _) = Owned(library, "RNNDataDescriptor"), shape
    library.call(
        "setRNNDataDescriptor", descriptor, _data_type(dtype), api.RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, *shape,
        _ints((steps,) * batch), None,
    )  # fmt: skip
    return descriptor
