"""One direction of one RNN, GRU or LSTM layer.

The forward pass keeps three residuals, as bytes: cuDNN's reserve space, its outputs, and the packed weights.
Weights are packed afresh for each forward pass, in one launch, since nothing can prove an older copy current.
16-bit layers stay in 16 bits, state included, and multiply in float32.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, Array, DType
from minigrad._kernels.cudnn import api, descriptors
from minigrad._kernels.cudnn.layout import arranged
from minigrad._kernels.cudnn.library import Failure, Library
from minigrad._kernels.cudnn.padding import Padded, Unpadded
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings
from minigrad._kernels.cudnn.weights import GATES, weight_space

TITLE = "recurrent layers"
KERNELS = ("recurrence", "recurrence_by_reserve")
_WEIGHTS = ("w_ih", "w_hh", "b_ih", "b_hh", "w_hr")


class Kind(NamedTuple):
    dtype: DType
    tf32: bool
    mode: str
    reverse: bool
    projects: bool
    padded: bool


def kind_of(name: str, switches: Settings, *arrays: Array, mode: str, reverse: bool, **options: Any) -> Kind:
    x, *_, w_hr, valid = arrays[-8:]
    tf32 = x.dtype == FLOAT32 and switches.allow_tf32
    return Kind(x.dtype, tf32, mode, reverse, w_hr is not None, valid is not None)


def verify(self_test: SelfTest, kind: Kind) -> None:
    lengths, features, hidden = np.array([4, 0, 1, 3, 4]), 16, 8
    rows, width = GATES[kind.mode] * hidden, 4 if kind.projects else hidden
    steps, batch = int(lengths.max()), len(lengths)
    shapes = (steps, batch, features), (batch, width + hidden * (kind.mode == "LSTM")), (steps, batch, width)
    x, state, d_out, d_final = (self_test.sample(shape, kind.dtype) for shape in (*shapes, shapes[1]))
    shapes_of_weights = (rows, features), (rows, width), (rows,), (rows,), (width, hidden)
    *weights, w_hr = (self_test.sample(shape, kind.dtype, 0.2) for shape in shapes_of_weights)
    if kind.mode == "RNN_RELU":  # away from the kink, where rounding could switch a gradient on or off
        weights[2][:] = np.resize([6, -12], rows)
    valid = (np.arange(steps)[:, None] < lengths)[..., None] if kind.padded else None
    arrays = x, state, *weights, w_hr if kind.projects else None, valid
    options = {"mode": kind.mode, "reverse": kind.reverse}
    self_test.compare("recurrence", *arrays, **options)
    tracked = frozenset(("x", "state", *_WEIGHTS[: 4 + kind.projects]))
    arrays = d_out, d_final, *self_test.results[2:], *arrays
    self_test.compare("recurrence_by_reserve", *arrays, **options, tracked=tracked)


class _Layer:
    """One call's operands, as cuDNN takes them."""

    def __init__(self, library: Library, kind: Kind, x: Array, state: Array, *rest: Array) -> None:
        *self.weights, valid = rest
        self.steps = Unpadded(kind.reverse) if valid is None else Padded(kind.reverse, valid)
        self.library, self.x = library, arranged(self.steps.inputs(x, kind.mode))
        (steps, batch, features), (rows, width) = self.x.shape, self.weights[1].shape
        layer = descriptors.Layer(kind.mode, x.dtype, kind.tf32, features, rows // GATES[kind.mode], width)
        self.space = weight_space(library, x.device.id, layer)
        self.y_shape = steps, batch, width
        self.of_x, self.of_y = (
            descriptors.sequences(library, x.dtype, s) for s in (self.x.shape, self.y_shape)
        )
        self.of_h, self.of_c = (
            descriptors.tensor(library, x.dtype, (1, batch, n)) for n in (width, layer.hidden)
        )
        self.h, self.c = _parted(state, width)
        self.lengths = cupy().full(batch, steps, np.int32)
        sizes = library.run("getRNNTempSpaceSizes", self.space.descriptor, api.FWD_MODE_TRAINING, self.of_x)
        self.work, self.reserve_size = cupy().empty(sizes[0], np.uint8), sizes[1]

    def _scratch(self, reserve: Array) -> tuple[Any, ...]:
        return self.work.size, self.work, self.reserve_size, reserve

    def forward(self, packed: Array, reserve: Array) -> tuple[Array, Array]:
        """The outputs, and the last `c`."""
        y, last_c = cupy().empty(self.y_shape, self.x.dtype), _empty_like(self.c)
        self.library.run(
            "RNNForward", self.space.descriptor, api.FWD_MODE_TRAINING, self.lengths, self.of_x, self.x,
            self.of_y, y, self.of_h, self.h, None, self.of_c, self.c, last_c, self.space.nbytes, packed,
            *self._scratch(reserve),
        )  # fmt: skip
        return y, last_c

    def data_gradients(
        self, d_out: Array, d_final: Array, y: Array, packed: Array, reserve: Array
    ) -> tuple[Array, Array]:
        d_last_h, d_last_c = _parted(self.steps.if_started(d_final, 0), self.h.shape[1])
        dy = self.steps.output_gradient(d_out, d_last_h)
        dx, dh, dc = map(_empty_like, (self.x, self.h, self.c))
        self.library.run(
            "RNNBackwardData_v8", self.space.descriptor, self.lengths, self.of_y, y, dy, self.of_x, dx,
            self.of_h, self.h, None, dh, self.of_c, self.c, d_last_c, dc, self.space.nbytes, packed,
            *self._scratch(reserve),
        )  # fmt: skip
        return dx, self.steps.if_started(_joined(dh, dc), d_final)

    def weight_gradients(self, y: Array, reserve: Array) -> list[Array]:
        """Only after `data_gradients`, which leaves what this needs in the reserve space."""
        buffer = self.space.zeros()
        self.library.run(
            "RNNBackwardWeights_v8", self.space.descriptor, api.WGRAD_MODE_ADD, self.lengths, self.of_x,
            self.x, self.of_h, self.h, self.of_y, y, self.space.nbytes, buffer, *self._scratch(reserve),
        )  # fmt: skip
        d_ih, *rest = self.space.unpack(buffer)
        return [arranged(d_ih[:, : self.weights[0].shape[1]]), *rest]


def _empty_like(x: Array) -> Array:
    return None if x is None else cupy().empty(x.shape, x.dtype)


def _parted(state: Array, width: int) -> tuple[Array, Array]:
    return arranged(state[:, :width]), arranged(state[:, width:]) if state.shape[1] > width else None


def _joined(h: Array, c: Array) -> Array:
    return h.copy() if c is None else np.concatenate([h, c], 1)


def recurrence(library: Library, kind: Kind, *arrays: Array, **_: Any) -> tuple[Array, ...]:
    layer = _Layer(library, kind, *arrays)
    steps, (w_ih, *rest) = layer.steps, layer.weights
    packed = layer.space.pack([steps.input_weights(w_ih, kind.mode), *rest])
    reserve = cupy().empty(max(layer.reserve_size, 1), np.uint8)
    y, last_c = layer.forward(packed, reserve)
    out = steps.restored(y)
    final = steps.if_started(_joined(steps.last(y), last_c), arrays[1])
    # The caller may write to the result, so it shares no memory with the residual.
    out = out if kind.padded else out.copy("C")
    return out, final, reserve, y.reshape(-1).view(np.uint8), packed.view(np.uint8)


def recurrence_by_reserve(
    library: Library, kind: Kind, d_out: Array, d_final: Array, reserve: Array, outputs: Array, packed: Array,
    *arrays: Array, tracked: frozenset[str], **_: Any,
) -> tuple[Array, ...]:  # fmt: skip
    layer = _Layer(library, kind, *arrays)
    if reserve.size != max(layer.reserve_size, 1) or packed.size < layer.space.nbytes:
        raise Failure("its settings changed between a recurrent layer's forward and backward passes")
    # cuDNN overwrites its reserve space, and a retained graph will need it again.
    reserve, y, packed = reserve.copy(), arranged(outputs), arranged(packed)
    dx, d_state = layer.data_gradients(cast(d_out, kind.dtype), cast(d_final, kind.dtype), y, packed, reserve)
    grads = [] if tracked.isdisjoint(_WEIGHTS) else layer.weight_gradients(y, reserve)
    found = dict(zip(_WEIGHTS, grads, strict=False))
    dx = arranged(layer.steps.restored(dx[..., : arrays[0].shape[2]])) if "x" in tracked else None
    return dx, d_state, *(found[name] if name in tracked else None for name in _WEIGHTS)
