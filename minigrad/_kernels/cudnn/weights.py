"""A recurrent layer's descriptor, and the one buffer in which cuDNN wants all of its weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.copies import copy_all
from minigrad._kernels.cudnn import descriptors
from minigrad._kernels.cudnn.descriptors import Layer
from minigrad._kernels.cudnn.library import Failure, Library, Owned

GATES = {"RNN_RELU": 1, "RNN_TANH": 1, "GRU": 3, "LSTM": 4}


class WeightSpace:
    """Where cuDNN keeps w_ih, w_hh, b_ih, b_hh and any w_hr. Its gates are in PyTorch's order."""

    def __init__(self, library: Library, layer: Layer) -> None:
        self.dtype, self._dropout = layer.dtype, Owned(library, "DropoutDescriptor")
        library.call("setDropoutDescriptor", self._dropout, library.handle(), 0.0, None, 0, 0)
        self.descriptor = descriptors.recurrent(library, layer, self._dropout)
        self.nbytes: int = library.run("getRNNWeightSpaceSize", self.descriptor)

        gates, projects, buffer = GATES[layer.mode], layer.width != layer.hidden, self.zeros()
        unread = Owned(library, "TensorDescriptor"), Owned(library, "TensorDescriptor")
        # cuDNN numbers the gates' input shares first, then their hidden shares, then the projection.
        addresses = [
            library.run("getRNNWeightParams", self.descriptor, 0, self.nbytes, buffer, number, *unread)
            for number in range(2 * gates + projects)
        ]
        matrices, biases = zip(*addresses, strict=True)
        rows = gates * layer.hidden
        parts = [
            ((rows, layer.features), matrices[:gates]),
            ((rows, layer.width), matrices[gates : 2 * gates]),
            ((rows,), biases[:gates]),
            ((rows,), biases[gates : 2 * gates]),
            ((layer.width, layer.hidden), matrices[2 * gates :]),
        ]
        self._parts = [(shape, _spans(buffer, shape, starts)) for shape, starts in parts[: 4 + projects]]

    def zeros(self) -> Array:
        return cupy().zeros(-(-self.nbytes // self.dtype.itemsize), self.dtype)

    def pack(self, weights: Sequence[Array]) -> Array:
        """A bias that is None stays zero."""
        buffer, targets, sources = self.zeros(), [], []
        for weight, (_, spans) in zip(weights, self._parts, strict=False):
            if weight is not None:
                targets += [buffer[span] for span in spans]
                sources += list(weight.reshape(len(spans), -1))
        copy_all(targets, sources)
        return buffer

    def unpack(self, buffer: Array) -> list[Array]:
        """Views of `buffer`, where a parameter's gates follow each other in it."""
        return [
            (buffer[spans[0]] if len(spans) == 1 else cupy().concatenate([buffer[s] for s in spans])).reshape(
                shape
            )
            for shape, spans in self._parts
        ]


def _spans(buffer: Array, shape: Shape, addresses: Sequence[int]) -> list[slice]:
    """The slice of `buffer` for each gate of a parameter, or one for them all if they follow each other."""
    starts = [(address - buffer.data.ptr) // buffer.itemsize for address in addresses]
    length = math.prod(shape) // len(starts)
    if min(starts) < 0 or max(starts) + length > len(buffer):
        raise Failure("it placed a recurrent weight outside the buffer")
    if starts == [starts[0] + gate * length for gate in range(len(starts))]:
        return [slice(starts[0], starts[-1] + length)]
    return [slice(start, start + length) for start in starts]


@functools.lru_cache(descriptors.REMEMBERED)
def weight_space(library: Library, device: int, layer: Layer) -> WeightSpace:
    return WeightSpace(library, layer)
